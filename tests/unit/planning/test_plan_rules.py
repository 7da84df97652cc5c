import random

import pytest
from pytest import approx

from rollcage.api.rates import RateCard
from rollcage.planning.inputs import Inputs
from rollcage.planning.plan import make

STEADY = {"name": "steady", "gpuType": "g", "gpuHour": 4}
SPOT = {"name": "spot", "gpuType": "g", "gpuHour": 2, "capacity": "Spot"}


def plan(*offers, tax=0, **inputs):
    card = {"version": 1, "currency": "EUR", "taxPercent": tax, "offers": offers}
    return make(Inputs(**inputs), RateCard.model_validate(card) if offers else None)


def simulate(rate, hours, max_restarts, episodes=100_000):
    """Hours paid for each finished rollout, and the share of episodes that never finished."""
    chance, paid, finished = random.Random(1), 0, 0
    for _ in range(episodes):
        for _ in range(max_restarts + 1):
            life = chance.expovariate(rate)
            paid += min(life, hours)
            if life >= hours:
                finished += 1
                break
    return paid / finished, 1 - finished / episodes


@pytest.mark.parametrize(
    ("rate", "minutes", "max_restarts"), [(0.5, 10, 0), (3, 10, 1), (1, 60, 3), (4, 30, 10)]
)
def test_the_preemption_formulas_agree_with_a_simulation(rate, minutes, max_restarts):
    hours, disrupted = simulate(rate, minutes / 60, max_restarts)
    made = plan(minutes=minutes, preemptions_per_hour=rate, max_restarts=max_restarts)
    assert made["gpu_hours"] == approx(hours, rel=0.02)
    assert made["reruns"]["disrupted_share"] == approx(disrupted, rel=0.02)


def test_every_resource_is_priced_and_taxed():
    prices = {"cpuHour": 0.5, "memoryGibHour": 0.25, "storageGibMonth": 73, "transferGib": 2}
    sandbox = {"gpus": 2, "cpu": "4", "memory": "2Gi", "disk": "5Gi", "transfer_gib": 0.25}
    made = plan(STEADY | prices, tax=20, rollouts=20, minutes=30, **sandbox)
    parts = {"gpu": 80, "cpu": 20, "memory": 5, "storage": 5, "transfer": 10, "tax": 24}
    assert made["offers"][0]["parts"] == approx(parts)
    assert made["cost"] == approx(144)


def test_only_spot_pays_for_reruns():
    spot, steady = plan(STEADY, SPOT, minutes=60, preemptions_per_hour=1)["offers"]
    assert (spot["cost"], spot["rerun_cost"]) == approx((3.43656, 1.43656), abs=1e-5)
    assert (steady["cost"], steady["rerun_cost"]) == (4, 0)
    assert spot["break_even"] == {"against": "steady", "preemptions_per_hour": approx(1.256431)}


def test_both_offers_cost_the_same_at_the_break_even_rate():
    offers = (STEADY | {"cpuHour": 1}, SPOT | {"transferGib": 1})
    work = {"tax": 10, "minutes": 30, "transfer_gib": 0.5}
    rate = plan(*offers, **work)["offers"][0]["break_even"]["preemptions_per_hour"]
    costs = [offer["cost"] for offer in plan(*offers, preemptions_per_hour=rate, **work)["offers"]]
    assert costs == approx([2.3375, 2.3375])


@pytest.mark.parametrize(("price", "rate"), [(5, 0), (4, 0), (1e-9, None), (0, None)])
def test_spot_that_never_pays_or_always_does(price, rate):
    offers = plan(STEADY, SPOT | {"gpuHour": price}, minutes=10)["offers"]
    assert [o["break_even"]["preemptions_per_hour"] for o in offers if o["break_even"]] == [rate]


def test_spot_is_not_set_against_another_type_of_gpu():
    assert plan(STEADY, SPOT | {"gpuType": "h"}, minutes=10)["offers"][0]["break_even"] is None


def test_the_totals_use_the_cheapest_offer_that_fits():
    offers = (STEADY, SPOT, {"name": "cpu", "cpuHour": 1})
    assert plan(*offers, minutes=60)["offer"] == "spot"
    assert plan(*offers, minutes=60, preemptions_per_hour=2)["offer"] == "steady"
    assert plan(*offers, minutes=60, capacity="OnDemand")["offer"] == "steady"
    assert plan(*offers, minutes=60, capacity="OnDemand", offer="spot")["offer"] == "spot"
    assert plan(*offers, minutes=60, gpus=0)["cost"] == 0.25


def test_a_gpu_in_every_sandbox_against_a_shared_pool():
    made = plan(STEADY, rollouts=120, parallelism=60, minutes=10, gpu_seconds=21)
    assert made["layouts"] == {
        "gpu_sandboxes": approx({"gpus": 60, "gpu_hours": 20, "cost": 80}),
        "shared_pool": approx({"gpus": 3, "gpu_hours": 1, "cost": 4}),
    }
    assert made["gpu_hours"] == approx(20)
    assert "CPU time has no price" in made["notes"][0]


def test_sandboxes_that_feed_a_trainer():
    work = {"rollouts": 128, "minutes": 10, "trainer_seconds": 120}
    fed = {"sandboxes": 640, "planned_sandboxes": 128, "busy_share": 0.2}
    assert plan(**work)["trainer"] == approx(fed)
    assert plan(**work, trainable=0.8, preemptions_per_hour=6)["trainer"]["sandboxes"] == 1375


def test_a_budget_is_split_by_stage():
    work = {"minutes": 60, "overhead": 0.25, "budget": 1000}
    assert [(s["name"], s["cost"], s["steps"]) for s in plan(STEADY, **work)["stages"]] == [
        ("debugging", 100, 20),
        ("screening", 200, 40),
        ("training", 500, 100),
        ("evaluation", 100, 20),
        ("buffer", 100, 20),
    ]
    assert plan(STEADY, **work, budget_gpu_hours=100)["stages"][2]["steps"] == 40
