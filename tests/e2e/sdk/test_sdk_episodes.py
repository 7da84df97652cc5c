"""Trainers against the real cluster: its routes, roles and leases, and the real agent."""

import asyncio
import filecmp
import json
import re
import subprocess
import sys

import pytest

import rollcage
from rollcage.api import names
from rollcage.kube import kinds
from rollcage.local import chart, layout
from tests.support import faults, trainers
from tests.support.lab import command, patiently, told
from tests.support.trainers import SANDBOX

TRAINER = (sys.executable, "-m", "tests.support.trainers")
INSIDE = (sys.executable, "-m", "rollcage", "local", "exec", "--")
ANSWER = {"command": "cat /tmp/answer >$ROLLCAGE_REWARD_FILE", "range": [0, 100]}


async def trainer(*arguments, inside=False):
    return json.loads((await command(*INSIDE * inside, *TRAINER, *arguments)).stdout)


async def pod_of(lab, box):
    return await lab.kube.get(kinds.POD, lab.namespace, f"{box.name}-a{box.attempt}")


async def episode_named(lab, name):
    return await lab.kube.get(kinds.EPISODE, lab.namespace, name)


@pytest.mark.local
@pytest.mark.parametrize(
    ("tasks", "by_pod_ip"),
    [(1, True), *(pytest.param(16, each, marks=pytest.mark.soak) for each in (True, False))],
)
async def test_a_step_with_a_tenth_evicted_midway(lab, tasks, by_pod_ip):
    ran = await trainer("evicted_step", lab.namespace, tasks, inside=by_pod_ip)
    assert ran["direct"] is by_pod_ip
    assert sorted(ran["episodes"]) == sorted(
        [str(task), n, trainers.right_reward(task, n), True, int((task * 8 + n) % 10 == 0)]
        for task in range(tasks)
        for n in range(8)
    )
    await lab.until_no(kinds.POD)


@pytest.mark.local
async def test_1000_commands_over_connections_that_are_cut(lab):
    ran = await trainer("cut_connections", lab.namespace, 1000, inside=True)
    assert ran["lines"] == list(range(1000))
    assert ran["cuts"] > 300


@pytest.mark.parametrize("mebibytes", [128, pytest.param(1024, marks=pytest.mark.soak)])
async def test_a_large_file_is_streamed(lab, tmp_path, mebibytes):
    ran = await trainer("large_file", lab.namespace, "runc", tmp_path, mebibytes)
    print(ran)
    assert filecmp.cmp(tmp_path / "source", tmp_path / "copy", shallow=False)
    assert ran["client_grew_mib"] < 48
    assert ran["agent_peak_mib"] < 64 + ran["retained_mib"]


async def test_an_error_in_a_blocking_trainer_ends_the_step(lab):
    def train():
        def policy(box):
            box.exec("sleep 600" if box.rollout else "true")
            raise ZeroDivisionError

        with rollcage.Client(lab.namespace) as client:
            step = client.batch(["a"], rollouts_per_task=3, parallelism=2, reward=ANSWER, **SANDBOX)
            list(step.run(policy))

    with pytest.raises(ZeroDivisionError):
        await asyncio.to_thread(train)
    (batch,) = await lab.list(kinds.BATCH)
    assert (await lab.verdict(batch))["outcomes"] == {"Cancelled": 3}


async def test_a_killed_trainer_leaves_only_what_was_detached(lab):
    process = await asyncio.create_subprocess_exec(
        *TRAINER, "until_killed", lab.namespace, "8", stdout=subprocess.PIPE
    )
    try:
        owned, detached = json.loads(await process.stdout.readline())
    finally:
        process.kill()
    ran = await lab.rollcage("exec", "-i", detached, "--", "cat", "-", "/tmp/note", stdin="it was ")
    assert ran.stdout == "it was written\n"
    assert "it was written\n" in (await lab.rollcage("logs", detached)).stdout
    status = await lab.verdict(await episode_named(lab, owned))
    assert told(status) == ("Cancelled", "LeaseExpired", None, 0)
    async with lab.client() as client:
        assert (await (await client.attach(detached)).finish()).outcome == "Completed"


