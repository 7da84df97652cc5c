"""The events, log lines and metrics that follow from a change in an episode's status."""

from datetime import datetime

from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus
from rollcage.api.verdicts import PREEMPTIONS, Outcome
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.events import Events, log
from rollcage.views.resources import Episode


def announce_episode(
    events: Events, episode: Episode, old: EpisodeStatus, new: EpisodeStatus, now: datetime
) -> None:
    namespace = episode.namespace
    for reason in _preemptions(new)[len(_preemptions(old)) :]:
        metrics.PREEMPTIONS.labels(namespace, reason).inc()
    if new.outcome and new.usage and not episode.is_grader:
        metrics.count_usage(namespace, "episodes", new.usage)
    if episode.is_grader or episode.is_job:  # the episode that it works for counts
        return
    if new.restarts > old.restarts:
        metrics.RESTARTS.labels(namespace).inc()
    is_set_up = new.phase in (EpisodePhase.READY, EpisodePhase.RUNNING)
    was_cold = is_set_up and old.phase is EpisodePhase.PENDING and not new.attempts[-1].pool
    if was_cold and (created := new.attempts[-1].created_at):
        metrics.START_SECONDS.labels(namespace).observe((now - created).total_seconds())

    if new.outcome:
        seconds = (now - episode.created_at).total_seconds()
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


def _preemptions(status: EpisodeStatus) -> list[str | None]:
    return [attempt.reason for attempt in status.attempts if attempt.reason in PREEMPTIONS]
