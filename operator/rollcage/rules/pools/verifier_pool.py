"""A verifier pool's size, its counts and its condition."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.verifier_pool import PoolSpec, PoolStatus, Tally
from rollcage.rules.episode.endings import last_line
from rollcage.rules.pods.starting import Wait
from rollcage.rules.views import Node, Pod, annotation, condition, holds, is_deleting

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


def named_by(episode: Json) -> str | None:
    reward = episode["spec"].get("reward", {})
    name: str | None = (reward.get("verifier") or reward.get("fresh") or {}).get("pool")
    return name


def replicas_for(spec: PoolSpec, demand: Demand) -> int:
    return max(int(demand.is_needed), math.ceil(demand.requests / spec.requests_per_replica))


def size(spec: PoolSpec, recent_peak: int) -> int:
    wanted = max(spec.min_replicas, spec.replicas, recent_peak if spec.autoscale else 0)
    return min(wanted, spec.most_replicas)


def is_ready(pod: Pod) -> bool:
    return holds(pod.json, "Ready") and not is_deleting(pod.json)


def tally_of(pod: Pod, node: Node, now: datetime, node_lost_seconds: int) -> Tally:
    """For a replica that the operator has not retired, so any end is the cluster's doing."""
    unready = (now - node.unready_since).total_seconds() if node.unready_since else -1
    is_lost = is_deleting(pod.json) or pod.terminal or not node.exists
    is_lost = is_lost or unready >= node_lost_seconds
    crashes = sum(container.get("restartCount", 0) for container in pod.containers)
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
        return annotation(pod.json, names.SPEC_HASH_ANNOTATION) == spec_hash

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


def in_words(name: str, pool: Json | None) -> str:
    if pool is None:
        return f"the pool {name} does not exist"
    ready = condition(pool, "Ready")
    cause = f" ({ready['message']})" if ready.get("message") else ""
    return f"the pool {name} is {ready.get('reason', STARTING)}{cause}"


def _trouble(pod: Pod) -> Wait | None:
    if (scheduled := condition(pod.json, "PodScheduled")).get("status") == "False":
        return Wait("Unschedulable", scheduled.get("message", ""))
    for container in pod.containers:
        states = (container.get("state", {}), container.get("lastState", {}))
        if end := next((state["terminated"] for state in states if "terminated" in state), None):
            if end.get("reason") == "OOMKilled":
                return Wait("LoadFailed", "out of memory; raise resources.memory")
            return Wait("LoadFailed", last_line(end.get("message", "")))
        if (waiting := states[0].get("waiting", {})).get("message"):
            return Wait(waiting["reason"], waiting["message"])
    return None
