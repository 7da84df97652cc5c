"""A run's ledger, and whether a limit has been reached."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.run import CountedBatch, RolloutRun, RunStatus
from rollcage.api.usage import Amounts, SpendLimit, Usage
from rollcage.rules.pods.pod_template import short_hash
from rollcage.rules.usage.account import Sums, add_to, rounded
from rollcage.views.resources import Batch, Run

# That condition's reason if the limit was the batch's own. The others are Stage and Run.
BATCH_SCOPE = "Batch"
# A batch overshoots its limit by about this, plus the time that its cancellations take.
_CHECK_EVERY_SECONDS = 0.5
# Adding up reads every episode, so a large batch is checked less often: this often near a limit.
_EPISODES_A_SECOND = 4000
_NEAR_LIMIT_SECONDS = 2
# Checks in the time that a limit seems to be away, since spending may speed up.
_CHECKS_BEFORE_LIMIT = 4
_DNS_LABEL = re.compile("[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def new_ledgers(namespace: str, run: str) -> Iterator[Json]:
    """Named after the run, so that limits applied under that name find it. Or else by a hash."""

    def ledger(name: str, spec: Json) -> Json:
        identity = {"apiVersion": names.API_VERSION, "kind": RolloutRun.__name__}
        return {**identity, "metadata": {"name": name, "namespace": namespace}, "spec": spec}

    if len(run) <= 63 and all(_DNS_LABEL.fullmatch(step) for step in run.split(".")):
        yield ledger(run, {})
    prefix = re.sub("[^a-z0-9]+", "-", run.lower())[:40].strip("-") or "run"
    yield ledger(f"{prefix}-{short_hash({'run': run})}", {"run": run})


def main_ledger(ledgers: list[Run]) -> Run | None:
    """Of several RolloutRuns for one run, all set limits and this one has the spending."""
    return min(ledgers, key=lambda r: (not r.status.spent, r.created_at, r.name), default=None)


def enter(status: RunStatus, batch: Batch, usage: Usage) -> RunStatus:
    """Adds what is new in the batch's spending, so that entering it again changes nothing."""
    uid, stage = batch.uid, batch.stage
    counted = {each.uid: each for each in status.counted or []}
    had = counted[uid].spent if uid in counted else Amounts()
    if uid in counted and usage.total.pod_seconds <= had.pod_seconds:
        return status  # its episodes may be going before it

    def grown(amounts: Amounts | None) -> Amounts:
        more = add_to(usage.total.to_json(), had.to_json(), -1)
        return rounded(add_to(more, amounts.to_json() if amounts else {}))

    stages = dict(status.stages or {})
    if stage:
        stages[stage] = grown(stages.get(stage))
    own = CountedBatch(name=batch.name, uid=uid, spent=usage.total)
    return RunStatus(
        spent=grown(status.spent),
        stages=stages or None,
        currency=usage.currency or status.currency,
        batches=status.batches + (uid not in counted),
        counted=list((counted | {uid: own}).values()),
    )


def without_closed(status: RunStatus, is_open: Callable[[CountedBatch], bool]) -> RunStatus:
    return status.replace(counted=list(filter(is_open, status.counted or [])) or None)


def spent_now(status: RunStatus, stage: str | None, open_batches: Mapping[str, Amounts]) -> Sums:
    """By the run or one stage: the ledger, and what those of its batches have used beyond it."""
    entered = (status.stages or {}).get(stage) if stage else status.spent
    spent = entered.to_json() if entered else {}
    had = {each.uid: each.spent.to_json() for each in status.counted or []}
    for uid, amounts in open_batches.items():
        add_to(add_to(spent, amounts.to_json()), had.get(uid, {}), -1)
    return spent


def reached(limit: SpendLimit, spent: Sums, currency: str | None, unpriced: bool) -> str | None:
    """What to say, if it has been. A cost that cannot be known is not spent."""
    hours, cost = limit.gpu_hours, limit.cost
    if hours is not None and spent.get("gpuSeconds", 0) >= hours * 3600:
        return f"has reached its limit of {hours:g} GPU hours"
    if cost is None:
        return None
    if currency is None:
        return "has a limit on cost, and the chart has no costs.rateCard"
    if unpriced:
        return "has a limit on cost, and the chart's costs.rateCard has no offer for these pods"
    return f"has reached its limit of {cost:g} {currency}" if spent.get("cost", 0) >= cost else None


def share_used(limit: SpendLimit, spent: Sums) -> float:
    """Of a limit that has not been reached."""
    pairs = (spent.get("cost", 0), limit.cost), (spent.get("gpuSeconds", 0) / 3600, limit.gpu_hours)
    return max((used / most for used, most in pairs if most), default=0)


@dataclass
class Pace:
    """How long a batch may go unchecked, from how fast its nearest limit is being used up."""

    seconds: float = _NEAR_LIMIT_SECONDS
    # When the rate was last taken, and the share then.
    _sample: tuple[float, float] | None = None
    _share_a_second: float = 0

    def interval(self, episodes: int) -> float:
        return max(_CHECK_EVERY_SECONDS, min(self.seconds, episodes / _EPISODES_A_SECOND))

    def note(self, share: float, at: float, episodes: int) -> None:
        since, before = self._sample = self._sample or (at, share)
        if at - since >= (interval := self.interval(episodes)):
            self._sample, self._share_a_second = (at, share), (share - before) / (at - since)
            self.seconds = 2 * interval  # by degrees, since a new batch's pods are yet to start
        left = (1 - share) / self._share_a_second if self._share_a_second > 0 else math.inf
        self.seconds = max(_NEAR_LIMIT_SECONDS, min(self.seconds, left / _CHECKS_BEFORE_LIMIT))
