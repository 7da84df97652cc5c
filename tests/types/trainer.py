"""A trainer for `mypy` to check. It is never run.

Each planted mistake ignores the one error that it must cause. Strict mypy reports an ignore that is
not needed, so it fails if a mistake goes unnoticed, and also if it refuses a correct line.
"""

import json
from pathlib import Path
from typing import assert_type

from rollcage import (
    AsyncClient,
    AsyncSandbox,
    BatchOptions,
    Client,
    Group,
    Result,
    RewardSpec,
    Sandbox,
    SandboxLost,
    SandboxOptions,
    TaskSpec,
)
from rollcage.integrations.gym import SandboxEnv
from rollcage.integrations.trl import SandboxReward, SandboxTools
from rollcage.tasks import iter_tasks, read_tasks

REWARD: RewardSpec = {"command": "pytest", "mustPass": ["a"], "fresh": {"carry": ("/repo",)}}
SHARED: SandboxOptions = {"image": "i", "reward": REWARD, "resources": {"cpu": 1, "memory": "2Gi"}}
STEP: BatchOptions = {"image": "i", "rollouts_per_task": 8, "min_tasks": 1}
TASKS: list[TaskSpec] = [{"id": 1, "files": {"a": b"", "b": {"text": "", "mode": 0o755}}}]


def policy(box: Sandbox) -> None:
    box.upload(Path("site"), "/srv")
    box.exec(["cat", Path("/srv/a")], timeout=5)


async def async_policy(box: AsyncSandbox) -> None:
    await box.exec("true")


def correct(client: Client, result: Result) -> None:
    with client.sandbox(name="n", detached=True, **SHARED) as box:
        client.batch(["t"], run="r", step=3, hold=True, **SHARED)
        client.batch(["t"], image="i", start_from=box.fork_point())
        assert_type(box.finish(), Result)
    client.sandbox(image="i", setup=["make"], network={"egress": [{"internet": True}]})
    client.batch([{"id": "a", "reward": {"command": "t", "range": (0, 2)}}, "b", 3], image="i")
    client.batch(read_tasks(Path("tasks.csv")), template=json.loads("{}"), **SHARED)
    client.check(TASKS, repeats=2, **STEP)
    steps = client.steps([TASKS, read_tasks("tasks.csv")], carry=True, **STEP)
    assert_type(next(next(steps).run(policy)), Group)
    steps.close()
    stream = client.stream(iter_tasks("tasks.csv"), policy, in_flight=4, **SHARED)
    assert_type([stream.step - group.step for group in stream], list[int])
    assert_type(client.verifier("v").score("text"), float)
    assert_type(client.verifier("v").score(["a", "b"]), list[float])
    SandboxEnv(client, max_steps=20, **SHARED).reset(options={"image": "other"})
    SandboxReward(client, lambda box, text: None, run="r", **SHARED)
    SandboxTools(client, timeout=60, **SHARED)
    print(result.outcome == "Completed", result.reason in ("Preempted", "GatewayOutage"))
    assert_type(result.attempts[-1]["rewardOutput"] + result.grader_output, str)


def blocking_mistakes(client: Client, box: Sandbox) -> None:
    Client("team", kubconfig="config")  # type: ignore[call-arg]
    client.sandbox(imgae="i")  # type: ignore[call-arg]
    client.sandbox(rollouts_per_task=2)  # type: ignore[call-arg]
    client.sandbox(budget_seconds="600")  # type: ignore[arg-type]
    client.sandbox(reward={"comand": "pytest"})  # type: ignore[arg-type]
    client.sandbox(reward={"fresh": {"carry": "/repo"}})  # type: ignore[arg-type]
    client.sandbox(on_budget_exceeded="Ignore")  # type: ignore[arg-type]
    client.batch(["t"], rollout_per_task=8)  # type: ignore[call-arg]
    client.batch([{"id": "t", "imgae": "i"}])  # type: ignore[dict-item]
    client.batch([{"id": "t", "reward": {"comand": "t"}}])  # type: ignore[dict-item]
    client.batch(["t"]).run(policy, on_error="skip")  # type: ignore[arg-type]
    client.check(["t"], repeat=2)  # type: ignore[call-arg]
    trial = client.check(["t"]).tasks[0].trials[0]
    print(trial.outcome == "Passed")  # type: ignore[comparison-overlap]
    client.steps([["t"]], hold=True)  # type: ignore[call-arg]
    client.stream(["t"], policy)  # type: ignore[call-arg]
    client.stream(["t"], in_flight=1, min_tasks=1)  # type: ignore[call-arg]
    client.run("r").log(gpu_hour=1)  # type: ignore[call-arg]
    box.exec("true", timout=5)  # type: ignore[call-arg]
    box.start("true", timeout="5")  # type: ignore[arg-type]
    SandboxEnv(client, imgae="i")  # type: ignore[call-arg]
    SandboxTools(client, imgae="i")  # type: ignore[call-arg]
    SandboxReward(client, print, imgae="i")  # type: ignore[call-arg]


async def async_mistakes(client: AsyncClient, box: AsyncSandbox) -> None:
    AsyncClient("team", route="air")  # type: ignore[arg-type]
    await client.sandbox(imgae="i")  # type: ignore[call-arg]
    await client.sandbox(budget_seconds="600")  # type: ignore[arg-type]
    await client.sandbox(reward={"comand": "pytest"})  # type: ignore[arg-type]
    await client.sandbox(resources={"gpu": "1"})  # type: ignore[arg-type]
    await client.batch(["t"], rollout_per_task=8)  # type: ignore[call-arg]
    await client.batch([{"image": "i"}])  # type: ignore[dict-item]
    await client.check(["t"], checkpoint={"every_seconds": 5})  # type: ignore[arg-type]
    client.steps([["t"]], prefech=1)  # type: ignore[call-arg]
    client.stream(["t"], policy, in_flight=1)  # type: ignore[arg-type]
    client.stream(["t"], async_policy, in_flight=1, capacity="spot")  # type: ignore[arg-type]
    await client.run("r").log(cost="1")  # type: ignore[arg-type]
    print((await box.finish()).outcome == "Complete")  # type: ignore[comparison-overlap]


def mistakes_with_results(result: Result, group: Group, lost: SandboxLost) -> None:
    print(result.outcome == "Complete")  # type: ignore[comparison-overlap]
    print(result.reason == "Preemption")  # type: ignore[comparison-overlap]
    print(result.attempts[0]["outcome"] != "Lost")  # type: ignore[comparison-overlap]
    print(lost.outcome == "Preempted")  # type: ignore[comparison-overlap]
    print(lost.reason == "OOM")  # type: ignore[comparison-overlap]
    print(result.grader_ouput)  # type: ignore[attr-defined]
    print(result.attempts[-1]["graderOutput"])  # type: ignore[typeddict-item]
    print(result.tests and result.tests["failed"])  # type: ignore[typeddict-item]
    print(result.reward + 1)  # type: ignore[operator]
    print(sum(group.rewards))  # type: ignore[arg-type]
