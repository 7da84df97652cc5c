"""Limits on what a batch, a stage and a run may spend. A pod costs 1 USD a second here."""

import asyncio

import pytest
from pytest import approx

from rollcage import RollcageError
from rollcage.kube import kinds
from tests.support.lab import manifest, until
from tests.support.sim import simulated
from tests.support.sim.probes import condition_of, creations, growth
from tests.unit.controllers.usage.prices import COSTS

priced = simulated(costs=COSTS)


def endless(sim, **spec):
    return sim.sandbox("sleep 3600", **spec)


def ledger(sim):
    (found,) = sim.objects.all(kinds.RUN)
    return found


async def stop_of(sim, batch):
    await sim.verdict(batch)
    return condition_of(await sim.fresh(batch), "SpendLimitReached")


@priced
async def test_a_batch_stops_at_its_limit_and_keeps_what_had_finished(sim):
    pods, stops = (
        creations(sim, kinds.POD),
        growth(sim, "rollcage_spend_limits_reached_total", scope="Batch"),
    )
    tasks = [{"id": "quick", "command": ["sleep", "2"]}, *({"id": str(n)} for n in range(5))]
    batch = await sim.batch(endless(sim), tasks, parallelism=2, spendLimit={"cost": 20})
    rows = await sim.rows(batch)
    await sim.until_no(kinds.POD)
    assert [row["reason"] for row in rows] == [None, *["SpendLimit"] * 5]
    assert rows[1]["message"] == "the batch has reached its limit of 20 USD"
    status = await sim.verdict(batch)
    assert status["outcomes"] == {"Cancelled": 5, "Completed": 1}
    assert 20 <= status["usage"]["total"]["cost"] <= 21.5  # two pods, checked twice a second
    assert ((await stop_of(sim, batch))["reason"], len(pods), stops()) == ("Batch", 3, 1)
    assert [event["type"] for event in sim.events("SpendLimitReached")] == ["Warning"]


@simulated
async def test_a_limit_on_gpu_hours_needs_no_prices_and_can_come_later(sim):
    batch = await sim.batch(endless(sim, resources={"gpu": 2}))
    await asyncio.sleep(5)
    await sim.kube.merge(batch, {"spec": {"spendLimit": {"gpuHours": 0.005}}})
    assert "limit of 0.005 GPU hours" in (await stop_of(sim, batch))["message"]
    assert 18 <= (await sim.verdict(batch))["usage"]["total"]["gpuSeconds"] <= 19.5


@simulated
async def test_a_limit_on_cost_with_no_prices_stops_the_batch_before_it_spends(sim):
    pods, batch = creations(sim, kinds.POD), await sim.batch(endless(sim), spendLimit={"cost": 9})
    assert "the chart has no costs.rateCard" in (await stop_of(sim, batch))["message"]
    assert not pods


@priced
async def test_a_runs_spending_outlives_its_batches_and_stops_new_ones(sim):
    run = "Exp 1/<b>"

    async def stopped_by(stage):
        batch = await sim.batch(endless(sim), 2, run=run, stage=stage)
        assert (await sim.verdict(batch))["usage"]["total"]["podSeconds"] == 0
        return (await stop_of(sim, batch))["reason"]

    done = await sim.batch(sim.sandbox("sleep 4"), run=run, stage="debug")
    cut = await sim.batch(endless(sim), run=run, stage="final")
    await asyncio.sleep(15)
    await asyncio.gather(sim.kube.delete(done), sim.kube.delete(cut))
    await sim.until_no(kinds.BATCH, kinds.POD)
    status = ledger(sim)["status"]
    by_stage = {stage: spent["cost"] for stage, spent in status["stages"].items()}
    assert (status["batches"], by_stage) == (2, approx({"debug": 4, "final": 15}, abs=1))
    assert status["spent"]["cost"] == approx(sum(by_stage.values()))

    await sim.kube.merge(ledger(sim), {"spec": {"stages": {"debug": {"spendLimit": {"cost": 2}}}}})
    running = await sim.batch(endless(sim), run=run, stage="final")
    assert await stopped_by("debug") == "Stage"
    assert not condition_of(await sim.fresh(running), "SpendLimitReached")
    await sim.kube.merge(ledger(sim), {"spec": {"spendLimit": {"cost": status["spent"]["cost"]}}})
    assert (await sim.verdict(running))["outcomes"] == {"Cancelled": 1}
    assert await stopped_by(None) == "Run"
    await until(lambda: "finalizers" not in sim.objects.current(running)["metadata"], "its release")


@priced
async def test_batches_share_their_runs_limit_across_a_failover(sim):
    await sim.create(manifest(kinds.RUN, "r", spec={"spendLimit": {"cost": 60}}))
    batches = [await sim.batch(endless(sim), count, run="r") for count in (1, 2)]
    await asyncio.sleep(14)
    sim.restart_operator()
    for batch in batches:
        await sim.stored(batch)
    await asyncio.sleep(1)
    costs = [(await sim.verdict(batch))["usage"]["total"]["cost"] for batch in batches]
    assert costs == approx([20.5, 41], abs=1)
    assert ledger(sim)["status"]["spent"]["cost"] == approx(sum(costs))
    assert ledger(sim)["status"]["batches"] == 2


@priced
async def test_steps_and_a_stream_stop_at_their_runs_limit(sim):
    await sim.create(manifest(kinds.RUN, spec={"run": "r", "spendLimit": {"cost": 5}}))
    spec, groups = {"template": endless(sim), "run": "r"}, []
    async with sim.client() as client:
        with pytest.raises(RollcageError, match="steps have stopped: the run r has reached"):
            async for step in client.steps([["a"]] * 5, **spec):
                groups += [group async for group in step.run()]
        with pytest.raises(RollcageError, match="stream has stopped: the run r has reached"):
            async for group in client.stream(range(5), in_flight=1, **spec):
                groups.append(group)
    assert [group.results[0].reason for group in groups] == ["SpendLimit"] * 2
