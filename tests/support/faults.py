"""Real disruptions. Nothing here writes a status or a condition by hand."""

import asyncio
import contextlib
import json
import os
import signal
from pathlib import Path

from rollcage.api import names
from rollcage.demos import preemption
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.local import chart, cluster, layout, processes
from rollcage.views.fields import condition, is_deleting
from rollcage.views.pods import Pod
from tests.support.lab import BUSYBOX, command, manifest, patiently, until

_TAINT = "rollcage.test/fault"


async def preempt(kube, pod):
    urgent = preemption.preemptor(pod)
    urgent["metadata"]["name"] = f"urgent-{pod['metadata']['uid']}"

    async def create():
        await kube.apply(preemption.PRIORITY_CLASS)  # admission hears of it a moment later
        return await kube.apply(urgent)

    async def is_going():
        current = await kube.get(kinds.POD, *key_of(pod))
        return current is None or is_deleting(current)

    async def remove():
        await kube.delete(created)
        return True

    created = await patiently(create, "an urgent pod")
    await patiently(is_going, f"{key_of(pod)[1]} to be preempted")
    await patiently(remove, "the urgent pod to go")


async def evict(kube, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key_of(pod)[1]}}
    await kube.request("POST", kinds.POD.path(*key_of(pod), "eviction"), eviction)


async def delete(kube, pod):
    await kube.delete(pod)


async def force_delete(kube, pod):
    await kube.delete(pod, gracePeriodSeconds=0)


async def bind(kube, pod, node):
    """As a scheduler would. The kubelet rejects a pod that does not fit."""
    target = {"kind": "Node", "name": node}
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": key_of(pod)[1]}}
    await kube.request(
        "POST", kinds.POD.path(*key_of(pod), "binding"), binding | {"target": target}
    )


# Each with the reason that its attempt must record.
POD_FAULTS = {
    "preemption": (preempt, "Preempted"),
    "eviction": (evict, "Evicted"),
    "deletion": (delete, "PodDeleted"),
    "forced deletion": (force_delete, "PodDeleted"),
}


@contextlib.asynccontextmanager
async def cordoned(kube, node):
    """The scheduler's view of nodes can lag, so this waits until it refuses the node."""
    await command("kubectl", "cordon", node)
    try:
        await until(lambda: _is_refused_as_cordoned(kube, node), f"the cordon of {node} to be seen")
        yield
    finally:
        await command("kubectl", "uncordon", node)


async def _is_refused_as_cordoned(kube, node):
    """Asks with a pod that fits no node, so it is refused for one cause or the other."""
    only_there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only_there]}
    }
    container = {"name": "probe", "image": BUSYBOX, "resources": {"requests": {"cpu": "1M"}}}
    spec = {"affinity": {"nodeAffinity": required}, "containers": [container]}
    metadata = {"generateName": "probe-", "namespace": "default"}
    probe = await kube.create(manifest(kinds.POD, spec=spec) | {"metadata": metadata})

    async def refusal():
        return condition(await kube.get(kinds.POD, *key_of(probe)), "PodScheduled").get("message")

    try:
        return "were unschedulable" in await until(refusal, "the scheduler to refuse a pod")
    finally:
        await kube.delete(probe)


@contextlib.asynccontextmanager
async def drained(kube, node):
    async with cordoned(kube, node):
        sandboxes = f"--pod-selector={names.ROLE_LABEL}={names.SANDBOX_ROLE}"
        await command("kubectl", "drain", node, sandboxes, "--delete-emptydir-data")
        yield


@contextlib.asynccontextmanager
async def tainted(kube, node):
    await command("kubectl", "taint", "node", node, f"{_TAINT}:NoExecute")
    try:
        yield
    finally:
        await command("kubectl", "taint", "node", node, f"{_TAINT}-")


@contextlib.asynccontextmanager
async def under_memory_pressure(kube, node):
    """The kubelet's threshold is raised above the node's memory, so it evicts every pod."""
    override = layout.kubelet_overrides(node) / "pressure.conf"
    identity = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    # A soft threshold, since a hard one also takes the memory out of what the node offers.
    threshold = {
        "evictionSoft": {"memory.available": "1Pi"},
        "evictionSoftGracePeriod": {"memory.available": "1s"},
        "evictionMaxPodGracePeriod": 1,
    }
    override.write_text(json.dumps(identity | threshold))
    try:
        await restart(f"{node}-kubelet")
        yield
    finally:
        override.unlink()
        await restart(f"{node}-kubelet")
        await until_healthy(kube, node)


