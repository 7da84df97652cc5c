"""The rate card: what each kind of capacity costs."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from rollcage.api.base import Model

# Room for currencies with very small units.
MAX_PRICE = 10**9
_HOURS_A_MONTH = 730


def _not_a_boolean(value: Any) -> Any:
    # Not strict mode, which would refuse 1e-4: YAML reads that as text.
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _is_known(version: int) -> int:
    if version != 1:
        raise ValueError(f"this release reads version 1, not {version}")
    return version


FormatVersion = Annotated[int, BeforeValidator(_not_a_boolean), AfterValidator(_is_known)]
Number = Annotated[float, BeforeValidator(_not_a_boolean)]
Price = Annotated[Number, Field(ge=0, le=MAX_PRICE)]
Label = Annotated[str, Field(min_length=1, max_length=128)]


class Offer(Model):
    """One kind of capacity. Prices are before tax, and one that is left out is 0."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    name: Label
    """Any text, unique in the card."""
    capacity: Literal["OnDemand", "Spot"] = "OnDemand"
    """Spot capacity can be preempted."""
    gpu_type: Label | None = None
    """Any text. Omitted for nodes without GPUs."""
    gpu_hour: Price | None = None
    """The price of one GPU for an hour. Required with `gpuType`."""
    cpu_hour: Price = 0
    """The price of one core for an hour."""
    memory_gib_hour: Price = 0
    """The price of one GiB of memory for an hour."""
    storage_gib_month: Price = 0
    """The price of one GiB of disk for 730 hours."""
    transfer_gib: Price = 0
    """The price of one GiB of data transfer."""
    node_selector: dict[str, str] | None = None
    """For metering: the labels of the nodes that it prices. A plan ignores it."""

    def charges(self, gpu: float, cpu: float, memory: float, disk: float) -> dict[str, float]:
        """Before tax, for these hours of GPUs, cores, GiB of memory and GiB of disk."""
        return {
            "gpu": gpu * (self.gpu_hour or 0),
            "cpu": cpu * self.cpu_hour,
            "memory": memory * self.memory_gib_hour,
            "storage": disk * self.storage_gib_month / _HOURS_A_MONTH,
        }

    @model_validator(mode="after")
    def _prices_its_gpu(self) -> Self:
        if (self.gpu_type is None) != (self.gpu_hour is None):
            raise ValueError("give both gpuType and gpuHour, or neither")
        return self


class RateCard(Model):
    model_config = ConfigDict(str_strip_whitespace=True)

    version: FormatVersion
    """The version of this format: 1."""
    currency: Annotated[str, Field(min_length=1, max_length=16)]
    """Any text, such as EUR or credits. Nothing is converted."""
    tax_percent: Annotated[Number, Field(ge=0, le=100)] = 0
    """Added to every price: 20 adds a fifth."""
    offers: Annotated[list[Offer], Field(min_length=1, max_length=1000)]
    """What can be rented."""

    @model_validator(mode="after")
    def _has_unique_names(self) -> Self:
        name, count = Counter(offer.name for offer in self.offers).most_common(1)[0]
        if count > 1:
            raise ValueError(f"offers: the name {name!r} is used {count} times")
        return self
