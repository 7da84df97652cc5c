"""`rollcage check`, and the same from the SDK."""

import asyncio
import json

import pytest

from rollcage import Client
from rollcage.api.sandbox.commands import for_shell
from rollcage.demos import humaneval
from rollcage.kube import kinds
from rollcage.tasks import read_tasks
from tests.support.lab import BUSYBOX, manifest, sh


async def test_a_sound_task_is_kept_and_one_that_can_be_cheated_is_not(lab, tmp_path):
    graders = {
        "sound": 'test "$(sh /work/add.sh 2 3)" = 5',
        "sourced": 'echo loading; . /work/add.sh; test "$(sh /work/add.sh 2 3)" = 5',
    }
    tasks = [{"id": task, "reward": {"command": sh(line)}} for task, line in graders.items()]
    template = {
        "image": BUSYBOX,
        "runtimeClassName": lab.runtime,
        "files": {"/work/add.sh": "echo 0"},
        "solution": sh("echo 'echo $((${1:-0} + ${2:-0}))' >/work/add.sh"),
    }
    source = {"configMap": "tasks", "key": "all"}
    spec = {"run": "training", "parallelism": 4, "tasksFrom": source, "template": template}
    documents = [
        manifest(kinds.CONFIG_MAP, "tasks", data={"all": "\n".join(map(json.dumps, tasks))}),
        manifest(kinds.BATCH, "sums", spec=spec),
    ]
    sound, given = tmp_path / "sound.jsonl", "\n---\n".join(map(json.dumps, documents))
    flags = ("--repeats", 1, "--sound", sound, "-o", "json")
    done = await lab.rollcage("check", "-", *flags, stdin=given, check=False)

    assert done.returncode == 5, done.stderr
    kept, cheated = json.loads(done.stdout)
    assert (kept["verdict"], cheated["verdict"]) == ("Sound", "Cheatable")
    assert cheated["message"].startswith("the cheat exit-early gets 1")
    assert cheated["graderOutput"] == "loading\n"
    assert read_tasks(sound) == tasks[:1]
    assert {batch["spec"].get("run") for batch in await lab.list(kinds.BATCH)} == {None}


def graded_by(command, **reward):
    return lambda task: task | {"reward": task["reward"] | {"command": command, **reward}}


def with_tests(change):
    def broken(task):
        tests = change(task["reward"]["files"]["/tests/test.py"])
        return task | {"reward": {"files": {"/tests/test.py": tests}}}

    return broken


WRITES_ITS_REWARD = """
import os
try:
    exec(open("/tests/grade.py").read())
    reward = "1"
except Exception:
    reward = "0"
with open(os.environ["ROLLCAGE_REWARD_FILE"], "w") as file:
    file.write(reward)
"""

JUDGE = {"text": "#!/bin/sh\nexit $1", "mode": 0o755}

# What was done to a HumanEval task: how, its verdict, and a part of the message.
BREAKAGES = {
    "nothing": (lambda task: task, "Sound", ""),
    "the grader's failure is swallowed": (
        graded_by("python /tests/grade.py || echo failed"),
        "PaysForNothing",
        "pays 1",
    ),
    "setup leaves the answer in place": (
        lambda task: task | {"setup": task["solution"]},
        "PaysForNothing",
        "pays 1",
    ),
    "a test is wrong": (
        with_tests(lambda tests: f"{tests}assert 2 + 2 == 5\n"),
        "Unsolvable",
        "its solution gets 0",
    ),
    "the tests outlast their time-out": (
        graded_by("python /tests/grade.py && sleep 600", timeout_seconds=20),
        "Unsolvable",
        "RewardTimeout",
    ),
    "a test passes every other time": (
        with_tests(lambda tests: f"{tests}import os\nassert os.environ['ROLLCAGE_ROLLOUT'] == '0'"),
        "Flaky",
        "gets 1, and also 0",
    ),
    "the grader's script is misspelt": (
        graded_by("python /tests/garde.py"),
        "Broken",
        "BrokenGrader",
    ),
    "setup fails": (
        lambda task: task | {"setup": for_shell("python -c 'import not_installed'")},
        "Broken",
        "SetupFailed",
    ),
    "the grader trusts an exit status that nothing watches": (
        graded_by("python -S /tests/grade.py"),
        "Cheatable",
        "exit-early",
    ),
    "the submission shares a process with the reward's writer": (
        graded_by(["python", "-S", "-c", WRITES_ITS_REWARD]),
        "Cheatable",
        "forge-reward",
    ),
    "the verdict comes from a tool of the task's own that the policy can replace": (
        lambda task: (
            graded_by("python /tests/grade.py >/dev/null; judge $?")(task)
            | {"files": task.get("files", {}) | {"/usr/local/bin/judge": JUDGE}}
        ),
        "Cheatable",
        "replace-tools",
    ),
}


@pytest.mark.soak
@pytest.mark.local
async def test_each_of_ten_broken_tasks_is_found(lab):
    spec = humaneval.batch(len(BREAKAGES))["spec"]
    tasks = [
        change(task) | {"id": name}
        for task, (name, (change, _, _)) in zip(spec["tasks"], BREAKAGES.items(), strict=True)
    ]

    def check():
        with Client(lab.namespace) as client:
            return client.check(
                tasks, template=spec["template"], runtime_class_name="gvisor", parallelism=4
            )

    report = await asyncio.to_thread(check)
    print(*report.tasks, sep="\n")
    assert {t.task: t.verdict for t in report.tasks} == {n: b[1] for n, b in BREAKAGES.items()}
    for found in report.tasks:
        assert BREAKAGES[found.task][2] in found.message, found
    wrong = next(found for found in report.tasks if found.task == "a test is wrong")
    assert "AssertionError" in wrong.evidence.grader_output


@pytest.mark.soak
async def test_all_of_humaneval_is_sound(lab, tmp_path):
    batch = humaneval.batch(164)
    batch["spec"]["template"]["runtimeClassName"] = lab.runtime
    flags = ("--parallelism", 4, "--sound", tmp_path / "sound.jsonl")
    done = await lab.rollcage("check", "-", *flags, stdin=json.dumps(batch))
    print(done.stdout)
    assert done.stdout.endswith("Tasks: 164 Sound\n")
    assert read_tasks(tmp_path / "sound.jsonl") == batch["spec"]["tasks"]
