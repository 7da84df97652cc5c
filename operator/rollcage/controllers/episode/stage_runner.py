"""Begins the stage that an episode's plan calls for, and lowers its pod's deadline."""

import asyncio
from collections.abc import Coroutine
from functools import partial

from rollcage.agent_client.agent import Agent
from rollcage.api import names
from rollcage.api.resources.episode import EpisodeSpec, EpisodeStatus
from rollcage.clock import monotonic
from rollcage.controllers.episode.live_attempt import LiveAttempt
from rollcage.controllers.pods.egress import EgressPolicies
from rollcage.controllers.results.attempt_files import AttemptFiles
from rollcage.controllers.results.journals import Journals
from rollcage.controllers.results.secret_values import SecretValues
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.events import Events
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.controllers.stages.checkpoints import Checkpoints
from rollcage.controllers.stages.in_sandbox import Stages
from rollcage.controllers.stages.scoring import Scoring
from rollcage.controllers.stages.shared_setup import SharedSetups, Sharer
from rollcage.controllers.stages.submissions import Submission
from rollcage.controllers.usage.pool_meter import PoolMeter
from rollcage.kube.client import UNTRACKED
from rollcage.kube.queue import WorkQueue
from rollcage.rules.episode import shared_setup
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.commands import StageResult, variables
from rollcage.rules.episode.state_machine import Step
from rollcage.rules.pods import deadlines
from rollcage.rules.pools import jobs
from rollcage.views.objects import Object, metadata_only
from rollcage.views.pods import Pod
from rollcage.views.resources import Episode

# In a trainer's sandbox, lowering the deadline waits for a burst of starts, but never for long.
_BURST_SECONDS = 0.7
_MAX_PUT_OFF_SECONDS = 4
_CHECKPOINTS_AT_ONCE = 32


