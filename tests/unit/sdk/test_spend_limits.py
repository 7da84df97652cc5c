"""The SDK and the real operator agree on whose spend limit stopped a step."""

import asyncio

import pytest

from rollcage import RollcageError
from rollcage.kube import kinds
from tests.support.lab import manifest
from tests.support.sim import simulated

REACHED, FAR = {"gpuHours": 0}, {"gpuHours": 1000}
SPEC = {"image": "i", "command": "sleep 5", "run": "r", "stage": "debug"}


async def train(sim, client, reasons, own_limit, ttl):
    spec = SPEC | {"spend_limit": own_limit, "ttl_seconds_after_finished": ttl}
    async for step in client.steps([["t"]] * 3, prefetch=0, **spec):
        reasons += [group.results[0].reason async for group in step.run()]
        await asyncio.sleep(ttl + 60)  # a long update
        assert await sim.list(kinds.BATCH) == []


@pytest.mark.parametrize("ttl", [0, 600])
@pytest.mark.parametrize(
    ("limits", "whose"),
    [
        ({"spendLimit": REACHED}, "the run r"),
        ({"stages": {"debug": {"spendLimit": REACHED}}}, "the stage debug"),
    ],
)
@simulated
async def test_steps_stop_at_a_shared_limit_after_the_batch_is_deleted(sim, limits, whose, ttl):
    await sim.create(manifest(kinds.RUN, spec={"run": "r", **limits}))
    async with sim.client() as client:
        with pytest.raises(RollcageError, match=f"steps have stopped: {whose} has reached"):
            await train(sim, client, reasons := [], FAR, ttl)
    assert reasons == ["SpendLimit"]


@simulated
async def test_steps_go_on_past_each_batchs_own_limit(sim):
    async with sim.client() as client:
        await train(sim, client, reasons := [], REACHED, ttl=600)
    assert reasons == ["SpendLimit"] * 3
