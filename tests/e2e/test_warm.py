"""Sandboxes that start ahead of time: held batches, pools of spares, and images pulled early."""

import asyncio
from datetime import datetime
from functools import partial

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.views.fields import is_deleting, label
from tests.support import faults, operator
from tests.support.lab import HANG_ONCE, PYTHON, manifest, told, until


def all_ready(lab, batch, count):
    return lab.when(batch, lambda b: b["status"]["ready"] == count, "ready")


async def test_a_held_batch_spends_no_budget_and_a_lost_pod_is_only_replaced(lab):
    template = lab.sandbox("test -e /tmp/set-up", "true", setup=["touch", "/tmp/set-up"])
    batch = await lab.batch(template | {"budgetSeconds": 5}, tasks=3, hold=True, parallelism=2)
    assert (await all_ready(lab, batch, 2))["status"]["phase"] == "Held"
    first, lost = await lab.list(kinds.EPISODE)
    await faults.preempt(lab.kube, (await lab.list(kinds.POD))[1])

    def is_ready_again(episode):
        return (episode["status"]["replacements"], episode["status"]["phase"]) == (1, "Ready")

    await lab.when(lost, is_ready_again, "replaced")
    ready_at = datetime.fromisoformat(first["status"]["attempts"][0]["readyAt"])
    await until(lambda: (datetime.now(ready_at.tzinfo) - ready_at).seconds > 5, "a budget to pass")
    await lab.kube.merge(batch, {"spec": {"hold": False}})
    rows = await lab.rows(batch)
    assert [(r["reward"], r["preemptions"], len(r["attempts"])) for r in rows] == [(1, 0, 1)] * 3
    assert [row["attempts"][0]["exitCode"] for row in rows] == [0] * 3
    held_again = await lab.kubectl(
        "patch",
        "rbatch",
        rows[0]["batch"],
        "--type=merge",
        '-p={"spec":{"hold":true}}',
        check=False,
    )
    assert "cannot be held again" in held_again.stderr


@pytest.mark.disruptive
async def test_with_no_operator_a_release_lets_commands_flow_and_the_agent_keeps_the_budget(lab):
    async def policy(box):
        await box.exec("true")
        answered.add(box.task)
        try:
            await box.exec(
                {"ends": "true", "overruns": "sleep 600", "crashes": "kill 1; sleep 9"}[box.task]
            )
        finally:
            stopped.add(box.task)

    async def run():
        return {group.task: group.results[0] async for group in step.run(policy)}

    answered, stopped = set(), set()
    template = lab.sandbox(None, "true", budgetSeconds=3, failureReward=-1)
    async with lab.client() as client:
        step = await client.batch(["ends", "overruns", "crashes"], template=template, hold=True)
        await step.ready()
        async with operator.absent(lab.kube):
            running = asyncio.create_task(run())
            await until(lambda: len(answered) == 3 and "overruns" in stopped, "the budget's end")
        results = await running
    assert {task: (r.outcome, r.reward, r.restarts) for task, r in results.items()} == {
        "ends": ("Completed", 1, 0),
        "overruns": ("BudgetExceeded", None, 0),
        "crashes": ("PolicyFailed", -1, 0),
    }


async def test_ready_says_why_a_sandbox_is_not(lab, caplog):
    async with lab.client() as client:
        tasks = ["sound", {"id": "broken", "setup": "exit 3"}]
        await (await client.batch(tasks, template=lab.sandbox(None), hold=True)).ready()
    assert "1 failed to start. The first: SetupFailed" in caplog.text


async def test_the_next_steps_are_kept_ready(lab):
    async def policy(box):
        await box.finish(reward=float(box.task))

    async def is_held(number):
        batches = await lab.list(kinds.BATCH)
        return any(b["spec"]["step"] == number and b["status"]["ready"] for b in batches)

    rewards = []
    async with lab.client() as client:
        steps = client.steps(([n] for n in range(100)), template=lab.sandbox(None), step=5)
        async for step in steps:
            rewards += [group.rewards async for group in step.run(policy)]
            await until(partial(is_held, 5 + len(rewards)), "the next step to be ready")
            if len(rewards) == 2:
                break
        await steps.aclose()
    assert rewards == [[0], [1]]
    batches = sorted(await lab.list(kinds.BATCH), key=lambda batch: batch["spec"]["step"])
    outcomes = [(await lab.verdict(batch))["outcomes"] for batch in batches]
    assert outcomes == [{"Completed": 1}, {"Completed": 1}, {"Cancelled": 1}]


