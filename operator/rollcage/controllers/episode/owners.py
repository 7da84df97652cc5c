"""What others want of an episode: its batch, run or trainer, or the one that it grades for."""

from collections.abc import Callable
from typing import NamedTuple

from rollcage.api import names
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.verdicts import Reason
from rollcage.controllers.episode.groups import GroupSlots
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.spend_limits import SpendLimits
from rollcage.kube import kinds
from rollcage.rules.endings import Ending, cancelled
from rollcage.rules.episode import fresh_grading
from rollcage.views.objects import Key
from rollcage.views.others import Lease
from rollcage.views.resources import Batch, Episode


class Requests(NamedTuple):
    cancellation: Ending | None = None
    held: bool = False
    # Of the SDK client that it ends with.
    lease: Lease | None = None


class Owners:
    """Says whether an episode is to be cancelled or held, and wakes it when that changes."""

    def __init__(
        self,
        cluster: Cluster,
        slots: GroupSlots,
        limits: SpendLimits,
        wake: Callable[[Key, float], None],
    ) -> None:
        self._cluster, self._slots, self._limits, self._wake = cluster, slots, limits, wake
        cluster.batches.listeners.append(self._on_batch)
        cluster.episodes.on_change(lambda episode: self._wake_all("graded", episode.key))
        cluster.leases.listeners.append(self._on_lease)

    async def requests_for(self, episode: Episode) -> Requests:
        if episode.is_deleting:
            return Requests(cancelled("the episode was deleted"))
        if await is_unwanted_grader(self._cluster, episode):
            return Requests(cancelled("its episode no longer needs it"))
        batch, lease, owner = None, None, episode.owner(kinds.BATCH.name)
        if owner.uid:
            batch = await self._cluster.batches.find(episode.batch_key, owner.uid)
        if owner.uid and (not batch or batch.is_ending_its_episodes):
            return Requests(cancelled("its batch was deleted"))
        for obj in (episode, batch) if batch else (episode,):
            if (message := obj.annotation(names.CANCEL_ANNOTATION)) is not None:
                return Requests(cancelled(message or "it was cancelled"))
            if obj.lease_key[1] and not (lease := await self._cluster.leases.find(obj.lease_key)):
                message = f"its trainer stopped renewing the Lease {obj.lease_key[1]}"
                return Requests(cancelled(message, Reason.LEASE_EXPIRED))
        if times_out_at := episode.times_out_at:
            if (left := (times_out_at - self._cluster.now()).total_seconds()) <= 0:
                return Requests(cancelled("its time-out passed", Reason.LEASE_EXPIRED))
            self._wake(episode.key, left)
        if episode.is_lone_in_run and (why := self._limits.why_stop(episode)):
            return Requests(cancelled(why, Reason.SPEND_LIMIT))
        if graded := self._cluster.episodes.get(episode.graded_key):
            return Requests(held=graded.phase == EpisodePhase.RUNNING and not episode.is_job)
        if batch is None:
            return Requests(lease=lease)
        if why := batch.why_limit_reached:
            return Requests(cancelled(why, Reason.SPEND_LIMIT))
        if cut := batch.status.cut or self._slots.why_cut(episode):
            return Requests(cancelled(cut, Reason.STRAGGLER))
        return Requests(held=batch.is_held, lease=lease)

    def _on_batch(self, old: Batch | None, new: Batch | None) -> None:
        if old and (new is None or _requests_of(old) != _requests_of(new)):
            self._wake_all("batch", old.key)

    def _on_lease(self, old: Lease | None, new: Lease | None) -> None:
        if old and not new:
            self._wake_all("lease", old.key)
            for batch in self._cluster.batches.where("lease", old.key):
                self._wake_all("batch", batch.key)

    def _wake_all(self, index: str, key: Key) -> None:
        for episode in self._cluster.episodes.where(index, key):
            self._wake(episode.key, 0)


async def is_unwanted_grader(cluster: Cluster, episode: Episode) -> bool:
    if not episode.is_grader:
        return False
    graded = await cluster.episodes.find(episode.graded_key, episode.owner(kinds.EPISODE.name).uid)
    return graded is None or not fresh_grading.is_wanted(episode, graded)


def _requests_of(batch: Batch) -> object:
    cancellation = batch.annotation(names.CANCEL_ANNOTATION), batch.is_ending_its_episodes
    return batch.is_held, batch.status.cut, batch.why_limit_reached, cancellation, batch.lease_key
