"""The cluster takes a pod or a node away."""

import asyncio

import pytest

from rollcage.kube import kinds
from tests.support.lab import told
from tests.support.sim import HANG_ONCE, simulated

FAULTS = {
    "preemption": (lambda sim, pod: sim.preempt(pod), "Preempted"),
    "eviction": (lambda sim, pod: sim.evict(pod), "Evicted"),
    "deletion": (lambda sim, pod: sim.objects.delete(pod), "PodDeleted"),
    "forced deletion": (lambda sim, pod: sim.objects.delete(pod, 0), "PodDeleted"),
    "dead node": (lambda sim, pod: sim.nodes.cut_off(pod["spec"]["nodeName"]), "NodeLost"),
}


@pytest.mark.parametrize("fault", FAULTS)
@simulated
async def test_a_lost_episode_restarts_and_keeps_its_cause_and_output(sim, fault):
    inject, reason = FAULTS[fault]
    episode = await sim.episode(HANG_ONCE, "true")
    pod = await sim.pod_in(episode)
    await asyncio.sleep(15)  # the operator asks for the output every 10 s
    inject(sim, pod)
    status = await sim.verdict(episode)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 1, 1, 1)
    lost, last = status["attempts"]
    assert (lost["outcome"], lost["reason"]) == ("Disrupted", reason)
    assert (lost["output"], last["output"]) == ("attempt 0\n", "attempt 1\n")
    await sim.until_no(kinds.POD)


@simulated
async def test_a_disruption_while_grading_repeats_the_episode(sim):
    episode = await sim.episode("true", HANG_ONCE)
    sim.evict(await sim.pod_in(episode, "Scoring"))
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 1)


@simulated
async def test_with_its_restarts_spent_an_episode_has_no_reward(sim):
    episode = await sim.episode("sleep 600", "true", maxRestarts=1)
    await sim.kube.delete(await sim.pod_in(episode))
    sim.evict(await sim.pod_in(episode, attempt=1))
    status = await sim.verdict(episode)
    assert told(status) == ("Disrupted", "Evicted", None, 1)
    assert (status["trainable"], status["preemptions"]) == (False, 2)


@simulated
async def test_a_pod_removed_with_its_finalizer_is_still_counted(sim):
    episode = await sim.episode(HANG_ONCE, "true")
    pod = await sim.pod_in(episode)
    await sim.kube.merge(pod, {"metadata": {"finalizers": None}})
    await sim.kube.delete(pod, gracePeriodSeconds=0)
    status = await sim.verdict(episode)
    assert (status["reward"], status["attempts"][0]["reason"]) == (1, "PodDeleted")


@simulated
async def test_a_trainer_runs_its_policy_again_after_a_preemption(sim):
    async def policy(box):
        await box.write_file("answer", "42")
        if (box.rollout, box.attempt) == (1, 0):
            sim.preempt(await sim.kube.get(kinds.POD, sim.namespace, f"{box.name}-a0"))
        return (await box.exec("sleep 1; cat answer")).stdout

    reward = {"command": "test -e answer", "fresh": {"carry": ["answer"]}}
    async with sim.client() as client:
        step = await client.batch(["t"], image="i", rollouts_per_task=2, reward=reward)
        (group,) = [group async for group in step.run(policy)]
    assert [(r.reward, r.restarts, r.value) for r in group.results] == [
        (1, 0, b"42"),
        (1, 1, b"42"),
    ]
