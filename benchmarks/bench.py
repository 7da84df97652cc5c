"""What the benchmarks share: a namespace, a clock, and readings of the cluster."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from pathlib import Path

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.local import chart
from tests.support import operator
from tests.support.lab import Lab, command, until

Samples = dict[str, float]

SANDBOXES = 128
_FLOW = "rollcage-bench-writes"
_PATIENCE_SECONDS = 1800


@dataclass
class Stopwatch:
    began: float = 0

    def __post_init__(self) -> None:
        self.began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began


@contextlib.asynccontextmanager
async def clean_lab(kube: Kube, runtime: str = "runc") -> AsyncIterator[Lab]:
    """The next measurement starts only when this one's pods are gone, and the cores are idle."""
    await until(_is_quiet, "a quiet machine")
    lab = await Lab.open(kube, runtime)
    try:
        yield lab
    finally:
        await lab.close()

        async def has_no_pods() -> bool:
            page = await kube.request("GET", kinds.POD.path(lab.namespace), params={"limit": "1"})
            return not page["items"]

        await until(has_no_pods, "the pods to be gone", _PATIENCE_SECONDS)


async def milliseconds(call: Awaitable[object]) -> float:
    clock = Stopwatch()
    await call
    return 1000 * clock.seconds


async def settle() -> None:
    """For what follows a start: the kubelet goes on working for a while after a pod is ready."""
    with contextlib.suppress(AssertionError):
        await until(_is_quiet, "a quiet machine", 15)


async def _is_quiet() -> bool:
    return await busy_cores(1) < 0.4 * (os.cpu_count() or 1)


def cpu_seconds() -> float:
    """Of the whole machine, so that the kubelet's work for each pod is in it."""
    ticks = [int(n) for n in Path("/proc/stat").read_text().split("\n")[0].split()[1:]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")  # less idle and iowait


async def busy_cores(seconds: float = 15) -> float:
    before, clock = cpu_seconds(), Stopwatch()
    await asyncio.sleep(seconds)
    return (cpu_seconds() - before) / clock.seconds


@contextlib.asynccontextmanager
async def counting_writes() -> AsyncIterator[None]:
    """A FlowSchema that matches the operator's writes alone, so the API server counts them."""
    account = {"namespace": chart.NAMESPACE, "name": chart.RELEASE}
    groups = ["", names.GROUP, "apps", "networking.k8s.io", "policy"]  # all but the Lease's
    verbs = ["create", "update", "patch", "delete", "deletecollection"]
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [
            {"verbs": verbs, "apiGroups": groups, "resources": ["*"], "namespaces": ["*"]}
        ],
    }
    level = {"name": "workload-low"}  # where they go anyway
    flow = {
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": _FLOW},
        "spec": {"matchingPrecedence": 60, "priorityLevelConfiguration": level, "rules": [rule]},
    }
    await command("kubectl", "apply", "-f", "-", stdin=json.dumps(flow))
    try:
        yield
    finally:
        await command("kubectl", "delete", "flowschema", _FLOW)


async def operator_writes() -> int:
    lines = (await command("kubectl", "get", "--raw", "/metrics")).stdout.splitlines()
    ours = f'apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{_FLOW}"'
    return sum(int(float(line.split()[-1])) for line in lines if line.startswith(ours))


@dataclass(frozen=True)
class Leader:
    pod: str
    pid: int

    @classmethod
    async def find(cls, kube: Kube) -> "Leader":
        pod = await operator.leader(kube)
        return cls(pod, operator.process_of(pod))

    @property
    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mib(self) -> float:
        return mebibytes(Path(f"/proc/{self.pid}/status").read_text(), "VmHWM")


def mebibytes(status: str, field: str) -> float:
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
