"""A GPUVerifierPool that serves a model: its scores, its size, and what it counts."""

import asyncio
import json
import math

import pytest
from aiohttp import web

import rollcage
from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import manifest, told, until
from tests.support.pools import CUSTOM, NO_GPU, SCORED, add_pool
from tests.support.sim import simulated
from tests.support.sim.probes import (
    answering,
    condition_of,
    creations,
    levels,
    pods_with,
    refusing,
    set_status,
)


def replicas(sim):
    return pods_with(sim, names.POOL_LABEL)


def by_length(asked):
    given = asked.get("messages", asked.get("input"))
    return math.nan if given == "nan" else len(given)


def scored(sim, content, **verifier):
    files = {} if content is None else {"a": content}
    return sim.episode("true", files=files, reward={"verifier": SCORED["verifier"] | verifier})


async def serving(sim, count=1, **spec):
    pool = await add_pool(sim, model="m", minReplicas=count, **spec)
    return await sim.status_when(pool, readyReplicas=count)


async def saying(sim, pool, reason, kind="Ready"):
    pool = await sim.when(pool, lambda p: condition_of(p, kind).get("reason") == reason, reason)
    return condition_of(pool, kind)


@simulated
async def test_scores_become_rewards_and_bad_submissions_are_the_policys_fault(sim):
    sim.world.score = by_length
    await serving(sim)
    chat, invalid = (
        [{"role": "user", "content": "a"}] * 3,
        ("PolicyFailed", "InvalidSubmission", -100, 0),
    )
    cases = [
        ("four", "Text", ("Completed", None, 4, 0), ""),
        (json.dumps(chat), "Messages", ("Completed", None, 3, 0), ""),
        ("nan", "Text", ("ScoringFailed", "InvalidScore", None, 0), "not a finite number"),
        ("not JSON", "Messages", invalid, "a: Expecting value"),
        ({"base64": "/w=="}, "Text", invalid, "utf-8"),
        (None, "Text", invalid, "no such file"),
    ]
    episodes = [await scored(sim, content, format=form) for content, form, *_ in cases]
    for episode, (_, _, verdict, cause) in zip(episodes, cases, strict=True):
        status = await sim.verdict(episode)
        assert (told(status), cause in status.get("message", "")) == (verdict, True)


@simulated
async def test_a_pool_that_stays_away_gives_no_reward(sim):
    began, status = sim.loop.time(), await sim.verdict(await scored(sim, "a", waitSeconds=20))
    assert told(status) == ("ScoringFailed", "VerifierUnavailable", None, 0)
    assert "the pool p does not exist" in status["message"]
    assert sim.loop.time() - began == pytest.approx(20, abs=1)


@simulated
async def test_a_pool_grows_with_its_queue_within_its_bounds_and_sleeps_when_idle(sim):
    sim.nodes.pull_error = {CUSTOM["image"]: "too many requests"}.get
    bounds = {"minReplicas": 0, "maxReplicas": 3, "requestsPerReplica": 2, "idleSeconds": 8}
    pool = await add_pool(sim, **CUSTOM, **NO_GPU, **bounds)
    assert (await saying(sim, pool, "Idle"))["status"] == "True"
    episodes = []
    for more, wanted in ((1, 1), (2, 2), (4, 3)):
        episodes += [await scored(sim, "a") for _ in range(more)]
        await asyncio.sleep(3)
        assert len(replicas(sim)) == wanted
    sim.nodes.pull_error = {}.get
    assert {(await sim.verdict(episode))["outcome"] for episode in episodes} == {"Completed"}
    scored_at = sim.loop.time()
    await sim.until_no(kinds.POD)
    assert 8 <= sim.loop.time() - scored_at <= 16
    await sim.status_when(pool, replicas=0, preemptions=0, restarts=0)


