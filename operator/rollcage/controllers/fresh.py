"""Scores an episode in a new sandbox. Any leader can take this up where another left it."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import aiohttp

from rollcage.api.agent import POLICY
from rollcage.api.base import Json
from rollcage.api.episode import Attempt, EpisodePhase, EpisodeSpec, EpisodeStatus
from rollcage.api.sandbox import Fresh
from rollcage.api.verdicts import Reason
from rollcage.controllers import collect
from rollcage.controllers.cluster import Cluster
from rollcage.controllers.namespaces import Namespaces
from rollcage.controllers.progress import Progress
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.rules import grading, store_keys
from rollcage.rules.commands import StageResult, policy_command, variables
from rollcage.rules.endings import Ending, policy_failed, scoring_failed
from rollcage.sandbox import archives, tokens
from rollcage.sandbox.client import Agent
from rollcage.sandbox.link import Refused

_RETRY_SECONDS = 2


@dataclass(frozen=True)
class FreshGrading:
    cluster: Cluster
    namespaces: Namespaces
    http: aiohttp.ClientSession
    episode: Json
    spec: EpisodeSpec
    attempt: int
    progress: Progress
    wake: Callable[[], None]

    async def score(self, agent: Agent | None, fresh: Fresh) -> StageResult:
        """With no agent, the pod has been let go and the submission is in the store."""
        if agent is None:
            return await self._grade()
        if self.progress.submission is None:
            found = await collect.matching_files(agent, fresh.carry, fresh.exclude or ())
            if found is None:
                message = f"nothing matches reward.fresh.carry: {', '.join(fresh.carry)}"
                return StageResult(policy_failed(Reason.INVALID_SUBMISSION, message))
            self.progress.submission, self.progress.input_secured = found, True
        storing = asyncio.create_task(self._store(self.progress.submission))
        try:
            return await self._grade()
        finally:
            storing.cancel()

    async def _store(self, submission: IO[bytes]) -> None:
        """The policy's pod can then go. In a full cluster, its room is the grader's."""
        while not self.progress.input_stored:
            try:
                store = await self.namespaces.store(key_of(self.episode)[0], self.http)
                await store.put(store_keys.submission(self.episode, self.attempt), submission)
                self.progress.input_stored = True
            except RollcageError:
                await asyncio.sleep(_RETRY_SECONDS)
        self.wake()

    async def _grade(self) -> StageResult:
        manifest = grading.grader_manifest(self.episode, self.spec, self.attempt)
        episodes, key = self.cluster[kinds.EPISODE], key_of(manifest)
        served = None
        while True:
            grader = episodes.get(key) or await self.cluster.create_once(manifest)
            status = EpisodeStatus.from_stored(grader["status"])
            if status.phase is EpisodePhase.FINISHED:
                self.progress.output = (status.attempts[-1].reward_output or "").encode()
                return grading.judge(status)
            # A change may mean that the pod is gone, so it ends a copy that would never end.
            with contextlib.suppress(TimeoutError):
                async with episodes.until_changed(grader):
                    if status.phase is EpisodePhase.RUNNING and served != status.attempts[-1].nonce:
                        if ending := await self._copy(grader, status.attempts[-1]):
                            return StageResult(ending)
                        served = status.attempts[-1].nonce
                    await asyncio.Future()

    async def _copy(self, grader: Json, attempt: Attempt) -> Ending | None:
        namespace, name = key_of(grader)
        if self.progress.submission is None:
            store, stored = await self.namespaces.store(namespace, self.http), archives.spool()
            if not await store.save(store_keys.submission(self.episode, self.attempt), stored):
                return scoring_failed(Reason.GRADER_UNAVAILABLE, "the stored submission is gone")
            self.progress.submission = stored
        token = tokens.for_pod(await self.namespaces.token_key(namespace), attempt.nonce or "")
        agent = Agent.at(self.http, attempt.address or "", token)
        spec = EpisodeSpec.from_stored(grader["spec"])
        env = variables(name, spec, grader["status"]["restarts"])
        try:
            await agent.start(POLICY, policy_command(spec, env))
            await agent.during(POLICY).unpack(self.progress.submission)
            await agent.stop(POLICY)
        except Refused as error:
            if error.code != "Ended":  # an earlier copy was whole
                return policy_failed(Reason.INVALID_SUBMISSION, f"it cannot be copied: {error}")
        return None
