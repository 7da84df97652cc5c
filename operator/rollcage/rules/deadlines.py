"""A pod's activeDeadlineSeconds: generous at first, then lowered when the budget starts."""

import math

from rollcage.api.sandbox import SandboxSpec

# The deadline can never be raised, so a pod that starts while no operator runs needs some spare.
_SPARE_SECONDS = 600


def life_needed(spec: SandboxSpec, allowance: int) -> int:
    """From the start of the policy: its budget, its scoring, and the allowance for a failover."""
    scoring = 0
    if reward := spec.reward:
        scoring = reward.verifier.wait_seconds if reward.verifier else reward.command_seconds
    return spec.budget_seconds + scoring + allowance


def at_creation(spec: SandboxSpec, allowance: int) -> int:
    return spec.start_timeout_seconds + _SPARE_SECONDS + life_needed(spec, allowance)


def once_started(spec: SandboxSpec, allowance: int, pod_age: float) -> int:
    return math.ceil(max(pod_age, 0)) + life_needed(spec, allowance)
