"""Steps over a data set: the next ones are kept ready, and tasks that were cut come round again."""

import asyncio
import itertools
import logging
from collections import Counter, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from rollcage.api.base import Json
from rollcage.errors import RollcageError
from rollcage.sdk._internal import specs
from rollcage.sdk._internal.connection import Connection
from rollcage.sdk.options import Task
from rollcage.sdk.training.step import AsyncStep

logger = logging.getLogger(__name__)


class Backlog:
    """Picks each step's tasks. Carried ones go first and push new ones back, so sizes stay."""

    def __init__(self, max_carries: int) -> None:
        self._max_carries = max_carries
        self._carried: list[Json] = []
        self._waiting: list[Json] = []
        self._carries: Counter[str] = Counter()
        self._size = 0

    def next_step(self, source: Iterator[Iterable[Task]]) -> list[Json] | None:
        if len(self._carried) + len(self._waiting) < max(self._size, 1):
            given = next(source, None)
            if given is not None:
                new = specs.task_list(given)
                if not self._carried and not self._waiting:
                    self._size = len(new)
                    return new
                self._waiting, self._size = self._waiting + new, len(new) or self._size
        chosen: dict[Any, Json] = {}
        for line in (self._carried, self._waiting):
            for task in list(line):
                if len(chosen) < self._size and task.get("id") not in chosen:
                    chosen[task.get("id")] = task
                    line.remove(task)
        return list(chosen.values()) or None

    def carry(self, tasks: list[Json], unfinished: list[str]) -> None:
        for task in tasks:
            carries = self._carries.pop(task["id"], 0)
            if task["id"] in unfinished and carries < self._max_carries:
                self._carries[task["id"]] = carries + 1
                self._carried.append(task)
            elif task["id"] in unfinished and self._max_carries:
                logger.warning("the task %r is dropped after %d carries", task["id"], carries)


async def steps(
    connection: Connection,
    start: Callable[..., Awaitable[AsyncStep]],
    batches: Iterable[Iterable[Task]],
    prefetch: int,
    backlog: Backlog,
    spec: dict[str, Any],
) -> AsyncGenerator[AsyncStep, None]:
    source, numbers = iter(batches), itertools.count(spec.pop("step", 0))
    ahead: deque[tuple[AsyncStep, list[Json]]] = deque()

    async def top_up(count: int, after: AsyncStep | None = None) -> None:
        if after:  # starting the next steps' pods any sooner would slow this one's
            await after.is_under_way.wait()
        while len(ahead) < count:
            if (tasks := await asyncio.to_thread(backlog.next_step, source)) is None:
                return
            # The last step of a data set is often smaller.
            fewer = {"min_tasks": len(tasks)} if (spec.get("min_tasks") or 0) > len(tasks) else {}
            ahead.append((await start(tasks, hold=True, step=next(numbers), **spec | fewer), tasks))

    await top_up(1)
    filling = None
    try:
        while ahead:
            step, tasks = ahead.popleft()
            async with step:
                filling = connection.spawn(top_up(prefetch, step))
                yield step
            step.is_under_way.set()
            await filling
            await step.stop_running()
            if why := await step.why_run_stopped():
                raise RollcageError(f"The steps have stopped: {why}")
            backlog.carry(tasks, step.unfinished)
            await top_up(1)
    finally:
        if filling:
            filling.cancel()
        if not connection.is_closed:
            await asyncio.gather(*(step.close() for step, _ in ahead))
