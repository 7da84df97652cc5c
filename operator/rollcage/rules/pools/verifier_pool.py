"""A verifier pool's size, its counts and its condition."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from rollcage.api import names
from rollcage.api.resources.verifier_pool import PoolSpec, PoolStatus, Tally
from rollcage.rules.endings import last_line
from rollcage.rules.pods.starting import Wait
from rollcage.views.objects import Object
from rollcage.views.pods import NodeHealth, Pod

SERVING, IDLE, STARTING = "Serving", "Idle", "Starting"


@dataclass(frozen=True)
class Demand:
    # An unfinished episode names the pool, or a caller has lately used it or asked for it.
    is_needed: bool = False
    requests: int = 0


def workload_name(pool: str) -> str:
    return f"{pool}-verifier"


def endpoint(namespace: str, pool: str) -> str:
    return f"http://{workload_name(pool)}.{namespace}.svc:{names.VERIFIER_PORT}"


def replicas_for(spec: PoolSpec, demand: Demand) -> int:
    return max(int(demand.is_needed), math.ceil(demand.requests / spec.requests_per_replica))


def size(spec: PoolSpec, recent_peak: int) -> int:
    wanted = max(spec.min_replicas, spec.replicas, recent_peak if spec.autoscale else 0)
    return min(wanted, spec.most_replicas)


def is_ready(pod: Pod) -> bool:
    return pod.condition("Ready").holds and not pod.is_deleting


def tally_of(pod: Pod, node: NodeHealth, now: datetime, node_lost_seconds: int) -> Tally:
    """For a replica that the operator has not retired, so any end is the cluster's doing."""
    is_lost = pod.is_deleting or pod.terminal or not node.exists
    is_lost = is_lost or node.unready_seconds(now) >= node_lost_seconds
    crashes = sum(container.restarts for container in pod.containers)
    return Tally(uid=pod.uid, preemptions=int(is_lost), restarts=crashes + is_lost, ended=is_lost)


def recount(status: PoolStatus, present: Iterable[Tally]) -> PoolStatus:
    """Adds what is new in these tallies, so that adding them again changes nothing."""
    known = {tally.uid: tally for tally in status.counted}
    preemptions, restarts, counted = status.preemptions, status.restarts, []
    for tally in present:
        old = known.get(tally.uid, Tally(uid=tally.uid))
        new = old if old.ended else tally
        preemptions += new.preemptions - old.preemptions
        restarts += new.restarts - old.restarts
        if new.ended or new.restarts or new.preemptions:
            counted.append(new)
    counted.sort(key=lambda tally: tally.uid)
    return status.replace(preemptions=preemptions, restarts=restarts, counted=counted)


def to_retire(pods: Sequence[Pod], wanted: int, spec_hash: str, is_settled: bool) -> list[Pod]:
    """An outdated replica that serves goes only if `is_settled`: no other is still going."""

    def is_current(pod: Pod) -> bool:
        return pod.annotation(names.SPEC_HASH_ANNOTATION) == spec_hash

    ranked = sorted(pods, key=lambda pod: (not is_ready(pod), not is_current(pod), pod.name))
    kept, surplus = ranked[:wanted], ranked[wanted:]
    outdated = [pod for pod in kept if not is_current(pod)]
    may_roll = is_settled and not surplus and len(kept) == wanted and all(map(is_ready, kept))
    return surplus + (outdated[:1] if may_roll else [pod for pod in outdated if not is_ready(pod)])


def state_of(pods: Sequence[Pod], wanted: int) -> Wait:
    if any(map(is_ready, pods)):
        return Wait(SERVING, "")
    if not wanted:
        return Wait(IDLE, "it has no replicas until it is needed")
    return next(filter(None, map(_trouble, pods)), Wait(STARTING, "no replica has loaded yet"))


def in_words(name: str, pool: Object | None) -> str:
    if pool is None:
        return f"the pool {name} does not exist"
    ready = pool.condition("Ready")
    cause = f" ({ready.message})" if ready.message else ""
    return f"the pool {name} is {ready.reason or STARTING}{cause}"


def _trouble(pod: Pod) -> Wait | None:
    if (scheduled := pod.condition("PodScheduled")).status == "False":
        return Wait("Unschedulable", scheduled.message)
    for container in pod.containers:
        for state in (container.state, container.last_state):
            if state.reason == "OOMKilled":
                return Wait("LoadFailed", "out of memory; raise resources.memory")
            if state.kind == "terminated":
                return Wait("LoadFailed", last_line(state.message))
        if container.state.message:
            return Wait(container.state.reason, container.state.message)
    return None
