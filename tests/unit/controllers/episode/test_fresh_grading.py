"""`reward.fresh`: the submission is graded in a second sandbox, which the policy never touched."""

import asyncio
import weakref

import pytest

from rollcage.controllers.results import collect
from rollcage.kube import kinds
from rollcage.testing.simulator.nodes import Machine
from tests.support.lab import sh, told, until
from tests.support.sim import GATEWAY_HOST, HANG_ONCE, simulated

SOLVES = "echo 42 > pkg/answer"
GRADES = "test -e pkg/answer"
# When a pod and the operator's leader go at the same moment.
UNREAD = "commands of attempt 0: the sandbox ended before it was read"


def task(sim, script=SOLVES, grader=GRADES, reward=None, **spec):
    fresh = {"carry": ["*.py", "pkg"], "exclude": ["conftest.py"]}
    reward = {"fresh": fresh, **(reward or {})}
    return sim.episode(script, grader, reward=reward, failureReward=-1, **spec)


def submissions(sim):
    return [key for key in sim.stored_files() if "/submission-" in key]


async def leaves_nothing_behind(sim, episode, lost=""):
    assert (await sim.stored(episode, str(not lost))).endswith(lost)
    assert len(await sim.list(kinds.EPISODE)) == 1
    assert all(key.endswith(".tar.gz") for key in submissions(sim))
    await sim.until_no(kinds.POD)


@simulated
async def test_only_the_submission_reaches_the_grader(sim):
    episode = await task(
        sim,
        f"{SOLVES}; echo x > conftest.py; echo x > /bin/python; echo x > a.py; rm pkg/old",
        f"echo graded; {GRADES}",
        files={"pkg/old": "", "given": ""},
        reward={"files": {"tests": ""}},
    )
    status = await sim.verdict(episode)
    assert told(status) == ("Completed", None, 1, 0)
    assert status["attempts"][0]["rewardOutput"] == "graded\n"
    policy, grader = sim.commands
    wanted = ["a.py", "given", "pkg/answer", "tests"]
    assert sorted(grader.sandbox.files) == [f"/workspace/{name}" for name in wanted]
    assert "/workspace/tests" not in policy.sandbox.files
    await leaves_nothing_behind(sim, episode)
    printed = (await sim.rollcage("logs", episode["metadata"]["name"])).stdout
    assert "grader$ sh -c 'echo graded; test -e pkg/answer'\ngraded\n" in printed


INVALID = ("PolicyFailed", "InvalidSubmission", -1)
CASES = {
    "nothing is handed in": ({"script": "true"}, ("Completed", None, 0)),
    "a number": ({"grader": "reward .5"}, ("Completed", None, 0.5)),
    "no number": ({"grader": "reward NaN"}, ("PolicyFailed", "InvalidReward", -1)),
    "an abstention": ({"grader": "reward null"}, ("ScoringFailed", "Abstained", None)),
    "a slow grader": (
        {"grader": "sleep 9", "reward": {"timeoutSeconds": 1}},
        ("PolicyFailed", "RewardTimeout", -1),
    ),
    "a grader out of memory": ({"grader": "oom"}, INVALID),
    "over budget, scored": (
        {"script": f"{SOLVES}; sleep 9", "budgetSeconds": 6, "onBudgetExceeded": "Score"},
        ("BudgetExceeded", None, 1),
    ),
}


@pytest.mark.parametrize("case", CASES)
@simulated
async def test_the_graders_verdict_becomes_the_episodes(sim, case):
    spec, expected = CASES[case]
    episode = await task(sim, **spec)
    assert told(await sim.verdict(episode)) == (*expected, 0)
    await leaves_nothing_behind(sim, episode)


@pytest.mark.parametrize(
    ("route", "code", "said"),
    [
        ("GET archive", "TooLarge", "refused"),
        ("GET archive", "NotFound", "nothing matches reward.fresh.carry"),
        ("PUT archive", "Failed", "it cannot be copied: refused"),
    ],
)
@simulated
async def test_a_submission_that_cannot_be_carried_is_the_policys_fault(sim, route, code, said):
    sim.agents_answer(route, code=code, message="refused")
    status = await sim.verdict(episode := await task(sim))
    assert told(status) == (*INVALID, 0)
    assert said in status["message"]
    await leaves_nothing_behind(sim, episode)


@simulated
async def test_a_submission_that_kills_its_grading_sandbox_is_the_policys_fault(sim):
    episode = await task(sim, grader="sleep 50")
    sim.nodes.terminate((await sim.started("sleep 50")).sandbox.pod, 2)
    assert told(await sim.verdict(episode)) == (*INVALID, 0)


@simulated
async def test_a_grading_sandbox_that_cannot_start_gives_no_reward(sim):
    episode = await task(sim, f"{SOLVES}; sleep 2")
    await sim.pod_in(episode)
    sim.nodes.pull_error = lambda image: f"{image}: not found"
    status = await sim.verdict(episode)
    assert told(status) == ("ScoringFailed", "GraderUnavailable", None, 0)
    assert "ImagePull" in status["message"]
    await leaves_nothing_behind(sim, episode)


@simulated
async def test_a_grader_found_broken_only_in_its_own_sandbox_gives_no_reward(sim):
    episode = await task(sim, f"{SOLVES}; sleep 2")
    await sim.pod_in(episode)
    sim.agents_answer("PUT baseline", broken="no python")
    assert told(await sim.verdict(episode)) == ("ScoringFailed", "BrokenGrader", None, 0)


