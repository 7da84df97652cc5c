"""The checks that start something. They use the operator's image, which the cluster can pull."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.settings import Settings
from rollcage.api.verdicts import Outcome, Reason
from rollcage.doctor.findings import Finding, failed, ok
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.kube.client import Kube
from rollcage.results.follow import is_complete
from rollcage.rules.pods.sandbox_pod import contained
from rollcage.views.fields import holds
from rollcage.views.pods import Pod

_LABEL = f"{names.GROUP}/doctor"
_PORT = 7709
_BLOCKED = 42
_SERVER = f"""
import socket
server = socket.create_server(("", {_PORT}))
while True:
    server.accept()[0].close()
"""
# A new policy can take some seconds to hold, so one success proves nothing.
_CLIENT = f"""
import socket, sys, time
failures, give_up = 0, time.monotonic() + 8
while failures or time.monotonic() < give_up:
    try:
        socket.create_connection((sys.argv[1], {_PORT}), timeout=1.5).close()
        failures = 0
    except OSError:
        failures += 1
    if failures == 3:
        sys.exit({_BLOCKED})
    time.sleep(0.5)
"""
_FIXES = {
    Reason.RUNTIME_CLASS_MISSING: "Install the runtime on the nodes and create its RuntimeClass, "
    "or take it out of the chart's sandbox.runtimeClassName and sandbox.allowedRuntimeClasses.",
    Reason.IMAGE_PULL: "Check the chart's `images`, and that images.pullSecrets exist here too.",
    Reason.UNSCHEDULABLE: "Add nodes that this RuntimeClass can be scheduled on.",
}
_OTHER_FIX = f"Check the namespace's quota, and that the operator reaches port {names.AGENT_PORT}."


async def check_runtime_class(
    kube: Kube, namespace: str, settings: Settings, runtime_class: str, seconds: int
) -> Finding:
    """Runs a whole episode, so it also proves that the operator can reach a sandbox."""
    check = f"RuntimeClass {runtime_class}"
    episode = {
        "apiVersion": names.API_VERSION,
        "kind": "EpisodeSandbox",
        "metadata": {"generateName": "doctor-", "namespace": namespace},
        "spec": {
            "image": settings.images.operator,
            "runtimeClassName": runtime_class,
            "command": ["python3", "-ISc", "import os; print(os.uname().release)"],
            "startTimeoutSeconds": seconds,
        },
    }
    async with _temporary(kube, episode) as created:
        status = (await _wait(kube, created, is_complete, seconds + 15))["status"]
    if status.get("outcome") == Outcome.COMPLETED:
        kernel = status["attempts"][-1].get("output", "").strip()
        return ok(check, f"an episode ran, on kernel {kernel}")
    detail = (
        f"{status.get('reason', status['phase'])}: {status.get('message', 'no verdict in time')}"
    )
    return failed(check, detail, _FIXES.get(status.get("reason"), _OTHER_FIX))


async def check_network_policy(
    kube: Kube, namespace: str, settings: Settings, seconds: int
) -> Finding:
    check = "NetworkPolicy"
    if not settings.sandbox.network_policies:
        return failed(check, "turned off in the chart", "Set sandbox.networkPolicies to true.")
    labels = {_LABEL: secrets.token_hex(4)}
    deny_all = {
        "apiVersion": kinds.NETWORK_POLICY.api_version,
        "kind": "NetworkPolicy",
        "metadata": {"generateName": "doctor-", "namespace": namespace},
        "spec": {"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress", "Egress"]},
    }
    # The kubelet's probe shows that the server listens, so silence can only be the network.
    probe = {"readinessProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 1}}
    listener = _canary(namespace, settings, labels, seconds, [_SERVER], probe)
    exit_code = None
    async with _temporary(kube, deny_all), _temporary(kube, listener) as server:
        if _is_ready(server := await _wait(kube, server, _is_ready, seconds)):
            arguments = [_CLIENT, server["status"]["podIP"]]
            caller = _canary(namespace, settings, labels, seconds, arguments, {})
            async with _temporary(kube, caller) as client:
                client = await _wait(kube, client, lambda pod: Pod(pod).terminal, seconds)
                exit_code = next((c.state.exit_code for c in Pod(client).containers), None)
    if exit_code == _BLOCKED:
        return ok(check, "enforced: one canary pod could not reach the other")
    if exit_code == 0:
        return failed(
            check,
            "nothing enforces it: one canary pod reached the other through a deny-all policy",
            "Use a network plug-in that enforces NetworkPolicy, such as Cilium or Calico. Until "
            "then, sandboxes can reach whatever other pods can.",
        )
    fix = f"See why with `kubectl -n {namespace} get events`."
    return failed(check, f"unknown: the canary pods did not run within {seconds} s", fix)


def _is_ready(pod: Json) -> bool:
    return holds(pod, "Ready")


def _canary(
    namespace: str, settings: Settings, labels: Json, seconds: int, script: list[str], extra: Json
) -> Json:
    limits = {"cpu": "250m", "memory": "64Mi", "ephemeral-storage": "16Mi"}
    container = {
        "name": "canary",
        "image": settings.images.operator,
        "imagePullPolicy": settings.images.pull_policy,
        "command": ["python3", "-ISc", *script],
        "resources": {"requests": {"cpu": "10m"}, "limits": limits},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "doctor-", "namespace": namespace, "labels": labels},
        "spec": {
            **contained(settings),
            "restartPolicy": "Never",
            "activeDeadlineSeconds": 2 * seconds,
            "terminationGracePeriodSeconds": 1,
            "containers": [container | extra],
        },
    }


@contextlib.asynccontextmanager
async def _temporary(kube: Kube, manifest: Json) -> AsyncIterator[Json]:
    created = await kube.create(manifest)
    try:
        yield created
    finally:
        await kube.delete(created)


async def _wait(kube: Kube, obj: Json, done: Callable[[Json], bool], seconds: int) -> Json:
    """The object as last seen, whether or not it got there."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not done(obj):
                await asyncio.sleep(0.3)
                obj = await kube.get(kinds.BY_NAME[obj["kind"]], *key_of(obj)) or obj
    return obj
