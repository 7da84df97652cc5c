"""Time, in a form that tests can replace: hours of an operator's life then pass in a moment."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

WallClock = Callable[[], datetime]


def utc_now() -> datetime:
    return datetime.now(UTC)


def monotonic() -> float:
    """The running loop's time, so that it agrees with every sleep and time-out."""
    return asyncio.get_running_loop().time()


class Stopwatch:
    """Adds up the time in its blocks, also of one that has not ended."""

    def __init__(self) -> None:
        self._earlier = 0.0
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        return self._earlier + (0 if self._since is None else monotonic() - self._since)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._since = monotonic()
        try:
            yield
        finally:
            self._earlier, self._since = self.seconds, None
