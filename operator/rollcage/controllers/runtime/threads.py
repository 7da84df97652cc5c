"""Runs heavy work off the event loop, a little at a time, so that memory stays bounded."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self, at_once: int) -> None:
        self._at_once, self._room = at_once, asyncio.Semaphore(at_once)
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, work: Callable[[], T]) -> T:
        # A semaphore serves one loop, and a test's process runs one operator after another.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._room = loop, asyncio.Semaphore(self._at_once)
        async with self._room:
            return await asyncio.to_thread(work)
