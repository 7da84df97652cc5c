"""From when to when a pod held its resources."""

from datetime import datetime, timedelta

from rollcage.api import names
from rollcage.views.objects import moment
from rollcage.views.pods import Pod


def placed_at(pod: Pod) -> datetime | None:
    """When it was given its node.

    Its kubelet's own time can come many seconds late. But a kubelet that restarts, and then refuses
    the running pod, keeps that time and dates the condition anew.
    """
    scheduled = pod.condition("PodScheduled")
    bound_at = scheduled.since if scheduled.holds else None
    return min(filter(None, (bound_at, pod.accepted_at)), default=None)


def handed_over_at(pod: Pod) -> datetime | None:
    """When its present owner began to pay, if another did before."""
    try:
        found = moment(pod.annotation(names.HANDED_OVER_ANNOTATION))
    except ValueError:  # a podTemplate can put anything there
        return None
    is_passed_on = pod.label(names.CLAIMED_LABEL) or pod.label(names.QUARANTINE_LABEL)
    return found if found and found.tzinfo and is_passed_on else None


def ended_at(pod: Pod, with_grace: bool = False) -> datetime | None:
    """When it stopped or was told to, which may be long before the operator heard of it."""
    began, ends = placed_at(pod), []
    if deadline := pod.grace_ends_at:
        ends.append(deadline - timedelta(seconds=0 if with_grace else pod.grace_seconds))
    if pod.terminal and began:
        stopped = pod.death.finished_at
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
