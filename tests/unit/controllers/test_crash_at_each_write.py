"""Each story is run once for every write that the operator makes in it, and dies at that write."""

import asyncio
import itertools

import pytest

from rollcage.kube import kinds
from tests.support.lab import manifest, until
from tests.support.sim import run_simulation
from tests.support.sim.audit import Audit

SCORE = 0.75
GRADER = f"test -e answer; reward {SCORE}"
POLICY = "echo 42 > answer; sleep 20"


async def first_pod(sim, rollout=0):
    def find():
        running = (c for c in sim.commands if c.id == "policy")
        return next(
            (c.sandbox.pod for c in running if c.env["ROLLCAGE_ROLLOUT"] == str(rollout)), None
        )

    pod = await until(find, "a policy to start")
    await asyncio.sleep(10)
    return pod


def preempt(sim, audit, pod):
    audit.faults[pod["metadata"]["uid"]] = "Preempted"
    sim.preempt(pod)


async def a_preemption_and_a_deletion(sim, audit):
    batch = await sim.batch(sim.sandbox(POLICY, GRADER), rolloutsPerTask=2, run="r")
    preempt(sim, audit, await first_pod(sim))
    sim.objects.delete(sim.objects.all(kinds.EPISODE)[1])
    return batch, {"outcomes": {"Cancelled": 1, "Completed": 1}, "restarts": 1}


async def a_fresh_grader(sim, audit):
    template = sim.sandbox(POLICY, GRADER, reward={"fresh": {"carry": ["answer"]}})
    return await sim.batch(template), {"outcomes": {"Completed": 1}, "restarts": 0}


async def a_warm_pod_that_is_held_and_resumes(sim, audit):
    # Only a restart that has its checkpoint finds the answer.
    policy = "if $ROLLCAGE_ATTEMPT = 0 echo 42 > answer; sleep 20"
    template = sim.sandbox(policy, GRADER, checkpoint={"paths": ["answer"], "everySeconds": 5})
    pool = await sim.create(
        manifest(kinds.SANDBOX_POOL, spec={"replicas": 1, "template": template})
    )
    await until(lambda: sim.objects.current(pool)["status"]["ready"], "a warm pod")
    batch = await sim.batch(template, hold=True)
    await until(lambda: sim.objects.current(batch)["status"].get("ready"), "the batch to be set up")
    await sim.kube.merge(pool, {"spec": {"replicas": 0}})
    await sim.kube.merge(batch, {"spec": {"hold": False}})
    preempt(sim, audit, await first_pod(sim))
    return batch, {"outcomes": {"Completed": 1}, "restarts": 1}


async def a_group_whose_rollouts_end_at_once(sim, audit):
    batch = await sim.batch(sim.sandbox(POLICY, GRADER), spareRolloutsPerTask=1)
    return batch, {"outcomes": {"Cancelled": 1, "Completed": 1}, "restarts": 0}


@pytest.mark.parametrize(
    "story",
    [
        a_preemption_and_a_deletion,
        a_fresh_grader,
        a_warm_pod_that_is_held_and_resumes,
        a_group_whose_rollouts_end_at_once,
    ],
)
def test_the_next_leader_ends_it_alike(story):
    async def run(sim):
        """Returns whether the operator got as far as that write."""
        sim.write_seconds = 0.01
        sim.crash_at_write(write)
        audit = Audit(sim, SCORE)
        batch, expected = await story(sim, audit)
        await sim.settled(batch)
        batch = sim.objects.current(batch)
        assert {field: batch["status"][field] for field in expected} == expected
        audit.check_the_end(batch, slack_seconds=1)
        return len(sim.writes) > write

    for write in itertools.count():
        print("crashing at write", write)
        if not run_simulation(run):
            break
    assert write > 15
