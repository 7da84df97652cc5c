"""Deletes the Lease of an SDK client that has fallen silent. Its episodes then end as Cancelled.

Silence is measured by this process's clock, and only while the API server could be reached.
"""

from collections.abc import Callable

from rollcage.clock import monotonic
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.events import log
from rollcage.kube import kinds
from rollcage.kube.cache import Key
from rollcage.kube.queue import WorkQueue

_DEFAULT_SECONDS = 60


class ClientController:
    def __init__(self, cluster: Cluster, seconds_without_outage: Callable[[], float]) -> None:
        self.queue = WorkQueue("clients")
        self._cluster, self._seconds_without_outage = cluster, seconds_without_outage
        self._heard: dict[Key, tuple[str, float]] = {}
        self.queue.follow(cluster[kinds.LEASE])

    async def reconcile(self, key: Key) -> None:
        if (lease := self._cluster[kinds.LEASE].get(key)) is None:
            self._heard.pop(key, None)
            return
        version = lease["metadata"]["resourceVersion"]
        if key not in self._heard or self._heard[key][0] != version:
            self._heard[key] = version, monotonic()
        silence = monotonic() - self._heard[key][1]
        silence = min(silence, self._seconds_without_outage())
        if (left := lease["spec"].get("leaseDurationSeconds", _DEFAULT_SECONDS) - silence) > 0:
            self.queue.add(key, left)
            return
        # Guarded, so a renewal that the watch has not brought yet still counts.
        await self._cluster.kube.delete_unchanged(lease)
        if await self._cluster.read_live(kinds.LEASE, key) is None:
            self._cluster[kinds.LEASE].drop(lease)
            log(lease, "LeaseExpired", f"a client was silent for {silence:.0f} s")
