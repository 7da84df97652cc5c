"""`rollcage report` on a run that the real operator has metered and stored."""

import asyncio
import json

from pytest import approx

from rollcage.kube import kinds
from tests.support.sim import simulated

RUN = "sweep 1/<b>ü</b>"


async def report(sim, name):
    return json.loads((await sim.rollcage("report", "-o", "json", name)).stdout)


@simulated
async def test_a_run_is_reported_while_it_runs_and_after_its_batches_are_gone(sim):
    async def policy(box):
        await box.exec("sleep 6")
        await box.exec(f"echo > answer-{box.task}")

    spec = sim.sandbox(None, "test -e answer-1") | {"run": RUN, "ttl_seconds_after_finished": 0}
    async with sim.client() as client:
        run = client.run(RUN)
        await run.describe(code_version="abc123")  # before the namespace has a key
        training = await client.batch([0, 1], step=0, stage="debug", **spec)
        evaluation = await client.batch([1], step=0, evaluation=True, **spec)
        for step in (training, evaluation):
            assert [group async for group in step.run(policy)]
        advice = await run.advice()
        assert (advice.reason, advice.evaluations) == ("TooLittleData", 1)
        assert not advice.should_stop
        await run.log(step=0, gpu_hours=2, updates=4)

        unfinished = await sim.batch(sim.sandbox("sleep 3600"), run=RUN, step=1)
        await asyncio.sleep(3)
        assert (await report(sim, RUN))["batches"][-1]["finished"] is False
    await sim.kube.delete(unfinished)
    await sim.until_no(kinds.BATCH, kinds.EPISODE)

    found = await report(sim, RUN)
    assert (found["steps"][0]["step"], found["steps"][0]["mean_reward"]) == (0, 0.5)
    assert [point["score"] for point in found["evaluations"]["evaluation"]] == [1]
    assert (len(found["batches"]), found["usable_episodes"], found["solved_tasks"]) == (3, 2, 1)
    assert found["gpu_hours"] == approx(2)
    # A quarter of a core each. The evaluation's sandbox waited while the training step ran.
    useful = found["spending"]["by_part"]["useful"]["cpu_hours"]
    assert useful * 3600 * 4 == approx(6 + 6 + 12, abs=1.5)
    assert found["throughput"]["environment_steps"] >= 6
    assert found["reproduce"]["code_versions"] == ["abc123"]
    assert "sha256:" in found["reproduce"]["image_digests"][0]
    assert (await report(sim, training.name))["mean_reward"] == 0.5
