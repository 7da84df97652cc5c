"""Made-up nodes. This process reports their pods as running, and answers as their agents."""

import asyncio
import contextlib
import ipaddress
import itertools
import resource
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from aiohttp import web

from rollcage.agent_client.link import ANSWER_HEADER, TOKEN_HEADER
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.kube import kinds
from rollcage.kube.cache import Cache, Key, key_of
from rollcage.kube.client import Kube
from rollcage.kube.lease import renewed
from rollcage.kube.mirror import Mirror
from rollcage.kube.queue import WorkQueue
from rollcage.local import processes
from rollcage.views.fields import annotation, is_deleting
from tests.support.lab import Lab, command, manifest

_LABEL = "rollcage.test/simulated"
PLACEMENT = {
    "nodeSelector": {_LABEL: "true"},
    "tolerations": [{"key": _LABEL, "operator": "Exists"}],
}
_NODES = 20
# An address for each pod. Thousands of connections to one would have the kernel hunt for ports.
_POD_RANGE = "10.90.0.0/16"
_MERGE = {"Content-Type": "application/merge-patch+json"}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Agents:
    """Every policy runs until `may_end` is set. Every other command ends at once."""

    def __init__(self) -> None:
        self.may_end, self.was_graded = asyncio.Event(), asyncio.Event()
        self.any_file = b""
        self._started: set[tuple[str, str]] = set()

    async def answer(self, request: web.Request) -> web.Response:
        if request.match_info["route"] in ("environment", "baseline"):
            return web.json_response({"workdir": "/", "broken": ""}, headers={ANSWER_HEADER: "1"})
        route, headers = request.match_info["route"], {ANSWER_HEADER: "1"}
        if route == "probe":  # nothing listens on the health port, so the way in is closed too
            return web.json_response({"address": request.remote, "reached": False}, headers=headers)
        if route == "gpu":
            return web.json_response({"problem": ""}, headers=headers)
        if route == "files":
            return web.Response(body=self.any_file, headers=headers)
        if not route.startswith("commands/"):
            return web.Response(headers=headers)
        command = request.headers[TOKEN_HEADER], route
        if request.method == "PUT":
            self._started.add(command)
        elif command not in self._started:
            return web.json_response(
                {"code": "NotFound", "message": ""}, status=404, headers=headers
            )
        if route != "commands/policy":
            self.was_graded.set()
            return web.json_response({"ended": True}, headers=headers)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.may_end.wait(), int(request.query.get("wait", 0)))
        return web.json_response({"ended": self.may_end.is_set()}, headers=headers)


class Kubelets:
    def __init__(self, kube: Kube) -> None:
        self.pods, self.with_deadline = Cache(self._note), set[str]()
        self._kube, self._queue = kube, WorkQueue("simulated")
        self._addresses = itertools.cycle(map(str, ipaddress.ip_network(_POD_RANGE).hosts()))
        self.pods.on_change(lambda pod: self._queue.add(key_of(pod)))

    async def run(self, namespace: str) -> None:
        mirror = Mirror(self._kube, self.pods, kinds.POD, namespace, {})
        await asyncio.gather(
            mirror.follow(), self._queue.run(self._tend, 8), self._stay_ready(namespace)
        )

    def _note(self, pod: Json) -> Json:
        if annotation(pod, names.BUDGET_ANNOTATION):
            self.with_deadline.add(pod["metadata"]["uid"])
        kept = {"kind": "Pod", "metadata": pod["metadata"], "node": pod["spec"].get("nodeName")}
        return kept | {"phase": pod["status"]["phase"]}

    async def _tend(self, key: Key) -> None:
        if not (pod := self.pods.get(key)) or not pod["node"]:
            return
        if is_deleting(pod):
            if pod["metadata"].get("deletionGracePeriodSeconds"):
                await self._kube.delete(pod, gracePeriodSeconds=0)
        elif pod["phase"] == "Pending":
            container = {"name": names.SANDBOX_CONTAINER, "image": "i", "imageID": "i"}
            container |= {"ready": True, "restartCount": 0, "state": {"running": {}}}
            address = next(self._addresses)
            status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
            status |= {"startTime": _now(), "containerStatuses": [container]}
            path = kinds.POD.path(*key, "status")
            answer = await self._kube.request("PATCH", path, {"status": status}, headers=_MERGE)
            self.pods.put(answer)

    async def _stay_ready(self, namespace: str) -> None:
        async with Kube(self._kube.credentials) as kube:
            while True:
                for name in _node_names(namespace):
                    lease = manifest(kinds.LEASE, name, spec=renewed(name, 40))
                    lease["metadata"]["namespace"] = "kube-node-lease"
                    await kube.apply(lease)
                await asyncio.sleep(5)


def _node_names(namespace: str) -> list[str]:
    """New ones each time: Kubernetes would hold an earlier node's silence against its namesake."""
    return [f"{namespace}-{number}" for number in range(_NODES)]


@contextlib.asynccontextmanager
async def simulation(lab: Lab) -> AsyncIterator[tuple[Agents, Kubelets]]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    room = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "40Ti", "pods": "1000"}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": _now()}
    nodes = []
    for name in _node_names(lab.namespace):
        node = manifest(kinds.NODE, spec={"taints": [{"key": _LABEL, "effect": "NoSchedule"}]})
        node["metadata"] = {"name": name, "labels": {_LABEL: "true"}}
        node["status"] = {"capacity": room, "allocatable": room, "conditions": [ready]}
        nodes.append(await lab.kube.create(node))
    agents, kubelets, app = Agents(), Kubelets(lab.kube), web.Application()
    app.router.add_route("*", "/v1/{route:.*}", agents.answer)
    server = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await server.setup()
    await command(
        *processes.in_network(), "ip", "route", "replace", "local", _POD_RANGE, "dev", "lo"
    )
    await web.TCPSite(server, "0.0.0.0", names.AGENT_PORT, backlog=4096).start()
    running = asyncio.create_task(kubelets.run(lab.namespace))
    try:
        yield agents, kubelets
    finally:
        running.cancel()
        await server.cleanup()
        for node in nodes:
            await lab.kube.delete(node)
