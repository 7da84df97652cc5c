"""One training step: a RolloutBatch, and the groups that come of it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Literal, Self

from rollcage.api.base import Json
from rollcage.api.batch import BatchPhase, BatchSpec
from rollcage.api.episode import EpisodePhase
from rollcage.errors import InvalidSpec, Unreachable
from rollcage.kube import kinds
from rollcage.rules import batch as rules
from rollcage.rules.views import condition
from rollcage.sdk.connection import Connection
from rollcage.sdk.outcomes import Group, Result
from rollcage.sdk.rollout import AsyncPolicy, roll_out

OnError = Literal["raise", "mask"]

# Episodes come by the watch. The batch is read only to learn that some never will.
_POLL_SECONDS = 5


class AsyncStep:
    def __init__(self, connection: Connection, batch: Json, spec: BatchSpec) -> None:
        self.name: str = batch["metadata"]["name"]
        self.tasks = [task.id for task in spec.tasks]
        self.is_under_way = asyncio.Event()
        self._connection, self._batch, self._spec = connection, batch, spec
        self._uid: str = batch["metadata"]["uid"]
        self._is_held, self._has_run = spec.hold, False
        # From the start, since a TTL can take finished episodes away before `run` is called.
        self._latest: dict[str, Json] = {}
        self._stop_keeping = connection.subscribe(self._uid, self._keep)
        for episode in connection.episodes.where("batch", self._uid):
            self._keep(None, episode)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ready(self) -> None:
        """Waits until every sandbox that may start has been set up, or has failed to be."""
        waiting = asyncio.create_task(self._until_started())
        ending = asyncio.create_task(self._until_over())
        try:
            done, _ = await asyncio.wait([waiting, ending], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            waiting.cancel()
            ending.cancel()

    async def run(
        self, policy: AsyncPolicy | None = None, *, on_error: OnError = "raise"
    ) -> AsyncGenerator[Group, None]:
        """Releases the batch, and yields each task's group as soon as it is whole.

        `policy` runs once for each episode, and again from the start after a disruption. If it
        raises, its episode is cancelled. So is the step, unless `on_error` is "mask".
        """
        self._check(policy, on_error)
        self._has_run = True
        ended: asyncio.Queue[tuple[int, asyncio.Task[Result]]] = asyncio.Queue()
        rollouts: dict[int, asyncio.Task[Result]] = {}

        def begin(index: int, rollout: asyncio.Task[Result]) -> None:
            rollouts[index] = rollout
            rollout.add_done_callback(lambda _: ended.put_nowait((index, rollout)))

        def on_episode(_: Json | None, new: Json | None) -> None:
            index = rules.episode_index(new) if new else None
            if new and index is not None and index not in rollouts:
                begin(index, self._connection.spawn(roll_out(self._connection, new, policy)))

        async def account_for_the_rest() -> None:
            over = self._connection.spawn(self._until_over())
            await asyncio.wait([over])
            for index in set(range(self._spec.episodes)) - rollouts.keys():
                begin(index, self._connection.spawn(self._never_seen(index, over)))

        if self._is_held:
            await self._connection.patch(self._batch, {"spec": {"hold": False}})
            self._is_held = False
        unsubscribe = self._connection.subscribe(self._uid, on_episode)
        for episode in self._episodes():
            on_episode(None, episode)
        helpers = [asyncio.create_task(w) for w in (account_for_the_rest(), self._announce())]
        groups: dict[int, dict[int, Result]] = defaultdict(dict)
        left = self._spec.episodes
        try:
            while left:
                index, rollout = await ended.get()
                if (result := rollout.result()).error and on_error == "raise":
                    raise result.error
                task, number = divmod(index, self._spec.width)
                groups[task][number], left = result, left - 1
                if len(groups[task]) == self._spec.width:
                    results = [result for _, result in sorted(groups.pop(task).items())]
                    yield Group(self.tasks[task], results)
        finally:
            unsubscribe()
            self._stop_keeping()
            self.is_under_way.set()
            for each in (*helpers, *rollouts.values()):
                each.cancel()
            if left and not self._connection.is_closed:
                await self.cancel("its trainer left the step")
            self._connection.owned.pop(self._uid, None)

    async def cancel(self, message: str = "its trainer cancelled it") -> None:
        """Every episode that has no verdict ends as Cancelled."""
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

    def _episodes(self) -> list[Json]:
        return list(self._latest.values())

    def _keep(self, _: Json | None, new: Json | None) -> None:
        if new:
            self._latest[new["metadata"]["uid"]] = new

    async def _announce(self) -> None:
        await self._until_started()
        self.is_under_way.set()

    async def _until_started(self) -> None:
        wanted = min(self._spec.episodes, self._spec.parallelism or self._spec.episodes)
        started: set[str] = set()
        done = asyncio.Event()

        def on_episode(old: Json | None, new: Json | None) -> None:
            uid = (new or old or {})["metadata"]["uid"]
            is_pending = new and new["status"]["phase"] == EpisodePhase.PENDING
            (started.discard if is_pending else started.add)(uid)
            (done.set if len(started) >= wanted else done.clear)()

        unsubscribe = self._connection.subscribe(self._uid, on_episode)
        try:
            for episode in self._episodes():
                on_episode(None, episode)
            await done.wait()
        finally:
            unsubscribe()

    async def _until_over(self) -> None:
        """Returns once the batch has finished or is gone, and the cache has all that it left."""
        connection, waited = self._connection, 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            waited += _POLL_SECONDS
            if len(self._episodes()) == self._spec.episodes:
                continue
            batch = await connection.get(kinds.BATCH, self.name)
            if batch is None or batch["metadata"]["uid"] != self._uid:
                return None
            phase = batch["status"]["phase"]
            if phase == BatchPhase.FAILED:
                raise InvalidSpec(condition(batch, "Complete")["message"])
            if phase == BatchPhase.PENDING and waited > connection.options.patience_seconds:
                raise Unreachable(f"No operator has taken up {self.name}. Try `rollcage doctor`.")
            if phase == BatchPhase.FINISHED:
                return await connection.catch_up(self.name)

    async def _never_seen(self, index: int, over: asyncio.Task[None]) -> Result:
        over.result()
        task, rollout = divmod(index, self._spec.width)
        name = rules.episode_name(self._batch, self._spec, index)
        return Result.of({"episode": name, "task": self.tasks[task], "rollout": rollout})
