"""Running the cluster's tools, and waiting on them."""

import contextlib
import fcntl
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rollcage.errors import RollcageError
from rollcage.local import layout

Say = Callable[[str], None]

_SHOWN_ERROR_CHARACTERS = 3000


class ToolError(RollcageError):
    """A program was missing, or ended with an error."""


def environment() -> dict[str, str]:
    return {**os.environ, "PATH": layout.search_path()}


def run(
    *argv: str | Path,
    stdin: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            input=stdin,
            cwd=cwd,
            env={**environment(), **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise ToolError(f"`{words[0]}` is not installed, or not on PATH.") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-_SHOWN_ERROR_CHARACTERS:]
        raise ToolError(f"`{shlex.join(words)}` ended with status {done.returncode}:\n{said}")
    return done.stdout


def succeeds(*argv: str | Path) -> bool:
    try:
        run(*argv)
    except ToolError:
        return False
    return True


def docker_answers() -> bool:
    return succeeds("docker", "info")


def wait_until(condition: Callable[[], object], what: str, seconds: float = 180) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise RollcageError(f"Waited {seconds:.0f} s for {what}. See {layout.LOGS}.")
        time.sleep(0.2)


@contextlib.contextmanager
def file_lock(name: str) -> Iterator[None]:
    """Keeps two processes from changing the same part of the cache."""
    layout.CACHE.mkdir(parents=True, exist_ok=True)
    with (layout.CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
