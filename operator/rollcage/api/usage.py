"""What pods held, for how long, to what end, and at what price.

What is included where:

- An episode has all its pods (attempts, and held pods that were replaced) and its graders, be they
  jobs of an Exclusive pool or not. Graders have no rows, so rows can be summed.
- A batch has its episodes, its share of each Model pool that scored them, and the jobs that its
  trainer sent to Exclusive pools. So batches can be summed, and a batch is the sum of its rows and
  its `pools`.
- A run has its batches.
- A GPUVerifierPool has all that ran for it. That overlaps with batches: do not add it to them.
- A SandboxPool has its spares until they are claimed. No episode or batch has that time.
"""

import json
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from rollcage.api.base import Model


class Part(StrEnum):
    # Running and scoring an episode that is trainable, or serving scores.
    USEFUL = "useful"
    # Work that the cluster lost: a pod was taken away, or the score could not be had.
    PREEMPTED = "preempted"
    # Running an episode that its budget made untrainable.
    OVER_BUDGET = "overBudget"
    CANCELLED = "cancelled"
    # Pulls and setup, whatever came of them.
    STARTING = "starting"
    # Held pods, spares, and replicas with nothing to score.
    IDLE = "idle"


class Amounts(Model):
    """What was requested, times the time for which a node held it."""

    pod_seconds: float = 0
    """Seconds of pods."""
    cpu_seconds: float = 0
    """Seconds of cores."""
    memory_gib_seconds: float = 0
    """Seconds of GiB of memory."""
    disk_gib_seconds: float = 0
    """Seconds of GiB of disk."""
    gpu_seconds: float = 0
    """Seconds of whole GPUs."""
    cost: float | None = None
    """With tax. Absent if no offer of the rate card applies."""
    energy_wh: float | None = None
    """Watt-hours."""
    carbon_grams: float | None = None
    """Of CO2 equivalent. Absent unless the chart has the grid's intensity."""


class Rate(Model):
    """An offer of the rate card, as it stood when it was used. Prices are before tax."""

    name: str
    """The offer's name."""
    capacity: Literal["OnDemand", "Spot"] = "OnDemand"
    """Spot capacity can be preempted."""
    gpu_type: str | None = None
    """Absent for nodes without GPUs."""
    gpu_hour: float | None = None
    """One GPU for an hour."""
    cpu_hour: float = 0
    """One core for an hour."""
    memory_gib_hour: float = 0
    """One GiB of memory for an hour."""
    storage_gib_month: float = 0
    """One GiB of disk for 730 hours."""
    tax_percent: float = 0
    """Added to every price."""


class Split(Model):
    total: Amounts = Amounts()
    """The sum of the parts."""
    parts: dict[str, Amounts] = {}
    """By what came of it: useful, preempted, overBudget, cancelled, starting and idle. A part with
    nothing in it is absent."""


class Usage(Split):
    currency: str | None = None
    """Of every cost. Absent with no rate card."""
    rates: list[Rate] | None = None
    """The offers that priced it."""
    unpriced_seconds: float | None = None
    """Seconds of pods that the rate card has no offer for. They are in no cost."""
    energy: Literal["Measured", "Estimated", "Mixed"] | None = None
    """Measured: the GPUs' share is NVML's count. Estimated: from the chart's watts."""
    gpu_types: list[str] | None = None
    """The GPUs' product names, where their nodes or NVML give them."""
    gpu_utilization_percent: float | None = None
    """The mean over the time for which NVML was read. Absent if it never was."""
    gpu_sampled_seconds: float | None = None
    """That time, in seconds of GPUs."""
    pools: dict[str, "PoolShare"] | None = None
    """Of a batch: how much of the total is its share of each verifier pool, by the pool's name."""
    metered_at: datetime | None = None
    """Pods that are still running are counted up to this time."""


class PoolShare(Split):
    gpu_utilization_percent: float | None = None
    """The pool's mean while it served this batch, where NVML gives it."""


Usage.model_rebuild()

# The API server spends less on an object whose schema it need not walk, and episodes are many.
UncheckedUsage = Annotated[
    Usage,
    # The operator's cache holds it as text, in a third of the memory.
    BeforeValidator(lambda found: json.loads(found) if isinstance(found, str) else found),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]


class SpendLimit(Model):
    """Whichever is reached first ends the spending."""

    cost: Annotated[float, Field(ge=0)] | None = None
    """In the rate card's currency, with tax."""
    gpu_hours: Annotated[float, Field(ge=0)] | None = None
    """Hours of whole GPUs."""