@contextlib.asynccontextmanager
async def dead(kube, node):
    try:
        async with stopped(node):
            yield
    finally:
        await until_healthy(kube, node)


@contextlib.asynccontextmanager
async def shut_down(kube, node, pods):
    """As systemd does it: SIGTERM to each process of the pods, while the kubelet still reports."""

    async def have_ended():
        return all([Pod(await kube.get(kinds.POD, *key_of(pod))).terminal for pod in pods])

    uids = [pod["metadata"]["uid"] for pod in pods]
    for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda path: int(path.name)):
        with contextlib.suppress(OSError):
            if any(uid in (process / "cgroup").read_text() for uid in uids):
                os.kill(int(process.name), signal.SIGTERM)
    await until(have_ended, "the kubelet to report the pods' ends")
    async with dead(kube, node):
        yield


@contextlib.asynccontextmanager
async def deleted(kube, node):
    """As when a cloud takes a spot machine back."""
    async with dead(kube, node):
        await command("kubectl", "delete", "node", node)
        yield


NODE_FAULTS = {
    "drain": (drained, "Evicted"),
    "NoExecute taint": (tainted, "Evicted"),
    "node pressure": (under_memory_pressure, "Evicted"),
    "node deletion": (deleted, "NodeLost"),
    "node death": (dead, "NodeLost"),
}


@contextlib.asynccontextmanager
async def stopped(component):
    await asyncio.to_thread(processes.stop, component)
    try:
        yield
    finally:
        await asyncio.to_thread(processes.start, component)


@contextlib.asynccontextmanager
async def api_outage(kube):
    async def answers():
        return [chunk async for chunk in kube.stream("/readyz", {}, 10)]

    # Left running, their watches back off for up to a minute, into the next test: one takes healthy
    # nodes for dead, one binds pods to cordoned ones, and the proxies route to pods that are gone.
    watchers = ("controller-manager", "scheduler", *(f"{node}-proxy" for node in layout.NODES))
    async with contextlib.AsyncExitStack() as stack:
        for component in watchers:
            await stack.enter_async_context(stopped(component))
        try:
            async with stopped("apiserver"):
                yield
        finally:
            await patiently(answers, "the API server")


async def restart(component):
    async with stopped(component):
        pass


async def until_healthy(kube, name):
    async def is_healthy():
        answers = await command("kubectl", "get", "--raw", f"{proxy}/healthz", check=False)
        node = await kube.get(kinds.NODE, None, name)
        taints = {taint["key"] for taint in node["spec"].get("taints", [])} if node else set()
        return (
            answers.returncode == 0
            and condition(node, "Ready").get("status") == "True"
            and taints <= {"node.kubernetes.io/unschedulable"}
        )

    proxy = kinds.NODE.path(None, name, "proxy")
    await until(is_healthy, f"{name} to be healthy")
    await asyncio.to_thread(cluster.advertise_gpus, os.environ["KUBECONFIG"])


@contextlib.asynccontextmanager
async def throttled():
    """The API server gives the operator a few seats and no queue, and answers the rest with 429."""
    identity = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "squeeze"}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    account = {"namespace": chart.NAMESPACE, "name": chart.RELEASE}
    resources = {"apiGroups": ["", names.GROUP], "resources": ["*"], "namespaces": ["*"]}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [{"verbs": ["*"], **resources}],
    }
    flow = {"matchingPrecedence": 50, "priorityLevelConfiguration": {"name": "squeeze"}}
    objects = json.dumps(identity | {"kind": "PriorityLevelConfiguration", "spec": level})
    objects += json.dumps(identity | {"kind": "FlowSchema", "spec": flow | {"rules": [rule]}})
    await command("kubectl", "apply", "-f", "-", stdin=objects)
    try:
        yield
    finally:
        await command("kubectl", "delete", "-f", "-", stdin=objects)


async def requests_throttled():
    lines = (await command("kubectl", "get", "--raw", "/metrics")).stdout.splitlines()
    ours = 'apiserver_flowcontrol_rejected_requests_total{flow_schema="squeeze"'
    return sum(int(line.split()[-1]) for line in lines if line.startswith(ours))
