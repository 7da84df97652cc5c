"""An overrun that would be trained on, while its trainer may have been cut off."""

import asyncio

import pytest

from rollcage import SandboxLost
from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import manifest
from tests.support.sim import GATEWAY_HOST, simulated

SPEC = {"image": "i", "budget_seconds": 100, "reward": {"command": "reward 0.5"}}
REWARDS = {"Score": 0.5, "Fail": 0}


async def verdicts(sim, box):
    """As the trainer is told it, and as the cluster has it."""
    result = await box.finish()
    status = (await sim.kube.get(kinds.EPISODE, sim.namespace, box.name))["status"]
    told = result.outcome, result.reason, result.trainable, result.reward
    assert told == tuple(map(status.get, ("outcome", "reason", "trainable", "reward")))
    return told


@pytest.mark.parametrize("then", REWARDS)
@pytest.mark.parametrize("cut_off", [GATEWAY_HOST, "trainer"])
@pytest.mark.parametrize("begins_at", [10, 94], ids=["earlier", "at the end"])
@simulated
async def test_it_is_not_trainable_after_an_outage(sim, then, cut_off, begins_at):
    async with sim.client() as client, client.sandbox(on_budget_exceeded=then, **SPEC) as box:
        await box.start("sleep 600")
        await asyncio.sleep(begins_at)
        with sim.outage(cut_off):
            await asyncio.sleep(30)
        await asyncio.sleep(max(80 - begins_at, 5))
        assert await verdicts(sim, box) == ("BudgetExceeded", "GatewayOutage", False, None)


@pytest.mark.parametrize("then", REWARDS)
@simulated
async def test_a_short_outage_excuses_nothing_and_the_verdict_comes_at_once(sim, then):
    async with sim.client() as client, client.sandbox(on_budget_exceeded=then, **SPEC) as box:
        began, running = sim.loop.time(), await box.start("sleep 600")
        await asyncio.sleep(10)
        with sim.outage(GATEWAY_HOST):
            await asyncio.sleep(1)
        with pytest.raises(SandboxLost):
            await running.wait()
        assert sim.loop.time() - began == pytest.approx(100, abs=0.5)
        assert await verdicts(sim, box) == ("BudgetExceeded", None, True, REWARDS[then])


@simulated
async def test_a_client_that_only_renews_its_lease_is_waited_for_twice(sim):
    lease = manifest(kinds.LEASE, "l", spec={"leaseDurationSeconds": 60})
    lease = await sim.create(lease, {names.ROLE_LABEL: names.CLIENT_ROLE})
    episode = await sim.episode(None, budgetSeconds=5, onBudgetExceeded="Fail")
    await sim.kube.merge(episode, {"metadata": {"annotations": {names.LEASE_ANNOTATION: "l"}}})
    for renewal in range(2):
        await asyncio.sleep(10)
        assert "outcome" not in (await sim.fresh(episode))["status"]
        await sim.kube.merge(lease, {"spec": {"renewTime": str(renewal)}})
    status = await sim.verdict(episode)
    assert (status["outcome"], status["trainable"], status["reward"]) == ("BudgetExceeded", True, 0)
