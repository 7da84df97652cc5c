"""Gathers all that the decision on an episode rests on, and wakes the episode when it changes."""

from collections.abc import Callable

from rollcage.api import names
from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus
from rollcage.controllers.episode.live_attempt import LiveAttempt
from rollcage.controllers.episode.owners import Owners
from rollcage.controllers.pods.isolation import IsolationProbes
from rollcage.controllers.pools.jobs import JobQueue
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.episode.pods import is_in_use
from rollcage.rules.episode.state_machine import STEP_OF_PHASE, Observed, may_lose_pod
from rollcage.rules.pods.isolation import Isolation
from rollcage.rules.pods.starting import is_free_to_start
from rollcage.views.objects import Key
from rollcage.views.others import Event
from rollcage.views.pods import NodeHealth, Pod, health_of
from rollcage.views.resources import Episode


class Observer:
    """Reads the caches. Where a stale one could cost an attempt, it asks the source too."""

    def __init__(
        self,
        cluster: Cluster,
        owners: Owners,
        jobs: JobQueue,
        probes: IsolationProbes,
        wake: Callable[[Key], None],
    ) -> None:
        self._cluster, self._owners, self._jobs, self._wake = cluster, owners, jobs, wake
        self._probes = probes
        cluster.on_pod_change(wake)
        probes.listeners.append(self._wake_episode_of)
        cluster.warnings.on_change(self._on_warning)

    async def observe(self, episode: Episode, status: EpisodeStatus, live: LiveAttempt) -> Observed:
        seen = await self._from_caches(episode, status, live)
        if not may_lose_pod(live.spec, status, seen, self._cluster.settings.sandbox):
            return seen
        if not seen.pod or seen.pod.is_deleting:
            await live.fetch_last_output()
        if seen.pod and seen.pod.node and seen.node.unready_since:  # it may be back
            await self._cluster.nodes.read_live(("", seen.pod.node))
        if seen.held and status.phase is EpisodePhase.READY and not episode.is_grader:
            # If a trainer has just released it, what happened may be its policy's doing.
            await self._cluster.batches.read_live(episode.batch_key)
        return await self._from_caches(episode, status, live)

    async def _from_caches(
        self, episode: Episode, status: EpisodeStatus, live: LiveAttempt
    ) -> Observed:
        cancellation, held, lease = await self._owners.requests_for(episode)
        pod, node, warnings = await self._pod_of(episode, status), NodeHealth(), list[Event]()
        if pod:
            live.bind(pod.uid)
        if pod and pod.node:
            node = health_of(await self._cluster.nodes.find(("", pod.node)))
            warnings = self._cluster.warnings.where("subject", pod.uid)
        step = STEP_OF_PHASE.get(status.phase)
        result = live.result_of(step) if step else None
        is_overrun = bool(result and result.over_budget) and episode.is_driven
        journal = live.progress.journal
        return Observed(
            now=self._cluster.now(),
            pod=pod,
            node=node,
            node_outlived=bool(live.node_check and live.node_check.done()),
            cancellation=cancellation,
            held=held,
            trainer_reward=episode.from_trainer(names.REWARD_ANNOTATION),
            trainer_outage=episode.from_trainer(names.OUTAGE_ANNOTATION),
            trainer_is_silent=is_overrun and lease is not None and not live.has_heard_from(lease),
            is_job=episode.is_job,
            queued=self._jobs.must_wait(episode),
            refusal=live.refusal,
            sandbox_warning=warnings[0].message if warnings else "",
            waited=live.waited(pod is not None and is_free_to_start(pod, held)),
            isolation=self._probes.of(pod) if pod else Isolation(),
            result=result,
            output=live.progress.output,
            peak_memory_bytes=journal.peak_memory_bytes if journal else 0,
            running_command=journal.running_command if journal else None,
            submission=live.progress.submission,
            submission_stored=live.progress.submission_stored,
            pool_trouble=live.progress.pool_trouble,
            egress_answer=live.progress.egress_answer,
        )

    async def _pod_of(self, episode: Episode, status: EpisodeStatus) -> Pod | None:
        pods = self._cluster.pods
        if episode.pod_uid and not episode.has_stored_submission:
            return await pods.find((episode.namespace, status.attempts[-1].pod), episode.pod_uid)
        # A claim whose answer was lost can leave two. The one that is not stored is released.
        candidates = (pod for pod in pods.where("episode", episode.key) if is_in_use(episode, pod))
        return min(candidates, key=lambda pod: (pod.created_at, pod.name), default=None)

    def _on_warning(self, event: Event) -> None:
        if pod := self._cluster.pods.get(event.subject_key):
            self._wake_episode_of(pod)

    def _wake_episode_of(self, pod: Pod) -> None:
        if pod.label(names.EPISODE_LABEL):
            self._wake(pod.labelled(names.EPISODE_LABEL))
