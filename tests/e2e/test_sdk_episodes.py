"""Episodes and steps that a trainer drives: their verdicts, their losses and their leases."""

import asyncio
import filecmp
import io
import json
import subprocess
import sys

import pytest

import rollcage
from rollcage.kube import kinds
from rollcage.local import chart, layout
from tests.support import faults, trainers
from tests.support.lab import command, patiently, told, until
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
@pytest.mark.parametrize("by_pod_ip", [True, False])
@pytest.mark.parametrize("tasks", [1, pytest.param(16, marks=pytest.mark.soak)])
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


async def test_verdicts_of_lone_sandboxes(lab):
    async def scored():
        hidden = {"files": {"/tests/t": b"\xff"}}
        async with client.sandbox(reward=ANSWER | hidden, **SANDBOX) as box:
            assert (await box.exec("test -e /tests/t")).exit_code == 1
            await box.write_file("/tmp/answer", "0.25")
            result = await box.finish()
            assert (result.outcome, result.reward, result.trainable) == ("Completed", 0.25, True)
            assert await box.finish() == result
            with pytest.raises(rollcage.SandboxLost, match="Completed"):
                await box.exec("true")

    async def rewarded_by_its_trainer():
        async with client.sandbox(**SANDBOX) as box:
            assert (await box.finish(reward=-0.5)).reward == -0.5

    async def lost(act, outcome, reason, reward, **spec):
        async with client.sandbox(failure_reward=-1, **SANDBOX, **spec) as box:
            with pytest.raises(rollcage.SandboxLost) as raised:
                await asyncio.gather(box.exec("sleep 600"), act(box))
            assert (raised.value.outcome, raised.value.reason) == (outcome, reason)
            with pytest.raises(rollcage.SandboxLost, match=reason):
                await box.read_file("/etc/passwd")
            assert (await box.finish()).reward == reward

    async def evict(box):
        await faults.evict(lab.kube, await pod_of(lab, box))

    async def cancel(box):
        await lab.rollcage("cancel", box.name)

    async def left_unfinished():
        async with client.sandbox(reward={"command": "true"}, **SANDBOX) as box:
            episode = await episode_named(lab, box.name)
        assert told(await lab.verdict(episode)) == ("Cancelled", "Requested", None, 0)

    async def never_started():
        with pytest.raises(rollcage.StartFailed, match=r"SetupFailed.*oh"):
            await client.sandbox(setup="echo oh; false", **SANDBOX)

    async with lab.client() as client:
        await asyncio.gather(
            scored(),
            rewarded_by_its_trainer(),
            left_unfinished(),
            never_started(),
            lost(evict, "Disrupted", "Evicted", None),
            lost(cancel, "Cancelled", "Requested", None),
            lost(lambda box: box.exec("kill 1; sleep 9"), "PolicyFailed", "Crashed", -1),
            lost(lambda _: asyncio.sleep(0), *["BudgetExceeded"] * 2, None, budget_seconds=2),
        )
    await lab.until_no(kinds.POD, kinds.LEASE)


async def test_a_sandbox_says_that_it_waits_for_its_image(lab, caplog):
    async with lab.client() as client:
        spec = SANDBOX | {"image": "localhost/rollcage-absent:dev"}
        starting = asyncio.ensure_future(client.sandbox(**spec))
        await until(lambda: "waits for its image" in caplog.text, "a warning")
        starting.cancel()
    assert "rollcage-absent" in caplog.text


async def test_groups_come_as_they_are_whole_and_a_trainers_error_is_no_reward(lab):
    first_group_seen = asyncio.Event()

    async def policy(box):
        box.transcript.append(box.attempt)
        await box.write_file("/tmp/answer", str(box.rollout))
        if box.task == "slow":
            await first_group_seen.wait()
        if (box.task, box.rollout, box.attempt) == ("slow", 0, 0):
            await faults.evict(lab.kube, await pod_of(lab, box))
            await asyncio.Future()  # as if the model were slow: the rerun must not wait for it
        if (box.task, box.rollout) == ("slow", 1):
            raise KeyError("a bug")
        return box.task

    groups = []
    async with lab.client() as client:
        step = await client.batch(["slow", "quick"], rollouts_per_task=2, reward=ANSWER, **SANDBOX)
        async for group in step.run(policy, on_error="mask"):
            groups.append(group)
            first_group_seen.set()
    assert [(g.task, g.rewards, g.trainable) for g in groups] == [
        ("quick", [0, 1], [True, True]),
        ("slow", [0, None], [True, False]),
    ]
    rerun, failed = groups[1].results
    assert (rerun.value, rerun.transcript, rerun.restarts) == ("slow", [1], 1)
    assert (failed.outcome, type(failed.error)) == ("Cancelled", KeyError)


