"""What an episode's pods used, and what came of it.

A pod is added to its episode in the write that ends the episode's use of it. That write is guarded,
so the pod is added once, and its finalizer keeps its times until then.
"""

from datetime import datetime

from rollcage.api.resources.episode import Attempt, EpisodeStatus
from rollcage.api.usage import Part
from rollcage.api.verdicts import Outcome
from rollcage.rules.usage.lifetimes import divide, handed_over_at, span
from rollcage.views.pods import Pod
from rollcage.views.resources import Batch, Episode

_LOSSES = {
    Outcome.BUDGET_EXCEEDED: Part.OVER_BUDGET,
    Outcome.CANCELLED: Part.CANCELLED,
    Outcome.START_FAILED: Part.STARTING,
}


def _uses_pod(status: EpisodeStatus) -> bool:
    return not status.outcome and not (status.attempts and status.attempts[-1].submission_stored)


def ends_pod(old: EpisodeStatus, new: EpisodeStatus) -> bool:
    has_another = new.restarts > old.restarts or new.replacements > old.replacements
    return _uses_pod(old) and (not _uses_pod(new) or has_another)


def ends_attempt(old: EpisodeStatus, new: EpisodeStatus) -> bool:
    return new.outcome != old.outcome or new.restarts > old.restarts


def ended_attempt(old: EpisodeStatus, new: EpisodeStatus) -> Attempt | None:
    """The attempt whose pod has ended. That of a replaced pod is gone from the new status."""
    attempts = (old if new.replacements > old.replacements else new).attempts
    attempt = attempts[old.restarts] if len(attempts) > old.restarts else None
    # A pod that was lost after its submission had been read cost nothing, so the verdict decides.
    return attempt.replace(outcome=None) if attempt and new.outcome else attempt


def loss(status: EpisodeStatus) -> Part | None:
    """Where the running time of an episode that cannot be trained on belongs."""
    if status.outcome is None or status.trainable:
        return None
    return _LOSSES.get(status.outcome, Part.PREEMPTED)


def parts_of(pod: Pod, attempt: Attempt | None, now: datetime) -> list[tuple[Part, float]]:
    """Running time is useful until a verdict says otherwise."""
    started = attempt.started_at if attempt else None
    ready = (attempt.ready_at if attempt else None) or started
    # A sandbox may use its grace period to save a checkpoint.
    life = span(pod, handed_over_at(pod), now, with_grace=True)
    if ready and pod.terminal and not pod.containers:  # refused by a kubelet that restarted
        life = max(life[0], handed_over_at(pod) or life[0]), now
    running = Part.PREEMPTED if attempt and attempt.outcome is Outcome.DISRUPTED else Part.USEFUL
    return list(
        zip((Part.STARTING, Part.IDLE, running), divide(*life, ready, started), strict=True)
    )


def seconds_saved(status: EpisodeStatus) -> float:
    """Of disrupted attempts, by checkpoints. Only the last attempt's start settles that."""
    return sum(
        max(round((each.ended_at - each.started_at).total_seconds() - each.lost_seconds, 2), 0)
        for each in status.attempts[:-1]
        if each.started_at and each.ended_at and each.lost_seconds is not None
    )


def after_verdict(batch: Batch, episode: Episode, pod: Pod, now: datetime) -> float:
    """Seconds that its last pod has stayed, to be read and stored, and that its batch lacks yet.

    The batch adds them, since the episode has had its last write. The pod keeps its finalizer
    until then.
    """
    is_last = episode.is_finished and episode.pod_uid == pod.uid
    if not is_last or episode.has_stored_submission or not pod.has_finalizer():
        return 0
    attempt, counted = episode.read_last_attempt(), batch.status.after_verdicts
    marks = attempt.ended_at if attempt else None, counted.metered_at if counted else None
    since = max(filter(None, marks), default=now)
    begin, end = span(pod, since, now)
    return (end - begin).total_seconds()
