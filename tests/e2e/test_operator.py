"""The operator goes away, is replaced, reconfigured and uninstalled, with episodes in flight."""

import json
import signal

import pytest

from rollcage.kube import kinds
from rollcage.local import chart
from rollcage.views.pods import Pod
from tests.support import faults, operator
from tests.support.lab import HANG_ONCE, WAIT_FOR_GO, Lab, command, told, until

pytestmark = pytest.mark.disruptive

# Fails the episode if the policy or the grader runs a second time in one pod.
ONCE = f"echo ran >>/tmp/runs; {WAIT_FOR_GO}"
RAN_ONCE = "echo graded >>/tmp/runs; test $(wc -l </tmp/runs) = 2"


async def test_with_no_operator_the_kubelet_ends_pods_and_nobody_is_blamed(lab):
    survivor = await lab.episode(ONCE, RAN_ONCE, budgetSeconds=3600)
    evicted = await lab.episode(HANG_ONCE, "true", budgetSeconds=3600)
    lasting = [await lab.pod_in(episode) for episode in (survivor, evicted)]
    brief = {"budgetSeconds": 30, "reward": {"timeoutSeconds": 10}}
    first_only = '[ "$ROLLCAGE_ATTEMPT" != 0 ] || '
    endless = await lab.episode("sleep 3600", "true", **brief)
    in_time = await lab.episode(first_only + WAIT_FOR_GO.join(["{ ", "; }"]), "true", **brief)
    pods = [await lab.pod_in(episode) for episode in (endless, in_time)] + lasting

    async with operator.absent(lab.kube):
        await lab.touch(pods[1])
        await lab.touch(pods[2])
        await faults.evict(lab.kube, pods[3])
        for pod in pods[:2]:
            pod = await lab.when(pod, lambda p: Pod(p).terminal, "ended")
            assert pod["status"]["reason"] == "DeadlineExceeded"
        assert "no replica" in (await lab.rollcage("doctor", check=False)).stdout

    status = await lab.verdict(in_time)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 1, 1, 0)
    assert status["attempts"][0]["reason"] == "Unobserved"
    assert told(await lab.verdict(survivor)) == ("Completed", None, 1, 0)
    assert (await lab.verdict(evicted))["attempts"][0]["reason"] == "Evicted"
    await lab.pod_in(endless, attempt=1)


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


async def test_an_upgrade_during_a_batch_and_the_settings_that_it_brings(kube, lab):
    batch = await lab.batch(lab.sandbox(ONCE, RAN_ONCE), tasks=3)
    await lab.when(batch, lambda b: b["status"]["created"] == 3, "created")
    pods = [await lab.pod_in(episode) for episode in await lab.list(kinds.EPISODE)]
    nodes = await kube.list(
        kinds.NODE, None, labelSelector="!node-role.kubernetes.io/control-plane"
    )
    spot, on_demand = (node["metadata"]["name"] for node in nodes)
    no_handler = chart.runtime_class("no-handler", "absent")
    await command("kubectl", "apply", "-f", "-", stdin=json.dumps(no_handler))
    unserved = await Lab.open(kube)
    changes = {
        "namespaces": [lab.namespace],
        "sandbox": {
            "allowedRuntimeClasses": ["runc", "no-class", "no-handler"],
            "capacity": {
                "spot": {"nodeSelector": {"kubernetes.io/hostname": spot}},
                "onDemand": {"nodeSelector": {"kubernetes.io/hostname": on_demand}},
            },
        },
    }
    async with operator.upgraded(kube, changes):
        ignored = await unserved.episode("true")
        for pod in pods:
            await lab.touch(pod)
        assert [(r["reward"], r["restarts"]) for r in await lab.rows(batch)] == [(1, 0)] * 3

        for runtime in ("no-class", "no-handler", "not-allowed"):
            status = await lab.verdict(await lab.episode("true", runtimeClassName=runtime))
            assert told(status) == ("StartFailed", "RuntimeClassMissing", None, 0)
            assert {"no-handler": "absent"}.get(runtime, runtime) in status["message"]

        moving = await lab.episode(HANG_ONCE, capacity="SpotThenOnDemand")
        await faults.preempt(kube, await lab.pod_in(moving))
        assert [a["node"] for a in (await lab.verdict(moving))["attempts"]] == [spot, on_demand]

        assert "attempts" not in (await unserved.fresh(ignored))["status"]
        assert "does not serve" in (await unserved.rollcage("doctor", check=False)).stdout
    assert (await unserved.verdict(ignored))["outcome"] == "Completed"
    await unserved.close()
    await command("kubectl", "delete", "runtimeclass", "no-handler")


async def test_an_uninstall_leaves_nothing_stuck_and_loses_no_result(lab):
    done, unfinished = await lab.batch(lab.sandbox("true", "true")), await lab.episode(HANG_ONCE)
    deleted = await lab.batch(lab.sandbox("sleep 600"))
    await lab.verdict(done)
    await lab.pod_in(unfinished)
    values = await operator.installed_values()
    try:
        await command(*operator.HELM, "uninstall", chart.RELEASE)
        await lab.until_no(kinds.POD)
        await lab.kube.delete(deleted)

        async def only_two_left():
            return len(await lab.list(kinds.EPISODE)) == 2

        await until(only_two_left, "the deleted batch's episode to go")
        assert [row["reward"] for row in await lab.rows(done)] == [1]
    finally:
        await operator.install(values)
    assert told(await lab.verdict(unfinished)) == ("Completed", None, None, 1)