@simulated
async def test_the_sdk_wakes_a_pool_and_keeps_it_awake_by_using_it(sim):
    sim.world.score, sim.nodes.start_seconds = by_length, 5
    await saying(sim, await add_pool(sim, model="m", minReplicas=0, idleSeconds=8), "Idle")
    count = levels(sim, lambda: len(replicas(sim)))
    async with sim.client() as client:
        for _ in range(4):
            assert await client.verifier("p").score("wake up") == 7
            await asyncio.sleep(4)
        texts = ["x" * n for n in range(70)]
        assert await client.verifier("p").score(texts) == list(range(70))
        with pytest.raises(rollcage.RollcageError, match="not a finite number"):
            await client.verifier("p").score("nan")
    await sim.until_no(kinds.POD)
    assert count == [0, 1, 0]


@simulated
async def test_scaling_by_hand_stays_within_the_bounds_and_a_new_leader_shrinks_nothing_early(sim):
    pool = await serving(sim, maxReplicas=2, idleSeconds=10)
    await sim.kube.merge(pool, {"spec": {"replicas": 5}})
    await sim.status_when(pool, readyReplicas=2)
    with sim.no_operator():
        await sim.kube.merge(pool, {"spec": {"replicas": 0}})
    await asyncio.sleep(9)
    assert len(replicas(sim)) == 2
    await asyncio.sleep(4)
    await sim.status_when(pool, replicas=1, preemptions=0)
    assert len(replicas(sim)) == 1


@simulated
async def test_a_changed_pool_rolls_one_replica_at_a_time(sim):
    pool, sim.nodes.start_seconds = await serving(sim, 3), 2
    up = levels(sim, lambda: sum(pod["status"]["phase"] == "Running" for pod in replicas(sim)))
    await sim.kube.merge(pool, {"spec": {"model": "newer"}})
    await asyncio.sleep(15)
    assert up == [3, *[2, 3] * 3]
    assert all("newer" in str(pod["spec"]) for pod in replicas(sim))
    await sim.status_when(pool, readyReplicas=3, preemptions=0, restarts=0)


@simulated
async def test_crashes_and_losses_are_counted_once_and_a_deleted_pool_leaves_nothing(sim):
    pool = await serving(sim, 2)
    crashing, lost = replicas(sim)
    (container,) = crashing["status"]["containerStatuses"]
    set_status(sim, crashing, containerStatuses=[container | {"restartCount": 1}])
    await sim.status_when(pool, preemptions=0, restarts=1)
    sim.objects.delete(lost, 0)
    await sim.status_when(pool, preemptions=1, restarts=2, readyReplicas=2)
    with sim.no_operator():
        sim.evict(replicas(sim)[1])
    await asyncio.sleep(5)
    await sim.status_when(pool, preemptions=2, restarts=3, readyReplicas=2)
    assert len((await sim.fresh(pool))["status"]["counted"]) == 1  # of the replica that crashed
    await sim.kube.delete(pool)
    await sim.until_no(kinds.POD, kinds.SERVICE)


@simulated(sandbox={"nodeLostSeconds": 10})
async def test_a_replica_on_a_dead_node_is_replaced(sim):
    pool, pods = await serving(sim), creations(sim, kinds.POD)
    sim.nodes.cut_off(replicas(sim)[0]["spec"]["nodeName"])
    await asyncio.sleep(8)
    assert not pods
    await sim.status_when(pool, preemptions=1, readyReplicas=1)
    assert [pod["spec"]["nodeName"] for pod in replicas(sim)] == ["node2"]


@simulated
async def test_sandboxes_go_while_their_pool_is_away_and_are_scored_when_it_is_back(sim):
    sim.world.score, pool = by_length, await serving(sim)
    sim.nodes.pull_error = {"rollcage-verifier": "too many requests"}.get
    sim.evict(*replicas(sim))
    episodes = [await scored(sim, "x" * n) for n in (1, 2)]
    await asyncio.sleep(5)
    assert not pods_with(sim, names.EPISODE_LABEL)
    sim.restart_operator()
    sim.nodes.pull_error = {}.get
    assert [told(await sim.verdict(e)) for e in episodes] == [
        ("Completed", None, n, 0) for n in (1, 2)
    ]
    await sim.status_when(pool, preemptions=1, restarts=1)


