"""What the swebench package knows of a repository: its image, commands and log parser."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from rollcage.errors import RollcageError
from rollcage.tasks.columns import listed
from rollcage.tasks.swe_bench.rows import Row

_INSTALL = "pip install 'swebench>=4.1,<5'"


@dataclass(frozen=True)
class Recipe:
    image: str
    # Lines for the shell.
    preparation: list[str]
    install: str
    test_command: str
    # The test command's arguments, which come from the row.
    directives: list[str]
    # A module that needs only the standard library, and has parse(log, None) -> {id: status}.
    log_parser: str


def recipe(row: Row) -> Recipe:
    """Raises ValueError for a row that swebench cannot run."""
    _check_package()
    from swebench.harness.constants import MAP_REPO_TO_EXT, MAP_REPO_VERSION_TO_SPECS
    from swebench.harness.log_parsers import MAP_REPO_TO_PARSER
    from swebench.harness.test_spec.python import get_test_directives

    if row.repo not in MAP_REPO_VERSION_TO_SPECS or row.repo not in MAP_REPO_TO_PARSER:
        raise ValueError(f"swebench does not know how to test the repository {row.repo!r}.")
    if MAP_REPO_TO_EXT[row.repo] != "py":
        raise ValueError(f"{row.repo} is not in Python, and the preset runs no other language.")
    versions = MAP_REPO_VERSION_TO_SPECS[row.repo]
    specs = versions[known_version(row, versions)]
    return Recipe(
        image=_image(row),
        preparation=specs.get("eval_commands", []),
        install=specs.get("install", ""),
        test_command=specs["test_cmd"],
        directives=get_test_directives({"repo": row.repo, "test_patch": row.test_patch}),
        log_parser=_as_module(MAP_REPO_TO_PARSER[row.repo]),
    )


def known_version(row: Row, known: Collection[str]) -> str:
    """Spreadsheets and pandas make numbers of versions: 3.0 becomes 3, and 1.10 becomes 1.1."""
    if isinstance(row.version, str) and row.version in known:
        return row.version
    alike = []
    for version in known:
        with contextlib.suppress(ValueError):
            alike += [version] if float(version) == float(row.version) else []
    if len(alike) > 1:
        raise ValueError(
            f"the version {row.version} could be any of {listed(alike)}. Make it text."
        )
    if not alike:
        raise ValueError(
            f"swebench does not know version {row.version!r} of {row.repo}. "
            f"It knows {listed(list(known))}."
        )
    return alike[0]


def _check_package() -> None:
    try:
        version = metadata.version("swebench")
    except metadata.PackageNotFoundError:
        raise RollcageError(f"The preset swe-bench needs swebench: {_INSTALL}") from None
    major, minor, *_ = [*version.split("."), "0"]
    # From 5 on, it no longer has the repositories' commands.
    if major != "4" or minor == "0":
        raise RollcageError(f"The preset swe-bench cannot use swebench {version}: {_INSTALL}")


def _image(row: Row) -> str:
    from swebench.harness.test_spec.test_spec import TestSpec

    # make_test_spec would fetch the repository's requirements, which the name does not depend on.
    unused = dict.fromkeys(inspect.signature(TestSpec).parameters)
    named = {"arch": "x86_64", "namespace": "swebench", "instance_image_tag": "latest"}
    return str(TestSpec(**unused | named | {"instance_id": row.instance_id}).instance_image_key)


@functools.cache
def _as_module(parser: Callable[..., Any]) -> str:
    from swebench.harness.constants import TestStatus

    statuses = {status.name: status.value for status in TestStatus}
    return (
        "# From the swebench package, under the MIT License.\n"
        "from __future__ import annotations\n"
        "import enum, re\n"
        f"TestStatus = enum.Enum('TestStatus', {statuses!r})\n"
        f"{inspect.getsource(parser)}"
        f"parse = {parser.__name__}\n"
    )
