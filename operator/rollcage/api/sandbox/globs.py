"""Globs over paths in a sandbox, matched as the agent matches them."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field

_CLASS = re.compile(r"\[\^?[^\[\]/]+\]")


def _check(glob: str) -> str:
    if "\0" in glob or "\\" in glob or ".." in glob.split("/"):
        raise ValueError(f"{glob!r}: a glob cannot hold .., a backslash or NUL")
    if "[" in _CLASS.sub("", glob) or "[!" in glob:
        raise ValueError(f"{glob!r}: a class of characters is written [a-z] or [^a-z]")
    return glob


Glob = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_check)]
Globs = Annotated[list[Glob], Field(max_length=64)]


def is_chosen(name: str, include: Sequence[str], exclude: Sequence[str]) -> bool:
    """A glob that matches a folder matches all that is in it."""
    alike = (glob for glob in include if glob.startswith("/") == name.startswith("/"))
    return any(_covers(glob, name) for glob in alike) and not any(
        _covers(glob if "/" in glob else f"**/{glob}", name) for glob in exclude
    )


def _covers(glob: str, name: str) -> bool:
    parts = _segments(name)
    # The numbers of segments of the name that the glob so far can account for.
    reach = {0}
    for wanted in _segments(glob.replace("[^", "[!")):
        if wanted == "**":
            reach = set(range(min(reach, default=len(parts) + 1), len(parts) + 1))
        else:
            reach = {n + 1 for n in reach if n < len(parts) and fnmatchcase(parts[n], wanted)}
    return bool(reach)


def _segments(path: str) -> list[str]:
    clean = posixpath.normpath(path)
    return ["/"] * clean.startswith("/") + [p for p in clean.split("/") if p not in ("", ".")]