@simulated
async def test_a_custom_engine_is_kept_from_the_clusters_own_addresses(sim):
    await sim.status_when(await add_pool(sim, **CUSTOM, **NO_GPU), readyReplicas=1)
    policies = {p["metadata"]["name"]: p["spec"] for p in await sim.list(kinds.NETWORK_POLICY)}
    assert "rollcage-verifiers" in policies
    (replica,) = replicas(sim)
    egress = policies[f"rollcage-egress-{replica['metadata']['labels'][names.EGRESS_LABEL]}"]
    assert "169.254.0.0/16" in egress["egress"][0]["to"][0]["ipBlock"]["except"]


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ({"reason": "Error", "message": "Traceback\nNo GPU answers"}, "No GPU answers"),
        ({"reason": "OOMKilled"}, "out of memory; raise resources.memory"),
    ],
)
@simulated(sandbox={"networkPolicies": False})
async def test_a_replica_that_cannot_load_says_why(sim, end, message):
    pool = await serving(sim)
    state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}}
    set_status(sim, *replicas(sim), conditions=[], containerStatuses=[{"name": "v", **state}])
    assert (await saying(sim, pool, "LoadFailed"))["message"] == message
    assert [event["type"] for event in sim.events("LoadFailed")] == ["Warning"]
    assert not await sim.list(kinds.NETWORK_POLICY)


@pytest.mark.parametrize(
    ("spec", "reason", "cause"),
    [
        ({"podTemplate": {"spec": {"nodeSelector": {"no": "such"}}}}, "Unschedulable", "selector"),
        ({"podTemplate": {"spec": {"hostNetwork": True}}}, "Forbidden", "hostNetwork"),
        ({"minReplicas": 3, "maxReplicas": 2}, "InvalidSpec", "minReplicas is above"),
    ],
)
@simulated
async def test_a_pool_that_cannot_serve_says_why(sim, spec, reason, cause):
    assert cause in (await saying(sim, await add_pool(sim, model="m", **spec), reason))["message"]


@simulated
async def test_a_pool_serves_once_its_name_is_free_and_its_quota_has_room(sim):
    service = manifest(kinds.SERVICE, "p-verifier", spec={"ports": [{"port": 1}]})
    other = await sim.create(service, {names.POOL_LABEL: "p"})
    pool = await add_pool(sim, model="m")
    assert "is not this pool's" in (await saying(sim, pool, "Forbidden"))["message"]
    with refusing(sim, kinds.POD, "exceeded quota"):
        await sim.kube.delete(other)
        await saying(sim, pool, "QuotaExceeded")
    await saying(sim, pool, "Serving")


@simulated
async def test_what_the_replicas_report_reaches_the_status_and_the_size(sim):
    async def status(_):
        return web.json_response(report) if report else web.Response(text="not JSON")

    report = None
    answering(sim, "/status", status)
    pool = await serving(sim, maxReplicas=2)
    await saying(sim, pool, "NoneReported", "GpuMetrics")
    report = {"gpuProblem": "no driver"}
    assert (await saying(sim, pool, "NvmlUnavailable", "GpuMetrics"))["message"] == "no driver"
    assert (await sim.fresh(pool))["status"]["gpus"] == []
    report = {"gpus": [{"uuid": "GPU-0", "name": "H100", "healthy": True}]}
    await saying(sim, pool, "Reporting", "GpuMetrics")
    assert [gpu["uuid"] for gpu in (await sim.fresh(pool))["status"]["gpus"]] == ["GPU-0"]
    report = {"queued": 33}  # of callers that the operator does not know
    await until(lambda: len(replicas(sim)) == 2, "a second replica", 5)
