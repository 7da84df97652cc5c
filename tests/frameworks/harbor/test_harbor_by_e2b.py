"""Harbor's own E2B environment and its Terminus agent, with no code of Rollcage's in Harbor."""

import asyncio
import json

from harbor.models.trial.result import TrialResult

from tests.frameworks.harbor.test_harbor import write_task
from tests.support.driven import WAIT_FOR_EVICTION, evict_when_waiting, verdicts
from tests.support.e2b import scripted_model, variables
from tests.support.images import load_debian
from tests.support.lab import command

IMAGE = "localhost/rollcage-tmux:dev"
LINES = {
    "Multiply": "echo $(( $(cat /number) * 6 )) >/logs/artifacts/answer",
    "Wait": WAIT_FOR_EVICTION,
    "Eat": "tail /dev/zero; sleep 600",
}


def reply_to(messages):
    line = next(line for word, line in LINES.items() if f"{word} now" in messages[0]["content"])
    is_first = len(messages) == 1
    commands = [{"keystrokes": f"{line}\n", "duration": 2}] if is_first or "sleep" in line else []
    return {
        "content": json.dumps(
            {"analysis": "", "plan": "", "commands": commands, "task_complete": not commands}
        )
    }


async def test_a_job_scores_one_trial_and_gives_the_evicted_one_no_reward(
    lab, tmp_path, monkeypatch
):
    await load_debian(tmp_path, IMAGE, "tmux")
    for word in LINES:
        files = {
            "instruction.md": f"{word} now.",
            "environment/Dockerfile": f"FROM {IMAGE}\nCOPY number /\nWORKDIR /app\n",
        }
        write_task(tmp_path / "tasks", environment="memory_mb = 2000", files=files).rename(
            tmp_path / "tasks" / word
        )
    for name, value in (await variables(lab) | {"OPENAI_API_KEY": "none"}).items():
        monkeypatch.setenv(name, value)
    run = asyncio.create_task(
        command(
            *(
                "harbor",
                "run",
                "--path",
                tmp_path / "tasks",
                "--jobs-dir",
                tmp_path / "jobs",
                "--quiet",
            ),
            *("--env", "e2b", "--agent", "terminus-2", "--model", "openai/scripted"),
            *(
                "--ak",
                f"api_base={scripted_model(reply_to)}",
                "--ak",
                "record_terminal_session=false",
            ),
        )
    )
    await asyncio.gather(run, evict_when_waiting(lab, seconds=600))
    found = map(
        TrialResult.model_validate_json,
        (p.read_text() for p in tmp_path.glob("jobs/*/*/result.json")),
    )
    results = {result.task_name: result for result in found}
    assert results["Multiply"].verifier_result.rewards == {"reward": 1}
    assert (results["Wait"].reward_valid, results["Wait"].verifier_result) == (False, None)
    assert "Disrupted/Evicted" in results["Wait"].exception_info.exception_message
    assert not results["Eat"].reward_valid
    assert "PolicyFailed" in results["Eat"].exception_info.exception_message
    outcomes = [outcome for outcome, _ in await verdicts(lab)]
    assert (outcomes.count("Disrupted"), outcomes.count("PolicyFailed")) == (1, 1)
    job = json.loads(next(tmp_path.glob("jobs/*/result.json")).read_text())
    assert [stats["metrics"] for stats in job["stats"]["evals"].values()] == [[{"mean": 1.0}]]
