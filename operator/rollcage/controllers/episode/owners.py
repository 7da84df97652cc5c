"""What others want of an episode: its batch, its trainer, or the episode that it grades for."""

from collections.abc import Callable
from dataclasses import dataclass

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.verdicts import Reason
from rollcage.controllers.episode.groups import Groups
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.rules.episode import fresh_grading
from rollcage.rules.episode.endings import Ending, cancelled
from rollcage.rules.usage.spend_limits import why_stopped
from rollcage.rules.views import annotation, controller_of, is_deleting

# A trainer needs nothing of the operator after a release, so its first commands go first.
_HEAD_START_SECONDS = 0.5


@dataclass(frozen=True)
class Orders:
    cancellation: Ending | None = None
    held: bool = False


class Owners:
    def __init__(self, cluster: Cluster, wake: Callable[[Key, float], None]) -> None:
        self._cluster, self._wake = cluster, wake
        self.groups = Groups(cluster, lambda key: wake(key, 0))
        cluster[kinds.BATCH].listeners.append(self._on_batch)
        cluster[kinds.EPISODE].listeners.append(self._on_episode)
        cluster[kinds.LEASE].listeners.append(self._on_lease)

    async def orders_for(self, episode: Json, live: bool = False) -> Orders:
        """With `live`, a release that the cache has not seen yet is not missed."""
        namespace = key_of(episode)[0]
        if is_deleting(episode):
            return Orders(cancelled("the episode was deleted"))
        if await self.is_idle_grader(episode):
            return Orders(cancelled("its episode no longer needs it"))
        chain = [episode]
        if owner := controller_of(episode, kinds.BATCH.name):
            key = namespace, owner["name"]
            if live:
                await self._cluster.read_live(kinds.BATCH, key)
            if (batch := await self._cluster.find(kinds.BATCH, key, owner["uid"])) is None:
                return Orders(cancelled("its batch was deleted"))
            chain.append(batch)
        for obj in chain:
            if (message := annotation(obj, names.CANCEL_ANNOTATION)) is not None:
                return Orders(cancelled(message or "it was cancelled"))
            lease = annotation(obj, names.LEASE_ANNOTATION)
            if lease and not await self._cluster.find(kinds.LEASE, (namespace, lease)):
                message = f"its trainer stopped renewing the Lease {lease}"
                return Orders(cancelled(message, Reason.LEASE_EXPIRED))
        if owner and (why := why_stopped(chain[-1])):
            return Orders(cancelled(why, Reason.SPEND_LIMIT))
        if why := chain[-1]["status"].get("cut") or self.groups.why_cut(episode):
            return Orders(cancelled(why, Reason.STRAGGLER))
        return Orders(held=chain[-1]["spec"].get("hold", False))

    async def is_idle_grader(self, episode: Json) -> bool:
        if not (owner := controller_of(episode, kinds.EPISODE.name)):
            return False
        key = key_of(episode)[0], owner["name"]
        graded = await self._cluster.find(kinds.EPISODE, key, owner["uid"])
        return graded is None or not fresh_grading.is_wanted(episode, graded)

    def _on_batch(self, old: Json | None, new: Json | None) -> None:
        if old and _what_is_ordered(old) != _what_is_ordered(new):
            is_release = new and old["spec"].get("hold") and not new["spec"].get("hold")
            for episode in self._cluster[kinds.EPISODE].where("batch", key_of(old)):
                is_driven = is_release and "command" not in episode["spec"]
                self._wake(key_of(episode), _HEAD_START_SECONDS if is_driven else 0)

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        self._wake_all("graded", key_of(new or old or {}))

    def _on_lease(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._wake_all("lease", key_of(old))
            for batch in self._cluster[kinds.BATCH].where("lease", key_of(old)):
                self._wake_all("batch", key_of(batch))

    def _wake_all(self, index: str, key: Key) -> None:
        for episode in self._cluster[kinds.EPISODE].where(index, key):
            self._wake(key_of(episode), 0)


def _what_is_ordered(batch: Json | None) -> object:
    if batch is None:
        return None
    wanted = (names.CANCEL_ANNOTATION, names.LEASE_ANNOTATION)
    return (
        batch["spec"].get("hold"),
        batch["status"].get("cut"),
        why_stopped(batch),
        [annotation(batch, name) for name in wanted],
    )
