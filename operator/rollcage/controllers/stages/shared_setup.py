"""Runs a slow setup twice for a task, and copies the result to its other sandboxes.

The first two sandboxes with the same inputs are the witnesses. The others wait for them. If both
end with the same files, those are the layer. If anything else happens, each runs its own setup.
Layers are only a cache: a new leader has none.
"""

import asyncio
import contextlib
import io
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from rollcage.agent_client import archives
from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.agent import COPY, SETUP, CommandReport, Survey
from rollcage.clock import Stopwatch, monotonic
from rollcage.controllers.runtime.namespaces import Contents
from rollcage.controllers.stages.checkpoints import RestoreIncomplete
from rollcage.errors import Unreachable
from rollcage.rules.episode.shared_setup import HARMLESS_ENDINGS, WORD, difference, stand_in
from rollcage.views.objects import Key

_WITNESSES = 2
# A quicker setup costs less to run than to look at and copy.
_SLOW_SECONDS = 5
# Between the witnesses' starts, so that a setup which writes down the time shows it.
_STAGGER_SECONDS = 2
# A policy's files are as new as its own setup would leave them. A grader's may be as old as those.
_FRESH_SECONDS = 60
# The agent sends nothing meanwhile, and a link takes a minute of silence for a failure.
_MAX_SURVEY_SECONDS = 50
_AGENT_PATIENCE_SECONDS = 20
_COPY_SECONDS = 300
_MAX_LAYER_BYTES = 256 << 20
# On the operator's disk, of which GKE Autopilot gives it 1 GiB.
_MAX_TOTAL_BYTES = 512 << 20
_MAX_REMEMBERED = 4096
_REMEMBERED_SECONDS = 3600
# After this many slow setups in a row that were not shared, a run stops waiting for witnesses.
_MAX_WASTED = 8


class _Layer(NamedTuple):
    archive: IO[bytes]
    source: str
    made_at: float


@dataclass
class _Trial:
    """Of the setups that have one key."""

    began_at: float = field(default_factory=monotonic)
    joined: int = 0
    has_been_searched: bool = False
    surveys: list[Survey] = field(default_factory=list)
    size: int = 0
    layer: _Layer | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    def settle(self) -> None:
        self.settled.set()
        self.surveys.clear()


class SharedSetups:
    """All that this process remembers of setups."""

    def __init__(self) -> None:
        self._trials: dict[str, _Trial] = {}
        self._wasted: deque[tuple[Key, float]] = deque(maxlen=_MAX_REMEMBERED)

    def join(self, key: str, run: Key, is_grader: bool) -> _Trial | None:
        self._forget_old()
        layer = self._trials[key].layer if key in self._trials else None
        if layer and not is_grader and monotonic() - layer.made_at > _FRESH_SECONDS:
            del self._trials[key]
        if key not in self._trials and sum(each == run for each, _ in self._wasted) >= _MAX_WASTED:
            return None
        trial = self._trials.setdefault(key, _Trial())
        trial.joined += 1
        return trial

    def reserve(self, trial: _Trial, size: int) -> None:
        """Makes room by dropping the oldest layers. Whoever is copying one keeps it open."""
        using = (each for each in self._trials.values() if each.layer or not each.settled.is_set())
        over = sum(each.size for each in using) + size - _MAX_TOTAL_BYTES
        for key, old in list(self._trials.items()):
            if over > 0 and old.layer:
                over -= self._trials.pop(key).size
        if over > 0:
            raise Refused("NoSpace", "the operator is taking in too many other setups' files")
        trial.size = size

    def note(self, run: Key, is_shared: bool) -> None:
        if is_shared:
            self._wasted = deque((each for each in self._wasted if each[0] != run), _MAX_REMEMBERED)
        else:
            self._wasted.append((run, monotonic()))

    def _forget_old(self) -> None:
        too_old = monotonic() - _REMEMBERED_SECONDS
        while self._wasted and self._wasted[0][1] < too_old:
            self._wasted.popleft()
        while oldest := next(iter(self._trials), None):
            if len(self._trials) < _MAX_REMEMBERED and self._trials[oldest].began_at > too_old:
                break
            del self._trials[oldest]


