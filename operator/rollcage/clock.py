"""Time, in a form that tests can replace: hours of an operator's life then pass in a moment."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

WallClock = Callable[[], datetime]


def utc_now() -> datetime:
    return datetime.now(UTC)


def monotonic() -> float:
    """The running loop's time, so that it agrees with every sleep and time-out."""
    return asyncio.get_running_loop().time()
