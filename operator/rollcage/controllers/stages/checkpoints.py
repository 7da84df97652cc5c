"""The operator's part in checkpoints: it restores them, and takes those of a `command`."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.agent import POLICY, RESTORE, REWARD
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.api.sandbox.checkpoints import END, StartFrom
from rollcage.api.verdicts import Reason
from rollcage.clock import monotonic
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.events import Events
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.errors import RollcageError
from rollcage.results import checkpoints
from rollcage.results.checkpoint_format import Damaged, Opened
from rollcage.results.remote import RemoteStore
from rollcage.rules import store_keys
from rollcage.rules.endings import CannotStart
from rollcage.rules.episode.checkpoints import Resumed
from rollcage.views.objects import Object, metadata_only
from rollcage.views.resources import Episode

# With the store out of reach for this long, a restart does without its checkpoint.
_STORE_SECONDS = 60
# Leaves most of the allowance in the pod's deadline for scoring.
_AT_END_SECONDS = 45
_AGENT_SECONDS = 2
_RETRY_SECONDS = 0.5


class RestoreIncomplete(Exception):
    """A restore has begun and cannot end, so the attempt needs another pod."""


class Checkpoints:
    """For one attempt. `at_once` limits the periodic checkpoints of all episodes together."""

    def __init__(
        self,
        cluster: Cluster,
        namespaces: Namespaces,
        events: Events,
        at_once: asyncio.Semaphore,
        episode: Episode,
        spec: EpisodeSpec,
        agent: Agent,
    ) -> None:
        self._cluster, self._namespaces, self._events = cluster, namespaces, events
        self._at_once, self._spec, self._agent = at_once, spec, agent
        # Only what names it, or each running episode would keep a whole older copy alive.
        self._episode, self._attempt = Object(metadata_only(episode.json)), episode.restarts
        last = episode.read_last_attempt() if spec.checkpoint and episode.restarts else None
        self._may_resume = last is not None and not last.afresh
        self._saver = spec.checkpoint and checkpoints.Saver(
            self._episode, self._attempt, spec.checkpoint
        )
        self._forked: Resumed | None = None
        self._last_warning = ""

    async def fork(self, unpack: bool) -> None:
        if self._spec.start_from:
            key, opened = await self._fork_point(self._spec.start_from)
            self._forked = Resumed(key, opened.digest, None)
            try:
                if unpack:
                    await self._unpack(opened)
            except Refused as error:
                raise _no_fork(str(error)) from None

    async def has_begun_to_resume(self) -> bool:
        return self._may_resume and bool(await self._agent.report(RESTORE))

    async def resume(self) -> Resumed | None:
        refused: set[str] = set()
        while self._may_resume and (found := await self._last_whole(refused)):
            key, opened = found
            try:
                await self._agent.stop(RESTORE)
                await self._unpack(opened)
                return Resumed(key, opened.digest, opened.header.seconds)
            except Refused as error:
                self._warn(f"{key} is passed over: {error}")
                refused.add(key)
        if await self.has_begun_to_resume():
            raise RestoreIncomplete(self._last_warning or "its checkpoint is gone")
        return self._forked

    async def take_at_end(self) -> None:
        if not (self._saver and self._spec.checkpoint and self._spec.checkpoint.at_end):
            return
        with self._failure_as_warning():
            async with asyncio.timeout(_AT_END_SECONDS):
                store, key = await self._store(), store_keys.named_checkpoint(self._episode, END)
                # After a failover, the grader's files may be there already.
                if not await self._agent.report(REWARD) and not await store.has(key):
                    with await self._saver.snapshot(self._agent) as archive:
                        await self._saver.save_as(store, END, archive, b"")

    async def keep_taking(self, budget_began_at: datetime) -> None:
        if not (self._saver and self._spec.checkpoint and self._spec.command):
            return  # a trainer takes its own
        agent, was_told = self._agent.during(POLICY), False
        # Or the sandboxes of a dead node would keep all others from their turns.
        impatient = Agent(replace(agent.link, patience=_AGENT_SECONDS))
        every = self._spec.checkpoint.every_seconds or self._spec.budget_seconds
        with contextlib.suppress(Refused):  # the policy has ended
            while True:
                # A policy can give itself notice, so that is heeded once.
                is_last = await (asyncio.sleep(every) if was_told else agent.notice_within(every))
                with self._failure_as_warning():
                    async with contextlib.nullcontext() if is_last else self._at_once:
                        seconds = (self._cluster.now() - budget_began_at).total_seconds()
                        with await self._saver.snapshot(impatient) as archive:
                            await self._saver.save(await self._store(), archive, b"", seconds)
                if is_last:
                    was_told = True
                    await agent.answer_notice()

    async def _last_whole(self, refused: set[str]) -> tuple[str, Opened] | None:
        give_up_at = monotonic() + _STORE_SECONDS
        while True:
            try:
                for attempt in reversed(range(self._attempt)):
                    store = await self._store()
                    for found in await checkpoints.whole(store, self._episode, attempt, self._warn):
                        if found[0] not in refused:
                            return found
                return None
            except RollcageError as error:
                if monotonic() > give_up_at:
                    self._warn(f"starting afresh: {error}")
                    return None
            await asyncio.sleep(_RETRY_SECONDS)

    async def _fork_point(self, wanted: StartFrom) -> tuple[str, Opened]:
        """Waits for one that may yet come. The start time-out ends that."""
        where = self._episode.namespace, wanted.episode
        while source := await self._cluster.episodes.find(where):
            key = store_keys.named_checkpoint(source, wanted.checkpoint)
            try:
                if opened := await checkpoints.read(await self._store(), key):
                    return key, opened
                if source.is_finished or wanted.checkpoint != END:
                    raise _no_fork(f"{wanted.episode} has no checkpoint {wanted.checkpoint!r}")
            except Damaged as damage:
                raise _no_fork(f"{key} cannot be used: {damage}") from None
            except RollcageError as error:
                self._warn(str(error))
            await asyncio.sleep(_RETRY_SECONDS)
        raise _no_fork(
            f"there is no episode {wanted.episode}. If its TTL deleted it, give the source, or its "
            "batch, a ttlSecondsAfterFinished that outlasts its forks. In the SDK that is "
            "ttl_seconds_after_finished, and 600 by default"
        )

    async def _unpack(self, opened: Opened) -> None:
        with opened.archive as archive:
            await self._agent.restore(archive, opened.header.paths, opened.header.exclude)

    async def _store(self) -> RemoteStore:
        return await self._namespaces.store(self._episode.namespace)

    @contextlib.contextmanager
    def _failure_as_warning(self) -> Iterator[None]:
        try:
            yield
        except (RollcageError, OSError) as error:
            if not (isinstance(error, Refused) and error.code == "Ended"):
                self._warn(f"none was taken: {str(error) or 'it took too long'}")

    def _warn(self, message: str) -> None:
        if message.split(",")[0] != self._last_warning:
            self._last_warning = message.split(",")[0]
            self._events.emit(self._episode, "CheckpointFailed", message, warning=True)


def _no_fork(why: str) -> CannotStart:
    return CannotStart(Reason.RESTORE_FAILED, f"startFrom: {why}")
