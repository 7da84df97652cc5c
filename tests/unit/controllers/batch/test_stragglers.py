"""Extra rollouts, and batches that stop waiting for their slowest episodes."""

import asyncio

from pytest import approx

from rollcage.kube import kinds
from tests.support.sim import simulated
from tests.support.sim.probes import creations


async def forever():
    await asyncio.Event().wait()


@simulated
async def test_a_group_has_its_size_even_if_all_finish_at_once(sim):
    everyone = asyncio.Barrier(4)

    async def policy(box):
        if box.task == "tie":
            await everyone.wait()
        elif box.task == "hopeless" and box.rollout < 3:
            raise asyncio.CancelledError  # as from an aborted request to the model
        else:
            await forever()

    async with sim.client() as client:
        spec = sim.sandbox(None, "true") | {"rollouts_per_task": 2, "spare_rollouts_per_task": 2}
        step = await client.batch(["tie", "hopeless"], **spec)
        groups = {group.task: group async for group in step.run(policy, on_error="mask")}
    assert (groups["tie"].rewards, groups["tie"].whole) == ([1, 1], True)
    assert [(r.reason, r.reward) for r in groups["tie"].spares] == [("Straggler", None)] * 2
    assert (groups["hopeless"].whole, step.unfinished) == (False, ["hopeless"])
    assert "can no longer" in groups["hopeless"].spares[-1].message
    cut = {each.task: (len(each.kept_seconds), len(each.cut_seconds)) for each in step.cut}
    assert cut == {"tie": (2, 2), "hopeless": (0, 1)}
    status = await sim.verdict((await sim.list(kinds.BATCH))[0])
    assert (status["trainable"], status["groups"]) == (2, {"whole": 1, "unfillable": 1})
    assert [event["message"] for event in sim.events("GroupUnfillable")] == [
        "1 groups can no longer be filled"
    ]


@simulated
async def test_the_slowest_rollout_is_cut_when_its_group_is_whole(sim):
    async def policy(box):
        await box.exec(f"sleep {[3, 600, 7][box.rollout]}")

    async with sim.client() as client:
        spec = sim.sandbox(None, "true") | {"rollouts_per_task": 2, "spare_rollouts_per_task": 1}
        step = await client.batch(["t"], **spec)
        (group,) = [group async for group in step.run(policy)]
    assert [result.rollout for result in group.results] == [0, 2]
    (cut,) = step.cut
    assert (cut.kept_seconds, cut.cut_seconds) == (approx([3, 7], abs=0.3), approx([7], abs=0.3))


@simulated
async def test_min_tasks_cuts_the_rest_and_gives_no_pod_to_those_that_wait(sim):
    pods = creations(sim, kinds.POD)
    tasks = [{"id": str(n), "command": ["sleep", str(n)]} for n in (600, 2, 601, 602, 603)]
    batch = await sim.batch(sim.sandbox("true"), tasks, minTasks=1, parallelism=2)
    rows = await sim.rows(batch)
    assert [row["reason"] for row in rows] == ["Straggler", None, *["Straggler"] * 3]
    assert (rows[0]["message"], len(pods)) == ("its batch has 1 whole groups", 2)


@simulated
async def test_a_deadline_counts_from_the_release(sim):
    batch = await sim.batch(sim.sandbox("sleep 600"), hold=True, deadlineSeconds=10)
    await asyncio.sleep(15)
    await sim.kube.merge(batch, {"spec": {"hold": False}})
    released = sim.loop.time()
    (row,) = await sim.rows(batch)
    assert (row["reason"], row["message"]) == ("Straggler", "its batch has run for 10 s")
    assert sim.loop.time() - released == approx(10, abs=0.7)
