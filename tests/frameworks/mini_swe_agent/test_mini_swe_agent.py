"""mini-swe-agent's own agent and runners, with its scripted model."""

import asyncio
import gc
import json
import sys

import pytest
import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

from rollcage import SandboxLost
from rollcage.kube import kinds
from tests.support.driven import (
    EAT_MEMORY,
    FRAGILE,
    RUNC,
    WAIT_FOR_EVICTION,
    evict_when_waiting,
    verdicts,
)
from tests.support.lab import BUSYBOX, PYTHON, command

ADAPTER = "rollcage.integrations.mini_swe_agent.RollcageEnvironment"
REPOSITORY = {
    "/testbed/area.py": "def area(width, height):\n    return width + height\n",
    "/testbed/test_area.py": (
        "import unittest\nfrom area import area\n\n"
        "class Test(unittest.TestCase):\n"
        "    def test_area(self):\n        self.assertEqual(area(3, 4), 12)\n"
    ),
}
RUN_TESTS, FIX = "python -B -m unittest", "sed -i 's/+/*/' area.py"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat area.py"
FIXED = "def area(width, height):\n    return width * height\n"


def replies(*commands):
    return [make_output("Next.", [{"command": line}], cost=0) for line in commands]


def write_config(folder, commands, **environment):
    model = {"model_class": "deterministic", "model_name": "scripted", "cost_per_call": 0}
    config = {"model": model | {"outputs": replies(*commands)}, "environment": environment}
    (folder / "rollcage.yaml").write_text(yaml.safe_dump(config))
    return folder / "rollcage.yaml"


def environment_in(lab, **config):
    ours = {"environment_class": ADAPTER, "namespace": lab.namespace}
    return get_environment(ours | {"image": PYTHON, "sandbox": RUNC} | config)


def agent_in(environment, *commands):
    model = DeterministicModel(outputs=replies(*commands))
    return DefaultAgent(model, environment, system_template="", instance_template="{{task}}")


async def test_mini_fixes_a_failing_test_under_gvisor(lab, tmp_path):
    config = write_config(
        tmp_path,
        [RUN_TESTS, FIX, RUN_TESTS, SUBMIT],
        image=PYTHON,
        cwd="/testbed",
        namespace=lab.namespace,
        sandbox={"files": REPOSITORY},
    )
    await command(
        *("mini", "-c", "mini.yaml", "-c", config, "--environment-class", ADAPTER, "--yolo"),
        *("--exit-immediately", "--task", "Fix the test.", "-o", tmp_path / "run.json"),
    )
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["info"]["exit_status"], run["info"]["submission"]) == ("Submitted", FIXED)
    seen = [m["extra"] for m in run["messages"] if "returncode" in m.get("extra", {})]
    assert [observation["returncode"] for observation in seen] == [1, 0, 0]
    assert "AssertionError: 7 != 12" in seen[0]["raw_output"]
    assert "Linux 4.4.0" in run["messages"][1]["content"]  # the sandbox's kernel, not this one's
    assert await verdicts(lab) == [("Completed", None)]


async def test_an_eviction_is_a_typed_error(lab):
    agent = agent_in(environment_in(lab), WAIT_FOR_EVICTION, SUBMIT)
    with pytest.raises(SandboxLost, match="Disrupted/Evicted") as caught:
        await asyncio.gather(asyncio.to_thread(agent.run), evict_when_waiting(lab))
    assert not caught.value.result.trainable
    assert agent.serialize()["info"]["exit_status"] == "SandboxLost"


async def test_a_model_that_kills_its_sandbox_has_failed(lab):
    agent = agent_in(environment_in(lab, sandbox=FRAGILE), EAT_MEMORY, SUBMIT)
    assert agent.run() == {"exit_status": "PolicyFailed", "submission": ""}
    assert agent.env.loss is None


async def test_commands(lab, monkeypatch, request):
    gc.disable()  # a dropped environment must end without a collection's help
    request.addfinalizer(gc.enable)
    monkeypatch.setenv("FORWARDED", "from here")
    environment = environment_in(lab, cwd="/new", env={"A": "é"}, forward_env=["FORWARDED"])
    done = environment.execute({"command": r"echo $PWD; echo $A >&2; echo -e $FORWARDED '\xff'"})
    assert done["output"] == "/new\né\nfrom here \ufffd\n"

    slow = environment.execute({"command": "echo so far; sleep 600"}, timeout=5)
    assert (slow["output"], slow["returncode"]) == ("so far\n", -1)
    assert "timed out after 5 seconds" in slow["exception_info"]
    for unusable in ("echo \0", "#" * (9 << 20), f"{SUBMIT}; false"):
        assert environment.execute({"command": unusable})["returncode"] != 0

    del environment
    assert await verdicts(lab) == [("Completed", None)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"run_args": ["--privileged"]}, "run_args"),
        ({"sandbox": {"command": "true"}}, "command cannot be set"),
        ({"sandbox": {"budget": 1}}, "budget"),
        ({"image": BUSYBOX}, "the image has no bash"),
    ],
)
async def test_what_rollcage_lacks_is_refused(lab, config, message):
    with pytest.raises(ValueError, match=message):
        environment_in(lab, **config)


async def test_the_swebench_runner_leaves_a_lost_instance_for_the_next_run(lab, tmp_path):
    (tmp_path / "data").mkdir()
    rows = [
        {"instance_id": name, "image_name": PYTHON, "problem_statement": "Fix."} for name in "ab"
    ]
    (tmp_path / "data/test.jsonl").write_text("\n".join(map(json.dumps, rows)))

    async def predictions(first_command):
        settings = {"namespace": lab.namespace, "sandbox": RUNC | {"files": REPOSITORY}}
        config = write_config(tmp_path, [first_command, FIX, SUBMIT], **settings)
        await command(
            *(sys.executable, "-m", "rollcage.integrations.mini_swe_bench", "--workers", 2),
            *("--subset", tmp_path / "data", "--split", "test", "-o", tmp_path / "out"),
            *("-c", "swebench.yaml", "-c", config),
        )
        stored = json.loads((tmp_path / "out/preds.json").read_text())
        return {name: prediction["model_patch"] for name, prediction in stored.items()}

    b_waits = f"[ $ROLLCAGE_TASK_ID = a ] || {{ {WAIT_FOR_EVICTION}; }}"
    first, _ = await asyncio.gather(predictions(b_waits), evict_when_waiting(lab))
    assert first == {"a": FIXED}
    assert await predictions("true") == {"a": FIXED, "b": FIXED}
    assert sorted(e["spec"]["taskId"] for e in await lab.list(kinds.EPISODE)) == ["a", "b", "b"]
