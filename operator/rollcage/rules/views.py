"""Named questions about the JSON of pods and nodes."""

from dataclasses import dataclass
from datetime import datetime

from rollcage.api.base import Json
from rollcage.api.names import FINALIZER, POD_NUMBER_LABEL, SANDBOX_CONTAINER


def condition(obj: Json, kind: str) -> Json:
    conditions: list[Json] = obj.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def holds(obj: Json, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def label(obj: Json, name: str) -> str | None:
    labels: dict[str, str] = obj["metadata"].get("labels", {})
    return labels.get(name)


def annotation(obj: Json, name: str) -> str | None:
    annotations: dict[str, str] = obj["metadata"].get("annotations", {})
    return annotations.get(name)


def has_finalizer(obj: Json, name: str = FINALIZER) -> bool:
    return name in obj["metadata"].get("finalizers", [])


def is_deleting(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def controller_of(obj: Json, kind: str) -> Json:
    owners: list[Json] = obj["metadata"].get("ownerReferences", [])
    return next((o for o in owners if o.get("controller") and o["kind"] == kind), {})


def owner_reference(owner: Json) -> Json:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


@dataclass(frozen=True)
class Node:
    exists: bool = True
    unready_since: datetime | None = None

    @classmethod
    def of(cls, node: Json | None) -> "Node":
        if node is None:
            return cls(exists=False)
        ready = condition(node, "Ready")
        if ready.get("status", "True") == "True":
            return cls()
        return cls(unready_since=datetime.fromisoformat(ready["lastTransitionTime"]))

    @property
    def healthy(self) -> bool:
        return self.exists and self.unready_since is None


@dataclass(frozen=True)
class Pod:
    json: Json

    @property
    def name(self) -> str:
        return str(self.json["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.json["metadata"]["uid"])

    @property
    def number(self) -> int:
        text = label(self.json, POD_NUMBER_LABEL) or ""
        return int(text) if text.isdecimal() else -1

    @property
    def image(self) -> str:
        containers = self.json["spec"]["containers"]
        return next((c["image"] for c in containers if c["name"] == SANDBOX_CONTAINER), "")

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self.json["metadata"]["creationTimestamp"])

    @property
    def node(self) -> str | None:
        return self.json["spec"].get("nodeName") or None

    @property
    def gated(self) -> bool:
        return bool(self.json["spec"].get("schedulingGates"))

    @property
    def deadline_seconds(self) -> int:
        return int(self.json["spec"]["activeDeadlineSeconds"])

    @property
    def status(self) -> Json:
        return self.json.get("status") or {}

    @property
    def terminal(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def containers(self) -> list[Json]:
        """The statuses of its init containers, then of the others."""
        status = self.status
        return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]

    @property
    def sandbox(self) -> Json:
        return next((c for c in self.containers if c["name"] == SANDBOX_CONTAINER), {})

    @property
    def death(self) -> Json:
        """How the task's container ended, or else the init container that failed before it."""
        own: Json = self.sandbox.get("state", {}).get("terminated", {})
        ends = (c.get("state", {}).get("terminated", {}) for c in self.containers)
        return own or next((end for end in ends if end.get("exitCode")), {})

    @property
    def address(self) -> str | None:
        """Its IP, while the agent's container runs."""
        return self.status.get("podIP") if "running" in self.sandbox.get("state", {}) else None

    @property
    def is_usable(self) -> bool:
        return bool(self.address) and not self.terminal and not is_deleting(self.json)

    def life_left(self, now: datetime) -> float:
        return self.deadline_seconds - self.age(now)

    def age(self, now: datetime) -> float:
        """Seconds as activeDeadlineSeconds counts them: since a kubelet accepted the pod."""
        accepted = self.status.get("startTime")
        return (now - datetime.fromisoformat(accepted)).total_seconds() if accepted else 0.0
