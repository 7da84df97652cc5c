"""The scheduler and the kubelets. Pods' statuses have the forms that Kubernetes gives them."""

import asyncio
import base64
import contextlib
import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from aiohttp.typedefs import Handler

from rollcage.api import names
from rollcage.api.agent import POLICY
from rollcage.api.base import Json
from rollcage.kube import kinds
from rollcage.rules.pods.sandbox_pod import ARCHITECTURE_LABEL
from rollcage.testing.simulator.agent import Agent
from rollcage.testing.simulator.api_server import merged
from rollcage.testing.simulator.firewall import Firewall
from rollcage.testing.simulator.network import Network
from rollcage.testing.simulator.objects import Objects, timestamp
from rollcage.testing.simulator.sandbox import Program, Sandbox


@dataclass
class Machine:
    labels: dict[str, str] = field(default_factory=dict)
    # None is no limit.
    pods: int | None = None
    gpus: int | None = None
    is_up: bool = True


class Nodes:
    def __init__(
        self, objects: Objects, network: Network, program: Program, verifier: Handler
    ) -> None:
        self.machines: dict[str, Machine] = {}
        self.start_seconds = self.stop_seconds = 0.0
        self.addresses = (f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in itertools.count(1))
        # For an image that cannot be pulled, what the kubelet says.
        self.pull_error: Callable[[str], str | None] = lambda image: None
        # Those that run, by their pods' UIDs.
        self.sandboxes: dict[str, Sandbox] = {}
        self.firewall = Firewall(objects)
        self._objects, self._network = objects, network
        self._program, self._verifier = program, verifier
        self._lives: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._has_room = asyncio.Event()
        objects.listeners.append(self._on_change)

    def add(self, name: str, machine: Machine) -> None:
        self.machines[name] = machine
        metadata = {"name": name, "labels": machine.labels}
        self._objects.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        self._set_condition(self._node(name), "Ready", "True")

    def cut_off(self, name: str) -> None:
        """The machine dies. Its pods stay as they were last seen: no kubelet updates them."""
        self.machines[name].is_up = False
        for pod in self._objects.all(kinds.POD):
            if pod["spec"].get("nodeName") == name:
                self._kill(pod)
        self._set_condition(self._node(name), "Ready", "Unknown")

    def disrupt(self, pod: Json, reason: str) -> None:
        """As the scheduler or the eviction API does. `reason` is that of DisruptionTarget."""
        if marked := self._set_condition(pod, "DisruptionTarget", "True", reason=reason):
            self._objects.delete(marked)

    def terminate(
        self, pod: Json, exit_code: int, why: str = "Error", said: str = "", **status: str
    ) -> None:
        """Its container ends. `status` may have the pod's own `reason` and `message`."""
        if not (current := self._objects.current(pod)) or _is_terminal(current):
            return
        self._kill(current)
        end = {"exitCode": exit_code, "reason": why, "finishedAt": timestamp(self._objects.now())}
        end |= {"message": said} if said else {}
        phase = "Failed" if exit_code or status else "Succeeded"
        self._set_state(pod, {"terminated": end}, phase=phase, **status)
        if (ended := self._objects.current(pod)) and "deletionTimestamp" in ended["metadata"]:
            self._objects.delete(ended, 0)

    def _on_change(self, old: Json | None, new: Json | None) -> None:
        if (pod := new or old or {})["kind"] != kinds.POD.name:
            return
        uid = pod["metadata"]["uid"]
        if old is None:
            changed = asyncio.Event()
            self._lives[uid] = asyncio.create_task(self._live(pod, changed)), changed
        elif new is None or _is_terminal(new):
            self._kill(pod)
            self._has_room.set()
            self._has_room = asyncio.Event()
        elif uid in self._lives:
            self._lives[uid][1].set()

    def _kill(self, pod: Json) -> None:
        if life := self._lives.pop(pod["metadata"]["uid"], None):
            life[0].cancel()
        self._network.remove(pod["status"].get("podIP", ""))
        if sandbox := self.sandboxes.pop(pod["metadata"]["uid"], None):
            for process in sandbox.processes.values():
                process.end()

    async def _live(self, pod: Json, changed: asyncio.Event) -> None:
        starting = asyncio.create_task(self._start(pod))
        try:
            while "deletionTimestamp" not in (pod := self._objects.current(pod) or pod)["metadata"]:
                changed.clear()
                try:
                    await asyncio.wait_for(changed.wait(), self._life_left(pod))
                except TimeoutError:
                    self.terminate(pod, 137, reason="DeadlineExceeded")
                    return
        finally:
            starting.cancel()
        await self._give_notice(pod)
        await asyncio.sleep(self.stop_seconds)
        self.terminate(pod, 0, "Completed")

    def _life_left(self, pod: Json) -> float | None:
        began, deadline = pod["status"].get("startTime"), pod["spec"].get("activeDeadlineSeconds")
        if not (began and deadline):
            return None
        return float(
            deadline - (self._objects.now() - datetime.fromisoformat(began)).total_seconds()
        )

    async def _give_notice(self, pod: Json) -> None:
        sandbox = self.sandboxes.get(pod["metadata"]["uid"])
        policy = sandbox and sandbox.processes.get(POLICY)
        has_hook = "preStop" in pod["spec"]["containers"][0].get("lifecycle", {})
        if sandbox and policy and has_hook and not policy.ended.is_set():
            sandbox.notice.set()
            with contextlib.suppress(TimeoutError):
                grace = pod["metadata"]["deletionGracePeriodSeconds"]
                await asyncio.wait_for(sandbox.notice_answered.wait(), grace)

    async def _start(self, pod: Json) -> None:
        while not self._schedule(pod):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_room.wait(), 1)
        started = timestamp(self._objects.now())
        self._set_state(pod, {"waiting": {"reason": "ContainerCreating"}}, startTime=started)
        await asyncio.sleep(self.start_seconds)
        container = pod["spec"]["containers"][0]
        while error := self.pull_error(container["image"]):
            self._set_state(pod, {"waiting": {"reason": "ErrImagePull", "message": error}})
            await asyncio.sleep(10)
        if container.get("command", [""])[-1] == "noop":
            self.terminate(pod, 0, "Completed")
            return
        address = next(self.addresses)
        if container["name"] == names.SANDBOX_CONTAINER:
            sandbox = self.sandboxes[pod["metadata"]["uid"]] = Sandbox(pod, self._program)
            sandbox.env = self._secret_env(pod)
            agent = Agent(sandbox, partial(self.firewall.lets_out, address))
            self.firewall.add(address, pod)
            self._network.serve(address, agent.handle)
            if any(each["name"] == names.GATE_CONTAINER for each in pod["spec"]["initContainers"]):
                self._set_gate(pod, {"running": {}}, address)
                await agent.gate_opened.wait()
                self._set_gate(pod, {"terminated": {"exitCode": 0}}, address)
        else:
            self._network.serve(address, self._verifier)
        running = {"running": {"startedAt": timestamp(self._objects.now())}}
        self._set_state(pod, running, phase="Running", podIP=address)

    def _secret_env(self, pod: Json) -> dict[str, str]:
        env = {}
        for variable in pod["spec"]["containers"][0].get("env", ()):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                key = pod["metadata"]["namespace"], source["name"]
                data = (self._objects.get(kinds.SECRET, key) or {}).get("data", {})
                env[variable["name"]] = base64.b64decode(data.get(source["key"], "")).decode()
        return env

    def _schedule(self, pod: Json) -> bool:
        pod = self._objects.current(pod) or pod
        if pod["spec"].get("schedulingGates"):
            return False
        wanted, lacks = pod["spec"].get("nodeSelector", {}).items(), "no node matches the selector"
        for name, machine in self.machines.items():
            is_candidate = machine.is_up and all(
                key == ARCHITECTURE_LABEL or machine.labels.get(key) == value
                for key, value in wanted
            )
            if is_candidate and not (lacks := self._lacks(name, machine, pod)):
                bound = self._objects.update(pod, merged(pod, {"spec": {"nodeName": name}}))
                self._set_condition(bound, "PodScheduled", "True")
                return True
        self._set_condition(
            pod, "PodScheduled", "False", message=f"0 nodes are available: {lacks}."
        )
        return False

    def _lacks(self, name: str, machine: Machine, pod: Json) -> str:
        if machine.pods is None and machine.gpus is None:
            return ""
        placed = (p for p in self._objects.all(kinds.POD) if p["spec"].get("nodeName") == name)
        pods = [pod, *(each for each in placed if not _is_terminal(each))]
        limits = (c["resources"].get("limits", {}) for p in pods for c in p["spec"]["containers"])
        gpus = sum(int(each.get(names.GPU_RESOURCE, 0)) for each in limits)
        if machine.gpus is not None and gpus > machine.gpus:
            return f"1 Insufficient {names.GPU_RESOURCE}"
        return "1 Too many pods" if machine.pods is not None and len(pods) > machine.pods else ""

    def _node(self, name: str) -> Json:
        return self._objects.get(kinds.NODE, ("", name)) or {}

    def _set_state(self, pod: Json, state: Json, **status: str) -> None:
        container = pod["spec"]["containers"][0]
        image = {} if "waiting" in state else {"imageID": image_id(container["image"])}
        statuses = [{"name": container["name"], "state": state, **image}]
        if current := self._objects.current(pod):
            ready = self._conditions(current, "Ready", str("running" in state))
            changes = {"containerStatuses": statuses, "conditions": ready, **status}
            self._objects.update(current, merged(current, {"status": changes}), "status")

    def _set_gate(self, pod: Json, state: Json, address: str) -> None:
        if current := self._objects.current(pod):
            statuses = [{"name": names.GATE_CONTAINER, "state": state}]
            changes = {"initContainerStatuses": statuses, "podIP": address}
            self._objects.update(current, merged(current, {"status": changes}), "status")

    def _set_condition(self, obj: Json, kind: str, status: str, **more: str) -> Json | None:
        if current := self._objects.current(obj):
            patch = {"status": {"conditions": self._conditions(current, kind, status, **more)}}
            return self._objects.update(current, merged(current, patch), "status")
        return None

    def _conditions(self, obj: Json, kind: str, status: str, **more: str) -> list[Json]:
        by_type = {each["type"]: each for each in obj.get("status", {}).get("conditions", [])}
        is_same = by_type.get(kind, {}).get("status") == status
        since = by_type[kind]["lastTransitionTime"] if is_same else timestamp(self._objects.now())
        by_type[kind] = {"type": kind, "status": status, "lastTransitionTime": since, **more}
        return list(by_type.values())


def _is_terminal(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def image_id(image: str) -> str:
    return f"{image}@sha256:{hashlib.sha256(image.encode()).hexdigest()}"
