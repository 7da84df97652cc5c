"""A whole plan, as `rollcage plan -o json` prints it. docs/guides/planning.md has the formulas."""

import math
from collections.abc import Iterator
from dataclasses import asdict

from rollcage.api.base import Json
from rollcage.api.rates import Offer, RateCard
from rollcage.planning.inputs import Inputs
from rollcage.planning.offers import candidates, choose, cost_on, describe, preemptions_on
from rollcage.planning.reruns import disrupted_share, time_factor
from rollcage.planning.usage import paid_steps, pool_gpus, round_up, shared_pool_gpus, usage

FORMAT_VERSION = 1
# A step that costs less than this is taken as free, so that a count of steps stays finite.
_FREE = 1e-12


def make(inputs: Inputs, card: RateCard | None = None) -> Json:
    offers = candidates(inputs, card)
    offer = choose(inputs, offers, card)
    rate = preemptions_on(offer, inputs, card)
    used, exposure = usage(inputs, rate), rate * inputs.hours
    cost = cost_on(offer, inputs, card) if offer else None
    return {
        "version": FORMAT_VERSION,
        "gpu_hours": used.gpu_hours,
        "gpu_hours_per_step": used.gpu_hours / paid_steps(inputs),
        "cost": cost,
        "currency": card.currency if card else None,
        "tax_percent": card.tax_percent if card else None,
        "offer": offer.name if offer else None,
        "pool_gpus": pool_gpus(inputs),
        "usage": asdict(used),
        "reruns": {
            "preemptions_per_hour": rate,
            "time_factor": time_factor(exposure),
            "gpu_hours": used.gpu_hours - usage(inputs, 0).gpu_hours,
            "disrupted_share": disrupted_share(exposure, inputs.max_restarts),
        },
        "offers": [describe(each, inputs, offers, card) for each in offers],
        "layouts": _layouts(inputs, offer, card),
        "trainer": _trainer(inputs, time_factor(exposure)),
        "stages": _stages(inputs, used.gpu_hours, cost),
        "notes": list(_notes(inputs, offer)),
    }


def _notes(inputs: Inputs, offer: Offer | None) -> Iterator[str]:
    """Warnings about totals that could mislead."""
    if not offer:
        if inputs.budget:
            yield "With no price, --budget cannot be turned into steps."
        return
    if offer.capacity == "Spot" and not inputs.preemptions_per_hour:
        yield "Spot capacity is priced with no preemptions. Give --preemptions-per-hour."
    if not offer.cpu_hour and (not inputs.gpus or shared_pool_gpus(inputs)):
        yield "CPU time has no price here, so CPU sandboxes look cheaper than they are."


def _layouts(inputs: Inputs, offer: Offer | None, card: RateCard | None) -> Json | None:
    if not (pool := shared_pool_gpus(inputs)):
        return None
    layouts = {
        "gpu_sandboxes": inputs.replace(gpus=inputs.gpus or 1, pool_gpus=0),
        "shared_pool": inputs.replace(gpus=0, pool_gpus=pool),
    }
    return {
        name: {
            "gpus": each.at_once * each.gpus + pool_gpus(each),
            "gpu_hours": usage(each, preemptions_on(offer, each, card)).gpu_hours,
            "cost": cost_on(offer, each, card) if offer else None,
        }
        for name, each in layouts.items()
    }


def _trainer(inputs: Inputs, factor: float) -> Json | None:
    """Little's law: sandboxes = the rate at which rollouts are needed x the time of each."""
    if inputs.trainer_seconds is None:
        return None
    needed_a_second = inputs.rollouts / inputs.trainable / inputs.trainer_seconds
    sandboxes = needed_a_second * inputs.minutes * 60 * factor
    return {
        "sandboxes": round_up(sandboxes),
        "planned_sandboxes": inputs.at_once,
        "busy_share": min(inputs.at_once / sandboxes, 1),
    }


def _stages(inputs: Inputs, gpu_hours: float, cost: float | None) -> list[Json]:
    if inputs.budget is None and inputs.budget_gpu_hours is None:
        return []
    steps = inputs.steps * inputs.runs  # so each of them bears its part of the overhead
    limits = ((inputs.budget, cost), (inputs.budget_gpu_hours, gpu_hours))
    affordable = [
        limit / total * steps for limit, total in limits if limit and total and total > _FREE
    ]
    return [
        {
            "name": name,
            "share": share,
            "cost": inputs.budget and inputs.budget * share,
            "gpu_hours": inputs.budget_gpu_hours and inputs.budget_gpu_hours * share,
            "steps": math.floor(round(min(affordable) * share, 9)) if affordable else None,
        }
        for name, share in inputs.stage.items()
    ]