async def test_by_default_a_trainers_error_ends_the_step(lab):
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


async def test_a_step_whose_batch_is_deleted_still_ends(lab):
    async def policy(box):
        await lab.kube.delete((await lab.list(kinds.BATCH))[0])
        await box.exec("sleep 600")

    async with lab.client() as client:
        step = await client.batch(["a"], rollouts_per_task=40, parallelism=1, **SANDBOX)
        (group,) = [group async for group in step.run(policy)]
    assert [result.outcome for result in group.results] == ["Cancelled"] * 40


async def killable_trainer(lab, lease_seconds):
    process = await asyncio.create_subprocess_exec(
        *TRAINER, "until_killed", lab.namespace, str(lease_seconds), stdout=subprocess.PIPE
    )
    return process, json.loads(await process.stdout.readline())


async def test_a_killed_trainer_leaves_only_what_was_detached_or_adopted(lab):
    process, made = await killable_trainer(lab, 10)
    async with lab.client() as client:
        try:
            owned, detached = [await client.attach(handle) for handle in made["handles"][:2]]
            adopted = await client.attach(made["handles"][2], adopt=True)
            assert await owned.read_file("/tmp/note") == b"written\n"
        finally:
            process.kill()
        with pytest.raises(rollcage.SandboxLost, match="Cancelled/LeaseExpired"):
            await owned.exec("sleep 600")
        (row,) = await lab.rows(await lab.kube.get(kinds.BATCH, lab.namespace, made["step"]))
        assert (row["outcome"], row["reason"]) == ("Cancelled", "LeaseExpired")
        with pytest.raises(rollcage.SandboxLost, match="LeaseExpired"):
            await client.attach(made["handles"][0])

        ran = await lab.rollcage(
            "exec", "-i", detached.name, "--", "cat", "-", "/tmp/note", stdin="it was "
        )
        assert ran.stdout == "it was written\n"
        failed = await lab.rollcage(
            "exec", detached.name, "--", "sh", "-c", "echo hi; exit 9", check=False
        )
        assert failed.returncode == 9
        assert "hi\n" in (await lab.rollcage("logs", detached.name)).stdout
        assert [(await box.finish()).outcome for box in (detached, adopted)] == ["Completed"] * 2


async def test_what_was_adopted_or_had_finished_outlives_its_client_and_its_ttl(lab):
    async with lab.client() as adopter:
        async with lab.client() as first, first.sandbox(command="sleep 600", **SANDBOX) as box:
            assert (await box.exec("cat", stdin=io.StringIO("text"))).stdout == b"text"
            adopted = await adopter.attach(box.handle, adopt=True)
        spec = {"command": "true", "reward": {"command": "true"}, "ttl_seconds_after_finished": 0}
        step = await adopter.batch(["a"], **SANDBOX, **spec)
        await lab.until_no(kinds.BATCH)
        assert [group.rewards async for group in step.run()] == [[1]]
        assert (await adopted.exec("true")).exit_code == 0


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
        options = await other.options()
        async with link.session.get(link.base / "journal", **options) as through_gateway:
            pod = kinds.POD.path(lab.namespace, box._attempt._pod["pod"])
            url = f"{lab.kube.credentials.url}{pod}:7707/proxy/v1/journal"
            async with link.session.get(url, **options) as at_the_agent:
                return through_gateway.status, at_the_agent.status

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
        pytest.param("guides/stragglers", marks=pytest.mark.soak),
        pytest.param("guides/checkpoints", marks=pytest.mark.soak),
    ],
)
async def test_the_snippets_of_the_manual(lab, tmp_path, page):
    guide = (layout.checkout() / f"docs/{page}.md").read_text()
    snippets = [part.partition("```")[0] for part in guide.split("```python\n")[1:]]
    assert len(snippets) >= 2
    config = await lab.kubeconfig()
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    python = ("env", "-C", tmp_path, f"KUBECONFIG={tmp_path / 'kubeconfig'}", sys.executable)
    ran = await asyncio.gather(*(command(*python, "-W", "error", "-c", code) for code in snippets))
    assert [done.stderr for done in ran] == [""] * len(snippets)
