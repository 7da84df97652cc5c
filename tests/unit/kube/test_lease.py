"""Leader election, on the simulated API server and the virtual clock."""

import asyncio

from pytest import approx

from rollcage.kube import kinds
from rollcage.kube.lease import DURATION_SECONDS, RENEW_DEADLINE_SECONDS, Lease
from tests.support.lab import until
from tests.support.sim import API_HOST, simulated


class Candidate:
    """A replica of the operator. It records when it began to lead, and when it stopped."""

    def __init__(self, sim, name):
        self.name, self.began, self.stopped = name, None, None
        self._sim, self._kube = sim, sim.world.kube(name)
        self.lease = Lease(self._kube, "system", "leader", name)

    async def __aenter__(self):
        self.task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await self._kube.close()

    async def _run(self):
        await self.lease.acquire()
        self.began = self._sim.loop.time()
        await self.lease.hold()
        self.stopped = self._sim.loop.time()


def holder(sim):
    return sim.objects.get(kinds.LEASE, ("system", "leader"))["spec"].get("holderIdentity")


@simulated
async def test_of_two_that_start_together_one_leads_and_goes_on_leading(sim):
    async with Candidate(sim, "a") as a, Candidate(sim, "b") as b:
        await asyncio.sleep(4 * DURATION_SECONDS)
        (leader,) = (each for each in (a, b) if each.began)
        assert (holder(sim), leader.stopped) == (leader.name, None)
        assert a.lease.has_been_read and b.lease.has_been_read


@simulated
async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(sim):
    async with Candidate(sim, "a") as a:
        await until(lambda: a.began, "a leader")
        async with Candidate(sim, "b") as b:
            await asyncio.sleep(4)  # just after a renewal
            with sim.outage("a"):
                await until(lambda: b.began, "the standby to lead")
    renewed_at = a.began + 4
    assert a.stopped - renewed_at == approx(RENEW_DEADLINE_SECONDS, abs=0.1)
    assert DURATION_SECONDS < b.began - renewed_at < DURATION_SECONDS + 2


@simulated
async def test_a_released_lease_is_taken_at_once_and_only_its_holder_can_release_it(sim):
    async with Candidate(sim, "a") as a:
        await until(lambda: a.began, "a leader")
        async with Candidate(sim, "b") as b:
            await b.lease.release()
            assert holder(sim) == "a"
            a.task.cancel()
            await a.lease.release()
            await asyncio.sleep(1.1)
            assert (holder(sim), bool(b.began)) == ("b", True)


@simulated
async def test_a_leader_stops_when_another_has_taken_its_lease(sim):
    async with Candidate(sim, "a") as a:
        await until(lambda: a.began, "a leader")
        lease = await sim.kube.get(kinds.LEASE, "system", "leader")
        await sim.kube.merge(lease, {"spec": {"holderIdentity": "b"}})
        await asyncio.sleep(RENEW_DEADLINE_SECONDS)
        assert (holder(sim), bool(a.stopped)) == ("b", True)


@simulated
async def test_a_short_outage_is_survived_and_restarts_the_count_of_unbroken_time(sim):
    async with Candidate(sim, "a") as a:
        await asyncio.sleep(21)
        assert a.lease.seconds_without_outage() == approx(21, abs=0.1)
        with sim.outage(API_HOST):
            await asyncio.sleep(7)
            assert a.lease.seconds_without_outage() == 0
            await a.lease.release()  # must not raise
        await asyncio.sleep(20)
        assert 17 <= a.lease.seconds_without_outage() <= 20
        assert (holder(sim), a.stopped) == ("a", None)
