"""A client that falls silent loses its Lease, and its episodes end."""

import asyncio
from datetime import datetime

from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import manifest, told
from tests.support.sim import API_HOST, simulated


def add_lease(sim, seconds=20):
    lease = manifest(kinds.LEASE, "trainer", spec={"leaseDurationSeconds": seconds})
    return sim.create(lease, {names.ROLE_LABEL: names.CLIENT_ROLE})


async def assert_expires_in(sim, lease, seconds):
    await asyncio.sleep(seconds - 1)
    assert sim.objects.current(lease)
    await asyncio.sleep(2)
    assert not sim.objects.current(lease)


@simulated
async def test_a_lease_goes_when_its_duration_has_passed_since_its_last_renewal(sim):
    lease = await add_lease(sim)
    metadata = {"annotations": {names.LEASE_ANNOTATION: "trainer"}}
    spec = sim.sandbox("sleep 600")
    episode = await sim.create(manifest(kinds.EPISODE, spec=spec, metadata=metadata))
    await asyncio.sleep(15)
    await sim.kube.merge(lease, {"spec": {"renewTime": "1999-01-01T00:00:00.000000Z"}})
    await assert_expires_in(sim, lease, 20)
    assert told(await sim.verdict(episode)) == ("Cancelled", "LeaseExpired", None, 0)


@simulated
async def test_a_time_out_counts_from_the_policys_start_and_can_be_moved(sim):
    metadata = {"annotations": {names.TIMEOUT_ANNOTATION: "0:30"}}
    spec = sim.sandbox("sleep 600", setup=["sh", "-c", "sleep 50"])
    episode = await sim.create(manifest(kinds.EPISODE, spec=spec, metadata=metadata))
    await asyncio.sleep(70)
    await sim.kube.merge(episode, {"metadata": {"annotations": {names.TIMEOUT_ANNOTATION: "0:90"}}})
    sim.restart_operator()
    status = await sim.verdict(episode)
    assert told(status)[:2] == ("Cancelled", "LeaseExpired")
    times = (status["attempts"][0][at] for at in ("startedAt", "endedAt"))
    started, ended = map(datetime.fromisoformat, times)
    assert 90 <= (ended - started).total_seconds() < 92


@simulated
async def test_a_new_leader_counts_the_silence_afresh(sim):
    lease = await add_lease(sim)
    await asyncio.sleep(15)
    sim.restart_operator()
    await assert_expires_in(sim, lease, 20)


@simulated
async def test_an_outage_of_the_api_server_is_not_the_clients_silence(sim):
    lease = await add_lease(sim)
    await asyncio.sleep(5)
    with sim.outage(API_HOST):
        await asyncio.sleep(30)
    await assert_expires_in(sim, lease, 20)


@simulated
async def test_a_renewal_that_the_watch_has_not_brought_yet_counts(sim):
    lease = await add_lease(sim)
    await asyncio.sleep(19)
    sim.world.api.watch_lag[kinds.LEASE] = 10
    await sim.kube.merge(lease, {"spec": {"renewTime": "2030-01-01T00:00:19.000000Z"}})
    await assert_expires_in(sim, lease, 21)
