"""Scores an episode outside its own sandbox: by a pool's model, or by a grader in a new one.

Any leader can take this up where another left it.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace

from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.agent import POLICY
from rollcage.api.resources.episode import Attempt, EpisodePhase, EpisodeSpec
from rollcage.api.resources.verifier_pool import Mode, PoolSpec
from rollcage.api.sandbox.reward import Fresh, Reward, VerifierReward
from rollcage.api.verdicts import Reason
from rollcage.clock import monotonic
from rollcage.concurrency import running
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.controllers.stages.submissions import Submission
from rollcage.controllers.usage.pool_meter import PoolMeter
from rollcage.kube.cache import key_of
from rollcage.rules.endings import Ending, policy_failed, scoring_failed
from rollcage.rules.episode import fresh_grading
from rollcage.rules.episode.commands import StageResult, policy_command, variables
from rollcage.rules.pools import verifier_pool
from rollcage.verifier import client as verifier
from rollcage.views.resources import Episode

# A score that comes sooner than this is not worth a write to let the pod go first.
_QUICK_SCORE_SECONDS = 1
# A pool may be applied together with the batch that names it.
_NO_POOL_SECONDS = 30
_TAKES_COPY = (EpisodePhase.READY, EpisodePhase.RUNNING)
_LOST = scoring_failed(Reason.GRADER_UNAVAILABLE, "the stored submission could not be read")


@dataclass(frozen=True)
class Scoring:
    """The scoring stage of one attempt whose spec has `reward.verifier` or `reward.fresh`."""

    cluster: Cluster
    namespaces: Namespaces
    pool_meter: PoolMeter
    spec: EpisodeSpec
    submission: Submission

    async def score(self, agent: Agent | None) -> StageResult:
        """With no agent, the submission has been taken from the pod before."""
        reward = self.spec.reward or Reward()
        if agent and self.submission.progress.submission is None:
            try:
                await self.submission.take(agent)
            except Refused as error:
                return StageResult(policy_failed(Reason.INVALID_SUBMISSION, str(error)))
        if reward.verifier:
            with running(self.submission.note_when_stored(_QUICK_SCORE_SECONDS)):
                return StageResult(await self._ask(reward.verifier))
        assert reward.fresh
        # At once: in a full cluster, the room that the policy's pod gives up is the grader's.
        with running(self.submission.note_when_stored()):
            return await self._grade(reward.fresh)

    async def _ask(self, wanted: VerifierReward) -> Ending:
        progress, key = self.submission.progress, (self.submission.episode.namespace, wanted.pool)
        if (request := await self.submission.content()) is None:
            return _LOST

        def say_why() -> None:
            trouble = verifier_pool.in_words(wanted.pool, self.cluster.pools.get(key))
            if trouble != progress.pool_trouble:
                progress.pool_trouble = trouble
                self.submission.wake()

        http, endpoint = self.namespaces.http, verifier_pool.endpoint(*key)
        with self.pool_meter.asking(key):
            ending = await verifier.score(http, endpoint, request, wanted.wait_seconds, say_why)
        if ending.score is not None:  # so that no answer is worth less than none at all
            return replace(ending, score=(self.spec.reward or Reward()).within_range(ending.score))
        if ending.reason is Reason.VERIFIER_UNAVAILABLE and progress.pool_trouble:
            return replace(ending, message=f"{progress.pool_trouble}; {ending.message}")
        return ending

    async def _exclusive_pool(self, name: str) -> PoolSpec | None:
        key, began = (self.submission.episode.namespace, name), monotonic()
        while not (found := self.cluster.pools.get(key)):
            if monotonic() - began > _NO_POOL_SECONDS:
                return None
            await asyncio.sleep(1)
        spec = found.read_spec()
        return spec if spec.mode is Mode.EXCLUSIVE else None

    async def _grade(self, fresh: Fresh) -> StageResult:
        submission = self.submission
        on = await self._exclusive_pool(fresh.pool) if fresh.pool else None
        if fresh.pool and not on:
            message = f"there is no pool {fresh.pool} with mode: Exclusive"
            return StageResult(scoring_failed(Reason.VERIFIER_UNAVAILABLE, message))
        manifest = fresh_grading.grader_manifest(submission.episode, self.spec, on)
        episodes, served = self.cluster.episodes, None
        while True:
            grader = episodes.get(key_of(manifest)) or await episodes.create_once(manifest)
            status = grader.read_status()
            if status.phase is EpisodePhase.FINISHED:
                printed = status.attempts[-1].reward_output if status.attempts else None
                submission.progress.output = (printed or "").encode()
                return fresh_grading.judge(status)
            # A change may mean that the pod is gone, so it ends a copy that would never end.
            with contextlib.suppress(TimeoutError):
                async with episodes.until_changed(grader.key, grader):
                    if status.phase in _TAKES_COPY and served != status.attempts[-1].nonce:
                        if ending := await self._copy(grader, status.attempts[-1]):
                            return StageResult(ending)
                        served = status.attempts[-1].nonce
                    await asyncio.Future()

    async def _copy(self, grader: Episode, attempt: Attempt) -> Ending | None:
        if (archive := await self.submission.content()) is None:
            return _LOST
        agent = await self.namespaces.agent(grader.namespace, attempt.address, attempt.nonce)
        spec = grader.read_spec()
        env = variables(grader.name, spec, grader.restarts)
        try:
            await agent.start(POLICY, policy_command(spec, env))
            await agent.during(POLICY).apply_changes(archive)
            await agent.stop(POLICY)
        except Refused as error:
            if error.code != "Ended":  # an earlier copy was whole
                return policy_failed(Reason.INVALID_SUBMISSION, f"it cannot be copied: {error}")
        return None
