"""Ways to stop, kill and reconfigure the operator that the chart installed."""

import contextlib
import json
import os
import signal
import tempfile
from pathlib import Path

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.local import chart, layout, processes
from rollcage.views.pods import Pod
from tests.support.lab import command, until

HELM = ("helm", "--namespace", chart.NAMESPACE)
CHART = layout.checkout() / "charts/rollcage"
_SELECTOR = f"{names.ROLE_LABEL}={names.OPERATOR_ROLE}"


async def pods(kube):
    found = await kube.list(kinds.POD, chart.NAMESPACE, labelSelector=_SELECTOR)
    return [pod for pod in found if not Pod(pod).terminal]


async def lease(kube):
    found = await kube.get(kinds.LEASE, chart.NAMESPACE, chart.RELEASE)
    return found["spec"] if found else {}


async def leader(kube):
    """The pod that renews the lease next, so one that is alive."""
    before = await lease(kube)

    async def renewed():
        current = await lease(kube)
        return current != before and current.get("holderIdentity")

    return await until(renewed, "a leader")


def send_signal(pod_name, number):
    """Signals that pod's process in the local cluster. False if it has none just now."""
    if pid := process_of(pod_name):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            return True
    return False


def process_of(pod_name, command="operator"):
    cluster = Path(f"/proc/{processes.require_cluster()}/ns/pid").readlink()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (
                f"HOSTNAME={pod_name}".encode() in (process / "environ").read_bytes().split(b"\0")
                and f"rollcage\0{command}".encode() in (process / "cmdline").read_bytes()
                and _descends_from(process, cluster)
            ):
                return int(process.name)
    return None


def _descends_from(process, pid_namespace):
    while process.name not in ("0", "1"):
        if (process / "ns/pid").readlink() == pid_namespace:
            return True
        process = Path("/proc") / (process / "stat").read_text().rpartition(")")[2].split()[1]
    return False


async def metrics(kube):
    path = kinds.POD.path(chart.NAMESPACE, await leader(kube)) + ":8080/proxy/metrics"
    return (await command("kubectl", "get", "--raw", path)).stdout


async def settled():
    await command("kubectl", "-n", chart.NAMESPACE, "rollout", "status", "deployment/rollcage")


@contextlib.asynccontextmanager
async def absent(kube):
    async def scale(replicas):
        deployment = await kube.get(kinds.DEPLOYMENT, chart.NAMESPACE, chart.RELEASE)
        await kube.merge(deployment, {"spec": {"replicas": replicas}})

    async def none_left():
        return not await pods(kube)

    await scale(0)
    try:
        await until(none_left, "the operator to be gone")
        yield
    finally:
        await scale(2)
        await settled()


async def installed_values():
    return json.loads((await command(*HELM, "get", "values", chart.RELEASE, "-o", "json")).stdout)


async def install(values, changes=None):
    with tempfile.NamedTemporaryFile("w") as base:
        json.dump(values, base)
        base.flush()
        await command(
            *(*HELM, "upgrade", "--install", chart.RELEASE, CHART, "--force-conflicts"),
            *("--values", base.name, "--values", "-", "--wait"),
            stdin=json.dumps(changes or {}),
        )


async def roll_out(kube, values, changes=None):
    """Upgrades the chart, and waits until no operator has the old settings."""

    async def template():
        deployment = await kube.get(kinds.DEPLOYMENT, chart.NAMESPACE, chart.RELEASE)
        return deployment["spec"]["template"]

    async def replaced():
        return not old & {pod["metadata"]["uid"] for pod in await pods(kube)}

    before, old = await template(), {pod["metadata"]["uid"] for pod in await pods(kube)}
    await install(values, changes)
    if await template() != before:
        await until(replaced, "the old operator to be gone")


@contextlib.asynccontextmanager
async def upgraded(kube, changes):
    values = await installed_values()
    await roll_out(kube, values, changes)
    try:
        yield
    finally:
        await roll_out(kube, values)


@contextlib.asynccontextmanager
async def stalled_gateway(kube):
    """Its process stands still. Gives a way to ask whether a large upload is stuck on it."""

    async def process():
        selector = f"{names.ROLE_LABEL}={names.GATEWAY_ROLE}"
        found = await kube.list(kinds.POD, chart.NAMESPACE, labelSelector=selector)
        return len(found) == 1 and process_of(found[0]["metadata"]["name"], "gateway")

    async def is_sent_to():
        sockets = map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
        own = (row for row in sockets if row[1].endswith(f":{names.GATEWAY_PORT:X}"))
        return any(int(row[4].partition(":")[2], 16) > 30_000 for row in own)

    os.kill(pid := await until(process, "the gateway"), signal.SIGSTOP)
    try:
        yield is_sent_to
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


async def one_gateway(kube):
    async def is_alone():
        selector = f"{names.ROLE_LABEL}={names.GATEWAY_ROLE}"
        return len(await kube.list(kinds.POD, chart.NAMESPACE, labelSelector=selector)) == 1

    await until(is_alone, "the old gateway to be gone")
