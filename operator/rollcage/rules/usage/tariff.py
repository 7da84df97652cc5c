"""What one second of a pod comes to, in resources, money, energy and carbon."""

from collections.abc import Mapping
from dataclasses import dataclass

from rollcage.api.base import Json
from rollcage.api.rates import Offer, RateCard
from rollcage.api.settings import Settings
from rollcage.api.usage import Rate
from rollcage.views.pods import Footprint

_SPOT_LABELS = {
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}

Labels = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Tariff:
    # The fields of Amounts, for one second.
    amounts: dict[str, float]
    # The other fields of Usage that such seconds bring with them.
    terms: Json
    is_unpriced: bool = False


def tariff(
    held: Footprint, node: Labels | None, settings: Settings, gpu_watts: float | None = None
) -> Tariff:
    """`node` is None if it is gone and was never seen. `gpu_watts` replaces the estimate."""
    costs, card, power = settings.costs, settings.costs.rate_card, settings.costs.energy
    watts = held.cpu * power.cpu_watts + held.memory_gib * power.memory_gib_watts
    watts += held.gpus * (power.gpu_watts if gpu_watts is None else gpu_watts)
    amounts = {
        "podSeconds": 1,
        "cpuSeconds": held.cpu,
        "memoryGibSeconds": held.memory_gib,
        "diskGibSeconds": held.disk_gib,
        "gpuSeconds": held.gpus,
        "energyWh": watts * power.pue / 3600,
    }
    if power.carbon_grams_per_kwh is not None:
        amounts["carbonGrams"] = amounts["energyWh"] * power.carbon_grams_per_kwh / 1000
    terms: Json = {"energy": "Estimated"}
    if held.gpus and (product := (node or {}).get(costs.gpu_type_label)):
        terms["gpuTypes"] = [product]
    if card is None or (offer := _offer_for(held, node, card, settings)) is None:
        return Tariff(amounts, terms, is_unpriced=card is not None)
    amounts["cost"] = _hourly(held, offer) * (1 + card.tax_percent / 100) / 3600
    rate = Rate.from_stored(offer.to_json()).replace(tax_percent=card.tax_percent)
    return Tariff(amounts, terms | {"currency": card.currency, "rates": [rate.to_json()]})


def _hourly(held: Footprint, offer: Offer) -> float:
    return sum(offer.charges(held.gpus, held.cpu, held.memory_gib, held.disk_gib).values())


def _offer_for(
    held: Footprint, node: Labels | None, card: RateCard, settings: Settings
) -> Offer | None:
    """The closest fit. Of equals the dearest, so that doubt never stretches a limit."""
    labels = (node or {}).items()
    selector = settings.sandbox.capacity.spot.node_selector.items()
    is_spot = bool(selector and selector <= labels) or not labels.isdisjoint(_SPOT_LABELS.items())
    product = (node or {}).get(settings.costs.gpu_type_label)

    def fit(offer: Offer) -> tuple[bool, bool, bool, float]:
        return (
            bool(node and offer.node_selector),
            offer.gpu_type == (product if held.gpus else None),
            (offer.capacity == "Spot") == is_spot,
            _hourly(held, offer),
        )

    possible = (
        offer
        for offer in card.offers
        if (offer.gpu_type or not held.gpus)
        and (node is None or (offer.node_selector or {}).items() <= labels)
    )
    return max(possible, key=fit, default=None)
