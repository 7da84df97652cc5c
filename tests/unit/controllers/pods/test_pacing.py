"""No more pods start at once than the chart's `sandbox.maxStarting` allows."""

import asyncio

import pytest
from prometheus_client import REGISTRY

from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import manifest
from tests.support.sim import simulated
from tests.support.sim.probes import creations, levels, refusing

ONE_AT_A_TIME = simulated(sandbox={"maxStarting": 1})


def starting(sim):
    return sum(pod["status"]["phase"] == "Pending" for pod in sim.objects.all(kinds.POD))


def tasks_of(sim, pods):
    episodes = {e["metadata"]["name"]: e["spec"] for e in sim.objects.all(kinds.EPISODE)}
    return [episodes[pod["metadata"]["labels"][names.EPISODE_LABEL]]["taskId"] for pod in pods]


async def add(sim, *tasks, **spec):
    """A batch. Its episodes have asked for their pods when this returns."""
    batch = await sim.batch(sim.sandbox("sleep 600", **spec), [{"id": task} for task in tasks])
    await asyncio.sleep(0.2)
    return batch


@simulated
async def test_nothing_waits_without_a_limit(sim):
    sim.nodes.start_seconds = 10
    await add(sim, *"abcdefghijklmnopqrst")
    assert starting(sim) == 20


@simulated(sandbox={"maxStarting": 2})
async def test_batches_and_restarts_take_turns_as_pods_start(sim):
    await add(sim, "a0")
    pods, at_once = creations(sim, kinds.POD), levels(sim, lambda: starting(sim))
    sim.nodes.start_seconds = 5
    await add(sim, "a1", "a2", "a3", "a4", "a5")
    await add(sim, "b0", "b1")
    sim.preempt((await sim.list(kinds.POD))[0])
    await asyncio.sleep(4)
    assert REGISTRY.get_sample_value("rollcage_paced_episodes") == 6
    await asyncio.sleep(18)
    assert tasks_of(sim, pods) == ["a1", "a2", "a3", "b0", "a0", "a4", "b1", "a5"]
    assert (max(at_once), at_once[-1]) == (2, 0)
    assert REGISTRY.get_sample_value("rollcage_paced_episodes") == 0


@ONE_AT_A_TIME
async def test_a_restart_does_not_wait_behind_its_own_batch(sim):
    sim.nodes.start_seconds, pods = 2, creations(sim, kinds.POD)
    await add(sim, *"abcdef")
    await asyncio.sleep(2.5)
    sim.preempt(pods[0])
    await asyncio.sleep(12)
    assert tasks_of(sim, pods) == list("abcadef")


@ONE_AT_A_TIME
async def test_an_episode_that_waits_has_no_clock_running(sim):
    sim.nodes.start_seconds = 4
    template = sim.sandbox("sleep 1", "true", startTimeoutSeconds=6, budgetSeconds=2)
    assert (await sim.verdict(await sim.batch(template, 4)))["outcomes"] == {"Completed": 4}


@pytest.mark.parametrize(
    "stuck",
    [
        {"podTemplate": {"spec": {"schedulingGates": [{"name": "kueue"}]}}},
        {"podTemplate": {"spec": {"nodeSelector": {"no": "such node"}}}},
        {"image": "throttled"},
    ],
    ids=["gated", "unschedulable", "no image"],
)
@ONE_AT_A_TIME
async def test_a_pod_that_keeps_no_node_busy_takes_no_turn(sim, stuck):
    sim.nodes.pull_error = {"throttled": "too many requests"}.get
    await add(sim, "stuck", **stuck)
    await add(sim, "next")
    assert [pod["status"]["phase"] for pod in await sim.list(kinds.POD)] == ["Pending", "Running"]


@ONE_AT_A_TIME
async def test_neither_a_warm_pod_nor_a_job_on_a_gpu_waits_or_is_waited_for(sim):
    sim.nodes.start_seconds = 30
    spec = {"replicas": 1, "template": sim.sandbox(None, image="other")}
    await sim.create(manifest(kinds.SANDBOX_POOL, spec=spec))
    await asyncio.sleep(1)
    await add(sim, "starts", "waits")
    assert starting(sim) == 2
    await sim.episode("true", labels={names.JOB_LABEL: "pool"})
    await asyncio.sleep(1)
    assert starting(sim) == 3


@ONE_AT_A_TIME
async def test_a_deleted_episode_passes_on_its_turn_or_its_place(sim):
    sim.nodes.start_seconds, pods = 30, creations(sim, kinds.POD)
    await add(sim, *"abcd")
    first, second, third, _ = await sim.episodes(4)
    for episode in (second, first):
        await sim.kube.delete(episode)
    await asyncio.sleep(1)
    owners = [pod["metadata"]["ownerReferences"][0]["uid"] for pod in pods]
    assert owners == [each["metadata"]["uid"] for each in (first, third)]


@ONE_AT_A_TIME
async def test_a_new_leader_counts_the_pods_that_it_finds(sim):
    sim.nodes.start_seconds, pods = 5, creations(sim, kinds.POD)
    await add(sim, *"abc")
    sim.restart_operator()
    await asyncio.sleep(4)
    assert len(pods) == 1
    await asyncio.sleep(2)
    assert len(pods) == 2


@ONE_AT_A_TIME
async def test_a_slow_pod_holds_the_line_for_a_minute_and_a_lone_episode_says_so(sim):
    sim.nodes.start_seconds, pods = 600, creations(sim, kinds.POD)
    await add(sim, *"abc")
    await sim.episode("true")

    def reasons():
        return [episode["status"].get("reason") for episode in sim.objects.all(kinds.EPISODE)]

    await asyncio.sleep(58)
    assert (len(pods), reasons()) == (1, [None] * 4)
    await asyncio.sleep(4)
    assert (len(pods), reasons()) == (2, ["Paced", None, None, None])


@ONE_AT_A_TIME
async def test_an_episode_whose_pod_cannot_be_created_does_not_block_the_line(sim):
    sim.nodes.start_seconds, pods = 2, creations(sim, kinds.POD)
    await add(sim, *"abc")
    with refusing(sim, kinds.POD, "etcd is busy", status=500):
        await asyncio.sleep(3)
    await asyncio.sleep(12)
    assert (sorted(tasks_of(sim, pods)), starting(sim)) == (list("abc"), 0)
