"""A pod's activeDeadlineSeconds: generous at first, then lowered when the budget starts."""

import math

from rollcage.api.quantities import amount
from rollcage.api.sandbox.spec import SandboxSpec
from rollcage.api.settings import SandboxSettings

# The deadline can never be raised, so a pod that starts while no operator runs needs some slack.
_SLACK_SECONDS = 600
# A waiting pod is given up this long before it is too old, so that nobody starts in it meanwhile.
_MARGIN_SECONDS = 30


def life_needed(spec: SandboxSpec, allowance: int) -> int:
    """From the start of the policy: its budget, its scoring, and the allowance for a failover."""
    scoring = 0
    if reward := spec.reward:
        scoring = reward.verifier.wait_seconds if reward.verifier else reward.command_seconds
    return spec.budget_seconds + scoring + allowance


def life_to_stay_held(spec: SandboxSpec, allowance: int) -> int:
    return _MARGIN_SECONDS + life_needed(spec, allowance)


def life_to_claim(spec: SandboxSpec, allowance: int) -> int:
    return spec.start_timeout_seconds + life_to_stay_held(spec, allowance)


def at_creation(spec: SandboxSpec, allowance: int, warm_seconds: int | None = None) -> int:
    """`warm_seconds` is for a pod that will be held, or kept in a warm pool."""
    return life_to_claim(spec, allowance) + (warm_seconds or _SLACK_SECONDS)


def once_started(spec: SandboxSpec, allowance: int, pod_age: float, spent: float = 0) -> int:
    """`spent` is what a resumed attempt had used of its budget."""
    spent = min(spent, spec.budget_seconds)
    return math.ceil(max(pod_age, 0) - spent) + life_needed(spec, allowance)


def seconds_for_stalls(spec: SandboxSpec, sandbox: SandboxSettings, used: float) -> float:
    """The most that a starved grader's time-out is put off by, `used` seconds into the budget.

    It comes out of the unspent budget, so the deadline holds and no stall can earn a restart. A
    sandbox that has its whole request of CPU gets none: it could only have starved itself.
    """
    request = sandbox.default_requests.cpu
    if (
        spec.resources.cpu
        or not request
        or amount(request) >= amount(sandbox.default_resources.cpu)
    ):
        return 0
    return max(spec.budget_seconds - used, 0)
