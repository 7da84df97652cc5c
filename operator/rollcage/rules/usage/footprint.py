"""What a pod keeps from other pods, and from when to when."""

import functools
from datetime import datetime, timedelta
from typing import NamedTuple

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.quantities import amount
from rollcage.rules.views import Pod, annotation, condition

# Where a cached pod has its footprint, instead of its containers' requests.
FOOTPRINT = "footprint"
_GIB = 2**30
_UNITS = {"cpu": 1, "memory": _GIB, "ephemeral-storage": _GIB, names.GPU_RESOURCE: 1}


class Footprint(NamedTuple):
    cpu: float = 0
    memory_gib: float = 0
    disk_gib: float = 0
    gpus: float = 0


def footprint(spec: Json) -> Footprint:
    """As the scheduler counts it."""
    if known := spec.get(FOOTPRINT):
        return Footprint(*known)
    lasting = [_read(spec.get("overhead", {})), *map(_requests, spec["containers"])]
    first: list[Footprint] = []
    for each in spec.get("initContainers", []):
        (lasting if each.get("restartPolicy") == "Always" else first).append(_requests(each))
    return _combined(tuple(lasting), tuple(first))


def _requests(container: Json) -> Footprint:
    return _read(container.get("resources", {}).get("requests", {}))


def _read(requests: Json) -> Footprint:
    return _parse(*(requests.get(name, "0") for name in _UNITS))


@functools.lru_cache(1024)
def _parse(*quantities: str) -> Footprint:
    pairs = zip(quantities, _UNITS.values(), strict=True)
    return Footprint(*(float(amount(text)) / unit for text, unit in pairs))


@functools.lru_cache(1024)
def _combined(lasting: tuple[Footprint, ...], first: tuple[Footprint, ...]) -> Footprint:
    together = map(sum, zip(*lasting, strict=True))
    return Footprint(*(max(each) for each in zip(together, *first, strict=True)))


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def placed_at(pod: Pod) -> datetime | None:
    """When it was given its node.

    Its kubelet's own time can come many seconds late. But a kubelet that restarts, and then refuses
    the running pod, keeps that time and dates the condition anew.
    """
    scheduled = condition(pod.json, "PodScheduled")
    bound = scheduled.get("lastTransitionTime") if scheduled.get("status") == "True" else None
    return min(filter(None, map(moment, (bound, pod.status.get("startTime")))), default=None)


def handed_over_at(pod: Pod) -> datetime | None:
    """When its present owner began to pay, if another did before."""
    try:
        found = moment(annotation(pod.json, names.HANDED_OVER_ANNOTATION))
    except ValueError:  # a podTemplate can put anything there
        return None
    is_passed_on = pod.json["metadata"].get("labels", {}).keys() & {
        names.CLAIMED_LABEL,
        names.QUARANTINE_LABEL,
    }
    return found if found and found.tzinfo and is_passed_on else None


def ended_at(pod: Pod, with_grace: bool = False) -> datetime | None:
    """When it stopped or was told to, which may be long before the operator heard of it."""
    metadata, began, ends = pod.json["metadata"], placed_at(pod), []
    if deadline := moment(metadata.get("deletionTimestamp")):
        unused = 0 if with_grace else metadata.get("deletionGracePeriodSeconds", 0)
        ends.append(deadline - timedelta(seconds=unused))
    if pod.terminal and began:
        stopped = moment(pod.death.get("finishedAt"))
        if stopped and stopped >= began:
            ends.append(stopped)
        elif not pod.containers:  # its kubelet refused it
            ends.append(began)
    return min(ends, default=None)


def span(
    pod: Pod, since: datetime | None, until: datetime, with_grace: bool = False
) -> tuple[datetime, datetime]:
    """The part of its life that lies between the two. It may be empty."""
    end = min(until, ended_at(pod, with_grace) or until)
    began = placed_at(pod) or end
    return min(max(began, since or began), end), end


def divide(begin: datetime, end: datetime, *marks: datetime | None) -> list[float]:
    """Seconds before, between and after the marks. A mark that is None has not come yet."""
    lengths = []
    for mark in (*marks, end):
        edge = min(max(mark or end, begin), end)
        lengths.append((edge - begin).total_seconds())
        begin = edge
    return lengths
