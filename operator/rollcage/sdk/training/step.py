"""One training step: a RolloutBatch, and the groups that come of it."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Container, Coroutine
from functools import partial
from typing import Any, Literal

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase, BatchSpec, at_once
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.verdicts import Outcome, Reason
from rollcage.concurrency import first_done, running
from rollcage.errors import InvalidSpec, RollcageError, Unreachable
from rollcage.kube import kinds
from rollcage.rules.batch.episodes import episode_name
from rollcage.rules.batch.groups import TaskCut, cut_report
from rollcage.rules.usage.spend_limits import BATCH_SCOPE
from rollcage.sdk._internal import vanished
from rollcage.sdk._internal.connection import Connection
from rollcage.sdk._internal.opening import Closing
from rollcage.sdk.outcomes import Group, Result
from rollcage.sdk.sandbox.attempt import last_attempt
from rollcage.sdk.training.group_queue import GroupQueue, WaitTimes
from rollcage.sdk.training.rollout import AsyncPolicy, roll_out
from rollcage.sdk.training.run import AsyncRun
from rollcage.views.fields import condition
from rollcage.views.objects import Object
from rollcage.views.resources import LIMIT_REACHED, Episode

logger = logging.getLogger(__name__)

OnError = Literal["raise", "mask"]

# Episodes come by the watch. The batch is read only to learn that some never will.
_POLL_SECONDS = 5


class AsyncStep(Closing, WaitTimes):
    """One training step's batch. `run` drives its episodes, and yields a group for each task."""

    def __init__(
        self, connection: Connection, batch: Json, spec: BatchSpec, run: AsyncRun | None
    ) -> None:
        self.name: str = batch["metadata"]["name"]
        self.tasks = [task.id for task in spec.tasks]
        # As groups come: each task that had rollouts cut, and those left without a whole group.
        self.cut: list[TaskCut] = []
        self.unfinished: list[str] = []
        self._running: AsyncGenerator[Group, None] | None = None
        self._run, self._queue = run, GroupQueue()
        self.is_under_way = asyncio.Event()
        self._connection, self._batch, self._spec = connection, batch, spec
        self._uid: str = batch["metadata"]["uid"]
        self._is_held, self._has_run = spec.hold, False
        self._shared_limit: asyncio.Task[str | None] | None = None
        # From the start, since a TTL can take finished episodes away before `run` is called.
        self._latest: dict[str, Json] = {}
        self._started: set[str] = set()
        self._has_started, self._is_released = asyncio.Event(), asyncio.Event()
        self._unsubscribe = connection.subscribe(self._uid, self._keep)
        for episode in connection.episodes.where("batch", self._uid):
            self._keep(None, episode)

    async def ready(self) -> None:
        """Waits until every sandbox that may start has been set up, or logs why it was not."""
        with running(self._has_started.wait(), self._until_over()) as waits:
            (await first_done(waits)).result()
        statuses = (episode["status"] for episode in self._latest.values())
        if failed := [s for s in statuses if s.get("outcome") == Outcome.START_FAILED]:
            cause = f"{failed[0].get('reason')}: {failed[0].get('message')!r}"
            logger.warning("%s: %d failed to start. The first: %s", self.name, len(failed), cause)

    async def run(
        self, policy: AsyncPolicy | None = None, *, on_error: OnError = "raise"
    ) -> AsyncGenerator[Group, None]:
        """Releases the batch, and yields each task's group as soon as it has its verdicts.

        `policy` runs once for each episode, and again after a disruption. If it raises, its
        episode is cancelled. So is the step, unless `on_error` is "mask".
        """
        self._running = self.groups(policy, on_error)
        async with contextlib.aclosing(self._running) as groups:
            async for group in groups:
                yield group
        if self._run:
            await self._run.log(
                step=self._spec.step,
                trainer_waited_seconds=self.trainer_waited_seconds,
                rollouts_waited_seconds=self.rollouts_waited_seconds,
            )

    async def groups(
        self,
        policy: AsyncPolicy | None,
        on_error: OnError,
        on_verdict: Callable[[int], None] = lambda left: None,
    ) -> AsyncGenerator[Group, None]:
        """`run` without the log entry, for streams. `on_verdict` is told how many are left."""
        self._check(policy, on_error)
        self._has_run = True
        rollouts: dict[int, asyncio.Task[Result]] = {}
        results: dict[int, list[Result]] = defaultdict(list)
        left, untaken = self._spec.episodes, dict.fromkeys(self.tasks)

        def begin(index: int, rollout: Coroutine[Any, Any, Result]) -> None:
            rollouts[index] = self._connection.spawn(rollout)
            rollouts[index].add_done_callback(partial(on_end, index // self._spec.width))

        def on_end(task: int, rollout: asyncio.Task[Result]) -> None:
            nonlocal left
            closed = RollcageError("The client is closed.")
            error = closed if rollout.cancelled() else rollout.exception()
            if error := error or (rollout.result().error if on_error == "raise" else None):
                self._queue.put(error)
                return
            results[task].append(rollout.result())
            on_verdict(left := left - 1)
            if len(results[task]) == self._spec.width:
                self._queue.put(self._group(self.tasks[task], results.pop(task)))

        def on_episode(_: Json | None, new: Json | None) -> None:
            index = Episode(new).index if new else None
            if new and index is not None and index not in rollouts:
                begin(index, roll_out(self._connection, new, policy))

        async def end_unseen_episodes() -> None:
            stored = self._connection.spawn(self._rows_of_unseen(rollouts))
            await asyncio.wait([stored])
            for index in set(range(self._spec.episodes)) - rollouts.keys():
                begin(index, self._never_seen(index, stored))

        if self._is_held:
            await self._connection.patch(self._batch, {"spec": {"hold": False}})
            self._is_held = False
        unsubscribe = self._connection.subscribe(self._uid, on_episode)
        for episode in self._latest.values():
            on_episode(None, episode)
        helpers = [asyncio.create_task(w) for w in (end_unseen_episodes(), self._mark_under_way())]
        try:
            for _ in self.tasks:
                if group := await self._queue.take():
                    del untaken[group.task]
                    yield group
        finally:
            self.unfinished += sorted(untaken.keys() - set(self.unfinished))
            unsubscribe()
            self._stop_keeping()
            self.is_under_way.set()
            for each in (*helpers, *rollouts.values()):
                each.cancel()
            if left and not self._connection.is_closed:
                await self.cancel("its trainer left the step")
            self._connection.owned.pop(self._uid, None)

    def _group(self, task: str, results: list[Result]) -> Group:
        ranked = sorted(results, key=lambda result: (not result.trainable, result.rollout))
        size = self._spec.rollouts_per_task
        kept = sorted(ranked[:size], key=lambda result: result.rollout)
        group = Group(task, kept, ranked[size:], self._spec.step)
        self.cut += (cut := cut_report(map(vars, results)))
        if cut and not group.whole:
            self.unfinished.append(task)
        return group

    async def why_run_stopped(self) -> str | None:
        """The message of its run's or stage's spend limit, if that cancelled an episode."""
        return await self._shared_limit if self._shared_limit else None

    async def stop_running(self) -> None:
        """Ends `run` now. If left by `break`, it would otherwise go on until it is collected."""
        with contextlib.suppress(RuntimeError):  # it is ending already
            if self._running:
                await self._running.aclose()

    async def cancel(self, message: str = "its trainer cancelled it") -> None:
        """Ends every episode that has no verdict as Cancelled."""
        await self._connection.cancel(self._batch, message)

    async def close(self) -> None:
        """Cancels an unfinished step, unless it is detached."""
        self._stop_keeping()
        await self._connection.give_up(self._batch, "its step was closed")

    def _check(self, policy: AsyncPolicy | None, on_error: str) -> None:
        if self._has_run:
            raise InvalidSpec(f"the step {self.name} has been run already")
        if on_error not in ("raise", "mask"):
            raise InvalidSpec(f"on_error: {on_error!r} is not raise or mask")
        driven = [task for task in self._spec.tasks if not task.command]
        if policy is None and driven and not self._spec.template.command:
            raise InvalidSpec(f"the task {driven[0].id!r} has no command, so `run` needs a policy")

    def _stop_keeping(self) -> None:
        self._unsubscribe()
        self._has_started.set()  # or `ready` would wait for news that no longer comes

    def _keep(self, old: Json | None, new: Json | None) -> None:
        uid = (new or old or {})["metadata"]["uid"]
        is_pending = new and new["status"]["phase"] == EpisodePhase.PENDING
        (self._started.discard if is_pending else self._started.add)(uid)
        wanted = at_once(self._spec.parallelism, self._spec.episodes)
        (self._has_started.set if len(self._started) >= wanted else self._has_started.clear)()
        if new:
            self._latest[uid] = new
            if "startedAt" in last_attempt(new):
                self._is_released.set()
            if new["status"].get("reason") == Reason.SPEND_LIMIT and not self._shared_limit:
                # Read now: by the trainer's next step, the TTL may have deleted the batch.
                self._shared_limit = self._connection.spawn(self._read_shared_limit(new["status"]))

    async def _read_shared_limit(self, cancelled: Json) -> str | None:
        if batch := await self._read_batch():
            is_own = condition(batch, LIMIT_REACHED).get("reason") == BATCH_SCOPE
        else:  # If this is wrong, the next step starts no pod and finds the run's limit again.
            is_own = self._spec.spend_limit is not None or self._spec.run is None
        return None if is_own else cancelled["message"]

    async def _read_batch(self) -> Json | None:
        batch = await self._connection.get(kinds.BATCH, self.name)
        return batch if batch and batch["metadata"]["uid"] == self._uid else None

    async def _mark_under_way(self) -> None:
        await self._is_released.wait()  # which the operator says after the first commands
        await self._has_started.wait()
        self.is_under_way.set()

    async def _until_over(self) -> None:
        """Returns once the batch has finished or is gone, and the cache has all that it left."""
        connection, waited = self._connection, 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            waited += _POLL_SECONDS
            if len(self._latest) == self._spec.episodes:
                continue
            if (batch := await self._read_batch()) is None:
                return await connection.catch_up(self.name)
            phase = batch["status"]["phase"]
            if phase == BatchPhase.FAILED:
                raise InvalidSpec(condition(batch, "Complete")["message"])
            if phase == BatchPhase.PENDING and waited > connection.options.patience_seconds:
                raise Unreachable(f"No operator has taken up {self.name}. Try `rollcage doctor`.")
            if phase == BatchPhase.FINISHED:
                return await connection.catch_up(self.name)

    async def _rows_of_unseen(self, seen: Container[int]) -> dict[int, Json]:
        await self._until_over()
        if not (unseen := [index for index in range(self._spec.episodes) if index not in seen]):
            return {}
        return await vanished.rows_of_unseen(
            await self._connection.store_if_any(), self._batch, unseen
        )

    async def _never_seen(self, index: int, stored: asyncio.Task[dict[int, Json]]) -> Result:
        task, rollout = divmod(index, self._spec.width)
        name = episode_name(Object(self._batch), self._spec, index)
        known = {"episode": name, "task": self.tasks[task], "rollout": rollout}
        return Result.of(known | stored.result()[index])
