"""A batch whose tasks are in a ConfigMap, or in the results store."""

import asyncio

import pytest

from rollcage.kube import kinds
from tests.support.lab import manifest
from tests.support.sim import simulated
from tests.support.sim.probes import condition_of

IN_CONFIG_MAP = {"configMap": "tasks", "key": "all"}
NOT_UPLOADED = {"store": f"tasks/{'0' * 64}.jsonl"}


def batch_from(sim, source, **spec):
    template = sim.sandbox("if $ROLLCAGE_TASK_ID = slow sleep 600", "true")
    return sim.create(
        manifest(kinds.BATCH, spec={"tasksFrom": source, "template": template} | spec)
    )


def add_tasks(sim, lines):
    return sim.create(manifest(kinds.CONFIG_MAP, "tasks", data={"all": lines}))


@pytest.mark.parametrize("fails_over", [False, True])
@simulated
async def test_tasks_are_waited_for_and_outlive_their_config_map(sim, fails_over):
    batch = await batch_from(sim, IN_CONFIG_MAP, parallelism=1)
    await sim.when(batch, lambda b: "does not exist" in str(b["status"]), "waiting for its tasks")
    tasks = await add_tasks(sim, '{"id": 1}\n{"id": "slow"}\n{"id": "never started"}')
    await sim.status_when(batch, finished=1)
    await sim.kube.delete(tasks)
    if fails_over:
        sim.restart_operator()
    await sim.kube.merge(batch, {"spec": {"deadlineSeconds": 1}})
    assert [(row["task"], row["reason"], row["reward"]) for row in await sim.rows(batch)] == [
        ("1", None, 1),
        ("slow", "Straggler", None),
        ("never started", "Straggler", None),
    ]


@simulated
async def test_tasks_that_do_not_come_in_five_minutes_fail_the_batch(sim):
    batches = [await batch_from(sim, source) for source in (IN_CONFIG_MAP, NOT_UPLOADED)]

    def said():
        return [condition_of(sim.objects.current(batch), "Complete") for batch in batches]

    await asyncio.sleep(2)
    assert [each["reason"] for each in said()] == ["NoTasks"] * 2
    with sim.no_operator():
        await asyncio.sleep(295)
    await asyncio.sleep(2)
    assert [each["reason"] for each in said()] == ["NoTasks"] * 2
    await asyncio.sleep(3)
    assert [(each["status"], each["reason"]) for each in said()] == [("True", "InvalidSpec")] * 2
    assert "is not in the results store" in said()[1]["message"]


@pytest.mark.parametrize("lines", ["{not JSON", '{"id": "a"}\n{"id": "a"}'])
@simulated
async def test_a_bad_list_fails_the_batch_at_once(sim, lines):
    await add_tasks(sim, lines)
    batch = await batch_from(sim, IN_CONFIG_MAP)
    await asyncio.sleep(1)
    assert (await sim.fresh(batch))["status"]["phase"] == "Failed"
    (event,) = sim.events("InvalidSpec")
    assert "tasks" in event["message"]
    assert not await sim.list(kinds.EPISODE)
