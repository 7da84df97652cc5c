"""What is metered agrees with an independent record of how long the pods lived."""

import asyncio
from datetime import datetime
from types import SimpleNamespace

import pytest
from pytest import approx

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.results.follow import is_complete
from tests.chaos import lifetimes
from tests.support.pools import EXCLUSIVE, GRADED_ON_A_GPU, SCORED, add_pool, add_warm_pool
from tests.support.sim import GATEWAY_HOST, simulated
from tests.support.sim.probes import growth, pods_with
from tests.unit.controllers.usage.prices import COSTS

priced = simulated(costs=COSTS)


@pytest.fixture
def watch(monkeypatch):
    def start(sim):
        clock = SimpleNamespace(time=lambda: sim.loop.now().timestamp())
        monkeypatch.setattr(lifetimes, "time", clock)
        return lifetimes.Lifetimes().watching(sim.kube, sim.namespace)

    return start


def seconds_by_part(status):
    return {part: used["podSeconds"] for part, used in status["usage"]["parts"].items()}


async def emptied(sim, pool, **spec):
    """The pool, once it has counted its last pod."""
    await sim.kube.merge(pool, {"spec": spec})
    await sim.until_no(kinds.POD)
    await asyncio.sleep(3)
    return await sim.fresh(pool)


def assert_agrees(lives, batches, rows, pools):
    assert not any((problems := lives.compare(batches, rows, pools)).values()), problems


@pytest.mark.parametrize("fails_over", [False, True])
@priced
async def test_each_second_of_an_episode_is_in_one_part(sim, fails_over):
    cost = growth(sim, "rollcage_cost_total", source="episodes", part="useful", currency="USD")
    sim.nodes.start_seconds = 3
    batch = await sim.batch(sim.sandbox("sleep 10", "sleep 2"), hold=True)
    await asyncio.sleep(8)
    await sim.kube.merge(batch, {"spec": {"hold": False}})
    await asyncio.sleep(4)
    sim.preempt(*sim.objects.all(kinds.POD))
    if fails_over:
        sim.restart_operator()
    (row,) = await sim.rows(batch)
    expected = {"starting": 3 + 3, "idle": 5, "preempted": 4, "useful": 10 + 2}
    assert seconds_by_part(row) == approx(expected, abs=1)  # a pod's times are whole seconds
    total = row["usage"]["total"]
    assert (total["cost"], row["usage"]["currency"]) == (approx(total["podSeconds"]), "USD")
    assert total["memoryGibSeconds"] == approx(total["podSeconds"] / 2)
    assert cost() == approx(12, abs=0.5)


@priced
async def test_warm_pods_held_pods_and_lost_attempts(sim, watch):
    sim.nodes.start_seconds, template = 2, sim.sandbox("sleep 10", "true")
    async with watch(sim) as lives:
        pool = await sim.status_when(await add_warm_pool(sim, 2, template), ready=2)
        await asyncio.sleep(10)
        batch = await sim.status_when(await sim.batch(template, 4, hold=True), ready=4)
        first, second, *_ = await sim.episodes(4)
        sim.evict(
            await sim.kube.get(kinds.POD, sim.namespace, second["status"]["attempts"][-1]["pod"])
        )
        await sim.status_when(second, replacements=1, phase="Ready")
        await sim.kube.merge(batch, {"spec": {"hold": False}})
        await asyncio.sleep(5)
        sim.evict(await sim.pod_in(first))
        rows = await sim.rows(batch)
        pool, batch = await emptied(sim, pool, replicas=0), await sim.fresh(batch)
    assert_agrees(lives, [batch], rows, [pool])
    assert [seconds_by_part(row).keys() - {"starting"} for row in rows[:2]] == [
        {"idle", "preempted", "useful"},
        {"idle", "useful"},
    ]
    assert seconds_by_part(pool["status"]).keys() == {"starting", "idle"}


@priced
async def test_a_deleted_episode_and_a_pod_that_lost_its_finalizer_stay_paid_for(sim):
    batch = await sim.batch(sim.sandbox("sleep 20", maxRestarts=1), 2)
    await asyncio.sleep(5)
    (deleted, _), (_, stripped) = await sim.episodes(2), await sim.list(kinds.POD)
    await sim.kube.delete(deleted)
    await sim.kube.merge(stripped, {"metadata": {"finalizers": None}})
    await sim.kube.delete(stripped, gracePeriodSeconds=0)
    await sim.stored(batch)
    parts = seconds_by_part((await sim.fresh(batch))["status"])
    assert [parts[part] for part in ("cancelled", "preempted", "useful")] == approx(
        [5, 5, 20], abs=0.5
    )


