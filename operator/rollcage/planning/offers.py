"""Prices a plan by each offer, and chooses the one that its totals use."""

from dataclasses import dataclass

from rollcage.api.base import Json
from rollcage.api.rates import Offer, RateCard
from rollcage.errors import RollcageError
from rollcage.planning.inputs import Inputs
from rollcage.planning.reruns import exposure_at
from rollcage.planning.usage import Usage, charges, pool_gpus, usage


@dataclass(frozen=True)
class Terms:
    """An offer as it applies to a plan. With no offer there are hours and no money."""

    offer: Offer | None
    preemptions_per_hour: float
    tax_percent: float = 0

    def usage(self, inputs: Inputs) -> Usage:
        return usage(inputs, self.preemptions_per_hour)

    def charges(self, inputs: Inputs) -> dict[str, float]:
        return charges(self.usage(inputs), self.offer, self.tax_percent) if self.offer else {}

    def cost(self, inputs: Inputs) -> float | None:
        return sum(self.charges(inputs).values()) if self.offer else None


def candidates(inputs: Inputs, card: RateCard | None) -> list[Terms]:
    """The offers that can run the plan, cheapest first."""
    rate = inputs.preemptions_per_hour
    if card is None:
        prices = inputs.gpu_hour_price or []
        bare = (Offer(name=f"{p:.12g}", gpu_type="any", gpu_hour=p) for p in prices)
        found = [Terms(offer, rate) for offer in bare]
    else:
        found = [
            Terms(offer, rate if offer.capacity == "Spot" else 0, card.tax_percent)
            for offer in _fitting(inputs, card.offers)
        ]
    return sorted(found, key=lambda terms: terms.cost(inputs) or 0)


def _fitting(inputs: Inputs, offers: list[Offer]) -> list[Offer]:
    if not inputs.gpus and not pool_gpus(inputs):
        # An offer whose GPU price covers the rest would make CPU sandboxes look free.
        return [offer for offer in offers if offer.cpu_hour or not offer.gpu_type] or offers
    if not (with_gpus := [offer for offer in offers if offer.gpu_type]):
        raise RollcageError("The plan needs GPUs, and no offer has a gpuType. Try --gpus 0.")
    return with_gpus


def choose(inputs: Inputs, found: list[Terms], card: RateCard | None) -> Terms:
    if card is None:
        return found[0] if found else Terms(None, inputs.preemptions_per_hour)
    offers = [(terms.offer, terms) for terms in found if terms.offer]
    if inputs.offer is not None:
        fitting = [terms for offer, terms in offers if offer.name == inputs.offer]
        wanted = f"is named {inputs.offer!r}"
    else:
        fitting = [terms for offer, terms in offers if inputs.capacity in (None, offer.capacity)]
        # Only CPU work has such offers, and its pods are metered by them.
        fitting.sort(key=lambda terms: bool(terms.offer and terms.offer.gpu_type))
        wanted = f"is {inputs.capacity}, as the manifest asks"
    if not fitting:
        names = ", ".join(repr(offer.name) for offer, _ in offers)
        raise RollcageError(f"No offer that can run this {wanted}. --offer takes one of {names}.")
    return fitting[0]


def compare(inputs: Inputs, found: list[Terms], card: RateCard | None) -> list[Json]:
    offers = [(terms.offer, terms) for terms in found if terms.offer]
    steady = [offer for offer, _ in offers if offer.capacity == "OnDemand"]
    rows = []
    for offer, terms in offers:
        parts = terms.charges(inputs)
        without_reruns = sum(charges(usage(inputs, 0), offer, terms.tax_percent).values())
        rival = next((other for other in steady if other.gpu_type == offer.gpu_type), None)
        rows.append(
            {
                "name": offer.name,
                "gpu_type": offer.gpu_type if card else None,
                "capacity": offer.capacity if card else None,
                "gpu_hours": terms.usage(inputs).gpu_hours,
                "cost": sum(parts.values()),
                "parts": parts,
                "rerun_cost": sum(parts.values()) - without_reruns,
                "break_even": _break_even(inputs, offer, rival)
                if rival and offer.capacity == "Spot"
                else None,
            }
        )
    return rows


def _break_even(inputs: Inputs, spot: Offer, rival: Offer) -> Json:
    """Reruns multiply all but the transfer, and tax is the same on both sides."""
    used = usage(inputs, 0)
    parts = charges(used, spot, 0)
    room = sum(charges(used, rival, 0).values()) - parts.pop("transfer")
    timed = sum(parts.values())
    exposure = 0 if room <= 0 else exposure_at(room / timed) if timed else None
    rate = None if exposure is None else exposure / inputs.hours
    return {"against": rival.name, "preemptions_per_hour": rate}
