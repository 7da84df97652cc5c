"""For a trainer that never stops for a step: episodes are kept in flight, a batch for each task."""

import asyncio
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from rollcage.errors import InvalidSpec, RollcageError
from rollcage.rules.batch.groups import TaskCut
from rollcage.sdk._internal import specs
from rollcage.sdk._internal.opening import Closing
from rollcage.sdk.options import Task
from rollcage.sdk.outcomes import StreamGroup
from rollcage.sdk.training.group_queue import GroupQueue, WaitTimes
from rollcage.sdk.training.rollout import AsyncPolicy
from rollcage.sdk.training.run import AsyncRun
from rollcage.sdk.training.step import AsyncStep, OnError

Tasks = Iterable[Task] | AsyncIterable[Task]

_NOT_FOR_A_STREAM = {"name", "hold", "detached", "min_tasks", "parallelism", "spend_limit"}
_END: Any = object()


class AsyncStream(Closing, WaitTimes):
    """Yields groups as they finish, and starts new tasks as they do. Iterate over it once."""

    def __init__(
        self,
        start: Callable[..., Awaitable[AsyncStep]],
        run: AsyncRun | None,
        tasks: Tasks,
        policy: AsyncPolicy | None,
        *,
        in_flight: int,
        max_waiting: int | None,
        on_error: OnError,
        spec: dict[str, Any],
    ) -> None:
        if refused := spec.keys() & _NOT_FOR_A_STREAM:
            raise InvalidSpec(f"a stream takes no {', '.join(sorted(refused))}")
        if isinstance(tasks, str | dict):
            raise InvalidSpec("tasks: give an iterable of tasks, or of their ids")
        self._width = specs.episodes_per_task(spec)
        if in_flight < self._width:
            raise InvalidSpec(f"in_flight: {in_flight} is less than one group of {self._width}")
        if max_waiting is not None and max_waiting < 1:
            raise InvalidSpec("max_waiting: 1 at least")
        # The trainer sets this after an update. Each group has the one that it started under.
        self.step: int = spec.pop("step", 0)
        # As groups finish: each task that had rollouts cut. The trainer may clear it.
        self.cut: list[TaskCut] = []
        self._start, self._run, self._tasks, self._spec = start, run, tasks, spec
        self._policy, self._on_error = policy, on_error
        self._room, self._max_waiting = in_flight, max_waiting or in_flight // self._width
        self._queue, self._has_changed = GroupQueue(), asyncio.Event()
        self._feeding: asyncio.Task[None] | None = None
        self._stopped: RollcageError | None = None
        self._logged = self.step, 0.0, 0.0

    async def __aiter__(self) -> AsyncIterator[StreamGroup]:
        if self._feeding:
            raise InvalidSpec("a stream can be iterated over once")
        self._feeding = asyncio.create_task(self._feed_to_the_end())
        try:
            while group := await self._queue.take():
                self._has_changed.set()
                if self.step != self._logged[0]:
                    await self._log()
                yield StreamGroup(**vars(group))
        finally:
            await self.close()

    async def close(self) -> None:
        """Cancels what is in flight."""
        if self._feeding and self._feeding.cancel():
            await asyncio.wait([self._feeding])
            self._queue.put(None)
        await self._log()

    async def _feed_to_the_end(self) -> None:
        try:
            async with asyncio.TaskGroup() as groups:
                await self._feed(groups)
            self._queue.put(self._stopped)
        except ExceptionGroup as errors:
            self._queue.put(errors.exceptions[0])

    async def _feed(self, groups: asyncio.TaskGroup) -> None:
        tasks = self._tasks
        source = aiter(tasks) if isinstance(tasks, AsyncIterable) else _read_in_thread(tasks)
        # A task that comes round again within one step must get other seeds.
        is_fixed = self._spec.get("evaluation")
        for seed in itertools.count(self._spec.pop("seed", 0), 0 if is_fixed else 1):
            while self._room < self._width or len(self._queue) >= self._max_waiting:
                self._has_changed.clear()
                await self._has_changed.wait()
            if self._stopped or (task := await anext(source, _END)) is _END:
                return
            self._room -= self._width
            groups.create_task(self._roll_out(task, seed))

    async def _roll_out(self, task: Task, seed: int) -> None:
        async with await self._start([task], step=self.step, seed=seed, **self._spec) as step:
            async for group in step.groups(self._policy, self._on_error, self._on_verdict):
                self.cut += step.cut
                self._queue.put(group)
                if why := await step.why_run_stopped():
                    self._stopped = RollcageError(f"The stream has stopped: {why}")
        self._room += 1  # the last episode's slot, now that its group counts as waiting
        self._has_changed.set()

    def _on_verdict(self, left: int) -> None:
        self._room += bool(left)
        self._has_changed.set()

    async def _log(self) -> None:
        step, trainer, rollouts = self._logged
        self._logged = self.step, self.trainer_waited_seconds, self.rollouts_waited_seconds
        if self._run and self.trainer_waited_seconds > trainer:
            await self._run.log(
                step=step,
                trainer_waited_seconds=self.trainer_waited_seconds - trainer,
                rollouts_waited_seconds=self.rollouts_waited_seconds - rollouts,
            )


async def _read_in_thread(tasks: Iterable[Task]) -> AsyncIterator[Task]:
    source = iter(tasks)
    while (task := await asyncio.to_thread(next, source, _END)) is not _END:
        yield task
