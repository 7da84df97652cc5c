"""The commands, as a user types them."""

import sys

import pytest

from rollcage.local import layout, processes
from tests.support.lab import command

ROLLCAGE = (sys.executable, "-m", "rollcage")
EXAMPLE = layout.checkout() / "manifests/batch.yaml"


async def test_run_then_results(lab):
    assert "Mean reward: 0.5, over 4 episodes" in (await lab.rollcage("run", EXAMPLE)).stdout
    assert "has already run" in (await lab.rollcage("run", EXAMPLE)).stderr
    table = (await lab.rollcage("results", "guess")).stdout.splitlines()
    assert table[2].split() == ["zero", "0", "Completed", "1", "yes", "0"]
    missing = await lab.rollcage("results", "nope", check=False)
    assert (missing.returncode, "no batch or episode 'nope'" in missing.stderr) == (1, True)


async def test_run_reports_episodes_that_were_lost(lab):
    broken = EXAMPLE.read_text().replace("budgetSeconds: 60", "setup: [sh, -c, 'echo oh; false']")
    ran = await lab.rollcage("run", "-", stdin=broken, check=False)
    assert ran.returncode == 3
    assert "4 x StartFailed: setup failed (exit status 1): oh" in ran.stdout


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
