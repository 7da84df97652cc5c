"""What a plan's rollouts hold, for how long, and what an offer charges for it."""

import math
from dataclasses import dataclass

from rollcage.api.quantities import amount
from rollcage.api.rates import Offer, RateCard
from rollcage.planning.inputs import Inputs
from rollcage.planning.reruns import time_factor

_GIB = 2**30
# What the chart gives a verifier, counted for each of a pool's GPUs.
_POOL_CORES, _POOL_GIB = 2, 16


@dataclass(frozen=True)
class Usage:
    sandbox_hours: float
    gpu_hours: float
    cpu_hours: float
    memory_gib_hours: float
    storage_gib_hours: float
    transfer_gib: float


def round_up(count: float) -> int:
    """Floating-point noise must not add a machine."""
    return max(math.ceil(round(count, 9)), 1)


def shared_pool_gpus(inputs: Inputs) -> int | None:
    """The pool that CPU sandboxes would need, if anything says how large it is."""
    if inputs.pool_gpus is not None or inputs.gpu_seconds is None:
        return inputs.pool_gpus
    busy = inputs.at_once * inputs.gpu_seconds / (inputs.minutes * 60)
    return round_up(busy / inputs.pool_utilization)


def pool_gpus(inputs: Inputs) -> int:
    """Sandboxes with GPUs of their own have a pool only if one was asked for."""
    return (inputs.pool_gpus if inputs.gpus else shared_pool_gpus(inputs)) or 0


def paid_steps(inputs: Inputs) -> float:
    return inputs.steps * inputs.runs * (1 + inputs.overhead)


def usage(inputs: Inputs, preemptions_per_hour: float) -> Usage:
    steps = paid_steps(inputs)
    hours = steps * inputs.hours * time_factor(preemptions_per_hour * inputs.hours)
    sandboxes = hours * inputs.rollouts
    # A pool is paid for, busy or not, until the step's last wave has ended.
    pool = hours * math.ceil(inputs.rollouts / inputs.at_once) * pool_gpus(inputs)
    return Usage(
        sandbox_hours=sandboxes,
        gpu_hours=sandboxes * inputs.gpus + pool,
        cpu_hours=sandboxes * float(amount(inputs.cpu)) + pool * _POOL_CORES,
        memory_gib_hours=sandboxes * float(amount(inputs.memory)) / _GIB + pool * _POOL_GIB,
        storage_gib_hours=sandboxes * float(amount(inputs.disk)) / _GIB,
        transfer_gib=steps * inputs.rollouts * inputs.transfer_gib,
    )


def charges(used: Usage, offer: Offer, card: RateCard | None = None) -> dict[str, float]:
    """By what is charged for. The tax is the card's."""
    held = used.gpu_hours, used.cpu_hours, used.memory_gib_hours, used.storage_gib_hours
    parts = offer.charges(*held) | {"transfer": used.transfer_gib * offer.transfer_gib}
    return parts | {"tax": sum(parts.values()) * (card.tax_percent if card else 0) / 100}
