"""The end of a finished batch or lone episode: it is marked `Stored`, and then its TTL runs."""

from rollcage.api.resources.batch import BatchStatus
from rollcage.api.resources.episode import EpisodeStatus
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube.queue import WorkQueue
from rollcage.rules.conditions import with_condition
from rollcage.views.resources import STORED, Finishing


async def mark_stored(
    cluster: Cluster, obj: Finishing, status: BatchStatus | EpisodeStatus
) -> None:
    conditions = with_condition(status.conditions, STORED, True, STORED, "", cluster.now())
    await cluster.write_status(obj, status.replace(conditions=conditions))


async def expire(cluster: Cluster, queue: WorkQueue, obj: Finishing) -> None:
    if (left := obj.ttl_left(cluster.now())) is None:
        return
    if left > 0:
        queue.add(obj.key, left)
    else:  # guarded, in case the TTL has just been raised
        await cluster.kube.delete_unchanged(obj.json)
