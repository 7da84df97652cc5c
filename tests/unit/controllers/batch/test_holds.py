"""A held batch starts its sandboxes ahead of time, and runs nothing until it is released."""

import asyncio
from datetime import datetime

import pytest
from pytest import approx

import rollcage
from rollcage.kube import kinds
from tests.support.lab import until
from tests.support.sim import API_HOST, simulated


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


async def held_step(sim, client, **spec):
    step = await client.batch(["a"], template=sim.sandbox(None, "true", **spec), hold=True)
    await step.ready()
    await asyncio.sleep(10)
    return step


def api_writes(sim, since):
    """To episodes and pods."""
    paths = (path for _, host, path in sim.writes[since:] if host == API_HOST)
    return [kind for path in paths for kind in ("episodesandboxes", "pods") if kind in path]


@simulated
async def test_first_commands_go_before_the_writes_and_the_start_keeps_its_time(sim):
    async def policy(box):
        await box.exec("sleep 1.5")
        early = api_writes(sim, before)
        await box.exec("sleep 1.5")
        return early, sorted(api_writes(sim, before))

    async with sim.client() as client:
        step = await held_step(sim, client)
        before, released_at = len(sim.writes), sim.loop.now()
        ((result,),) = [group.results async for group in step.run(policy)]
    assert result.value == ([], ["episodesandboxes", "pods"])
    (episode,) = await sim.list(kinds.EPISODE)
    started_at = datetime.fromisoformat(episode["status"]["attempts"][0]["startedAt"])
    assert (started_at - released_at).total_seconds() == approx(0, abs=0.2)


@pytest.mark.parametrize("then", ["nothing", "egress", "overrun"])
@simulated
async def test_nothing_that_a_trainer_waits_for_is_put_off(sim, then):
    async def policy(box):
        if then == "egress":
            await box.set_egress([])
        await box.exec("sleep 9" if then == "overrun" else "true")

    spec = {"budgetSeconds": 1, "network": {"adjustable": then == "egress"}}
    async with sim.client() as client:
        step = await held_step(sim, client, **spec)
        began = sim.loop.time()
        ((result,),) = [group.results async for group in step.run(policy)]
        assert sim.loop.time() - began < 1.9
    assert result.outcome == ("BudgetExceeded" if then == "overrun" else "Completed")


@pytest.mark.parametrize("seconds", [0.5, 1.5])
@simulated
async def test_a_new_leader_goes_on_from_a_start_that_was_never_stored(sim, seconds):
    """It comes during the policy, or during the grader."""
    async with sim.client() as client:
        template = sim.sandbox(None, "sleep 1; test -e made")
        step = await client.batch(["a"], template=template, hold=True)
        await step.ready()
        sim.loop.call_later(seconds, sim.restart_operator)
        groups = step.run(lambda box: box.exec("sleep 1; echo > made"))
        ((result,),) = [group.results async for group in groups]
    assert (result.reward, result.restarts) == (1, 0)
    assert [each.id for each in sim.commands].count("reward") == 1


@simulated
async def test_a_held_sandbox_can_be_attached_to_as_soon_as_it_is_released(sim):
    template = sim.sandbox(None, "true", setup=["sleep", "3"], budgetSeconds=1)
    batch = await sim.batch(template, hold=True)
    (episode,) = await sim.episodes(1)
    async with sim.client() as client:
        for phase in ("Pending", "Ready"):
            await sim.status_when(episode, phase=phase)
            with pytest.raises(rollcage.InvalidSpec, match="is held"):
                await client.attach(episode["metadata"]["name"])
        await sim.kube.merge(batch, {"spec": {"hold": False}})
        box = await client.attach(episode["metadata"]["name"])
        assert (await box.finish()).reward == 1
