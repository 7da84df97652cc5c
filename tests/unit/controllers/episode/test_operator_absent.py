"""The operator goes away, or is replaced, with episodes in flight."""

import asyncio

import pytest

from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from tests.support.lab import sh, told
from tests.support.sim import API_HOST, HANG_ONCE, simulated

BRIEF = {"budgetSeconds": 30, "reward": {"timeoutSeconds": 10}}


@simulated
async def test_with_no_operator_the_kubelet_ends_pods_and_nobody_is_blamed(sim):
    survivor = await sim.episode("sleep 9", "true", budgetSeconds=3600)
    evicted = await sim.episode(HANG_ONCE, "true", budgetSeconds=3600)
    in_time = await sim.episode("sleep 10", "true", **BRIEF)
    endless = await sim.episode("sleep 3600", "true", onBudgetExceeded="Fail", **BRIEF)
    pods = [await sim.pod_in(episode) for episode in (survivor, evicted, in_time, endless)]

    async def why_ended():
        return [(await sim.fresh(pod))["status"].get("reason") for pod in pods[2:]]

    with sim.no_operator():
        sim.evict(pods[1])
        await asyncio.sleep(30 + 10 + 90 - 3)
        assert await why_ended() == [None] * 2
        await asyncio.sleep(6)
        assert await why_ended() == ["DeadlineExceeded"] * 2

    status = await sim.verdict(in_time)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 1, 1, 0)
    assert status["attempts"][0]["reason"] == "Unobserved"
    assert told(await sim.verdict(survivor)) == ("Completed", None, 1, 0)
    own = [each.id for each in sim.commands if key_of(each.sandbox.pod) == key_of(pods[0])]
    assert own == ["policy", "reward"]
    assert (await sim.verdict(evicted))["attempts"][0]["reason"] == "Evicted"
    reasons = [attempt.get("reason") for attempt in (await sim.verdict(endless))["attempts"]]
    assert reasons == ["Unobserved", None]


@simulated
async def test_an_overrun_during_a_short_absence_is_still_an_overrun(sim):
    episode = await sim.episode("sleep 3600", "true", **BRIEF)
    await sim.pod_in(episode)
    with sim.no_operator():
        await asyncio.sleep(60)
    assert told(await sim.verdict(episode)) == ("BudgetExceeded", None, None, 0)


@pytest.mark.parametrize("stage", ["setup", "policy", "reward"])
@simulated
async def test_a_new_leader_runs_no_command_and_writes_no_file_again(sim, stage):
    episode = await sim.episode(
        "echo policy >> log; sleep 8",
        "echo reward >> /tests/t; sleep 8; cat log; cat /tests/t",
        setup=sh("echo setup >> log; sleep 8"),
        files={"log": "file\n"},
        reward={"files": {"/tests/t": "tests\n"}},
    )
    await sim.started(f"echo {stage}")
    sim.restart_operator()
    status = await sim.verdict(episode)
    assert told(status) == ("Completed", None, 1, 0)
    assert status["attempts"][0]["rewardOutput"] == "file\nsetup\npolicy\ntests\nreward\n"


@simulated
async def test_the_operators_absence_is_not_counted_against_a_start(sim):
    sim.nodes.start_seconds = 50
    episode = await sim.episode("true", "true", startTimeoutSeconds=20)
    await asyncio.sleep(5)
    with sim.no_operator():
        await asyncio.sleep(40)
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 0)


@simulated
async def test_a_pod_that_waited_too_long_for_an_operator_gets_no_short_budget(sim):
    episode = await sim.episode("true", "true", setup=sh("sleep 5"), startTimeoutSeconds=9, **BRIEF)
    pod = (await sim.started("sleep 5")).sandbox.pod
    with sim.no_operator():
        await asyncio.sleep(pod["spec"]["activeDeadlineSeconds"] - 60)
    status = await sim.verdict(episode)
    assert told(status) == ("Completed", None, 1, 1)
    assert status["attempts"][0]["reason"] == "Unobserved"
    assert "startedAt" not in status["attempts"][0]


@simulated
async def test_the_pod_of_an_episode_deleted_meanwhile_is_let_go(sim):
    episode = await sim.episode("sleep 600")
    await sim.pod_in(episode)
    with sim.no_operator():
        await sim.kube.delete(episode)
        await asyncio.sleep(5)
        assert await sim.list(kinds.POD)
    await sim.until_no(kinds.POD)


@simulated
async def test_an_episode_that_ends_during_an_outage_of_the_api_server_keeps_its_reward(sim):
    episode = await sim.episode("sleep 5", "reward .5", **BRIEF)
    await sim.pod_in(episode)
    with sim.outage(API_HOST):
        await asyncio.sleep(40)
    assert told(await sim.verdict(episode)) == ("Completed", None, 0.5, 0)
    assert len(sim.commands) == 2


@pytest.mark.parametrize(("seconds", "restarts"), [(20, 0), (140, 1)])
@simulated
async def test_a_sandbox_that_the_operator_cannot_reach_is_not_blamed(sim, seconds, restarts):
    episode = await sim.episode("sleep 5", "true", **BRIEF)
    with sim.outage((await sim.pod_in(episode))["status"]["podIP"]):
        await asyncio.sleep(seconds)
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, restarts)
