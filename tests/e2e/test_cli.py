"""The commands, as a user types them."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from rollcage.kube import kinds
from rollcage.local import layout, processes
from tests.support.bad_specs import batch_with
from tests.support.lab import command, manifest, sh

ROLLCAGE = (sys.executable, "-m", "rollcage")
EXAMPLE = layout.checkout() / "manifests/batch.yaml"
TASKS = layout.checkout() / "manifests/tasks"
COLUMNS = ("--map=files./work/question=question", "--map=reward.files./tests/answer=answer")


async def test_run_then_results(lab):
    assert "Mean reward: 0.5, over 4 episodes" in (await lab.rollcage("run", EXAMPLE)).stdout
    assert "has already run" in (await lab.rollcage("run", EXAMPLE)).stderr
    table = (await lab.rollcage("results", "guess")).stdout.splitlines()
    assert table[1].split() == ["zero", "0", "Completed", "-", "1", "yes", "0"]
    missing = await lab.rollcage("results", "nope", check=False)
    assert (missing.returncode, "no batch or episode 'nope'" in missing.stderr) == (1, True)
    assert "Did you mean guess?" in (await lab.rollcage("cancel", "gues", check=False)).stderr


async def test_release_takes_all_of_its_batches_or_none(lab):
    batch = await lab.batch(lab.sandbox("true", "true"), hold=True, run="First run")
    name = batch["metadata"]["name"]
    refused = await lab.rollcage("release", name, "First run", check=False)
    assert f"That is a run, which `rollcage report` takes. Its batches: {name}" in refused.stderr
    for is_held in (True, False):
        (done,) = json.loads((await lab.rollcage("release", name, "-o", "json")).stdout)
        assert (done["name"], done["released"]) == (name, is_held)
    (row,) = await lab.rows(batch)
    assert row["reward"] == 1
    assert "is an episode" in (await lab.rollcage("release", row["episode"], check=False)).stderr


async def test_tasks_from_a_spreadsheet_with_the_namespace_before_the_command(lab):
    saved = "\ufeff" + (TASKS / "sums.csv").read_text().replace("\n", "\r\n\r\n")
    ran = await command(
        *(*ROLLCAGE, "-n", lab.namespace, "run", TASKS / "arithmetic.yaml", "--tasks", "-"),
        *(*COLUMNS, "--budget", "2m", "--run", "r", "--step", "3", "-o", "json"),
        stdin=saved,
    )
    rows = [(row["task"], row["reward"], row["step"]) for row in json.loads(ran.stdout)]
    assert rows == [("1", 1, 3), ("2", 1, 3), ("3", 1, 3), ("4", 0, 3)]


async def test_the_summaries_say_what_was_cut(lab):
    batch = batch_with({"command": sh('[ "$ROLLCAGE_ROLLOUT" = 0 ] || sleep 3600')})
    ran = await lab.rollcage("run", "-", "--spares", "1", stdin=json.dumps(batch))
    shown = await lab.rollcage("results", "step")
    assert len(shown.stdout.splitlines()) == 3
    for summary in (ran.stdout, shown.stderr):
        assert re.search(r"  a: 1 cut (after [\d.]+ s|before starting); 1 kept", summary)


@pytest.mark.soak
@pytest.mark.parametrize("padding", [60, 2000], ids=["just under 1 MiB", "20 MiB"])
async def test_ten_thousand_tasks_are_accepted_and_start(lab, tmp_path, padding):
    tasks = "id,files.q\n" + "".join(f"{n},{n}{'.' * padding}\n" for n in range(10_000))
    check = {"command": sh('grep -q "^$ROLLCAGE_TASK_ID" q')}
    (tmp_path / "m.json").write_text(json.dumps(batch_with({"reward": check}, parallelism=4)))
    ran = await lab.rollcage("run", tmp_path / "m.json", "--tasks", "-", "--no-wait", stdin=tasks)
    assert ran.stdout == "rolloutbatch/step\n"
    [batch] = await lab.list(kinds.BATCH)
    batch = await lab.when(batch, lambda b: b["status"].get("rewarded", 0) >= 4, "under way")
    assert (batch["status"]["episodes"], batch["status"]["meanReward"]) == (10_000, 1)


async def test_run_reports_episodes_that_were_lost(lab):
    broken = EXAMPLE.read_text().replace("budgetSeconds: 60", "setup: [sh, -c, 'echo oh; false']")
    ran = await lab.rollcage("run", "-", stdin=broken, check=False)
    assert ran.returncode == 3
    assert "4 x StartFailed: setup failed (exit status 1): oh" in ran.stdout


async def test_run_reads_results_before_a_short_ttl_and_points_at_a_broken_grader(lab):
    batch = batch_with({"reward": {"command": ["sh", "/typo.sh"]}}, ttlSecondsAfterFinished=0)
    ran = await lab.rollcage("run", "-", stdin=json.dumps(batch))
    assert "Every graded episode scored 0" in ran.stdout
    assert "/typo.sh" in ran.stdout
    assert all(b["spec"]["ttlSecondsAfterFinished"] == 0 for b in await lab.list(kinds.BATCH))
    await lab.until_no(kinds.BATCH)


async def test_run_applies_nothing_if_a_part_is_refused(lab):
    await lab.apply(batch_with())
    parts = [manifest(kinds.CONFIG_MAP, "tests"), batch_with(rolloutsPerTask=2)]
    ran = await lab.rollcage("run", "-", stdin=yaml.safe_dump_all(parts), check=False)
    assert "spec.rolloutsPerTask" in ran.stderr
    assert await lab.kube.get(kinds.CONFIG_MAP, lab.namespace, "tests") is None


@pytest.mark.local
async def test_the_demo_on_a_cluster_that_is_already_up():
    before = processes.find_cluster()
    done = await command(*ROLLCAGE, "demo")
    shown, page = done.stdout, Path(done.stderr.rpartition("Wrote the report ")[2].strip())
    assert "HumanEval/0" in page.read_text()
    assert processes.find_cluster() == before
    assert "1 BudgetExceeded, left out; 1 Preempted, restarted and scored" in shown
    assert "Mean reward: 0.7419, over 31 episodes" in shown
    assert "Preemptions: 1, restarts: 1" in shown


@pytest.mark.local
async def test_the_local_cluster_has_no_route_out():
    routes = (await command(*ROLLCAGE, "local", "exec", "--", "ip", "route")).stdout
    assert layout.pod_range("node1") in routes
    assert "default" not in routes
