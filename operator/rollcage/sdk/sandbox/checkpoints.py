"""Checkpoints that the trainer takes, since only it knows when its state matches the files."""

import asyncio
import contextlib
import logging
import secrets
from dataclasses import dataclass

from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.agent import POLICY
from rollcage.api.sandbox.checkpoints import Checkpoint
from rollcage.clock import monotonic
from rollcage.errors import InvalidSpec, RollcageError, Unreachable
from rollcage.results import checkpoints
from rollcage.results.checkpoint_format import Damaged, Opened
from rollcage.sdk.errors import LimitExceeded, SandboxError
from rollcage.sdk.sandbox import state as states
from rollcage.sdk.sandbox.attempt import Attempt, last_attempt
from rollcage.views.objects import Object

logger = logging.getLogger(__name__)

_MAX_FORK_POINTS = 64
# Short, because the episode's budget runs while the store is retried.
_STORE_SECONDS = 2
_PAUSE_AFTER_OUTAGE_SECONDS = 30


async def saved_state(attempt: Attempt) -> bytes:
    """The trainer's state in the checkpoint that the attempt resumed from, if any."""
    began = last_attempt(attempt.episode)
    if "resumedFrom" not in began:
        return b""
    with contextlib.suppress(Damaged):
        if opened := await _read(attempt, began["resumedFrom"]):
            opened.archive.close()
            if opened.digest == began["resumedDigest"]:
                return opened.state
    raise RollcageError(f"The checkpoint {began['resumedFrom']} has changed since it was restored.")


async def _read(attempt: Attempt, key: str) -> Opened | None:
    give_up_at = monotonic() + attempt.connection.options.patience_seconds
    while True:
        asked_at = monotonic()
        try:
            return await checkpoints.read(await attempt.connection.store(_STORE_SECONDS), key)
        except Unreachable:
            attempt.note_outage(asked_at)
            if monotonic() > give_up_at:
                raise


@dataclass(frozen=True)
class _SavePoint:
    state: bytes
    # How many calls the sandbox had had by then.
    calls: int
    at: float


class Checkpointer:
    """Saves one attempt's checkpoints and fork points to the results store."""

    def __init__(self, attempt: Attempt) -> None:
        if not (given := attempt.episode["spec"].get("checkpoint")):
            raise InvalidSpec('this needs checkpoint={"paths": [...]} in the spec')
        self._attempt, self._spec = attempt, Checkpoint.from_stored(given)
        self._saver = checkpoints.Saver(Object(attempt.episode), attempt.number, self._spec)
        self._saving = asyncio.Lock()
        self._tried_at = monotonic()
        self._point: _SavePoint | None = None
        self._listening: asyncio.Task[None] | None = None
        self._has_notice = False
        self._fork_points = 0
        self._paused_until = 0.0

    async def save(self, value: object, if_due: bool) -> bool:
        if "command" in self._attempt.episode["spec"]:
            raise InvalidSpec("the operator takes the checkpoints of an episode with a command")
        try:
            state = states.encode(value)
        except LimitExceeded as error:
            self._warn(error)
            return False
        async with self._saving, self._attempt.agent() as agent:
            self._point = _SavePoint(state, self._attempt.calls_made, monotonic())
            self._listening = self._listening or self._attempt.spawn(self._save_on_notice(agent))
            is_due = monotonic() - self._tried_at >= (self._spec.every_seconds or 0)
            is_paused = monotonic() < self._paused_until
            if ((if_due and not is_due) or is_paused) and not self._has_notice:
                return False
            return await self._save(agent, self._point)

    async def fork_point(self, value: object) -> str:
        if self._fork_points >= _MAX_FORK_POINTS:
            raise LimitExceeded(f"a sandbox has {_MAX_FORK_POINTS} fork points at most")
        state = states.encode(value)
        self._fork_points, name = self._fork_points + 1, f"fork-{secrets.token_hex(6)}"
        async with self._saving, self._attempt.agent() as agent:
            with await self._saver.snapshot(agent) as archive:
                store = await self._attempt.connection.store()
                await self._saver.save_as(store, name, archive, state)
        return name

    async def _save_on_notice(self, agent: Agent) -> None:
        with contextlib.suppress(RollcageError):
            await agent.notice_within(self._attempt.episode["spec"]["budgetSeconds"])
            self._has_notice = True
            async with self._saving:
                # Otherwise the files have moved on, and the policy's next checkpoint is the last.
                if self._has_notice and self._point and self._is_unchanged_since(self._point):
                    await self._save(agent, self._point, only_if_unchanged=True)

    def _is_unchanged_since(self, point: _SavePoint) -> bool:
        return self._attempt.calls_made == point.calls and not self._attempt.is_busy

    async def _save(self, agent: Agent, point: _SavePoint, only_if_unchanged: bool = False) -> bool:
        """A policy can make this fail, so a failure must not cost it its verdict."""
        attempt, self._tried_at = self._attempt, monotonic()
        try:
            seconds = attempt.seconds_spent(await agent.report(POLICY))
            seconds -= monotonic() - point.at
            with await self._saver.snapshot(agent) as archive:
                if only_if_unchanged and not self._is_unchanged_since(point):
                    return False
                store = await attempt.connection.store(_STORE_SECONDS)
                await self._saver.save(store, archive, point.state, max(seconds, 0))
            is_saved = True
        except (Refused, SandboxError, Unreachable) as error:
            if isinstance(error, Refused) and error.code == "Ended":
                raise
            if isinstance(error, Unreachable):
                attempt.note_outage(self._tried_at)
                self._paused_until = monotonic() + _PAUSE_AFTER_OUTAGE_SECONDS
            self._warn(error)
            is_saved = False
        if self._has_notice:
            self._has_notice = False
            await agent.answer_notice()
        return is_saved

    def _warn(self, error: Exception) -> None:
        name = self._attempt.episode["metadata"]["name"]
        logger.warning("%s took no checkpoint: %s", name, error)
