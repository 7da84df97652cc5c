"""A work queue: each key waits at most once, has one worker at a time, and backs off on errors."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from rollcage.kube.cache import Cache, Key
from rollcage.kube.client import ApiError, Unavailable

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.1
# Well inside the allowance in a pod's deadline, so that work resumes in time after an outage.
_MAX_BACKOFF_SECONDS = 10


class WorkQueue:
    def __init__(self, name: str) -> None:
        self.name = name
        self.errors = 0
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._waiting: set[Key] = set()
        self._working: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()
        # Keys from before `run`: those not let in yet, oldest last, and those that are.
        self._backlog: dict[Key, None] = {}
        self._let_in: set[Key] = set()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._backlog)

    def follow(self, cache: Cache[Any], delay: float = 0) -> None:
        """Adds the key of each object that changes, in a cache of views."""
        cache.on_change(lambda obj: self.add(obj.key, delay))

    def add(self, key: Key, delay: float = 0) -> None:
        """Of several delays for one key, the shortest holds."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + delay and delay > 0:
                return
            self._timers.pop(key).cancel()
        if delay > 0:
            self._timers[key] = loop.call_later(delay, self.add, key)
        elif key not in self._waiting:
            self._backlog.pop(key, None)
            self._waiting.add(key)
            if key not in self._working:
                self._ready.put_nowait(key)

    async def run(self, reconcile: Callable[[Key], Awaitable[None]], workers: int) -> None:
        """What waits already is let in a few at a time, so that news need not wait for it all."""
        earlier = [self._ready.get_nowait() for _ in range(self._ready.qsize())]
        self._backlog, self._waiting = dict.fromkeys(reversed(earlier)), set()
        for _ in range(workers):
            self._let_one_in()
        await asyncio.gather(*(self._work(reconcile) for _ in range(workers)))

    def _let_one_in(self) -> None:
        if self._backlog:
            key, _ = self._backlog.popitem()
            self._let_in.add(key)
            self.add(key)

    async def _work(self, reconcile: Callable[[Key], Awaitable[None]]) -> None:
        while True:
            key = await self._ready.get()
            self._waiting.remove(key)
            self._working.add(key)
            try:
                await reconcile(key)
                del self._failures[key]
            except Exception as error:  # one bad object must not stop the others
                self._back_off(key, error)
            self._working.remove(key)
            if key in self._waiting:
                self._ready.put_nowait(key)
            if key in self._let_in:
                self._let_in.remove(key)
                self._let_one_in()
            # A reconcile that needs no I/O never yields, and the lease must still be renewed.
            await asyncio.sleep(0)

    def _back_off(self, key: Key, error: Exception) -> None:
        where = {"queue": self.name, "namespace": key[0], "object": key[1]}
        # A conflict or a missing object only means that the cache was behind.
        if not (isinstance(error, ApiError) and error.status in (404, 409)):
            self.errors += 1
            expected = isinstance(error, ApiError | Unavailable)
            logger.warning("reconcile failed: %s", error, extra=where, exc_info=not expected)
        delay = min(
            _FIRST_BACKOFF_SECONDS * 2 ** min(self._failures[key], 16), _MAX_BACKOFF_SECONDS
        )
        self._failures[key] += 1
        self.add(key, delay * random.uniform(0.5, 1))
