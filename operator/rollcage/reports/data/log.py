"""An entry of a run's log: what only its trainer knows."""

from typing import Annotated

from pydantic import AwareDatetime, Field

from rollcage.api.base import Model
from rollcage.api.rates import FormatVersion, Number

# Sums and squares of these stay finite.
_LARGEST = 1e15

Amount = Annotated[Number, Field(ge=0, le=_LARGEST)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Name = Annotated[str, Field(min_length=1, max_length=256)]


class Entry(Model):
    """Amounts count from the last entry, and add up. For other fields, the last entry wins."""

    version: FormatVersion = 1
    at: AwareDatetime
    step: Count | None = None
    stage: Annotated[str, Field(min_length=1, max_length=64)] | None = None

    gpu_hours: Amount | None = None
    cost: Amount | None = None
    energy_kwh: Amount | None = None
    gpu_utilization: Annotated[Number, Field(ge=0, le=1)] | None = None
    updates: Count | None = None
    environment_steps: Count | None = None
    trainer_waited_seconds: Amount | None = None
    rollouts_waited_seconds: Amount | None = None

    metric: Name | None = None
    score: Annotated[Number, Field(ge=-_LARGEST, le=_LARGEST)] | None = None
    standard_error: Amount | None = None

    code_version: Name | None = None
    seed: Count | None = None
    variant: Name | None = None
    hardware: Name | None = None
    versions: Annotated[dict[Name, Name], Field(max_length=100)] | None = None
