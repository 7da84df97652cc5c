"""Whether to continue a run or stop it. The report and the SDK both ask this."""

import math
from dataclasses import dataclass, replace
from statistics import correlation
from typing import Annotated, Literal

from pydantic import Field

from rollcage.api.base import Json, Model
from rollcage.reports import wording
from rollcage.reports.analysis.curves import EVALUATION
from rollcage.reports.data.log import Amount

Decision = Literal["continue", "stop", "unknown"]
Reason = Literal["Improving", "Plateau", "Unstable", "TooCostly", "TooLittleData"]

# A fall counts from this share of the best score.
_FALL_SHARE = 0.1
# Five evaluations of pure noise are this straight one time in twenty.
_STEADY_CORRELATION = 0.8


class Rule(Model):
    metric: str | None = None
    patience: Annotated[int, Field(ge=2, le=10_000)] = 4
    min_improvement: Amount = 0.01
    max_cost: Amount | None = None
    max_gpu_hours: Amount | None = None


@dataclass(frozen=True)
class Spent:
    # None with no rate card.
    cost: float | None
    gpu_hours: float
    wall_seconds: float


@dataclass(frozen=True)
class Advice:
    decision: Decision
    reason: Reason
    message: str
    metric: str | None = None
    evaluations: int = 0
    best_step: int | None = None
    best_score: float | None = None
    # The last improvement: when, how large, and what was spent between the one before and it.
    improved_step: int | None = None
    improved_by: float | None = None
    spent_on_it: Spent | None = None
    spent_since: Spent | None = None
    # The stage whose evaluations were judged.
    stage: str | None = None

    @property
    def should_stop(self) -> bool:
        return self.decision == "stop"


def advise(series: dict[str, list[Json]], rule: Rule, currency: str | None) -> Advice:
    longest = max(series, key=lambda name: len(series[name]), default=None)
    metric = rule.metric or (EVALUATION if EVALUATION in series else longest)
    every = series.get(metric or "", [])
    # A new stage may train afresh, so an earlier one's scores say nothing of it.
    stage = every[-1].get("stage") if every else None
    points = [point for point in every if point.get("stage") == stage]
    if len(points) <= rule.patience:
        message = f"There are {len(points)} of the {rule.patience + 1} evaluations that it takes."
        if len(points) < len(every):
            message += " Those of earlier stages do not count."
        elif not series:
            message += " Run batches with `evaluation: true`, or call `log_evaluation`."
        elif not points:
            message += f" No metric is named {metric!r}, only {', '.join(map(repr, series))}."
        return Advice("unknown", "TooLittleData", message, metric, len(points), stage=stage)

    *earlier, last = _improvements(points, rule)
    best, reached = max(points, key=lambda point: point["score"]), points[last]
    facts = Advice(
        "continue", "Improving", "", metric, len(points), best["step"], best["score"],
        spent_since=_spent(reached, points[-1]), stage=stage,
    )  # fmt: skip
    if earlier:
        before = points[earlier[-1]]
        gain, spent = reached["score"] - before["score"], _spent(before, reached)
        facts = replace(facts, improved_step=reached["step"], improved_by=gain, spent_on_it=spent)
    reason, why = _judge(points, len(points) - 1 - last, best, facts, rule, currency)
    return replace(
        facts,
        decision="continue" if reason == "Improving" else "stop",
        reason=reason,
        message=f"{why} {_costs(facts, len(points) - 1 > last, currency)}",
    )


def _improvements(points: list[Json], rule: Rule) -> list[int]:
    """The first point, and each that beats the previous improvement, so small gains add up."""
    found = [0]
    for index, point in enumerate(points):
        level = points[found[-1]]
        if point["score"] - level["score"] > max(rule.min_improvement, _noise(point, level)):
            found.append(index)
    return found


def _judge(
    points: list[Json], stale: int, best: Json, facts: Advice, rule: Rule, currency: str | None
) -> tuple[Reason, str]:
    peak = f"{wording.number(best['score'])} at step {best['step']}"
    recent = points[-rule.patience :]
    if stale >= rule.patience and not _is_rising(points, rule):
        least = max(rule.min_improvement, _FALL_SHARE * abs(best["score"]))
        falls = [p for p in recent if best["score"] - p["score"] > max(least, 2 * _noise(p, best))]
        if len(falls) >= max(2, len(recent) / 2):
            lowest = wording.number(min(point["score"] for point in falls))
            return "Unstable", (
                f"{len(falls)} of the last {len(recent)} evaluations fell well below the best, "
                f"{peak}, as far as {lowest}. Go back to that step."
            )
        return "Plateau", (
            f"The last {stale} evaluations gained no more than their noise or "
            f"{wording.number(rule.min_improvement)}. The best is {peak}."
        )
    for spent in filter(None, (facts.spent_on_it, facts.spent_since)):
        if rule.max_cost is not None and (spent.cost or 0) > rule.max_cost:
            limit = wording.money(rule.max_cost, currency)
            return "TooCostly", f"An improvement now costs over {limit}. The best is {peak}."
        if rule.max_gpu_hours is not None and spent.gpu_hours > rule.max_gpu_hours:
            limit = f"{wording.number(rule.max_gpu_hours)} GPU hours"
            return "TooCostly", f"An improvement now takes over {limit}. The best is {peak}."
    if stale >= rule.patience:
        return "Improving", f"The scores still rise, though slowly. The best is {peak}."
    return "Improving", f"The best of {len(points)} evaluations is {peak}."


def _is_rising(points: list[Json], rule: Rule) -> bool:
    """Fixed seeds can show a gain that is smaller than one evaluation's error."""
    scores = [point["score"] for point in points]
    if scores[-1] - max(scores[:-1]) > rule.min_improvement:
        return True
    scores = scores[-rule.patience - 1 :]
    if scores[-1] - scores[0] <= max(rule.min_improvement, 1e-100):
        return False
    return correlation(range(len(scores)), scores) >= _STEADY_CORRELATION


def _noise(one: Json, other: Json) -> float:
    return math.hypot(one["standard_error"] or 0, other["standard_error"] or 0)


def _spent(start: Json, end: Json) -> Spent:
    def between(amount: str) -> float:
        return float(max(end[amount] - (start[amount] or 0), 0))

    cost = None if end["cost"] is None else between("cost")
    return Spent(cost, between("gpu_hours"), between("wall_seconds"))


def _costs(facts: Advice, has_gone_on: bool, currency: str | None) -> str:
    def in_words(spent: Spent | None) -> str:
        assert spent
        parts = [wording.money(spent.cost, currency)] if spent.cost else []
        parts += [f"{wording.number(spent.gpu_hours)} GPU hours"] if spent.gpu_hours else []
        return " and ".join(parts) or wording.duration(spent.wall_seconds)

    if facts.spent_on_it is None:
        return f"Nothing has beaten the first evaluation, for {in_words(facts.spent_since)}."
    gain = f"+{wording.number(facts.improved_by)} at step {facts.improved_step}"
    since = f" Spent since then: {in_words(facts.spent_since)}." if has_gone_on else ""
    return f"The last improvement, {gain}, took {in_words(facts.spent_on_it)}.{since}"