class StageRunner:
    """A stage runs as a task beside the reconciles, and wakes its episode when it has a result."""

    def __init__(
        self,
        cluster: Cluster,
        namespaces: Namespaces,
        secrets: SecretValues,
        journals: Journals,
        files: AttemptFiles,
        egress: EgressPolicies,
        pool_meter: PoolMeter,
        events: Events,
        episodes: WorkQueue,
    ) -> None:
        self._cluster, self._namespaces, self._events = cluster, namespaces, events
        self._secrets, self._journals, self._files = secrets, journals, files
        self._egress, self._pool_meter, self._queue = egress, pool_meter, episodes
        self._checkpointing = asyncio.Semaphore(_CHECKPOINTS_AT_ONCE)
        self._setups = SharedSetups()
        self._burst_until = 0.0

    def note_start(self) -> None:
        self._burst_until = monotonic() + _BURST_SECONDS

    async def run(
        self,
        step: Step,
        episode: Episode,
        status: EpisodeStatus,
        pod: Pod | None,
        live: LiveAttempt,
    ) -> None:
        """Begins the step's stage, unless it is running already."""
        wake = partial(self._queue.add, episode.key)
        if not (pod and pod.address):
            has_submission = live.progress.submission or status.attempts[-1].submission_stored
            if step is Step.SCORE and has_submission and not live.is_at(step):
                live.begin(step, self._scoring(episode, live).score(None), wake)
            return
        change = episode.read_egress_change()
        if change and change.number > live.progress.egress_asked:
            live.progress.egress_asked = change.number
            live.progress.egress_changes.put_nowait(change)
        live.stages = live.stages or await self._stages(episode, pod, live)
        if not live.is_at(step):
            live.begin(step, self._stage(step, episode, status, live), wake)
        if live.progress.policy_started or step is Step.SCORE:
            await self._lower_deadline(episode, status, pod, live.spec)

    def _stage(
        self, step: Step, episode: Episode, status: EpisodeStatus, live: LiveAttempt
    ) -> Coroutine[None, None, StageResult]:
        assert live.stages
        if step is Step.PREPARE:
            return live.stages.prepare(jobs.setup_seconds(episode, live.spec))
        now, spent = self._cluster.now(), rules.seconds_spent_before(status)
        if step is Step.RUN_POLICY:
            return live.stages.run_policy(rules.earliest_start(live.spec, status) or now, spent)
        if episode.is_scored_elsewhere:
            return self._scoring(episode, live).score(live.stages.agent)
        used = (now - (status.attempts[-1].started_at or now)).total_seconds() + spent
        sandbox = self._cluster.settings.sandbox
        return live.stages.score(deadlines.seconds_for_stalls(live.spec, sandbox, used))

    async def _stages(self, episode: Episode, pod: Pod, live: LiveAttempt) -> Stages:
        cluster, namespaces = self._cluster, self._namespaces
        agent = await namespaces.agent_in(pod)
        secrets = await self._secrets.values(episode, policy_only=True)
        live.progress.journal = self._journals.follow(episode, pod.uid, agent)
        return Stages(
            agent=agent,
            namespace=episode.namespace,
            spec=live.spec,
            env=variables(episode.name, live.spec, episode.restarts),
            progress=live.progress,
            namespaces=namespaces,
            checkpoints=Checkpoints(
                cluster, namespaces, self._events, self._checkpointing, episode, live.spec, agent
            ),
            change_egress=partial(self._egress.change, pod, agent, live.spec),
            wake=partial(self._queue.add, episode.key),
            now=cluster.now,
            clock_slack_seconds=cluster.settings.sandbox.clock_slack_seconds,
            needs_gpu=bool(live.spec.resources.gpu) and not self._may_use_cpu(episode),
            secrets=frozenset(secrets or ()),
            sharer=self._sharer(episode, pod, live, agent),
        )

    def _sharer(self, episode: Episode, pod: Pod, live: LiveAttempt, agent: Agent) -> Sharer | None:
        sandbox = self._cluster.settings.sandbox
        # A later pod may be there because a copy failed. A job's setup checks its own node.
        if (
            episode.pod_number
            or episode.is_job
            or not shared_setup.is_self_contained(live.spec, sandbox)
        ):
            return None
        return Sharer(
            self._setups,
            agent,
            episode.name,
            episode.is_grader,
            episode.run_key,
            partial(
                shared_setup.key, episode.namespace, episode.name, live.spec, pod.sandbox.image_id
            ),
            live.progress.sharing,
            partial(self._events.emit, Object(metadata_only(episode.json)), "SetupNotShared"),
        )

    def _may_use_cpu(self, episode: Episode) -> bool:
        pool = (
            self._cluster.pools.get(episode.labelled(names.JOB_LABEL)) if episode.is_job else None
        )
        return bool(pool and pool.read_spec().allow_cpu)

    def _scoring(self, episode: Episode, live: LiveAttempt) -> Scoring:
        wake = partial(self._queue.add, episode.key)
        submission = Submission(self._namespaces, self._files, episode, live.progress, wake)
        return Scoring(self._cluster, self._namespaces, self._pool_meter, live.spec, submission)

    def _put_off(self, status: EpisodeStatus) -> float:
        now = self._cluster.now()
        ran = (now - (status.attempts[-1].started_at or now)).total_seconds()
        wanted = max(rules.HEAD_START_SECONDS - ran, self._burst_until - monotonic())
        return min(wanted, _MAX_PUT_OFF_SECONDS - ran)

    async def _lower_deadline(
        self, episode: Episode, status: EpisodeStatus, pod: Pod, spec: EpisodeSpec
    ) -> None:
        if pod.annotation(names.BUDGET_ANNOTATION) is not None:
            return
        if episode.is_driven and (put_off := self._put_off(status)) > 0:
            self._queue.add(episode.key, put_off)
            return
        spent = rules.seconds_spent_before(status)
        allowance = self._cluster.settings.sandbox.allowance_seconds
        seconds = deadlines.once_started(spec, allowance, pod.age(self._cluster.now()), spent)
        patch = {
            "metadata": {"annotations": {names.BUDGET_ANNOTATION: "true"}, **UNTRACKED},
            "spec": {"activeDeadlineSeconds": min(seconds, pod.deadline_seconds)},
        }
        await self._cluster.patch(pod, patch)
