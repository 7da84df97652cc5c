"""Something of somebody else's has the name that the operator needs."""

import asyncio

from rollcage.kube import kinds
from tests.support.lab import manifest
from tests.support.sim import simulated


@simulated
async def test_an_episode_starts_once_a_foreign_pod_has_freed_its_name(sim):
    spec = {"containers": [{"name": "c", "image": "i"}]}
    foreign = await sim.create(manifest(kinds.POD, "e-a0", spec=spec), {"app": "other"})
    episode = await sim.create(manifest(kinds.EPISODE, "e", spec=sim.sandbox("true", "true")))
    await sim.waiting_for(episode, "NameTaken")
    await sim.kube.delete(foreign)
    assert (await sim.verdict(episode))["reward"] == 1


@simulated
async def test_a_pool_serves_once_a_foreign_service_has_freed_its_name(sim):
    foreign = await sim.create(manifest(kinds.SERVICE, "p-verifier", spec={"ports": [{"port": 1}]}))
    pool = await sim.create(manifest(kinds.POOL, "p", spec={"model": "m"}))
    await asyncio.sleep(3)
    await sim.kube.delete(foreign)
    await sim.status_when(pool, readyReplicas=1)
