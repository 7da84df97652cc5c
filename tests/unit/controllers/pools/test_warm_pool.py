"""A SandboxPool keeps warm pods, which episodes claim."""

import asyncio

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import told
from tests.support.pools import add_warm_pool
from tests.support.sim import HANG_ONCE, simulated
from tests.support.sim.probes import condition_of, creations, levels, pods_with, refusing

GPU = {"resources": {"gpu": 1}}


def warm(sim):
    return pods_with(sim, names.SPARE_LABEL)


async def full_pool(sim, replicas, template=None):
    return await sim.status_when(await add_warm_pool(sim, replicas, template), ready=replicas)


async def saying(sim, pool, reason):
    pool = await sim.when(pool, lambda p: condition_of(p, "Ready").get("reason") == reason, reason)
    return condition_of(pool, "Ready")


@simulated
async def test_each_warm_pod_is_claimed_once_and_the_pool_refills(sim):
    count = levels(sim, lambda: len(warm(sim)))
    pool = await full_pool(sim, 3)
    tasks = [{"id": n, "files": {"/tmp/own": n}} for n in "01234"]
    rows = await sim.rows(await sim.batch(sim.sandbox("cat /tmp/own"), tasks))
    attempts = [row["attempts"][0] for row in rows]
    assert [attempt["output"] for attempt in attempts] == list("01234")
    assert (len({a["podUid"] for a in attempts}), sum("pool" in a for a in attempts)) == (5, 3)
    await asyncio.sleep(5)
    assert count == [0, 1, 2, 3, 2, 1, 0, 1, 2, 3]
    assert (await saying(sim, pool, "Full"))["status"] == "True"


@simulated
async def test_a_restart_claims_a_warm_pod_too(sim):
    pool = await full_pool(sim, 3)
    episode = await sim.episode(
        f"{HANG_ONCE}; echo > a", "true", reward={"fresh": {"carry": ["a"]}}
    )
    sim.evict(await sim.pod_in(episode))
    status = await sim.verdict(episode)
    assert told(status) == ("Completed", None, 1, 1)
    assert [attempt["pool"] for attempt in status["attempts"]] == [pool["metadata"]["name"]] * 2


@simulated
async def test_a_changed_pool_is_rolled_without_overshooting_and_a_deleted_one_leaves_nothing(sim):
    pool, count = await full_pool(sim, 3), levels(sim, lambda: len(sim.objects.all(kinds.POD)))
    await sim.kube.merge(pool, {"spec": {"replicas": 2, "template": {"image": "new"}}})
    await asyncio.sleep(5)
    assert [pod["spec"]["containers"][0]["image"] for pod in warm(sim)] == ["new"] * 2
    assert (max(count), (await sim.fresh(pool))["status"]["ready"]) == (3, 2)
    await sim.kube.delete(pool)
    await sim.until_no(kinds.POD)


@simulated
async def test_a_pool_starts_only_so_many_pods_at_once(sim):
    sim.nodes.start_seconds = 2
    starting = levels(sim, lambda: sum(pod["status"]["phase"] == "Pending" for pod in warm(sim)))
    await sim.status_when(await add_warm_pool(sim, 5, maxStarting=2), ready=5)
    assert max(starting) == 2


@simulated(sandbox={"warmSeconds": 60})
async def test_a_warm_pod_is_replaced_before_it_is_too_old_for_a_whole_budget(sim):
    pods = creations(sim, kinds.POD)
    await full_pool(sim, 1)
    await asyncio.sleep(40)
    assert len(pods) == 1
    await asyncio.sleep(25)
    assert [pod["metadata"]["uid"] for pod in warm(sim)] == [pods[1]["metadata"]["uid"]]


@pytest.mark.parametrize("case", ["another image", "a dead node", "deleted unseen"])
@simulated
async def test_a_warm_pod_that_cannot_serve_is_not_claimed(sim, case):
    await full_pool(sim, 1, sim.sandbox(None, **{"image": "other"} if "image" in case else {}))
    (pod,) = warm(sim)
    if case == "a dead node":
        sim.nodes.cut_off(pod["spec"]["nodeName"])
    elif case == "deleted unseen":
        sim.world.api.watch_lag[kinds.POD] = 2
        sim.objects.delete(pod)
    status = await sim.verdict(await sim.episode("true", "true"))
    assert told(status) == ("Completed", None, 1, 0)
    assert (status["replacements"], "pool" in status["attempts"][0]) == (0, False)


@simulated
async def test_warm_pods_give_way_to_an_episode_that_lacks_room(sim):
    for machine in sim.nodes.machines.values():
        machine.gpus = 1
    pool = await full_pool(sim, 2, sim.sandbox(None, image="other", **GPU))
    count = levels(sim, lambda: len(warm(sim)))
    assert told(await sim.verdict(await sim.episode("sleep 3", "true", **GPU)))[2] == 1
    await sim.status_when(pool, ready=2)
    assert count == [2, 1, 2]


@simulated
async def test_warm_pods_with_no_gpu_stay_when_an_episode_lacks_only_that(sim):
    for machine in sim.nodes.machines.values():
        machine.gpus = 0
    await full_pool(sim, 1)
    count = levels(sim, lambda: len(warm(sim)))
    await sim.waiting_for(await sim.episode("true", **GPU), "Unschedulable")
    await asyncio.sleep(10)
    assert count == [1]


@simulated
async def test_warm_pods_give_way_under_a_full_quota(sim):
    await full_pool(sim, 2, sim.sandbox(None, image="other"))
    with refusing(sim, kinds.POD, "exceeded quota", unless=lambda: len(warm(sim)) < 2):
        assert told(await sim.verdict(await sim.episode("true", "true")))[2] == 1


@pytest.mark.parametrize(
    ("template", "reason", "cause"),
    [
        ({"podTemplate": {"spec": {"hostNetwork": True}}}, "Forbidden", "hostNetwork"),
        ({"files": {"a": {"base64": "!"}}}, "InvalidSpec", "spec.template.files.a"),
        ({"image": "typo"}, "ImagePull", "typo: not found"),
    ],
)
@simulated
async def test_a_pool_that_cannot_fill_says_why(sim, template, reason, cause):
    sim.nodes.pull_error = {"typo": "typo: not found"}.get
    said = await saying(sim, await add_warm_pool(sim, 1, sim.sandbox(None, **template)), reason)
    assert (said["status"], cause in said["message"]) == ("False", True)


@simulated
async def test_a_pool_fills_once_its_quota_has_room(sim):
    with refusing(sim, kinds.POD, "exceeded quota"):
        await saying(sim, pool := await add_warm_pool(sim, 1), "QuotaExceeded")
    await saying(sim, pool, "Full")
