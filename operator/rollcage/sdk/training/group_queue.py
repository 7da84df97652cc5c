"""Finished groups that wait for the trainer, and how long each side waited for the other."""

import asyncio

from rollcage.clock import monotonic
from rollcage.sdk.outcomes import Group


class GroupQueue:
    """Holds groups until the trainer takes them. An exception in it is raised by `take`."""

    def __init__(self) -> None:
        self.trainer_waited_seconds = 0.0
        self.rollouts_waited_seconds = 0.0
        self._items: asyncio.Queue[Group | BaseException | None] = asyncio.Queue()
        self._waiting_since = 0.0

    def __len__(self) -> int:
        return self._items.qsize()

    def put(self, item: Group | BaseException | None) -> None:
        """None says that no more will come."""
        if self._items.empty():
            self._waiting_since = monotonic()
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
            self.rollouts_waited_seconds += asked_at - self._waiting_since
        self._waiting_since = monotonic()
        return item


class WaitTimes:
    """What steps and streams tell of who waited for whom."""

    _queue: GroupQueue

    @property
    def trainer_waited_seconds(self) -> float:
        """How long the trainer has waited for groups."""
        return self._queue.trainer_waited_seconds

    @property
    def rollouts_waited_seconds(self) -> float:
        """How long at least one finished group has waited for the trainer."""
        return self._queue.rollouts_waited_seconds
