"""A held batch starts its sandboxes ahead of time, and runs nothing until it is released."""

import asyncio

from pytest import approx

from rollcage.kube import kinds
from tests.support.lab import until
from tests.support.sim import simulated


@simulated
async def test_a_held_batch_spends_no_budget_and_a_lost_pod_is_only_replaced(sim):
    template = sim.sandbox("test -e /tmp/set-up", "true", setup=["echo", ">", "/tmp/set-up"])
    batch = await sim.batch(template | {"budgetSeconds": 5}, tasks=3, hold=True, parallelism=2)
    assert (await sim.status_when(batch, ready=2))["status"]["phase"] == "Held"
    _, lost = await sim.list(kinds.EPISODE)
    sim.preempt((await sim.list(kinds.POD))[1])
    await sim.status_when(lost, replacements=1, phase="Ready")
    await asyncio.sleep(20)
    assert not any("test -e" in command.line for command in sim.commands)

    await sim.kube.merge(batch, {"spec": {"hold": False}})
    rows = await sim.rows(batch)
    assert [(r["reward"], r["preemptions"], len(r["attempts"])) for r in rows] == [(1, 0, 1)] * 3
    assert [row["attempts"][0]["exitCode"] for row in rows] == [0] * 3


@simulated
async def test_with_no_operator_a_release_lets_commands_flow(sim):
    async def policy(box):
        await box.exec("true")
        answered.add(box.task)
        if box.task == "crashes":
            sim.nodes.terminate(await sim.kube.get(kinds.POD, sim.namespace, f"{box.name}-a0"), 2)
        try:
            await box.exec("true" if box.task == "ends" else "sleep 600")
        finally:
            stopped.add(box.task)

    async def run():
        return {group.task: group.results[0] async for group in step.run(policy)}

    answered, stopped = set(), set()
    template = sim.sandbox(None, "true", budgetSeconds=3, failureReward=-1)
    async with sim.client() as client:
        step = await client.batch(["ends", "overruns", "crashes"], template=template, hold=True)
        await step.ready()
        with sim.no_operator():
            running = asyncio.create_task(run())
            await until(lambda: len(answered) == 3 and "overruns" in stopped, "the budget's end")
        results = await running
    assert max(command.report().seconds for command in sim.commands) == approx(3, abs=0.1)
    assert {task: (r.outcome, r.reward, r.restarts) for task, r in results.items()} == {
        "ends": ("Completed", 1, 0),
        "overruns": ("BudgetExceeded", None, 0),
        "crashes": ("PolicyFailed", -1, 0),
    }
