"""Episodes and steps that a trainer drives: their verdicts, their losses and their leases."""

import asyncio
import io

import pytest

import rollcage
from rollcage.kube import kinds
from tests.support.lab import told, until
from tests.support.sim import API_HOST, GATEWAY_HOST, simulated


async def episode_of(sim, box):
    return await sim.kube.get(kinds.EPISODE, sim.namespace, box.name)


@pytest.mark.parametrize("route", ["direct", "gateway"])
@simulated
async def test_a_step_with_a_tenth_evicted_midway(sim, route):
    async def policy(box):
        await box.exec("echo first >> log")
        if box.attempt == 0:
            await everyone.wait()
            if (int(box.task) * 6 + box.rollout) % 10 == 0:
                sim.evict(sim.pod_of(box))
        return (await box.exec("sleep 1; echo second >> log; cat log")).stdout

    everyone, reward = asyncio.Barrier(12), {"command": "reward $ROLLCAGE_ROLLOUT", "range": [0, 9]}
    async with sim.client(route=route) as client:
        step = await client.batch(range(2), image="i", rollouts_per_task=6, reward=reward)
        results = [result async for group in step.run(policy) for result in group.results]
    assert sorted((r.task, r.rollout, r.reward, r.trainable, r.restarts) for r in results) == [
        (str(task), n, n, True, (task * 6 + n) % 10 == 0) for task in range(2) for n in range(6)
    ]
    assert {result.value for result in results} == {b"first\nsecond\n"}
    await sim.until_no(kinds.POD, kinds.LEASE)


@simulated
async def test_a_sandbox_is_graded_once_when_it_is_finished(sim):
    reward = {"command": "test -e answer; reward 0.25", "files": {"/tests/t": b"\xff"}}
    async with sim.client() as client, client.sandbox(image="i", reward=reward) as box:
        assert (await box.exec("test -e /tests/t")).exit_code == 1
        await box.write_file("answer", "")
        result = await box.finish()
        assert (result.outcome, result.reward, result.trainable) == ("Completed", 0.25, True)
        assert await box.finish() == result
        with pytest.raises(rollcage.SandboxLost, match="Completed"):
            await box.exec("true")
    assert sim.commands[-1].sandbox.read("/tests/t")[0] == b"\xff"


@simulated
async def test_a_trainer_can_give_the_reward_itself(sim):
    async with sim.client() as client, client.sandbox(image="i", failure_reward=-1) as box:
        assert (await box.finish(reward=-0.5)).reward == -0.5


LOSSES = {
    "Evicted": ("Disrupted", None),
    "Requested": ("Cancelled", None),
    "Crashed": ("PolicyFailed", -1),
    "BudgetExceeded": ("BudgetExceeded", None),
}


@pytest.mark.parametrize("reason", LOSSES)
@simulated
async def test_every_call_to_a_lost_sandbox_says_why(sim, reason):
    async def lose():
        await sim.started("sleep 600")
        if reason == "Evicted":
            sim.evict(sim.pod_of(box))
        elif reason == "Crashed":
            sim.nodes.terminate(sim.pod_of(box), 2)
        elif reason == "Requested":
            await sim.rollcage("cancel", box.name)

    outcome, reward = LOSSES[reason]
    async with sim.client() as client:
        box = await client.sandbox(image="i", failure_reward=-1, budget_seconds=20)
        lost, _ = await asyncio.gather(box.exec("sleep 600"), lose(), return_exceptions=True)
        assert (type(lost), lost.outcome, lost.reason) == (rollcage.SandboxLost, outcome, reason)
        with pytest.raises(rollcage.SandboxLost, match=reason):
            await box.read_file("a")
        assert (await box.finish()).reward == reward
    await sim.until_no(kinds.POD, kinds.LEASE)


@simulated
async def test_a_sandbox_that_is_left_unfinished_is_not_graded(sim):
    async with sim.client() as client:
        async with client.sandbox(image="i", reward={"command": "true"}) as box:
            episode = await episode_of(sim, box)
        assert told(await sim.verdict(episode)) == ("Cancelled", "Requested", None, 0)
    assert sim.commands == []


@simulated
async def test_a_failed_start_is_raised_with_its_cause(sim):
    async with sim.client() as client:
        with pytest.raises(rollcage.StartFailed, match=r"SetupFailed.*oh"):
            await client.sandbox(image="i", setup="echo oh; false")


@simulated
async def test_a_sandbox_says_that_it_waits_for_its_image(sim, caplog):
    sim.nodes.pull_error = lambda image: f"{image}: too many requests"
    async with sim.client() as client:
        starting = asyncio.ensure_future(client.sandbox(image="absent:dev"))
        await until(lambda: "waits for its image" in caplog.text, "a warning")
        starting.cancel()
    assert "absent:dev" in caplog.text


