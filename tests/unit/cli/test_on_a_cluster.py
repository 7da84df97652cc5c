"""The commands that run, show and steer batches, as a user types them."""

import csv
import json
import re

import pytest
import yaml
from aiohttp import web

from rollcage.api import names
from rollcage.api.resources.crd import RESOURCES
from rollcage.api.settings import SETTINGS_VARIABLE
from rollcage.kube import kinds
from rollcage.kube.client import ApiError
from rollcage.local import layout
from tests.support.lab import manifest, sh
from tests.support.sim import cli, simulated

TASKS = layout.checkout() / "manifests/tasks"
COLUMNS = ("--map=files./work/question=question", "--map=reward.files./tests/answer=answer")


def batch_with(template=None, **spec):
    template = {"image": "i", "command": ["true"], **(template or {})}
    return manifest(kinds.BATCH, "step", spec={"tasks": [{"id": "a"}], "template": template} | spec)


def run(sim, batch, *options, **more):
    return sim.rollcage("run", "-", *options, stdin=json.dumps(batch), **more)


@simulated
async def test_run_then_results(sim):
    batch = batch_with({"reward": {"command": sh("test $ROLLCAGE_ROLLOUT = 0")}}, rolloutsPerTask=2)
    assert "Mean reward: 0.5, over 2 episodes" in (await run(sim, batch)).stdout
    assert "has already run" in (await run(sim, batch)).stderr
    table = (await sim.rollcage("results", "step")).stdout.splitlines()
    assert table[1].split() == ["a", "0", "Completed", "-", "1", "yes", "0"]
    missing = await sim.rollcage("results", "nope", check=False)
    assert (missing.returncode, "no run, batch or episode 'nope'" in missing.stderr) == (1, True)
    assert "Did you mean step?" in (await sim.rollcage("cancel", "stp", check=False)).stderr


@simulated
async def test_release_takes_all_of_its_batches_or_none(sim):
    batch = await sim.batch(sim.sandbox("true", "true"), hold=True, run="First run")
    name = batch["metadata"]["name"]
    refused = await sim.rollcage("release", name, "First run", check=False)
    assert f"That is a run, which `rollcage report` takes. Its batches: {name}" in refused.stderr
    for is_held in (True, False):
        (done,) = json.loads((await sim.rollcage("release", name, "-o", "json")).stdout)
        assert (done["name"], done["released"]) == (name, is_held)
    (row,) = await sim.rows(batch)
    assert row["reward"] == 1
    assert "is an episode" in (await sim.rollcage("release", row["episode"], check=False)).stderr


@simulated
async def test_tasks_from_a_spreadsheet_with_the_namespace_before_the_command(sim):
    saved = "\ufeff" + (TASKS / "sums.csv").read_text().replace("\n", "\r\n\r\n")
    ran = await cli.rollcage(
        *("-n", "other", "run", TASKS / "arithmetic.yaml", "--tasks", "-", *COLUMNS),
        *("--budget", "2m", "--run", "r", "--step", "3", "-o", "json"),
        stdin=saved,
    )
    assert [(row["task"], row["step"]) for row in json.loads(ran.stdout)] == [
        (n, 3) for n in "1234"
    ]
    policies = [command for command in sim.commands if command.id == "policy"]
    given = {policy.sandbox.read("/work/question")[0].decode() for policy in policies}
    assert given == {row["question"] for row in csv.DictReader(saved[1:].splitlines())}
    for policy in policies:
        assert policy.sandbox.pod["metadata"]["namespace"] == "other"
        assert policy.spec.timeout_seconds == 120


@simulated
async def test_the_summaries_say_what_was_cut(sim):
    batch = batch_with({"command": sh("sleep 2; if $ROLLCAGE_ROLLOUT = 1 sleep 3600")})
    ran = await run(sim, batch, "--spares", "1")
    shown = await sim.rollcage("results", "step")
    assert len(shown.stdout.splitlines()) == 3
    for summary in (ran.stdout, shown.stderr):
        assert re.search(r"  a: 1 cut after 2[\d.]* s; 1 kept", summary)


@simulated
async def test_run_reports_episodes_that_were_lost(sim):
    batch = batch_with({"setup": sh("echo oh; false")}, rolloutsPerTask=4)
    ran = await run(sim, batch, check=False)
    assert ran.returncode == 3
    assert "4 x StartFailed: setup failed (exit status 1): oh" in ran.stdout


@simulated
async def test_run_reads_results_before_a_short_ttl_and_points_at_a_broken_grader(sim):
    ran = await run(sim, batch_with({"reward": {"command": sh("typo")}}, ttlSecondsAfterFinished=0))
    assert "Every graded episode scored 0" in ran.stdout
    assert "typo: not found" in ran.stdout
    assert all(b["spec"]["ttlSecondsAfterFinished"] == 0 for b in await sim.list(kinds.BATCH))
    await sim.until_no(kinds.BATCH)


@simulated
async def test_run_applies_nothing_if_a_part_is_refused(sim):
    def admit(obj):
        if obj["kind"] == kinds.BATCH.name:
            raise ApiError(422, "Invalid", "spec.rolloutsPerTask: refused")

    sim.objects.admission.append(admit)
    parts = [manifest(kinds.CONFIG_MAP, "tests"), batch_with()]
    ran = await sim.rollcage("run", "-", stdin=yaml.safe_dump_all(parts), check=False)
    assert (ran.returncode, "spec.rolloutsPerTask" in ran.stderr) == (1, True)
    assert await sim.list(kinds.CONFIG_MAP) == []


@simulated
async def test_exec_passes_input_output_and_status_on(sim):
    async with sim.client() as client, client.sandbox(image="i") as box:

        def execute(script, *options, **more):
            return sim.rollcage("exec", box.name, *options, "--", *sh(script), check=False, **more)

        assert (await execute("cat; echo on", "-i", stdin="passed ")).stdout == "passed on\n"
        failed = await execute("echo oh >&2; exit 9")
        assert (failed.returncode, failed.stderr) == (9, "oh\n")
        assert (await execute("sleep 9", "--timeout", "1s")).returncode == 124


@pytest.mark.parametrize(("ready", "said"), [(0, "no replica is ready"), (2, "no replica leads")])
@simulated
async def test_the_doctor_finds_that_no_operator_is_at_work(sim, ready, said):
    async def discovery(request, handler):
        if request.path == f"/apis/{names.API_VERSION}":
            return web.json_response({"resources": [{"kind": kind} for kind in RESOURCES]})
        return await handler(request)

    sim.world.network.middlewares.append(discovery)
    env = [{"name": SETTINGS_VARIABLE, "value": json.dumps(sim.world.settings.to_json())}]
    spec = {"replicas": 2, "template": {"spec": {"containers": [{"env": env}]}}}
    deployment = manifest(kinds.DEPLOYMENT, spec=spec, status={"readyReplicas": ready})
    await sim.create(deployment, {names.ROLE_LABEL: names.OPERATOR_ROLE})
    done = await sim.rollcage("doctor", check=False)
    assert (done.returncode, said in done.stdout) == (1, True)


@simulated
async def test_no_key_is_made_while_e2bs_api_is_off(sim):
    refused = await sim.rollcage("e2b", "env", check=False)
    assert (refused.returncode, refused.stdout) == (1, "") and "e2b.url" in refused.stderr
    assert (await sim.rollcage("e2b", "keys")).stdout == ""
    assert "no key old" in (await sim.rollcage("e2b", "revoke", "old", check=False)).stderr
