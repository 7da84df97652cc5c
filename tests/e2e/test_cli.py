"""The commands, as a user types them."""

import json
import sys

import pytest
import yaml

from rollcage.kube import kinds
from rollcage.local import layout, processes
from tests.support.bad_specs import batch_with
from tests.support.lab import command, manifest

ROLLCAGE = (sys.executable, "-m", "rollcage")
EXAMPLE = layout.checkout() / "manifests/batch.yaml"


async def test_run_then_results(lab):
    assert "Mean reward: 0.5, over 4 episodes" in (await lab.rollcage("run", EXAMPLE)).stdout
    assert "has already run" in (await lab.rollcage("run", EXAMPLE)).stderr
    table = (await lab.rollcage("results", "guess")).stdout.splitlines()
    assert table[1].split() == ["zero", "0", "Completed", "-", "1", "yes", "0"]
    missing = await lab.rollcage("results", "nope", check=False)
    assert (missing.returncode, "no batch or episode 'nope'" in missing.stderr) == (1, True)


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
    shown = (await command(*ROLLCAGE, "demo")).stdout
    assert processes.find_cluster() == before
    assert "1 BudgetExceeded, left out; 1 Preempted, restarted and scored" in shown
    assert "Mean reward: 0.7419, over 31 episodes" in shown
    assert "Preemptions: 1, restarts: 1" in shown


@pytest.mark.local
async def test_the_local_cluster_has_no_route_out():
    routes = (await command(*ROLLCAGE, "local", "exec", "--", "ip", "route")).stdout
    assert layout.pod_range("node1") in routes
    assert "default" not in routes
