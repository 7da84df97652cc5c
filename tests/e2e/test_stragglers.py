"""Spare rollouts, batches that are cut, carried tasks, streams, and tasks from elsewhere."""

import asyncio

from rollcage.kube import kinds
from tests.support.lab import manifest, until

GRADED = {"reward": {"command": "true"}}


async def forever():
    await asyncio.Event().wait()


async def test_a_group_has_its_size_even_if_all_finish_at_once(lab):
    everyone = asyncio.Barrier(4)

    async def policy(box):
        if box.task == "tie":
            await everyone.wait()
        elif box.task == "hopeless" and box.rollout < 3:
            raise asyncio.CancelledError  # as from an aborted request to the model
        else:
            await forever()

    async with lab.client() as client:
        spec = lab.sandbox(None) | GRADED | {"rollouts_per_task": 2, "spare_rollouts_per_task": 2}
        step = await client.batch(["tie", "hopeless"], **spec)
        groups = {group.task: group async for group in step.run(policy, on_error="mask")}
    assert (groups["tie"].rewards, groups["tie"].whole) == ([1, 1], True)
    assert [(r.reason, r.reward) for r in groups["tie"].spares] == [("Straggler", None)] * 2
    assert (groups["hopeless"].whole, step.unfinished) == (False, ["hopeless"])
    assert "can no longer" in groups["hopeless"].spares[-1].message
    cut = {each.task: (len(each.kept_seconds), len(each.cut_seconds)) for each in step.cut}
    assert cut == {"tie": (2, 2), "hopeless": (0, 1)}
    status = await lab.verdict((await lab.list(kinds.BATCH))[0])
    assert (status["trainable"], status["groups"]) == (2, {"whole": 1, "unfillable": 1})


async def test_a_task_that_min_tasks_cut_is_carried(lab):
    async def policy(box):
        if (len(done), box.task) in ((0, "slow"), (1, "c")):
            await forever()

    done = []
    async with lab.client() as client:
        lists, spec = [["a", "slow"], ["c"]], lab.sandbox(None)
        async for step in client.steps(lists, prefetch=0, carry=True, min_tasks=1, **spec):
            done.append({group.task: group.whole async for group in step.run(policy)})
    assert done == [{"a": True, "slow": False}, {"slow": True}, {"c": True}]


async def test_a_deadline_ends_a_batch_whose_tasks_are_in_a_config_map(lab):
    spec = {"tasksFrom": {"configMap": "tasks", "key": "all"}, "parallelism": 1}
    spec["template"] = lab.sandbox('[ "$ROLLCAGE_TASK_ID" = 1 ] || sleep 600', "true")
    batch = await lab.create(manifest(kinds.BATCH, spec=spec))
    await lab.when(batch, lambda b: "does not exist" in str(b["status"]), "waiting for its tasks")
    lines = '{"id": 1}\n{"id": "slow"}\n{"id": "never started"}'
    tasks = await lab.create(manifest(kinds.CONFIG_MAP, "tasks", data={"all": lines}))
    await lab.when(batch, lambda b: b["status"]["finished"], "begun")
    await lab.kube.delete(tasks)
    await lab.kube.merge(batch, {"spec": {"deadlineSeconds": 1}})
    told = [(row["task"], row["reason"], row["reward"]) for row in await lab.rows(batch)]
    assert told == [
        ("1", None, 1),
        ("slow", "Straggler", None),
        ("never started", "Straggler", None),
    ]


async def test_a_stream_holds_back_for_its_trainer(lab):
    async def tasks():
        for number in range(5):
            # One may wait and two may run, so the fourth needs the trainer to take a group.
            assert number - len(taken) <= 2
            yield number

    async def finished():
        return sum(b["status"]["finished"] for b in await lab.list(kinds.BATCH)) >= 2

    taken, spec = [], lab.sandbox("true", "true")
    async with lab.client() as client:
        stream = client.stream(tasks(), in_flight=2, max_waiting=1, **spec)
        async for group in stream:
            taken.append(group)
            await until(finished, "a group to wait for the trainer")
            stream.step += 1
    assert sorted((g.task, g.rewards) for g in taken) == [(str(n), [1]) for n in range(5)]
    steps = {group.task: group.step for group in taken}
    assert steps["0"] == 0 < steps["4"]
    assert stream.trainer_waited_seconds > 0
