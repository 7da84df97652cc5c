"""HumanEval (OpenAI, MIT licence), attempted by a scripted stand-in and graded by its own tests."""

import json
import random
import shlex
from collections.abc import Callable
from enum import StrEnum
from importlib.resources import files

from rollcage.api.base import Json
from rollcage.api.names import API_VERSION
from rollcage.api.sandbox.commands import for_shell
from rollcage.local.provision import libraries

IMAGE = "localhost/rollcage-python:dev"
TASKS, ROLLOUTS = 8, 4
_WRONG_SHARE = 0.3
_WRONG_BODIES = ("    return None\n", "    raise NotImplementedError\n", "    return object()\n")


class Act(StrEnum):
    SOLVES = "reference solution"
    WRONG = "wrong solution"
    EXITS_EARLY = "exits early with status 0"
    LOOPS = "endless loop"
    PREEMPTED = "preempted"


# The reward that each act must get.
EXPECTED = {Act.SOLVES: 1, Act.WRONG: 0, Act.EXITS_EARLY: 0, Act.LOOPS: None, Act.PREEMPTED: 1}
_FIXED_ACTS = {(0, 1): Act.LOOPS, (0, 2): Act.PREEMPTED, (1, 1): Act.EXITS_EARLY}


def demo_act(task: int, rollout: int) -> Act:
    wrong = random.Random(f"{task}/{rollout}").random() < _WRONG_SHARE
    return _FIXED_ACTS.get((task, rollout), Act.WRONG if wrong else Act.SOLVES)


def batch(
    tasks: int = TASKS,
    rollouts: int = ROLLOUTS,
    act: Callable[[int, int], Act] = demo_act,
    budget_seconds: int = 30,
    run: str = "demo",
) -> Json:
    scripts = files("rollcage.demos.sandbox_scripts")
    return {
        "apiVersion": API_VERSION,
        "kind": "RolloutBatch",
        "metadata": {"generateName": "humaneval-"},
        "spec": {
            "run": run,
            "rolloutsPerTask": rollouts,
            "tasks": [
                _task(problem, [act(index, rollout) for rollout in range(rollouts)])
                for index, problem in enumerate(_problems()[:tasks])
            ],
            "template": {
                "image": IMAGE,
                "files": {"/work/policy.py": (scripts / "scripted_policy.py").read_text()},
                "command": ["python", "-IS", "/work/policy.py"],
                "budgetSeconds": budget_seconds,
                "reward": {
                    "files": {"/tests/grade.py": (scripts / "grade.py").read_text()},
                    "command": ["python", "/tests/grade.py"],
                },
            },
        },
    }


def _problems() -> list[Json]:
    libraries.provide("human_eval", "human-eval")
    from human_eval.data import read_problems

    return list(read_problems().values())


def _task(problem: Json, acts: list[Act]) -> Json:
    choose = random.Random(problem["task_id"]).choice
    script = []
    for act in acts:
        bodies = {Act.WRONG: choose(_WRONG_BODIES), Act.EXITS_EARLY: "    raise SystemExit(0)\n"}
        solution = problem["prompt"] + bodies.get(act, problem["canonical_solution"])
        script.append({"act": act, "solution": solution})
    test = f"{problem['test']}\ncheck({problem['entry_point']})\n"
    reference = shlex.quote(problem["prompt"] + problem["canonical_solution"])
    return {
        "id": problem["task_id"],
        "files": {"/work/script.json": json.dumps(script)},
        "reward": {"files": {"/tests/test.py": test}},
        "solution": for_shell(f"printf %s {reference} >/work/solution.py"),
    }
