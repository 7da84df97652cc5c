"""A plan's inputs, from the rows of `rollcage results`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean
from typing import Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from rollcage.api.base import Model
from rollcage.api.rates import FormatVersion
from rollcage.api.verdicts import Outcome, Reason

# The others were cut short or never ran, so they do not show how long a rollout takes.
_RAN_TO_AN_END = (
    Outcome.COMPLETED,
    Outcome.POLICY_FAILED,
    Outcome.BUDGET_EXCEEDED,
    Outcome.SCORING_FAILED,
)


class Attempt(Model):
    created_at: AwareDatetime | None = None
    ready_at: AwareDatetime | None = None
    started_at: AwareDatetime | None = None
    policy_ended_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None
    node: str | None = None
    image_digest: str | None = None
    outcome: str | None = None
    reason: str | None = None
    lost_seconds: float | None = None
    resumed_seconds: float | None = None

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
    """What a plan needs of a stored row. A report needs more, and extends it."""

    version: FormatVersion = 1
    run: str | None = None
    stage: str | None = None
    step: int | None = None
    evaluation: bool | None = None
    batch: str | None = None
    episode: str
    task: str | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    trainable: bool | None = None
    preemptions: Annotated[int, Field(ge=0, le=1000)] = 0
    attempts: list[Attempt] = Field(default_factory=list)


def measure(rows: Iterable[Row]) -> dict[str, tuple[float, str]]:
    """Each input that the rows give, and its basis in words. Later rows replace earlier ones."""
    episodes = list({(row.batch, row.episode): row for row in rows}.values())
    batches, steps = len({row.batch for row in episodes}), _count_steps(episodes)
    basis = "a step for each batch" if steps == batches else f"the steps of {batches} batches"
    found: dict[str, tuple[float, str]] = {
        "rollouts": (round(len(episodes) / steps), f"{len(episodes)} episodes"),
        "steps": (steps, basis),
    }
    finished = [row for row in episodes if row.outcome]
    # What was cut is in `rollouts` already, and the trainer needs nothing in its place.
    uncut = [row for row in finished if row.reason != Reason.STRAGGLER]
    if trainable := sum(bool(row.trainable) for row in uncut):
        found["trainable"] = (trainable / len(uncut), f"{trainable} of {len(uncut)} finished")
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


def _count_steps(episodes: list[Row]) -> int:
    """Batches with the same `step` count once if they share a run, or have one task each."""
    tasks: dict[str | None, set[str | None]] = defaultdict(set)
    for row in episodes:
        tasks[row.batch].add(row.task)

    def step_of(row: Row) -> Hashable:
        if row.step is not None and (row.run or len(tasks[row.batch]) == 1):
            return row.run, row.stage, row.step, bool(row.evaluation)
        return row.batch

    return len(set(map(step_of, episodes)))


def _timed_attempts(row: Row) -> list[float]:
    return [max(each.seconds, 0) for each in row.attempts if each.seconds is not None]