@priced
async def test_a_model_pool_is_shared_among_the_batches_that_it_scores(sim, watch):
    scored = sim.sandbox("sleep 10; echo x > a", reward=SCORED)
    async with watch(sim) as lives:
        pool = await sim.status_when(await add_pool(sim, model="m", idleSeconds=1), readyReplicas=1)
        await asyncio.sleep(5)
        batches = [await sim.batch(scored, count) for count in (1, 3)]
        rows = [row for batch in batches for row in await sim.rows(batch)]
        pool = await emptied(sim, pool, minReplicas=0)
    batches = [await sim.fresh(batch) for batch in batches]
    assert_agrees(lives, batches, rows, [pool])
    shares = [batch["status"]["usage"]["pools"]["p"]["total"]["gpuSeconds"] for batch in batches]
    assert shares == approx([2.5, 7.5], abs=0.5)
    assert {"useful", "idle"} <= seconds_by_part(pool["status"]).keys()
    assert "shares" not in pool["status"]


@priced
async def test_a_batch_keeps_its_share_of_a_pool_that_is_deleted(sim):
    pool = await sim.status_when(await add_pool(sim, model="m"), readyReplicas=1)
    tasks = [{"id": "quick"}, {"id": "slow", "command": ["sleep", "600"]}]
    batch = await sim.batch(
        sim.sandbox("sleep 10; echo x > a", reward=SCORED), tasks, deadlineSeconds=20
    )
    await sim.status_when(batch, finished=1)
    await sim.kube.delete(pool)
    usage = (await sim.verdict(batch))["usage"]
    assert usage["total"]["gpuSeconds"] == usage["pools"]["p"]["total"]["gpuSeconds"]
    assert usage["total"]["gpuSeconds"] == approx(10, abs=1)


@priced
async def test_gpu_jobs_count_once_in_their_batch_and_once_in_their_pool(sim, watch):
    async def policy(box):
        await box.write_file("a", "x")
        await box.exec_on("p", "sleep 7")

    async with watch(sim) as lives, sim.client() as client:
        pool = await add_pool(sim, **EXCLUSIVE, minReplicas=1, idleSeconds=1)
        step = await client.batch(
            ["a"], template=sim.sandbox(None, "sleep 4", reward=GRADED_ON_A_GPU)
        )
        assert [group.rewards async for group in step.run(policy)] == [[1]]
        (batch,) = await sim.list(kinds.BATCH)
        (row,) = await sim.rows(batch)
        status = (await emptied(sim, pool, minReplicas=0))["status"]
    lived, allowed = lives.seconds("gpuSeconds")
    assert status["usage"]["total"]["gpuSeconds"] == approx(lived, abs=allowed)
    usage = (await sim.verdict(batch))["usage"]
    graded, sent = (each["total"]["gpuSeconds"] for each in (row["usage"], usage["pools"]["p"]))
    assert (graded, sent) == approx((4, 7), abs=1)
    assert usage["total"]["gpuSeconds"] == approx(graded + sent)
    assert status["jobUsage"]["total"]["gpuSeconds"] == approx(graded + sent)


@priced
async def test_a_gpu_that_is_kept_out_is_the_pools_to_pay_for(sim):
    check = {"healthCheck": ["sh", "-c", "test $ROLLCAGE_ATTEMPT = 1"]}
    pool = await add_pool(sim, **EXCLUSIVE | check, minReplicas=0, idleSeconds=1)
    episode = await sim.episode("echo > a", "true", reward=GRADED_ON_A_GPU)
    await sim.status_when(pool, quarantined=1)
    await asyncio.sleep(20)
    sim.nodes.terminate(*pods_with(sim, names.QUARANTINE_LABEL), 137, reason="DeadlineExceeded")
    status = (await sim.status_when(pool, quarantined=0))["status"]
    assert status["jobUsage"]["parts"]["idle"]["gpuSeconds"] == approx(20, abs=1.5)
    assert (await sim.verdict(episode))["usage"]["total"]["gpuSeconds"] < 2


@priced
async def test_a_pod_that_waits_for_the_store_is_its_batchs_to_pay_for(sim):
    batch = await sim.batch(sim.sandbox("sleep 2"))
    await sim.pod_in(*await sim.episodes(1))
    with sim.outage(GATEWAY_HOST):
        await sim.verdict(batch)
        await asyncio.sleep(10)
        assert await sim.list(kinds.POD)
    await sim.until_no(kinds.POD)
    lived = sim.loop.now() - datetime.fromisoformat(batch["metadata"]["creationTimestamp"])
    await sim.stored(batch)
    status = await sim.verdict(batch)
    assert status["usage"]["total"]["cost"] == approx(lived.total_seconds(), abs=1.5)
    assert status["afterVerdicts"]["total"]["cost"] == approx(lived.total_seconds() - 2, abs=1.5)


@priced
async def test_a_job_that_is_deleted_before_its_pool_has_seen_it_end_is_still_paid_for(sim):
    def delete_once_finished(_, new):
        if new and names.JOB_LABEL in new["metadata"].get("labels", {}) and is_complete(new):
            sim.loop.call_soon(lambda: sim.objects.current(new) and sim.objects.delete(new))

    pool = await add_pool(sim, **EXCLUSIVE, minReplicas=0, idleSeconds=1)
    sim.objects.listeners.append(delete_once_finished)
    async with sim.client() as client, client.sandbox(**sim.sandbox(None)) as box:
        await box.exec_on("p", "sleep 7")
    status = (await emptied(sim, pool))["status"]
    assert status["jobUsage"]["total"]["gpuSeconds"] == approx(7, abs=1)
