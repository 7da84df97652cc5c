"""An Exclusive pool runs jobs, each in a new sandbox with a GPU to itself."""

import asyncio

import pytest

from rollcage import InvalidSpec
from rollcage.api import names
from rollcage.kube import kinds
from tests.support.lab import sh, told
from tests.support.pools import EXCLUSIVE, GRADED_ON_A_GPU, add_pool
from tests.support.sim import simulated
from tests.support.sim.probes import condition_of, levels, pods_with


def graded(sim, grader, **spec):
    return sim.episode("echo 5 > a", grader, reward=GRADED_ON_A_GPU, failureReward=-1, **spec)


def gpus_held(sim):
    containers = (pod["spec"]["containers"][0] for pod in sim.objects.all(kinds.POD))
    return sum(names.GPU_RESOURCE in each["resources"]["limits"] for each in containers)


async def pod_running(sim, line):
    return (await sim.started(line)).sandbox.pod


@simulated
async def test_no_more_jobs_run_than_there_are_gpus_and_each_has_a_new_sandbox(sim):
    pool = await add_pool(sim, **EXCLUSIVE, minReplicas=0, idleSeconds=1)
    held = levels(sim, lambda: gpus_held(sim))
    queued = levels(sim, lambda: sim.objects.current(pool)["status"]["queued"])
    async with sim.client() as client, client.sandbox(**sim.sandbox(None)) as box:

        async def job(n):
            await box.write_file(f"{n}/n", str(n))
            return (await box.exec_on("p", f"cat {n}/n; sleep 2", carry=[f"{n}/*"])).stdout

        assert await asyncio.gather(*map(job, range(6))) == [b"%d" % n for n in range(6)]
        with pytest.raises(InvalidSpec, match="no pool 'q' with mode: Exclusive"):
            await box.exec_on("q", "true")
    assert (max(held), max(queued)) == (2, 4)
    assert len({id(each.sandbox) for each in sim.commands if "cat" in each.line}) == 6
    await sim.until_no(kinds.POD)
    await sim.status_when(pool, replicas=0, queued=0, preemptions=0)


@simulated
async def test_bad_jobs_delay_only_themselves(sim):
    pool = await add_pool(sim, **EXCLUSIVE, minReplicas=0, idleSeconds=1, jobTimeoutSeconds=600)
    async with sim.client() as client, client.sandbox(**sim.sandbox(None)) as box:
        hanging = asyncio.create_task(box.exec_on("p", "sleep 3600"))
        await pod_running(sim, "sleep 3600")
        crashing = asyncio.create_task(box.exec_on("p", "sleep 60"))
        sim.nodes.terminate(await pod_running(sim, "sleep 60"), 2)
        crashed, slow, good = await asyncio.gather(
            crashing, box.exec_on("p", "sleep 999", timeout=0.5), box.exec_on("p", "true")
        )
        assert (crashed.exit_code, b"Crashed" in crashed.stderr) == (137, True)
        assert (slow.timed_out, good.exit_code, hanging.done()) == (True, 0, False)
        hanging.cancel()
    await sim.until_no(kinds.POD)
    await sim.status_when(pool, replicas=0, queued=0, preemptions=0)


@simulated
async def test_a_preempted_job_runs_again_and_is_counted_once(sim):
    pool = await add_pool(sim, **EXCLUSIVE)
    episode = await graded(sim, "sleep 5")
    sim.preempt(await pod_running(sim, "sleep 5"))
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 0)
    await sim.episodes(1)
    await sim.status_when(pool, preemptions=1, restarts=1, counted=[])


@simulated
async def test_batches_take_turns_on_the_gpu(sim):
    await add_pool(sim, **EXCLUSIVE | {"maxReplicas": 1})
    for name, count in (("large", 4), ("small", 2)):
        template = sim.sandbox("echo > a", f"echo {name}; sleep 3", reward=GRADED_ON_A_GPU)
        await sim.batch(template, count)
        await asyncio.sleep(1)
    await asyncio.sleep(25)
    order = [name for each in sim.commands for name in ("large", "small") if name in each.line]
    assert order == ["large", "small", "large", "small", "large", "large"]


