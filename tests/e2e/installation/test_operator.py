"""The operator is replaced, reconfigured and uninstalled, with episodes in flight."""

import json
import signal

import pytest

from rollcage.kube import kinds
from rollcage.local import chart
from tests.support import operator
from tests.support.lab import HANG_ONCE, WAIT_FOR_GO, Lab, command, told, until

pytestmark = pytest.mark.disruptive

# Fails the episode if the policy or the grader runs a second time in one pod.
ONCE = f"echo ran >>/tmp/runs; {WAIT_FOR_GO}"
RAN_ONCE = "echo graded >>/tmp/runs; test $(wc -l </tmp/runs) = 2"
# Each with the name that its message must have.
RUNTIMES_THAT_FAIL = {"no-class": "no-class", "no-handler": "absent", "not-allowed": "not-allowed"}


@pytest.mark.local
async def test_a_standby_takes_over_and_the_old_leader_steps_down(lab):
    episode = await lab.episode(ONCE, RAN_ONCE)
    pod, old = await lab.pod_in(episode), await operator.leader(lab.kube)

    async def restarts():
        replica = await lab.kube.get(kinds.POD, chart.NAMESPACE, old)
        return replica["status"]["containerStatuses"][0]["restartCount"]

    before = await restarts()
    assert operator.send_signal(old, signal.SIGSTOP)
    try:
        await lab.touch(pod)
        assert told(await lab.verdict(episode)) == ("Completed", None, 1, 0)
        assert await operator.leader(lab.kube) != old
    finally:
        operator.send_signal(old, signal.SIGCONT)

    async def has_exited():
        return await restarts() > before

    await until(has_exited, "the old leader to exit")


async def test_an_upgrade_during_a_batch_and_then_an_uninstall(kube, lab):
    """One test, since each change of the chart takes a rollout, and so does undoing it."""
    values, unserved = await operator.installed_values(), await Lab.open(kube)
    batch = await lab.batch(lab.sandbox(ONCE, RAN_ONCE), tasks=2)
    pods = [await lab.pod_in(episode) for episode in await lab.episodes(2)]
    unfinished = await lab.episode(HANG_ONCE)
    deleted = await lab.batch(lab.sandbox("sleep 600"))
    no_handler = chart.runtime_class("no-handler", "absent")
    await command("kubectl", "apply", "-f", "-", stdin=json.dumps(no_handler))
    classes = {"allowedRuntimeClasses": ["runc", "no-class", "no-handler"]}
    await lab.pod_in(unfinished)
    try:
        await operator.roll_out(kube, values, {"namespaces": [lab.namespace], "sandbox": classes})
        ignored = await unserved.episode("true")
        refused = {
            named: await lab.episode("true", runtimeClassName=runtime)
            for runtime, named in RUNTIMES_THAT_FAIL.items()
        }
        for pod in pods:
            await lab.touch(pod)
        assert [(r["reward"], r["restarts"]) for r in await lab.rows(batch)] == [(1, 0)] * 2
        for named, episode in refused.items():
            status = await lab.verdict(episode)
            assert told(status) == ("StartFailed", "RuntimeClassMissing", None, 0)
            assert named in status["message"]
        assert "attempts" not in (await unserved.fresh(ignored))["status"]
        assert "does not serve" in (await unserved.rollcage("doctor", check=False)).stdout

        await command(*operator.HELM, "uninstall", chart.RELEASE)
        await lab.until_no(kinds.POD)
        before = len(await lab.list(kinds.EPISODE))
        await kube.delete(deleted)
        await lab.episodes(before - 1)
        assert [row["reward"] for row in await lab.rows(batch)] == [1, 1]
    finally:
        await operator.install(values)
        await command("kubectl", "delete", "runtimeclass", "no-handler")
    assert told(await lab.verdict(unfinished)) == ("Completed", None, None, 1)
    assert (await unserved.verdict(ignored))["outcome"] == "Completed"
    await unserved.close()
