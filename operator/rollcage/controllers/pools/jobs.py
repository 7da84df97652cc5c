"""Lets an Exclusive pool's jobs start, as many at once as it has GPUs, and keeps bad GPUs out.

The order is fair, and only in memory. That a job has a GPU to itself is the scheduler's doing.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.resources.verifier_pool import PoolSpec, Tally
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.rules.pools import jobs as rules
from rollcage.rules.views import Pod, is_deleting, label, owner_reference


@dataclass
class _Line:
    admitted: set[str] = field(default_factory=set)
    last_served: dict[str, int] = field(default_factory=dict)


class Jobs:
    def __init__(self, cluster: Cluster) -> None:
        # Called with the key of each job that may start.
        self.listeners: list[Callable[[Key], None]] = []
        self._cluster = cluster
        self._lines: dict[Key, _Line] = defaultdict(_Line)
        self._clock = itertools.count(1)

    def must_wait(self, episode: Json) -> bool:
        found = self._cluster[kinds.POOL].get(pool := _pool_of(episode))
        if not found or is_deleting(found):
            return False
        line = self._lines.get(pool)
        return line is None or episode["metadata"]["uid"] not in line.admitted

    def admit(self, pool: Key, spec: PoolSpec) -> tuple[list[Json], list[Json]]:
        """The jobs that hold a GPU or are about to, and those that still wait."""
        line, running, waiting = self._lines[pool], [], []
        for job in self._cluster[kinds.EPISODE].where("job", pool):
            is_over = job["status"]["phase"] == EpisodePhase.FINISHED
            # A pod holds its GPU until it is gone, not until its job has a verdict.
            has_pod = self._cluster[kinds.POD].where("episode", key_of(job))
            if has_pod or (not is_over and job["metadata"]["uid"] in line.admitted):
                running.append(job)
            elif not is_over:
                waiting.append(job)
        room = max(spec.most_replicas - len(self.quarantined(pool)), 1)
        while waiting and len(running) < room:
            waiting.remove(job := rules.next_to_run(waiting, running, line.last_served))
            running.append(job)
            line.last_served[rules.turn_of(job)] = next(self._clock)
        before, line.admitted = line.admitted, {job["metadata"]["uid"] for job in running}
        turns = set(map(rules.turn_of, [*running, *waiting]))
        line.last_served = {turn: at for turn, at in line.last_served.items() if turn in turns}
        self._wake([job for job in running if job["metadata"]["uid"] not in before])
        return running, waiting

    def is_counted(self, episode: Json) -> bool:
        """A job must stay until its pool has its preemptions, restarts and usage."""
        pool = self._cluster[kinds.POOL].get(_pool_of(episode))
        own = Tally.of(episode)
        is_notable = own.preemptions or own.restarts or own.ended
        return not pool or not is_notable or own.to_json() in pool["status"].get("counted", [])

    def forget(self, pool: Key) -> None:
        """Jobs that were waiting have all that they need in their specs, and now just start."""
        if self._lines.pop(pool, None):
            self._wake(self._cluster[kinds.EPISODE].where("job", pool))

    def _wake(self, jobs: list[Json]) -> None:
        for job, listener in itertools.product(jobs, self.listeners):
            listener(key_of(job))

    def quarantined(self, pool: Key) -> list[Pod]:
        pods = map(Pod, self._cluster[kinds.POD].where("quarantined", pool))
        return [pod for pod in pods if not pod.terminal and not is_deleting(pod.json)]

    async def quarantine(self, job: Json, pod: Pod) -> bool:
        """The pod passes to the pool, and keeps its GPU from the scheduler until its deadline."""
        pool = self._cluster[kinds.POOL].get(key := _pool_of(job))
        if (
            not pool
            or len(self.quarantined(key)) >= PoolSpec.from_stored(pool["spec"]).most_replicas
        ):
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
            "ownerReferences": [owner_reference(pool)],
            "finalizers": None,
        }
        self._cluster.remember(await self._cluster.kube.merge(pod.json, {"metadata": metadata}))
        return True


def _pool_of(job: Json) -> Key:
    return key_of(job)[0], label(job, names.JOB_LABEL) or ""
