"""A sandbox's GPU energy is measured by its node's monitor, or else estimated."""

import socket

import pytest
from aiohttp import web

from tests.support.sim import simulated

MONITORS = simulated(costs={"gpuMonitors": "http://monitors:8080/metrics"})
WATTS = 100


def resolve_to(sim, *addresses):
    async def getaddrinfo(*_, **__):
        if not addresses:
            raise socket.gaierror("no such name")
        return [(None, (address, 8080)) for address in addresses]

    sim.loop.getaddrinfo = getaddrinfo


async def usage_of_an_episode(sim):
    resources = {"gpu": 1, "cpu": "1m", "memory": "64Mi"}
    return (await sim.verdict(await sim.episode("sleep 120", resources=resources)))["usage"]


def watts(usage):
    return usage["total"]["energyWh"] * 3600 / usage["total"]["gpuSeconds"]


@MONITORS
async def test_one_monitor_that_answers_is_enough(sim):
    async def metrics(_):
        episode = f'sandbox_namespace="{sim.namespace}",episode="episodesandbox-0"'
        return web.Response(
            text=f'rollcage_gpu_assignment{{uuid="0",{episode}}} 1\n'
            f'rollcage_gpu_energy_joules_total{{uuid="0",name="H100"}} {WATTS * sim.loop.time()}\n'
        )

    sim.world.network.serve("up", metrics)
    resolve_to(sim, "up", "down")
    usage = await usage_of_an_episode(sim)
    assert (usage["energy"], usage["gpuTypes"]) == ("Measured", ["H100"])
    assert watts(usage) == pytest.approx(WATTS, abs=1)


@MONITORS
async def test_with_no_monitor_energy_is_estimated(sim):
    resolve_to(sim)
    usage = await usage_of_an_episode(sim)
    assert (usage["energy"], watts(usage)) == ("Estimated", pytest.approx(400, abs=1))