@dataclass(frozen=True)
class Sharer:
    """One sandbox's part."""

    setups: SharedSetups
    agent: Agent
    episode_name: str
    is_grader: bool
    run: Key
    key_of: Callable[[Contents], str | None]
    stopwatch: Stopwatch
    say_why_not: Callable[[str], None]

    async def set_up(
        self, files: Contents, run_own: Callable[[], Awaitable[CommandReport]]
    ) -> CommandReport:
        """Raises RestoreIncomplete."""
        if await self.agent.report(COPY):
            raise RestoreIncomplete("the operator restarted while it copied setup's files")
        key = self.key_of(files)
        if not (trial := self.setups.join(key, self.run, self.is_grader) if key else None):
            return await run_own()
        if trial.joined <= _WITNESSES:
            return await self._witness(trial, run_own)
        with self.stopwatch.running():
            await trial.settled.wait()
        if trial.layer and await self._copy(trial.layer):
            await self.agent.start(SETUP, command := stand_in(trial.layer.source))
            return await self.agent.wait(SETUP, command.timeout_seconds, lambda _: None)
        return await run_own()

    async def _witness(
        self, trial: _Trial, run_own: Callable[[], Awaitable[CommandReport]]
    ) -> CommandReport:
        with contextlib.ExitStack() as at_end:
            at_end.callback(trial.settle)  # also if this sandbox is lost
            if trial.joined > 1:
                with self.stopwatch.running(), contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(trial.began_at + _STAGGER_SECONDS):
                        await trial.settled.wait()
            report = await run_own()
            is_worthwhile = trial.joined > _WITNESSES and report.seconds >= _SLOW_SECONDS
            if report.exit_code != 0 or not is_worthwhile or trial.settled.is_set():
                return report
            try:
                with self.stopwatch.running():
                    await self._testify(trial, report.seconds)
            except (Refused, Unreachable, OSError) as error:
                if not trial.settled.is_set():
                    self.setups.note(self.run, is_shared=False)
                    self.say_why_not(f"each sandbox runs setup: {str(error) or 'it took too long'}")
            else:
                if len(trial.surveys) < _WITNESSES and not trial.settled.is_set():
                    at_end.pop_all()  # the other one settles it
            return report

    async def _testify(self, trial: _Trial, setup_seconds: float) -> None:
        agent = self.agent.with_patience(_AGENT_PATIENCE_SECONDS)
        # Both have the same image, so one search of it is enough.
        word, trial.has_been_searched = "" if trial.has_been_searched else WORD, True
        seconds = min(math.ceil(setup_seconds), _MAX_SURVEY_SECONDS)
        survey = await agent.survey(word, HARMLESS_ENDINGS, _MAX_LAYER_BYTES, seconds)
        trial.surveys.append(survey)
        if problem := difference(trial.surveys[0], survey):
            raise Refused("Unlike", problem)
        if len(trial.surveys) == _WITNESSES and not trial.settled.is_set():
            trial.layer = await self._fetch(agent, trial, survey)
            self.setups.note(self.run, is_shared=True)

    async def _fetch(self, agent: Agent, trial: _Trial, survey: Survey) -> _Layer:
        self.setups.reserve(trial, survey.bytes)
        archive = archives.spool(in_memory_bytes=1)
        await asyncio.wait_for(agent.save_layer(archive, survey), _COPY_SECONDS)
        trial.size = archive.seek(0, io.SEEK_END)  # it is compressed
        return _Layer(archive, self.episode_name, monotonic())

    async def _copy(self, layer: _Layer) -> bool:
        """False if the sandbox is as it was."""
        await self.agent.stop(COPY)
        try:
            with self.stopwatch.running():
                await asyncio.wait_for(self.agent.apply_layer(layer.archive), _COPY_SECONDS)
        except (Refused, TimeoutError) as error:
            if not (isinstance(error, Refused) and error.code == "Unlike"):
                why = str(error) or "it took too long"
                raise RestoreIncomplete(f"setup's files could not be copied: {why}") from error
            self.say_why_not(f"it runs its own setup, since {error}")
            return False
        return True
