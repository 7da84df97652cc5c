"""Keeps two processes from changing the same part of the cache."""

import contextlib
import fcntl
from collections.abc import Iterator

from rollcage.local import layout


@contextlib.contextmanager
def only_one(of: str) -> Iterator[None]:
    layout.CACHE.mkdir(parents=True, exist_ok=True)
    with (layout.CACHE / f"{of}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