@simulated
async def test_a_grader_that_hangs_or_crashes_on_a_gpu_is_the_policys_fault(sim):
    await add_pool(sim, **EXCLUSIVE, jobTimeoutSeconds=5)
    episodes = [await graded(sim, grader) for grader in ("sleep 600", "sleep 4", "test -e a")]
    sim.nodes.terminate(await pod_running(sim, "sleep 4"), 2)
    assert [told(await sim.verdict(episode)) for episode in episodes] == [
        ("PolicyFailed", "RewardTimeout", -1, 0),
        ("PolicyFailed", "InvalidSubmission", -1, 0),
        ("Completed", None, 1, 0),
    ]


@pytest.mark.parametrize("fault", ["exit 1", "sleep 3600"])
@simulated
async def test_a_gpu_whose_check_fails_or_hangs_is_kept_out_and_the_job_runs_on_another(sim, fault):
    check = sh(f"if $ROLLCAGE_ATTEMPT = 0 {fault}")
    pool = await add_pool(sim, **EXCLUSIVE | {"healthCheck": check}, startTimeoutSeconds=60)
    assert told(await sim.verdict(await graded(sim, "test -e a"))) == ("Completed", None, 1, 0)
    await sim.status_when(pool, quarantined=1, restarts=1, preemptions=0)
    (kept_out,) = pods_with(sim, names.QUARANTINE_LABEL)
    assert kept_out["spec"]["containers"][0]["resources"]["limits"][names.GPU_RESOURCE] == "1"

    sim.nodes.terminate(kept_out, 137, reason="DeadlineExceeded")
    await sim.gone(kept_out)
    await sim.status_when(pool, quarantined=0, preemptions=0)


@simulated
async def test_with_every_gpu_bad_there_is_no_reward_and_the_pool_says_so(sim):
    pool = await add_pool(sim, **EXCLUSIVE | {"healthCheck": ["false"], "maxReplicas": 1})
    status = await sim.verdict(await graded(sim, "true"))
    assert (status["outcome"], status["trainable"]) == ("ScoringFailed", False)
    said = condition_of(await sim.fresh(pool), "Ready")
    assert (said["reason"], said["message"]) == ("GpuUnhealthy", "1 GPUs failed the health check")
    assert len(pods_with(sim, names.QUARANTINE_LABEL)) == 1
    await sim.kube.delete(pool)
    await sim.until_no(kinds.POD)


@simulated
async def test_jobs_that_wait_still_run_when_their_pool_is_deleted(sim):
    pool = await add_pool(sim, **EXCLUSIVE | {"maxReplicas": 1})
    episodes = [await graded(sim, "sleep 5") for _ in range(2)]
    await sim.status_when(pool, queued=1)
    await sim.kube.delete(pool)
    assert [(await sim.verdict(episode))["reward"] for episode in episodes] == [1, 1]


@simulated
async def test_a_reward_needs_a_pool_that_is_exclusive(sim):
    await add_pool(sim, model="m")
    status = await sim.verdict(await graded(sim, "true"))
    assert told(status) == ("ScoringFailed", "VerifierUnavailable", None, 0)
    assert status["message"] == "there is no pool p with mode: Exclusive"


@simulated
async def test_a_secret_that_a_job_prints_is_not_stored(sim):
    await add_pool(sim, **EXCLUSIVE)
    await sim.secret("s", "hunter2")
    key = {"K": {"name": "s", "key": "key"}}
    episode = await sim.episode("echo hunter2 > a", "cat a", reward=GRADED_ON_A_GPU, secretEnv=key)
    await sim.stored(episode)
    assert (
        "cat a'\n[redacted]\n" in (await sim.rollcage("logs", episode["metadata"]["name"])).stdout
    )