async def spares(lab):
    return [
        p for p in await lab.list(kinds.POD, labelSelector=names.SPARE_LABEL) if not is_deleting(p)
    ]


async def full(lab, pool, count, image=None):
    async def is_full():
        pods, status = await spares(lab), (await lab.fresh(pool))["status"]
        assert len(pods) <= max(count, pool["spec"]["replicas"])
        images = {pod["spec"]["containers"][0]["image"] for pod in pods}
        is_up = all(pod["status"]["phase"] == "Running" for pod in pods)
        return len(pods) == status["ready"] == count and is_up and (not image or images == {image})

    await until(is_full, f"{count} spares")


async def test_spares_are_claimed_once_refilled_and_rolled(lab):
    template = lab.sandbox(None)
    pool = await lab.create(
        manifest(kinds.SANDBOX_POOL, spec={"replicas": 3, "template": template})
    )
    await full(lab, pool, 3)
    grader = "cat /tmp/own >$ROLLCAGE_REWARD_FILE; [ $N = $(cat /tmp/own) ] || kill -9 $$"
    tasks = [{"id": n, "env": {"N": n}, "files": {"/tmp/own": n}} for n in "01234"]
    rows = await lab.rows(
        await lab.batch(lab.sandbox("true", grader, reward={"range": [0, 4]}), tasks)
    )
    assert [row["reward"] for row in rows] == [0, 1, 2, 3, 4]
    attempts = [row["attempts"][0] for row in rows]
    assert (len({a["podUid"] for a in attempts}), sum("pool" in a for a in attempts)) == (5, 3)

    await full(lab, pool, 3)
    episode = await lab.episode(
        HANG_ONCE + "; : >/tmp/a", "true", reward={"fresh": {"carry": ["/tmp/a"]}}
    )
    await faults.evict(lab.kube, await lab.pod_in(episode))
    status = await lab.verdict(episode)
    assert told(status) == ("Completed", None, 1, 1)
    assert [attempt["pool"] for attempt in status["attempts"]] == [pool["metadata"]["name"]] * 2

    await lab.kube.merge(pool, {"spec": {"template": {"image": PYTHON}}})
    await lab.kubectl("scale", "spool", pool["metadata"]["name"], "--replicas=2")
    await full(lab, pool, 2, PYTHON)
    await lab.kube.delete(pool)
    await lab.until_no(kinds.POD)


@pytest.mark.local
async def test_spares_give_way_to_an_episode_that_lacks_room(lab):
    gpu = {"resources": {"gpu": 1}}
    spec = {"replicas": 2, "template": lab.sandbox(None, image=PYTHON, **gpu)}
    pool = await lab.create(manifest(kinds.SANDBOX_POOL, spec=spec))
    await full(lab, pool, 2)
    assert told(await lab.verdict(await lab.episode("true", "true", **gpu)))[2] == 1
    await lab.kube.delete(pool)
    await lab.until_no(kinds.POD)


async def test_upcoming_images_are_pulled_ahead(lab):
    tasks = [{"id": "now"}, {"id": "next", "image": "NOT an image"}, {"id": "far", "image": "far"}]
    batch = await lab.batch(lab.sandbox("sleep 600"), tasks, parallelism=1, prePull=["later/x:1"])
    pulled = set()

    async def were_tried():
        pods = await lab.list(kinds.POD, labelSelector=names.PULL_LABEL)
        assert {label(pod, names.PULL_LABEL) for pod in pods} <= {batch["metadata"]["name"]}
        pulled.update(pod["spec"]["containers"][0]["image"] for pod in pods)
        events = await lab.list(kinds.EVENT, fieldSelector="reason=PrePullFailed")
        return "later/x:1" in pulled and any("NOT an image" in e["message"] for e in events)

    await until(were_tried, "the pulls")
    assert "far" not in pulled
