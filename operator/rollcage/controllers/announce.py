"""The events, log lines and metrics that follow from a change in an episode's status."""

from datetime import datetime

from rollcage.api.base import Json
from rollcage.api.episode import EpisodePhase, EpisodeStatus
from rollcage.api.verdicts import PREEMPTIONS, Outcome
from rollcage.controllers import metrics
from rollcage.controllers.cluster import now
from rollcage.controllers.events import Events, log


def announce_episode(events: Events, episode: Json, old: EpisodeStatus, new: EpisodeStatus) -> None:
    namespace = episode["metadata"]["namespace"]
    if new.preemptions > old.preemptions:
        reasons = [attempt.reason for attempt in new.attempts if attempt.reason in PREEMPTIONS]
        metrics.PREEMPTIONS.labels(namespace, reasons[-1]).inc()
    if new.restarts > old.restarts:
        metrics.RESTARTS.labels(namespace).inc()
    if new.phase is EpisodePhase.RUNNING and (created := new.attempts[-1].created_at):
        metrics.START_SECONDS.labels(namespace).observe((now() - created).total_seconds())

    if new.outcome:
        began = datetime.fromisoformat(episode["metadata"]["creationTimestamp"])
        seconds = (now() - began).total_seconds()
        metrics.EPISODES.labels(namespace, new.outcome, new.reason or "").inc()
        metrics.DURATION_SECONDS.labels(namespace, new.outcome).observe(seconds)
    # An event is a write to the API, so the ordinary course of an episode gets none.
    if new.outcome in (Outcome.COMPLETED, Outcome.CANCELLED):
        log(episode, new.outcome, f"{new.outcome}, with reward {new.reward}")
    elif new.outcome:
        cause = f"{new.reason}: {new.message}" if new.reason else new.message
        events.emit(episode, new.outcome, cause, warning=True)
    elif new.reason:
        events.emit(episode, new.reason, new.message, warning=True)
    else:
        log(episode, new.phase, None)
