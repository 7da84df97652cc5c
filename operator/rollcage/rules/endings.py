"""How an attempt ends, and what that is worth to a trainer: the verdict table."""

from dataclasses import dataclass

from rollcage.api.sandbox.reward import NamedTests, Reward
from rollcage.api.sandbox.spec import OnBudgetExceeded, SandboxSpec
from rollcage.api.verdicts import Outcome, Reason

# An episode's status holds up to 21 attempts, and every watcher receives all of it.
_MESSAGE_CHARACTERS = 1024
_OUTPUT_CHARACTERS = 2048
# As a share of the budget.
_TOLERATED_OUTAGE = 0.02


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    reason: Reason | None = None
    message: str | None = None
    score: float | None = None
    rewards: dict[str, float] | None = None
    tests: NamedTests | None = None


class CannotStart(Exception):
    """No attempt of this spec can start, so trying again would not help."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.ending = start_failed(reason, message)


def disrupted(reason: Reason, message: str) -> Ending:
    return Ending(Outcome.DISRUPTED, reason, message)


def policy_failed(reason: Reason, message: str) -> Ending:
    return Ending(Outcome.POLICY_FAILED, reason, message)


def start_failed(reason: Reason, message: str) -> Ending:
    return Ending(Outcome.START_FAILED, reason, message)


def scoring_failed(reason: Reason, message: str) -> Ending:
    return Ending(Outcome.SCORING_FAILED, reason, message)


def cancelled(message: str, reason: Reason = Reason.REQUESTED) -> Ending:
    return Ending(Outcome.CANCELLED, reason, message)


def budget_exceeded(spec: SandboxSpec) -> Ending:
    message = f"the policy was stopped after its budget of {spec.budget_seconds} s"
    return Ending(Outcome.BUDGET_EXCEEDED, None, message)


def excused_overrun(budget_seconds: int, outage_seconds: float) -> Ending | None:
    """An overrun is not the policy's doing if its trainer was cut off for much of the budget."""
    if outage_seconds <= _TOLERATED_OUTAGE * budget_seconds:
        return None
    message = f"the gateway was out of reach for more than {_TOLERATED_OUTAGE:.0%} of the budget"
    return Ending(Outcome.BUDGET_EXCEEDED, Reason.GATEWAY_OUTAGE, message)


def trainable_and_reward(ending: Ending, spec: SandboxSpec) -> tuple[bool, float | None]:
    """Whether the episode is trainable, and its reward."""
    is_overrun = ending.outcome is Outcome.BUDGET_EXCEEDED and not ending.reason
    over_budget = spec.on_budget_exceeded if is_overrun else None
    if ending.outcome is Outcome.COMPLETED or over_budget is OnBudgetExceeded.SCORE:
        return True, ending.score
    if ending.outcome is Outcome.POLICY_FAILED or over_budget is OnBudgetExceeded.FAIL:
        lowest = (spec.reward or Reward()).lowest
        return True, lowest if spec.failure_reward is None else spec.failure_reward
    return False, None


def shorten_message(message: str | None) -> str | None:
    return message[:_MESSAGE_CHARACTERS] if message else None


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def shorten_output(output: bytes) -> str | None:
    return output.decode(errors="replace")[-_OUTPUT_CHARACTERS:] or None