@pytest.mark.local
@pytest.mark.disruptive
async def test_an_outage_of_the_api_server_expires_nobody_and_is_no_reward(lab):
    async with lab.client(lease_seconds=6) as client, client.sandbox(**SANDBOX) as box:
        hurried = await client.sandbox(budget_seconds=7, on_budget_exceeded="Fail", **SANDBOX)
        await hurried.exec("true")
        await hurried.start("sleep 600")
        waiting = await box.start("until [ -e /tmp/go ]; do sleep .1; done; echo once")
        await box.exec("true")
        async with faults.api_outage(lab.kube):
            await asyncio.sleep(7)  # longer than the lease
        renewals = set()

        async def has_outlived_a_whole_term():
            renewals.update(found["spec"]["renewTime"] for found in await lab.list(kinds.LEASE))
            return len(renewals) > 8

        await patiently(has_outlived_a_whole_term, "renewals")
        await box.write_file("/tmp/go", "")
        assert (await waiting.wait()).stdout == b"once\n"
        assert (await box.finish()).outcome == "Completed"
        overrun = await hurried.finish()
        assert (overrun.reason, overrun.reward, overrun.trainable) == ("GatewayOutage", None, False)


async def as_role(lab, role, folder):
    """A kubeconfig with no right but that role's."""
    await lab.kubectl("create", "serviceaccount", role)
    binding = (f"--clusterrole={chart.RELEASE}-{role}", f"--serviceaccount={lab.namespace}:{role}")
    await lab.kubectl("create", "rolebinding", role, *binding)
    config = await lab.kubeconfig()
    config["users"][0]["user"] = {
        "token": (await lab.kubectl("create", "token", role)).stdout.strip()
    }
    (folder / role).write_text(json.dumps(config))
    return folder / role


async def test_a_trainer_can_exec_and_a_viewer_can_only_read(lab, tmp_path):
    trainer, viewer = [await as_role(lab, role, tmp_path) for role in ("trainer", "viewer")]
    async with lab.client(kubeconfig=trainer) as client, client.sandbox(**SANDBOX) as box:
        await box.exec("echo seen")
        async with lab.client(kubeconfig=viewer) as other:
            with pytest.raises(rollcage.AccessDenied, match="trainer role"):
                await (await other.attach(box.handle)).exec("true")
            with pytest.raises(rollcage.AccessDenied):
                await other.sandbox(**SANDBOX)
        await box.finish()
    await lab.stored(await episode_named(lab, box.name))
    assert (
        "$ echo seen\nseen\n"
        in (await lab.rollcage("logs", box.name, "--kubeconfig", viewer)).stdout
    )


async def test_a_token_opens_its_own_pod_and_no_other(lab):
    async def status(box, token_of):
        link = (await client._connection.agent(box._attempt._pod)).link
        other = (await client._connection.agent(token_of._attempt._pod)).link
        options = other._options(await other._login())
        async with link.session.get(link.base / "journal", **options) as through_gateway:
            # From inside, since no policy lets the API server's proxy in.
            headers = [f"--header={name}: {value}" for name, value in other.headers.items()]
            url = f"http://127.0.0.1:{names.AGENT_PORT}/v1/journal"
            said = await box.exec(["wget", "-S", "-O", "/dev/null", *headers, url])
            return through_gateway.status, int(re.search(rb"HTTP/1.1 (\d+)", said.stderr)[1])

    async with lab.client() as client:
        first, other = await asyncio.gather(
            client.sandbox(max_restarts=1, **SANDBOX), client.sandbox(**SANDBOX)
        )
        await faults.evict(lab.kube, await pod_of(lab, first))
        with pytest.raises(rollcage.SandboxLost, match="Evicted"):
            await first.exec("sleep 600")
        second = await client.attach(first.name)
        await second.exec("true")
        assert second.attempt == 1
        assert [await status(second, each) for each in (second, first, other)] == [
            (200, 200),
            (401, 401),
            (401, 401),
        ]


@pytest.mark.parametrize(
    "page",
    [
        "tutorial",
        "guides/trainers",
        "guides/checkpoints",
        pytest.param("guides/containers", marks=pytest.mark.soak),
        pytest.param("guides/harbor", marks=pytest.mark.soak),
        pytest.param("guides/stragglers", marks=pytest.mark.soak),
    ],
)
async def test_the_snippets_of_the_manual(lab, tmp_path, page):
    guide = (layout.checkout() / f"docs/{page}.md").read_text()
    snippets = [part.partition("```")[0] for part in guide.split("```python\n")[1:]]
    assert snippets
    (tmp_path / "examples").symlink_to(layout.checkout() / "examples")
    config = await lab.kubeconfig()
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    python = ("env", "-C", tmp_path, f"KUBECONFIG={tmp_path / 'kubeconfig'}", sys.executable)
    ran = await asyncio.gather(*(command(*python, "-W", "error", "-c", code) for code in snippets))
    assert [done.stderr for done in ran] == [""] * len(snippets)
