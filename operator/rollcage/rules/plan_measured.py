"""A plan's inputs, from the rows of `rollcage results`."""

from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from rollcage.api.base import Model
from rollcage.api.rates import FormatVersion
from rollcage.api.verdicts import Outcome

# The others were cut short or never ran, so they do not show how long a rollout takes.
_RAN_TO_AN_END = (
    Outcome.COMPLETED,
    Outcome.POLICY_FAILED,
    Outcome.BUDGET_EXCEEDED,
    Outcome.SCORING_FAILED,
)


class Span(Model):
    created_at: AwareDatetime | None = None
    started_at: AwareDatetime | None = None
    policy_ended_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None

    @property
    def seconds(self) -> float | None:
        began, ended = self.created_at or self.started_at, self.ended_at or self.policy_ended_at
        return (ended - began).total_seconds() if began and ended else None

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        # The API server's clock gives the first time and the operator's the last.
        if (self.seconds or 0) < -60:
            raise ValueError("it ends before it begins")
        return self


class Row(Model):
    version: FormatVersion = 1
    batch: str | None = None
    episode: str
    outcome: Outcome | None = None
    trainable: bool | None = None
    preemptions: Annotated[int, Field(ge=0, le=1000)] = 0
    attempts: list[Span] = Field(default_factory=list)


def measure(rows: Iterable[Row]) -> dict[str, tuple[float, str]]:
    """Each input that the rows give, with what it rests on. A later row replaces an earlier one."""
    episodes = list({(row.batch, row.episode): row for row in rows}.values())
    batches = len({row.batch for row in episodes})
    found: dict[str, tuple[float, str]] = {
        "rollouts": (round(len(episodes) / batches), f"{len(episodes)} episodes"),
        "steps": (batches, "a step for each batch"),
    }
    finished = [row for row in episodes if row.outcome]
    if trainable := sum(bool(row.trainable) for row in finished):
        found["trainable"] = (trainable / len(finished), f"{trainable} of {len(finished)} finished")
    timed = [(row, seconds) for row in finished if (seconds := _timed_attempts(row))]
    whole = [
        seconds[-1]
        for row, seconds in timed
        if row.outcome in _RAN_TO_AN_END and row.attempts[-1].seconds is not None
    ]
    if whole:
        found["minutes"] = (fmean(whole) / 60, f"mean of {len(whole)} of {len(episodes)} episodes")
    if hours := sum(sum(seconds) for _, seconds in timed) / 3600:
        count = sum(row.preemptions for row, _ in timed)
        found["preemptions_per_hour"] = (count / hours, f"{count} in {hours:,.2f} sandbox hours")
    return found


def _timed_attempts(row: Row) -> list[float]:
    return [max(span.seconds, 0) for span in row.attempts if span.seconds is not None]