@simulated
async def test_groups_come_as_they_are_whole_and_a_trainers_error_is_no_reward(sim):
    first_group_seen = asyncio.Event()

    async def policy(box):
        box.transcript.append(box.attempt)
        if box.task == "slow":
            await first_group_seen.wait()
        if (box.task, box.rollout, box.attempt) == ("slow", 0, 0):
            sim.evict(sim.pod_of(box))
            await asyncio.Future()  # as if the model were slow: the rerun must not wait for it
        if (box.task, box.rollout) == ("slow", 1):
            raise KeyError("a bug")
        return box.task

    groups, reward = [], {"command": "reward $ROLLCAGE_ROLLOUT"}
    async with sim.client() as client:
        step = await client.batch(["slow", "quick"], image="i", rollouts_per_task=2, reward=reward)
        async for group in step.run(policy, on_error="mask"):
            groups.append(group)
            first_group_seen.set()
    assert [(g.task, g.rewards, g.trainable) for g in groups] == [
        ("quick", [0, 1], [True, True]),
        ("slow", [0, None], [True, False]),
    ]
    rerun, failed = groups[1].results
    assert (rerun.value, rerun.transcript, rerun.restarts) == ("slow", [1], 1)
    assert (failed.outcome, type(failed.error)) == ("Cancelled", KeyError)


@simulated
async def test_by_default_a_trainers_error_ends_the_step(sim):
    async def policy(box):
        await box.exec("sleep 600" if box.rollout else "true")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        async with sim.client() as client:
            step = await client.batch(["a"], image="i", rollouts_per_task=3, parallelism=2)
            await anext(aiter(step.run(policy)))
    (batch,) = await sim.list(kinds.BATCH)
    assert (await sim.verdict(batch))["outcomes"] == {"Cancelled": 3}


@simulated
async def test_a_step_whose_batch_is_deleted_still_ends(sim):
    async def policy(box):
        await sim.kube.delete((await sim.list(kinds.BATCH))[0])
        await box.exec("sleep 600")

    async with sim.client() as client:
        step = await client.batch(["a"], image="i", rollouts_per_task=40, parallelism=1)
        (group,) = [group async for group in step.run(policy)]
    assert [result.outcome for result in group.results] == ["Cancelled"] * 40


@simulated
async def test_a_killed_trainer_leaves_only_what_was_detached_or_adopted(sim):
    async def train():
        client = await sim.client(lease_seconds=10).__aenter__()
        await client.batch(["a"], image="i")
        boxes = [await client.sandbox(image="i", detached=each) for each in (False, True, False)]
        for box in boxes:
            await box.exec("echo written > note")
        return client, [box.handle for box in boxes]

    killed, handles = await sim.loop.spawn("killed", train())
    async with sim.client() as client:
        owned, detached = [await client.attach(handle) for handle in handles[:2]]
        adopted = await client.attach(handles[2], adopt=True)
        assert await owned.read_file("note") == b"written\n"
        sim.kill("killed")
        with pytest.raises(rollcage.SandboxLost, match="Cancelled/LeaseExpired"):
            await asyncio.wait_for(owned.exec("sleep 600"), 10 + 2)
        (row,) = await sim.rows((await sim.list(kinds.BATCH))[0])
        assert (row["outcome"], row["reason"]) == ("Cancelled", "LeaseExpired")
        with pytest.raises(rollcage.SandboxLost, match="LeaseExpired"):
            await client.attach(handles[0])
        assert await detached.read_file("note") == b"written\n"
        assert [(await box.finish()).outcome for box in (detached, adopted)] == ["Completed"] * 2
    await killed.close()


@simulated
async def test_what_was_adopted_or_had_finished_outlives_its_client_and_its_ttl(sim):
    async with sim.client() as adopter:
        async with sim.client() as first, first.sandbox(image="i", command="sleep 600") as box:
            assert (await box.exec("cat", stdin=io.StringIO("text"))).stdout == b"text"
            adopted = await adopter.attach(box.handle, adopt=True)
        spec = {"command": "true", "reward": {"command": "true"}, "ttl_seconds_after_finished": 0}
        step = await adopter.batch(["a"], image="i", **spec)
        await sim.until_no(kinds.BATCH)
        assert [group.rewards async for group in step.run()] == [[1]]
        assert (await adopted.exec("true")).exit_code == 0


@simulated
async def test_an_outage_of_the_api_server_expires_nobody_and_is_no_reward(sim):
    async with sim.client(lease_seconds=6) as client, client.sandbox(image="i") as box:
        hurried = await client.sandbox(image="i", budget_seconds=10, on_budget_exceeded="Fail")
        await hurried.exec("true")
        await hurried.start("sleep 600")
        waiting = await box.start("await go; echo once")
        await asyncio.sleep(1)
        # From outside the cluster, the way to the gateway is through the API server.
        with sim.outage(API_HOST), sim.outage(GATEWAY_HOST):
            await asyncio.sleep(20)
        await asyncio.sleep(20)
        await box.write_file("go", "")
        assert (await waiting.wait()).stdout == b"once\n"
        assert (await box.finish()).outcome == "Completed"
        overrun = await hurried.finish()
        assert (overrun.reason, overrun.reward, overrun.trainable) == ("GatewayOutage", None, False)


@simulated
async def test_a_command_that_is_silent_for_6_minutes(sim):
    async with sim.client() as client, client.sandbox(image="i") as box:
        done = await box.exec("sleep 360; echo done")
    assert (done.exit_code, done.stdout, len(sim.commands)) == (0, b"done\n", 1)