@simulated
async def test_with_room_for_one_pod_a_lost_grader_and_a_lost_leader_cost_only_the_grading(sim):
    sim.nodes.add("small", Machine({"size": "small"}, pods=1))
    placed = {"spec": {"nodeSelector": {"size": "small"}}}
    episode = await task(sim, grader=f"{HANG_ONCE}; {GRADES}", podTemplate=placed)
    grader = await sim.started(GRADES)
    sim.restart_operator()
    sim.evict(grader.sandbox.pod)
    status = await sim.verdict(episode)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 1, 0, 1)
    assert [command.id for command in sim.commands] == ["policy", "reward", "reward"]
    await leaves_nothing_behind(sim, episode, f"the grader's {UNREAD}")


@pytest.mark.parametrize("store_returns", [False, True])
@simulated
async def test_a_pod_lost_after_its_submission_was_read_costs_no_restart(sim, store_returns):
    episode = await task(sim, grader=f"sleep 40; {GRADES}")
    with sim.outage(GATEWAY_HOST):  # so the policy's pod is still there
        await sim.started(GRADES)
        sim.preempt(sim.commands[0].sandbox.pod)
        await asyncio.sleep(20 if store_returns else 45)
    status = await sim.verdict(episode)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 1, 0, 1)
    assert status["attempts"][0]["reason"] == "Preempted"
    await leaves_nothing_behind(sim, episode)


@simulated
async def test_a_submission_lost_with_its_pod_and_its_leader_repeats_the_episode(sim):
    episode = await task(sim, grader=f"sleep 10; {GRADES}")
    with sim.outage(GATEWAY_HOST):
        await sim.started(GRADES)
        with sim.no_operator():
            sim.preempt(sim.commands[0].sandbox.pod)
            await asyncio.sleep(1)
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 1)
    await leaves_nothing_behind(sim, episode, UNREAD)


@pytest.mark.parametrize("is_kept", [True, False])
@simulated
async def test_a_new_leader_takes_the_submission_from_the_store(sim, is_kept):
    episode = await task(sim, setup=sh("sleep 5"))
    await sim.gone((await sim.started(SOLVES)).sandbox.pod)
    (key,) = submissions(sim)
    if not is_kept:
        await sim.world.store.delete(sim.namespace, key)
    with sim.outage(GATEWAY_HOST):
        sim.restart_operator()
        await asyncio.sleep(25)
    expected = ("Completed", None, 1) if is_kept else ("ScoringFailed", "GraderUnavailable", None)
    assert told(await sim.verdict(episode)) == (*expected, 0)


@simulated
async def test_a_submission_waits_for_its_grader_in_the_store_alone(sim, monkeypatch):
    copies, read = weakref.WeakSet(), collect.submission

    async def note_copies(*arguments):
        taken = await read(*arguments)
        copies.update((taken.content, taken.kept))
        return taken

    monkeypatch.setattr(collect, "submission", note_copies)
    episode = await task(sim, setup=sh("sleep 20"))
    with sim.outage(GATEWAY_HOST):
        policy = await sim.started(SOLVES)
        await until(lambda: len(copies) == 2, "the submission to be read")
    await sim.gone(policy.sandbox.pod)
    assert not copies and GRADES not in str(sim.commands[-1])
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 0)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(280, ("Completed", None, 1)), (900, ("ScoringFailed", "GraderUnavailable", None))],
)
@simulated
async def test_a_store_that_goes_before_the_grader_is_ready_is_waited_for(sim, seconds, expected):
    episode = await task(sim, setup=sh("sleep 5"))
    await sim.gone((await sim.started(SOLVES)).sandbox.pod)
    with sim.outage(GATEWAY_HOST):
        await asyncio.sleep(seconds)
    assert told(await sim.verdict(episode)) == (*expected, 0)


@pytest.mark.parametrize("how", ["cancelled", "deleted"])
@simulated
async def test_an_episode_that_is_given_up_ends_its_grader_and_keeps_its_submission(sim, how):
    await sim.secret("s", "a secret value")
    episode = await task(sim, grader="sleep 50", secretEnv={"KEY": {"name": "s", "key": "key"}})
    grader = await sim.started("sleep 50")
    await until(lambda: len(submissions(sim)) == 2, "the submission to be stored")
    if how == "deleted":
        await sim.kube.delete(episode)
    else:
        await sim.rollcage("cancel", episode["metadata"]["name"])
        assert told(await sim.verdict(episode)) == ("Cancelled", "Requested", None, 0)
    await asyncio.wait_for(grader.ended.wait(), 2)
    await sim.until_no(kinds.POD)
    await until(lambda: len(submissions(sim)) == 1, "the copy with secrets to be deleted")
    assert submissions(sim)[0].endswith("/submission-0.tar.gz")


@simulated
async def test_a_pool_that_does_not_exist_gives_no_reward(sim):
    episode = await task(sim, reward={"fresh": {"carry": ["pkg"], "pool": "nope"}})
    status = await sim.verdict(episode)
    assert told(status) == ("ScoringFailed", "VerifierUnavailable", None, 0)
    assert "there is no pool nope" in status["message"]
