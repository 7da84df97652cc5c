"""Finished groups on their way to the trainer, and who waited for whom."""

import asyncio

from rollcage.clock import monotonic
from rollcage.sdk.outcomes import Group


class Outbox:
    def __init__(self) -> None:
        self.trainer_waited_seconds = 0.0
        # While at least one group lay here.
        self.rollouts_waited_seconds = 0.0
        self._items: asyncio.Queue[Group | BaseException | None] = asyncio.Queue()
        self._lying_since = 0.0

    def __len__(self) -> int:
        return self._items.qsize()

    def put(self, item: Group | BaseException | None) -> None:
        """None is the end."""
        if self._items.empty():
            self._lying_since = monotonic()
        self._items.put_nowait(item)

    async def take(self) -> Group | None:
        asked_at, was_there = monotonic(), not self._items.empty()
        try:
            item = await self._items.get()
        finally:
            self.trainer_waited_seconds += monotonic() - asked_at
        if isinstance(item, BaseException):
            raise item
        if item and was_there:
            self.rollouts_waited_seconds += asked_at - self._lying_since
        self._lying_since = monotonic()
        return item
