"""What can stand between an episode and its pod, and where that pod would rather go."""

import asyncio

import pytest

from rollcage.kube import kinds
from rollcage.testing.simulator.nodes import Machine
from tests.support.lab import manifest, told
from tests.support.sim import simulated
from tests.support.sim.probes import creations, refusing


@simulated
async def test_a_full_quota_is_waited_for_and_named(sim):
    holder = await sim.pod_in(await sim.episode("await /tmp/go"))
    with refusing(
        sim, kinds.POD, "exceeded quota: q", unless=lambda: not sim.objects.all(kinds.POD)
    ):
        waiter = await sim.episode("true", "true")
        status = (await sim.waiting_for(waiter, "QuotaExceeded"))["status"]
        assert "exceeded quota: q" in status["message"]
        await sim.touch(holder)
        assert told(await sim.verdict(waiter)) == ("Completed", None, 1, 0)


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "error looking up service account"), (404, "no such namespace"), (500, "etcd is busy")],
)
@simulated
async def test_a_refusal_that_passes_costs_no_attempt(sim, status, message):
    with refusing(sim, kinds.POD, message, status) as tries:
        episode = await sim.episode("true", "true")
        await asyncio.sleep(2)
    assert tries
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 0)


@simulated
async def test_kueue_labels_reach_the_pod_and_its_gate_is_waited_for(sim):
    queue = {"kueue.x-k8s.io/queue-name": "rollouts"}
    gated = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
    template = sim.sandbox("true", "true", podTemplate=gated, startTimeoutSeconds=5)
    batch = await sim.batch(template, labels=queue)
    await sim.waiting_for(*await sim.episodes(1), "SchedulingGated")
    await asyncio.sleep(20)  # the start's time-out does not run meanwhile
    (pod,) = await sim.list(kinds.POD)
    assert queue.items() <= pod["metadata"]["labels"].items()
    await sim.kube.merge(pod, {"spec": {"schedulingGates": None}})
    assert (await sim.verdict(batch))["meanReward"] == 1


@simulated
async def test_the_pod_of_an_earlier_namesake_is_never_adopted(sim):
    def named(script):
        return sim.create(manifest(kinds.EPISODE, "e", spec=sim.sandbox(script, "true")))

    old = await sim.pod_in(first := await named("sleep 600"))
    await sim.kube.merge(old, {"metadata": {"finalizers": ["example.com/slow"]}})
    await sim.kube.merge(first, {"metadata": {"finalizers": None}})
    await sim.kube.delete(first)
    await sim.waiting_for(second := await named("true"), "NameTaken")
    await sim.kube.merge(old, {"metadata": {"finalizers": None}})
    status = await sim.verdict(second)
    assert told(status) == ("Completed", None, 1, 0)
    assert status["attempts"][0]["podUid"] != old["metadata"]["uid"]


@simulated
async def test_a_pod_prefers_the_nodes_that_have_its_image(sim):
    pods = creations(sim, kinds.POD)
    await sim.verdict(await sim.episode("true"))
    await sim.verdict(await sim.episode("true"))
    sim.nodes.add("node3", Machine())
    del sim.nodes.machines["node1"]
    sim.objects.delete(sim.objects.all(kinds.NODE)[0])
    await sim.verdict(await sim.episode("true"))
    assert ["node1" in str(pod["spec"].get("affinity")) for pod in pods] == [False, True, False]


@simulated(sandbox={"defaultRequests": {"cpu": "5m"}})
async def test_only_a_grader_that_was_given_less_cpu_is_allowed_time_for_stalls(sim):
    await sim.verdict(await sim.episode("sleep 10", "echo shared", budgetSeconds=30))
    await sim.verdict(await sim.episode("true", "echo own", resources={"cpu": "100m"}))
    shared, own = [(await sim.started(f"echo {name}")).spec for name in ("shared", "own")]
    assert (shared.stall_seconds, own.stall_seconds) == (pytest.approx(20, abs=1), None)
