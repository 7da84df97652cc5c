"""An independent record of how long pods lived, and how metered usage compares with it.

It uses none of the operator's code or times. A pod lives from when this watcher sees it bound to a
node, until it sees the pod stop or be deleted, both by the watcher's own clock. A busy kubelet
reports a stop many seconds late, so for that the runtime's own time counts. A pod that its kubelet
refuses has not lived, however long the refusal took.
"""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass
from datetime import datetime

from kubernetes.utils import parse_quantity

from rollcage.kube import kinds
from rollcage.kube.cache import Cache
from rollcage.kube.mirror import Mirror

TOLERANCE, SECONDS_A_POD = 0.02, 1
_GRACE_SECONDS = 2
# Each field of a total, with the request that it multiplies and that request's unit.
RESOURCES = {
    "podSeconds": (None, 1),
    "cpuSeconds": ("cpu", 1),
    "memoryGibSeconds": ("memory", 2**30),
    "diskGibSeconds": ("ephemeral-storage", 2**30),
    "gpuSeconds": ("nvidia.com/gpu", 1),
}


@dataclass
class Life:
    began: float
    requests: dict
    ended: float | None = None
    was_admitted: bool = False
    # The end of its grace period.
    must_end: float = math.inf
    # Its batch, and when it became that batch's. A spare has none at first.
    batch: str | None = None
    joined: float | None = None

    def size(self, field):
        name, unit = RESOURCES[field]
        return float(parse_quantity(self.requests.get(name, 0))) / unit if name else 1


class Lifetimes:
    def __init__(self):
        self.pods = {}

    @contextlib.asynccontextmanager
    async def watching(self, kube, namespace):
        cache = Cache(dict)
        cache.listeners.append(self._see)
        mirror = Mirror(kube, cache, kinds.POD, namespace, {"labelSelector": "rollcage.dev/role"})
        await mirror.fill()
        following = asyncio.create_task(mirror.follow())
        try:
            yield self
        finally:
            following.cancel()

    def _see(self, old, new):
        pod, now = new or old, time.time()
        metadata, status = pod["metadata"], pod["status"]
        if not pod["spec"].get("nodeName"):
            return
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        life = self.pods.setdefault(metadata["uid"], Life(now, requests))
        if not life.batch and (batch := metadata["labels"].get("rollcage.dev/batch")):
            life.batch, life.joined = batch, now
        # One with notice to save a checkpoint goes on after its deletion, until it is let go.
        has_notice = metadata.get("deletionGracePeriodSeconds", 0) > _GRACE_SECONDS
        is_saving = has_notice and metadata.get("finalizers")
        is_deleted = "deletionTimestamp" in metadata and not is_saving
        has_stopped = status["phase"] in ("Succeeded", "Failed") or is_deleted
        if is_saving:
            life.must_end = min(life.must_end, now + metadata["deletionGracePeriodSeconds"])
        life.was_admitted |= "containerStatuses" in status
        if life.ended is None and status["phase"] == "Failed" and not life.was_admitted:
            life.ended = life.began
        elif life.ended is None and (has_stopped or not new):
            life.ended = max(min(now, life.must_end, _stopped_at(status)), life.began)

    def seconds(self, field="podSeconds", batch=None):
        """Of all pods, or of one batch's, with what the tolerance allows on them."""
        lives = [life for life in self.pods.values() if batch in (None, life.batch)]
        lived = sum(
            ((life.ended or time.time()) - (life.joined if batch else life.began))
            * life.size(field)
            for life in lives
        )
        allowed = SECONDS_A_POD * sum(life.size(field) for life in lives)
        return lived, max(TOLERANCE * lived, allowed)

    def compare(self, batches, rows, pools):
        """Lists of what is wrong, by kind. The batches and pools must have had all the pods."""
        usages = [obj["status"]["usage"] for obj in (*batches, *pools)]
        apart = []
        for field in RESOURCES:
            lived, allowed = self.seconds(field)
            if abs((metered := metered_by(batches, pools, field)) - lived) > allowed:
                apart.append(f"{field}: {metered:.2f} metered, {lived:.2f} ± {allowed:.2f} seen")
        if apart:
            apart.insert(0, {b["metadata"]["name"]: self._metered_less_seen(b) for b in batches})
        return {
            "metered totals that differ from the pods' lifetimes": apart,
            "usages whose parts do not add up": [
                usage for usage in (*usages, *(row["usage"] for row in rows)) if not adds_up(usage)
            ],
            "batches whose usage is not that of their rows": [
                batch["status"]["usage"] for batch in batches if not _is_its_rows(batch, rows)
            ],
        }

    def _metered_less_seen(self, batch):
        return round(metered_by([batch], []) - self.seconds(batch=batch["metadata"]["name"])[0])

    def summary(self, batches, pools):
        lived, allowed = self.seconds()
        metered = f"{metered_by(batches, pools):7.0f}  seconds of pods metered"
        return f"{metered}, {lived:.0f} ± {allowed:.0f} seen in {len(self.pods)} pods"


def _stopped_at(status):
    states = (each["state"].get("terminated", {}) for each in status.get("containerStatuses", []))
    stamps = [state["finishedAt"] for state in states if state.get("finishedAt")]
    # They are cut to whole seconds.
    return min(
        (datetime.fromisoformat(stamp).timestamp() + 0.5 for stamp in stamps), default=math.inf
    )


def metered_by(batches, pools, field="podSeconds"):
    """A batch's share of a pool is in that pool's usage too."""
    usages = [obj["status"]["usage"] for obj in (*batches, *pools)]
    shares = [share for usage in usages for share in usage.get("pools", {}).values()]
    return sum(u["total"][field] for u in usages) - sum(s["total"][field] for s in shares)


def adds_up(usage):
    return _is_sum(usage["total"], list(usage.get("parts", {}).values()))


def _is_its_rows(batch, rows):
    usage = batch["status"]["usage"]
    own = [row["usage"] for row in rows if row["batch"] == batch["metadata"]["name"]]
    own.append(batch["status"]["afterVerdicts"])
    return _is_sum(usage["total"], [u["total"] for u in (*own, *usage.get("pools", {}).values())])


def _is_sum(total, amounts):
    return all(
        math.isclose(total.get(field, 0), sum(each.get(field, 0) for each in amounts), rel_tol=1e-6)
        for field in {*total, *(field for each in amounts for field in each)}
    )
