"""Prices a plan by each offer, and chooses the one that its totals use."""

from rollcage.api.base import Json
from rollcage.api.rates import Offer, RateCard
from rollcage.errors import RollcageError
from rollcage.planning.inputs import Inputs
from rollcage.planning.reruns import exposure_at
from rollcage.planning.usage import charges, pool_gpus, usage


def preemptions_on(offer: Offer | None, inputs: Inputs, card: RateCard | None) -> float:
    """Of a rate card's offers, only Spot ones are preempted."""
    return 0 if card and offer and offer.capacity != "Spot" else inputs.preemptions_per_hour


def cost_on(offer: Offer, inputs: Inputs, card: RateCard | None) -> float:
    return sum(charges(usage(inputs, preemptions_on(offer, inputs, card)), offer, card).values())


def candidates(inputs: Inputs, card: RateCard | None) -> list[Offer]:
    """The offers that can run the plan, cheapest first."""
    prices = inputs.gpu_hour_price or []
    bare = [Offer(name=f"{price:.12g}", gpu_type="any", gpu_hour=price) for price in prices]
    offers = _fitting(inputs, card.offers) if card else bare
    return sorted(offers, key=lambda offer: cost_on(offer, inputs, card))


def _fitting(inputs: Inputs, offers: list[Offer]) -> list[Offer]:
    if not inputs.gpus and not pool_gpus(inputs):
        # An offer whose GPU price covers the rest would make CPU sandboxes look free.
        return [offer for offer in offers if offer.cpu_hour or not offer.gpu_type] or offers
    if not (with_gpus := [offer for offer in offers if offer.gpu_type]):
        raise RollcageError("The plan needs GPUs, and no offer has a gpuType. Try --gpus 0.")
    return with_gpus


def choose(inputs: Inputs, offers: list[Offer], card: RateCard | None) -> Offer | None:
    """None if there are no prices. The plan then has hours and no money."""
    if card is None:
        return offers[0] if offers else None
    if inputs.offer is not None:
        fitting = [offer for offer in offers if offer.name == inputs.offer]
        wanted = f"is named {inputs.offer!r}"
    else:
        fitting = [offer for offer in offers if inputs.capacity in (None, offer.capacity)]
        # Only CPU work has such offers, and its pods are metered by them.
        fitting.sort(key=lambda offer: bool(offer.gpu_type))
        wanted = f"is {inputs.capacity}, as the manifest asks"
    if not fitting:
        names = ", ".join(repr(offer.name) for offer in offers)
        raise RollcageError(f"No offer that can run this {wanted}. --offer takes one of {names}.")
    return fitting[0]


def describe(offer: Offer, inputs: Inputs, offers: list[Offer], card: RateCard | None) -> Json:
    used = usage(inputs, preemptions_on(offer, inputs, card))
    parts, without_reruns = charges(used, offer, card), charges(usage(inputs, 0), offer, card)
    steady = (o for o in offers if o.capacity == "OnDemand" and o.gpu_type == offer.gpu_type)
    rival = next(steady, None) if offer.capacity == "Spot" else None
    return {
        "name": offer.name,
        "gpu_type": offer.gpu_type if card else None,
        "capacity": offer.capacity if card else None,
        "gpu_hours": used.gpu_hours,
        "cost": sum(parts.values()),
        "parts": parts,
        "rerun_cost": sum(parts.values()) - sum(without_reruns.values()),
        "break_even": _break_even(inputs, offer, rival) if rival else None,
    }


def _break_even(inputs: Inputs, spot: Offer, rival: Offer) -> Json:
    """Reruns multiply all but the transfer, and tax is the same on both sides."""
    used = usage(inputs, 0)
    parts = charges(used, spot)
    room = sum(charges(used, rival).values()) - parts.pop("transfer")
    timed = sum(parts.values())
    exposure = 0 if room <= 0 else exposure_at(room / timed) if timed else None
    rate = None if exposure is None else exposure / inputs.hours
    return {"against": rival.name, "preemptions_per_hour": rate}
