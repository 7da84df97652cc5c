"""`steps`, `stream` and `run`, against the real operator."""

import asyncio

from rollcage.kube import kinds
from tests.support.sim import simulated
from tests.support.sim.blocking import with_client


@simulated
async def test_ready_says_why_a_sandbox_is_not(sim, caplog):
    async with sim.client() as client:
        tasks = ["sound", {"id": "broken", "setup": "false"}]
        await (await client.batch(tasks, template=sim.sandbox(None), hold=True)).ready()
    assert "1 failed to start. The first: SetupFailed" in caplog.text


@simulated
async def test_the_next_steps_are_kept_ready(sim):
    async def policy(box):
        await box.finish(reward=float(box.task))

    def held():
        return [b["spec"]["step"] for b in sim.objects.all(kinds.BATCH) if b["status"]["ready"]]

    rewards = []
    async with sim.client() as client:
        steps = client.steps(([n] for n in range(100)), template=sim.sandbox(None), step=5)
        async for step in steps:
            rewards += [group.rewards async for group in step.run(policy)]
            await asyncio.sleep(3)
            assert held() == [5 + len(rewards)]
            if len(rewards) == 2:
                break
        await steps.aclose()
    assert rewards == [[0], [1]]
    batches = sorted(await sim.list(kinds.BATCH), key=lambda batch: batch["spec"]["step"])
    outcomes = [(await sim.verdict(batch))["outcomes"] for batch in batches]
    assert outcomes == [{"Completed": 1}, {"Completed": 1}, {"Cancelled": 1}]


@simulated
async def test_the_next_step_is_created_after_the_first_commands_of_this_one(sim):
    async def policy(box):
        counts.append([])
        for _ in range(2):
            await box.exec("sleep 1.5")
            counts[-1].append(len(sim.objects.all(kinds.BATCH)))

    counts = []
    async with sim.client() as client:
        async for step in client.steps([["t"]] * 3, template=sim.sandbox(None)):
            await step.ready()
            assert [group.whole async for group in step.run(policy)] == [True]
    assert counts == [[1, 2], [2, 3], [3, 3]]


@simulated
async def test_a_task_that_min_tasks_cut_is_carried(sim):
    async def policy(box):
        if (len(done), box.task) in ((0, "slow"), (1, "c")):
            await asyncio.Event().wait()

    done = []
    async with sim.client() as client:
        lists, spec = [["a", "slow"], ["c"]], sim.sandbox(None)
        async for step in client.steps(lists, prefetch=0, carry=True, min_tasks=1, **spec):
            done.append({group.task: group.whole async for group in step.run(policy)})
    assert done == [{"a": True, "slow": False}, {"slow": True}, {"c": True}]


@simulated
async def test_a_stream_holds_back_for_its_trainer(sim):
    async def tasks():
        for number in range(5):
            # One may wait and two may run, so the fourth needs the trainer to take a group.
            assert number - len(taken) <= 2
            yield number

    taken, spec = [], sim.sandbox("sleep 1", "true")
    async with sim.client() as client:
        stream = client.stream(tasks(), in_flight=2, max_waiting=1, **spec)
        async for group in stream:
            taken.append(group)
            await asyncio.sleep(5)
            stream.step += 1
    assert sorted((g.task, g.rewards) for g in taken) == [(str(n), [1]) for n in range(5)]
    steps = {group.task: group.step for group in taken}
    assert steps["0"] == 0 < steps["4"]
    assert stream.trainer_waited_seconds > 0


@simulated
async def test_a_blocking_trainer_is_told_to_stop_on_a_plateau(sim):
    def train(client, _):
        run = client.run("flat")
        for step, score in enumerate([0.1, 0.5, 0.5, 0.49, 0.5, 0.5, 0.9]):
            run.log(step=step, gpu_hours=3)
            run.log_evaluation(step, score)
            if (advice := run.advice()).should_stop:
                return step, advice
        return None

    await sim.verdict(await sim.batch(sim.sandbox("true")))  # gives the namespace its key
    step, advice = await with_client(sim, train)
    assert (step, advice.reason, advice.best_step) == (5, "Plateau", 1)
    assert (advice.spent_on_it.gpu_hours, advice.spent_since.gpu_hours) == (3, 12)
