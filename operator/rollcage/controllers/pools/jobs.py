"""Lets an Exclusive pool's jobs start, as many at once as it has GPUs, and keeps bad GPUs out.

The order is fair, and only in memory. That a job has a GPU to itself is the scheduler's doing.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcage.api import names
from rollcage.api.resources.verifier_pool import PoolSpec
from rollcage.api.verdicts import Reason
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.pools import jobs as rules
from rollcage.views.objects import Key
from rollcage.views.pods import Pod
from rollcage.views.resources import Episode


@dataclass
class _Line:
    admitted: set[str] = field(default_factory=set)
    last_served: dict[str, int] = field(default_factory=dict)


class JobQueue:
    """A line for each Exclusive pool, in which batches take turns. `wake` starts a job."""

    def __init__(self, cluster: Cluster, wake: Callable[[Key], None]) -> None:
        self._cluster, self._wake_job = cluster, wake
        self._lines: dict[Key, _Line] = defaultdict(_Line)
        self._clock = itertools.count(1)

    def must_wait(self, episode: Episode) -> bool:
        found = self._cluster.pools.get(pool := episode.labelled(names.JOB_LABEL))
        if not found or found.is_deleting:
            return False
        line = self._lines.get(pool)
        return line is None or episode.uid not in line.admitted

    def admit(self, pool: Key, spec: PoolSpec) -> tuple[list[Episode], list[Episode]]:
        """The jobs that hold a GPU or are about to, and those that still wait."""
        line, running, waiting = self._lines[pool], [], []
        for job in self._cluster.episodes.where("job", pool):
            # A pod holds its GPU until it is gone, not until its job has a verdict.
            has_pod = self._cluster.pods.where("episode", job.key)
            if has_pod or (not job.is_finished and job.uid in line.admitted):
                running.append(job)
            elif not job.is_finished:
                waiting.append(job)
        room = max(spec.most_replicas - len(self.quarantined(pool)), 1)
        while waiting and len(running) < room:
            waiting.remove(job := rules.next_to_run(waiting, running, line.last_served))
            running.append(job)
            line.last_served[rules.turn_of(job)] = next(self._clock)
        before, line.admitted = line.admitted, {job.uid for job in running}
        turns = set(map(rules.turn_of, [*running, *waiting]))
        line.last_served = {turn: at for turn, at in line.last_served.items() if turn in turns}
        self._wake([job for job in running if job.uid not in before])
        return running, waiting

    def is_counted(self, episode: Episode) -> bool:
        """A job must stay until its pool has its preemptions, restarts and usage."""
        pool = self._cluster.pools.get(episode.labelled(names.JOB_LABEL))
        own = rules.tally_of(episode)
        is_notable = own.preemptions or own.restarts or own.ended
        return not pool or not is_notable or own in pool.status.counted

    def forget(self, pool: Key) -> None:
        """Jobs that were waiting have all that they need in their specs, and now just start."""
        if self._lines.pop(pool, None):
            self._wake(self._cluster.episodes.where("job", pool))

    def _wake(self, jobs: list[Episode]) -> None:
        for job in jobs:
            self._wake_job(job.key)

    def quarantined(self, pool: Key) -> list[Pod]:
        pods = self._cluster.pods.where("quarantined", pool)
        return [pod for pod in pods if not pod.terminal and not pod.is_deleting]

    async def quarantine_if_faulty(self, job: Episode, pod: Pod) -> bool:
        """A pod that failed its health check passes to the pool, and keeps its GPU from others."""
        pool = self._cluster.pools.get(key := job.labelled(names.JOB_LABEL))
        if not (pool and pod.is_usable):
            return False
        ends = ((attempt.pod_uid, attempt.reason) for attempt in job.read_status().attempts)
        is_faulty = (pod.uid, Reason.GPU_UNHEALTHY) in ends
        if not is_faulty or len(self.quarantined(key)) >= pool.read_spec().most_replicas:
            return False
        dropped = (
            names.EPISODE_LABEL,
            names.POD_NUMBER_LABEL,
            names.CLAIMED_LABEL,
            names.PROTECTED_LABEL,
        )
        labels = dict.fromkeys(dropped) | {names.QUARANTINE_LABEL: key[1]}
        metadata = {
            "labels": labels,
            "annotations": {names.HANDED_OVER_ANNOTATION: self._cluster.now().isoformat()},
            "ownerReferences": [pool.owner_reference()],
            "finalizers": None,
        }
        await self._cluster.patch(pod, {"metadata": metadata})
        return True
