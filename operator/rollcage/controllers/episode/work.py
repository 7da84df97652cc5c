"""Begins the stage that an episode's plan calls for, and lowers its pod's deadline."""

from collections.abc import Coroutine
from functools import partial

from rollcage.agent_client.agent import Agent
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.episode import EpisodeSpec, EpisodeStatus
from rollcage.clock import monotonic
from rollcage.controllers.episode.attempts import LiveAttempt
from rollcage.controllers.services import Services
from rollcage.controllers.stages.checkpoints import Checkpoints
from rollcage.controllers.stages.in_sandbox import Stages
from rollcage.controllers.stages.scoring import Scoring
from rollcage.controllers.stages.submissions import Submission
from rollcage.kube.cache import key_of
from rollcage.kube.client import UNTRACKED
from rollcage.kube.queue import WorkQueue
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.commands import StageResult, variables
from rollcage.rules.episode.state_machine import Step
from rollcage.rules.pods import deadlines
from rollcage.rules.pools import jobs
from rollcage.rules.views import Pod, annotation

# While pods are being handed out, what no trainer waits for is put off, but never for long.
_RUSH_SECONDS = 0.7
_MAX_PUT_OFF_SECONDS = 4


class Work:
    def __init__(self, services: Services, queue: WorkQueue) -> None:
        self._services, self._queue = services, queue
        self._rush_until = 0.0

    def note_rush(self) -> None:
        self._rush_until = monotonic() + _RUSH_SECONDS

    async def do(
        self, step: Step, episode: Json, status: EpisodeStatus, pod: Pod | None, live: LiveAttempt
    ) -> None:
        wake = partial(self._queue.add, key_of(episode))
        if not (pod and pod.address):
            is_secured = live.progress.input_secured or (
                status.attempts and status.attempts[-1].submission_stored
            )
            if step is Step.SCORE and is_secured and not live.is_at(step):
                live.begin(step, self._scoring(episode, status, live).score(None), wake)
            return
        put_off = self._put_off(status) if step is Step.RUN_POLICY else 0
        if put_off > 0:
            self._queue.add(key_of(episode), put_off)
            if live.spec.command is None:  # its trainer starts the budget
                return
        live.stages = live.stages or await self._stages(episode, status, pod, live)
        if not live.is_at(step):
            live.begin(step, self._stage(step, episode, status, live), wake)
        if (live.progress.policy_started and put_off <= 0) or step is Step.SCORE:
            await self._lower_deadline(pod, live.spec, rules.seconds_spent_before(status))

    def _stage(
        self, step: Step, episode: Json, status: EpisodeStatus, live: LiveAttempt
    ) -> Coroutine[None, None, StageResult]:
        assert live.stages
        if step is Step.PREPARE:
            return live.stages.prepare(jobs.setup_seconds(episode, live.spec))
        if step is Step.RUN_POLICY:
            earliest = rules.earliest_start(live.spec, status) or self._services.cluster.now()
            return live.stages.run_policy(earliest, rules.seconds_spent_before(status))
        if (reward := live.spec.reward) and (reward.fresh or reward.verifier):
            return self._scoring(episode, status, live).score(live.stages.agent)
        running = self._services.cluster.now() - (
            status.attempts[-1].started_at or self._services.cluster.now()
        )
        used = running.total_seconds() + rules.seconds_spent_before(status)
        sandbox = self._services.cluster.settings.sandbox
        return live.stages.score(deadlines.seconds_for_stalls(live.spec, sandbox, used))

    async def _stages(
        self, episode: Json, status: EpisodeStatus, pod: Pod, live: LiveAttempt
    ) -> Stages:
        services, (namespace, name) = self._services, key_of(episode)
        agent = Agent.at(services.http, pod.address or "", await services.namespaces.pod_token(pod))
        return Stages(
            agent=agent,
            namespace=namespace,
            spec=live.spec,
            env=variables(name, live.spec, status.restarts),
            progress=live.progress,
            now=services.cluster.now,
            namespaces=services.namespaces,
            checkpoints=Checkpoints(services, episode, live.spec, status, agent),
            wake=partial(self._queue.add, key_of(episode)),
        )

    def _scoring(self, episode: Json, status: EpisodeStatus, live: LiveAttempt) -> Scoring:
        services, wake = self._services, partial(self._queue.add, key_of(episode))
        submission = Submission(
            services.namespaces, services.http, episode, status.restarts, live.progress, wake
        )
        return Scoring(services, live.spec, submission)

    def _put_off(self, status: EpisodeStatus) -> float:
        attempt = status.attempts[-1]
        if not attempt.pool or not attempt.started_at:
            return 0
        left = (
            _MAX_PUT_OFF_SECONDS
            - (self._services.cluster.now() - attempt.started_at).total_seconds()
        )
        return min(left, self._rush_until - monotonic())

    async def _lower_deadline(self, pod: Pod, spec: EpisodeSpec, spent: float) -> None:
        if annotation(pod.json, names.BUDGET_ANNOTATION) is not None:
            return
        cluster = self._services.cluster
        allowance = cluster.settings.sandbox.allowance_seconds
        seconds = deadlines.once_started(
            spec, allowance, pod.age(self._services.cluster.now()), spent
        )
        patch = {
            "metadata": {"annotations": {names.BUDGET_ANNOTATION: "true"}, **UNTRACKED},
            "spec": {"activeDeadlineSeconds": min(seconds, pod.deadline_seconds)},
        }
        cluster.remember(await cluster.kube.merge(pod.json, patch))
