"""What a plan is made from. The bounds catch slips, and keep every product finite."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from rollcage.api.base import Model
from rollcage.api.quantities import MAX_SECONDS, Bytes, Cpu, amount
from rollcage.api.rates import Price
from rollcage.planning.reruns import MAX_EXPOSURE

DEFAULT_STAGES = {
    "debugging": 0.1,
    "screening": 0.2,
    "training": 0.5,
    "evaluation": 0.1,
    "buffer": 0.1,
}


def _at_most(limit: str) -> AfterValidator:
    def check(quantity: str) -> str:
        if amount(quantity) > amount(limit):
            raise ValueError(f"{quantity} is more than {limit}")
        return quantity

    return AfterValidator(check)


def _whole(stages: dict[str, float]) -> dict[str, float]:
    if not math.isclose(total := sum(stages.values()), 1):
        raise ValueError(f"the shares add up to {total * 100:g}%, not 100%")
    return stages


Count = Annotated[int, Field(ge=1, le=10**7)]
Duration = Annotated[float, Field(ge=0.001, le=MAX_SECONDS)]
Share = Annotated[float, Field(ge=0.0001, le=1)]
Budget = Annotated[float, Field(gt=0, le=10**15)]


class Inputs(Model):
    """Each field has the flag of the same name."""

    model_config = ConfigDict(alias_generator=None)

    rollouts: Count = 1
    minutes: Annotated[float, Field(ge=0.0001, le=MAX_SECONDS // 60)]
    steps: Count = 1
    runs: Count = 1
    overhead: Annotated[float, Field(ge=0, le=10)] = 0
    gpus: Annotated[float, Field(ge=0, le=1024)] = 1
    # The chart's defaults.
    cpu: Annotated[Cpu, _at_most("1024")] = "250m"
    memory: Annotated[Bytes, _at_most("64Ti")] = "512Mi"
    disk: Annotated[Bytes, _at_most("1024Ti")] = "2Gi"
    transfer_gib: Annotated[float, Field(ge=0, le=10**6)] = 0
    parallelism: Count | None = None
    preemptions_per_hour: Annotated[float, Field(ge=0, le=3600)] = 0
    max_restarts: Annotated[int, Field(ge=0, le=20)] = 3
    pool_gpus: Annotated[int, Field(ge=0, le=10**6)] | None = None
    gpu_seconds: Duration | None = None
    pool_utilization: Share = 0.7
    trainer_seconds: Duration | None = None
    trainable: Share = 1
    gpu_hour_price: list[Price] | None = None
    offer: str | None = None
    capacity: str | None = None
    budget: Budget | None = None
    budget_gpu_hours: Budget | None = None
    stage: Annotated[dict[str, Share], AfterValidator(_whole)] = DEFAULT_STAGES

    @property
    def hours(self) -> float:
        return self.minutes / 60

    @property
    def at_once(self) -> int:
        return min(self.parallelism or self.rollouts, self.rollouts)

    @model_validator(mode="after")
    def _can_finish(self) -> Self:
        if self.preemptions_per_hour * self.hours > MAX_EXPOSURE:
            raise ValueError(
                f"at {self.preemptions_per_hour:g} preemptions an hour, almost no rollout of "
                f"{self.minutes:g} minutes would finish. The rate is for one sandbox, not for all"
            )
        return self
