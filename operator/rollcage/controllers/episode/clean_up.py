"""What follows an attempt's end and an episode's: its pods go, it is stored, and its TTL runs."""

from datetime import datetime

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.names import CHECKPOINTS_FINALIZER
from rollcage.api.resources.batch import BatchStatus
from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus
from rollcage.api.verdicts import Reason
from rollcage.controllers.episode.owners import Owners
from rollcage.controllers.runtime.cluster import Cluster, batch_key, graded_key
from rollcage.controllers.services import Services
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.queue import WorkQueue
from rollcage.rules.conditions import with_condition
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.pods.sandbox_pod import GRACE_SECONDS
from rollcage.rules.usage import pool_metering
from rollcage.rules.usage.metering import after_verdict
from rollcage.rules.views import (
    Pod,
    condition,
    controller_of,
    has_finalizer,
    holds,
    is_deleting,
    label,
)

STORED = "Stored"


async def mark_stored(
    cluster: Cluster, obj: Json, model: type[BatchStatus | EpisodeStatus]
) -> None:
    status = model.from_stored(obj["status"])
    conditions = with_condition(status.conditions, STORED, True, STORED, "", cluster.now())
    await cluster.write_status(obj, status.replace(conditions=conditions))


async def expire(cluster: Cluster, queue: WorkQueue, obj: Json) -> None:
    if (ttl := obj["spec"].get("ttlSecondsAfterFinished")) is None:
        return
    finished_at = (
        obj["status"].get("finishedAt") or condition(obj, "Complete")["lastTransitionTime"]
    )
    if (left := ttl - (cluster.now() - datetime.fromisoformat(finished_at)).total_seconds()) > 0:
        queue.add(key_of(obj), left)
    else:  # guarded, in case the TTL has just been raised
        await cluster.kube.delete_unchanged(obj)


class CleanUp:
    def __init__(self, services: Services, owners: Owners, queue: WorkQueue) -> None:
        self._cluster, self._archivist = services.cluster, services.archivist
        self._owners, self._queue, self._jobs = owners, queue, services.jobs
        self._archivist.listeners.append(self._on_stored)
        self._cluster[kinds.EPISODE].listeners.append(self._on_episode)
        self._cluster[kinds.BATCH].listeners.append(self._on_batch)

    def _on_batch(self, old: Json | None, new: Json | None) -> None:
        for pod in self._cluster[kinds.POD].where("batch", key_of(new or old or {})):
            if is_deleting(pod) and has_finalizer(pod):
                self._queue.add((key_of(pod)[0], label(pod, names.EPISODE_LABEL) or ""))

    def _on_stored(self, owner: Json) -> None:
        if owner["kind"] == kinds.EPISODE.name:
            self._queue.add(key_of(owner))

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        if old and not new and (graded := graded_key(old))[1]:
            self._queue.add(graded)

    async def after(self, key: Key) -> None:
        for pod in self._cluster[kinds.POD].where("episode", key):
            await self._release_if_counted(key, Pod(pod))
        episode = self._cluster[kinds.EPISODE].get(key)
        if episode and episode["status"]["phase"] == EpisodePhase.FINISHED:
            await self._remove_checkpoints(episode)
            await self._retire(episode)

    async def _remove_checkpoints(self, episode: Json) -> None:
        is_due = is_deleting(episode) and has_finalizer(episode, CHECKPOINTS_FINALIZER)
        if is_due and self._archivist.has_removed_checkpoints(episode):
            await self._cluster.remove_finalizer(episode, CHECKPOINTS_FINALIZER)

    async def _retire(self, episode: Json) -> None:
        if batch_key(episode)[1]:
            batch = self._cluster[kinds.BATCH].get(batch_key(episode))
            if not (batch and holds(batch, STORED)):
                self._archivist.has_episode(episode)
        elif not self._jobs.is_counted(episode):
            self._queue.add(key_of(episode), 1)
        elif holds(episode, STORED):
            await expire(self._cluster, self._queue, episode)
        elif not self._archivist.has_episode(episode) or is_deleting(episode):
            return
        elif not graded_key(episode)[1]:
            await mark_stored(self._cluster, episode, EpisodeStatus)
        elif await self._owners.is_idle_grader(episode):
            await self._cluster.kube.delete(episode)

    async def _release_if_counted(self, key: Key, pod: Pod) -> None:
        owner = controller_of(pod.json, kinds.EPISODE.name)
        dead_node = not self._cluster.is_on_healthy_node(pod)
        if not has_finalizer(pod.json) and (not owner or (is_deleting(pod.json) and not dead_node)):
            return
        episode = await self._cluster.find(kinds.EPISODE, key, owner["uid"]) if owner else None
        if episode:
            if not _may_release(episode, pod):
                return
            if _failed_its_check(episode, pod) and await self._jobs.quarantine(episode, pod):
                return
            is_last = (episode["status"].get("attempts") or [{}])[-1].get("podUid") == pod.uid
            can_be_read = is_last and pod.is_usable and not dead_node and not is_deleting(episode)
            if can_be_read and not self._archivist.has_pod(episode, pod):
                return
            if await self._waits_for_its_batch(episode, pod):
                return
        spares = key[0], label(pod.json, names.CLAIMED_LABEL) or ""
        if pool_metering.has_counted(self._cluster[kinds.SANDBOX_POOL].get(spares), pod):
            await self._cluster.let_go(pod)
            return
        # It can stop now, but must stay until its pool has the time for which it was a spare.
        if not is_deleting(pod.json):
            await self._cluster.kube.delete(pod.json)
        self._queue.add(key, 0.5)

    async def _waits_for_its_batch(self, episode: Json, pod: Pod) -> bool:
        """It can stop now, but must stay until its batch has its time after the verdict."""
        batch = self._cluster[kinds.BATCH].get(batch_key(episode))
        if not batch or is_deleting(batch) or is_deleting(episode) or holds(batch, STORED):
            return False
        if not is_deleting(pod.json) and after_verdict(batch, episode, pod, self._cluster.now()):
            # With nothing left to save, it needs no notice.
            grace = {"gracePeriodSeconds": GRACE_SECONDS} if "checkpoint" in episode["spec"] else {}
            await self._cluster.kube.delete(pod.json, **grace)
            return True
        return bool(after_verdict(batch, episode, pod, self._cluster.now()))


def _may_release(episode: Json, pod: Pod) -> bool:
    return rules.may_release(EpisodeStatus.from_stored(episode["status"]), pod)


def _failed_its_check(job: Json, pod: Pod) -> bool:
    ends = ((each.get("podUid"), each.get("reason")) for each in job["status"].get("attempts", []))
    return pod.is_usable and (pod.uid, Reason.GPU_UNHEALTHY) in ends
