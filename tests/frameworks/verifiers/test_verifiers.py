"""verifiers' own E2B runtime and its bash harness, with no code of Rollcage's in verifiers."""

import asyncio
import json
import os
import sys
from pathlib import Path

from rollcage.local import layout
from tests.support.driven import evict_when_waiting, verdicts
from tests.support.e2b import variables
from tests.support.images import load_debian
from tests.support.lab import command

HERE = Path(__file__).parent
IMAGE = "localhost/rollcage-uv:dev"
# What the harness installs in each sandbox. This cluster has no internet, so its image has them.
PACKAGES = ("uv", "openai", "mcp==2.0.0", "httpx", "httpx2", "tenacity", "certifi")
OFFLINE = (
    "PIP_NO_INDEX=1",
    "PIP_FIND_LINKS=/wheels",
    "PIP_BREAK_SYSTEM_PACKAGES=1",
    "UV_FIND_LINKS=/wheels",
    "UV_DEFAULT_INDEX=file:///opt",
)
PORT = 8123


async def test_an_evaluation_scores_its_rollouts_and_marks_the_evicted_one(
    lab, tmp_path, monkeypatch
):
    await command(
        sys.executable, "-m", "pip", "download", "-d", tmp_path / "files/wheels", *PACKAGES
    )
    await load_debian(tmp_path, IMAGE, "python3,python3-pip", tmp_path / "files", OFFLINE)
    inside = f"http://{layout.node_ip(layout.NODES[0])}:{layout.E2B_NODE_PORT}"
    env = await variables(lab) | {
        "E2B_API_URL": inside,
        "E2B_SANDBOX_URL": inside,
        "MODEL_KEY": "none",
    }
    env["PYTHONPATH"] = os.pathsep.join(map(str, (HERE, layout.checkout())))
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "eval.toml").write_text(f"""
        push = false
        output_dir = "{tmp_path}/output"
        client.api_key_var = "MODEL_KEY"
        [env]
        taskset.id = "shell_tasks"
        agent.harness.id = "bash"
        agent.runtime = {{type = "e2b", image = "{IMAGE}", allow = []}}
        interception.type = "server"
        [env.interception.tunnel]
        type = "custom"
        url = "http://{layout.CONTROL_PLANE_IP}:{PORT}"
        port = {PORT}
    """)
    in_cluster = (sys.executable, "-m", "rollcage", "local", "exec", "--")
    run = command(
        *in_cluster, sys.executable, HERE / "evaluate.py", "@", tmp_path / "eval.toml", "--no-rich"
    )
    await asyncio.gather(run, evict_when_waiting(lab, seconds=600))
    lines = next(tmp_path.glob("output/**/traces.jsonl")).read_text().splitlines()
    traces = (json.loads(line)["traces"][0] for line in lines)
    right, wrong, evicted, greedy = sorted(traces, key=lambda each: each["task"]["data"]["idx"])
    assert [each["rewards"]["is_right"]["score"] for each in (right, wrong)] == [1, 0]
    assert [each["ok"] for each in (right, wrong, evicted, greedy)] == [True, True, False, False]
    assert (evicted["rewards"], evicted["stop_condition"]) == ({}, "sandbox_error")
    assert "Disrupted/Evicted" in evicted["errors"][0]["message"]
    assert not greedy["rewards"] and "PolicyFailed" in greedy["errors"][0]["message"]
    outcomes = sorted(outcome for outcome, _ in await verdicts(lab))
    assert outcomes == ["Completed", "Completed", "Disrupted", "PolicyFailed"]
