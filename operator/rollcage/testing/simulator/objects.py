"""What the API server stores, and its rules: versions, defaults, finalizers and owners.

It has no RBAC and no schema validation. The cluster tests prove those.
"""

import functools
import json
import secrets
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from rollcage.api.base import Json
from rollcage.api.resources import crd
from rollcage.clock import WallClock
from rollcage.kube import kinds
from rollcage.kube.cache import Key, Listener, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.kinds import Kind

_DELETION = ("deletionTimestamp", "deletionGracePeriodSeconds")
_SET_BY_SERVER = ("uid", "creationTimestamp", "generation", "resourceVersion", *_DELETION)


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def copied(obj: Json) -> Json:
    """As the API server would give it back, which turns 1.0 into 1."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() and abs(value) < 1e15 else value

    copy: Json = json.loads(json.dumps(obj), parse_float=number)
    return copy


class Objects:
    """Stored objects are replaced and never changed, so whoever holds one has a snapshot."""

    def __init__(self, now: WallClock) -> None:
        self.now, self.version = now, 0
        self.listeners: list[Listener[Json]] = []
        # Each may refuse a new object, by raising ApiError.
        self.admission: list[Callable[[Json], None]] = []
        self._stored: dict[str, dict[Key, Json]] = {name: {} for name in kinds.BY_NAME}
        self._dependents: dict[str, set[tuple[str, Key]]] = {}

    def get(self, kind: Kind, key: Key) -> Json | None:
        return self._stored[kind.name].get(key)

    def current(self, obj: Json) -> Json | None:
        found = self._stored[obj["kind"]].get(key_of(obj))
        return found if found and found["metadata"]["uid"] == obj["metadata"]["uid"] else None

    def all(self, kind: Kind) -> list[Json]:
        return [obj for _, obj in sorted(self._stored[kind.name].items())]

    def create(self, manifest: Json, dry_run: bool = False) -> Json:
        obj = copied(manifest)
        metadata = obj["metadata"]
        metadata.setdefault("name", metadata.get("generateName", "") + secrets.token_hex(4))
        for admit in self.admission:
            admit(obj)
        if key_of(obj) in self._stored[obj["kind"]]:
            raise ApiError(409, "AlreadyExists", f'"{metadata["name"]}" already exists')
        created = timestamp(self.now())
        metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": created, "generation": 1}
        if obj["kind"] in crd.RESOURCES:
            obj.pop("status", None)
        elif obj["kind"] == kinds.POD.name:
            obj["status"] = {"phase": "Pending"}
            for container in obj["spec"]["containers"]:
                container.setdefault("resources", {})
        elif obj["kind"] == kinds.SERVICE.name:
            obj["spec"]["clusterIP"] = f"{metadata['name']}.{metadata['namespace']}.svc"
        return _with_defaults(obj) if dry_run else self._store(None, obj)

    def update(self, old: Json, wanted: Json, subresource: str = "") -> Json:
        for field, status in (("uid", 422), ("resourceVersion", 409)):
            if wanted["metadata"].get(field, old["metadata"][field]) != old["metadata"][field]:
                raise ApiError(status, "Conflict", f"metadata.{field}: the object has changed")
        if subresource:
            return self._store(old, copied(old | {"status": wanted["status"]}))
        new = copied(wanted | ({"status": old["status"]} if "status" in old else {}))
        metadata = new["metadata"]
        metadata |= {
            name: value for name, value in old["metadata"].items() if name in _SET_BY_SERVER
        }
        metadata["generation"] += _with_defaults(new).get("spec") != old.get("spec")
        return self._store(old, new)

    def delete(self, obj: Json, grace: int | None = None) -> Json:
        """It stays while it has finalizers, and a running pod until its kubelet has stopped it."""
        new, spec = copied(obj), obj.get("spec", {})
        if not spec.get("nodeName") or obj["status"].get("phase") in ("Succeeded", "Failed"):
            grace = 0
        elif grace is None:
            grace = spec.get("terminationGracePeriodSeconds", 30)
        metadata, asked_at = new["metadata"], self.now()
        if "deletionTimestamp" in metadata:
            before = metadata["deletionGracePeriodSeconds"]
            asked_at = datetime.fromisoformat(metadata["deletionTimestamp"]) - timedelta(0, before)
            grace = min(grace, before)
        metadata["deletionTimestamp"] = timestamp(asked_at + timedelta(0, grace))
        metadata["deletionGracePeriodSeconds"] = grace
        return self._store(obj, new)

    def _store(self, old: Json | None, new: Json) -> Json:
        metadata = _with_defaults(new)["metadata"]
        metadata.pop("managedFields", None)
        for field in ("labels", "annotations", "finalizers", "ownerReferences"):
            if not metadata.get(field):
                metadata.pop(field, None)
        if new == old:
            return new
        self.version += 1
        metadata["resourceVersion"] = str(self.version)
        is_gone = metadata.get("deletionGracePeriodSeconds") == 0 and "finalizers" not in metadata
        self._stored[new["kind"]][key_of(new)] = new
        if is_gone:
            del self._stored[new["kind"]][key_of(new)]
        for owner in metadata.get("ownerReferences", ()):
            self._dependents.setdefault(owner["uid"], set()).add((new["kind"], key_of(new)))
        for listener in list(self.listeners):
            listener(new if is_gone else old, None if is_gone else new)
        if is_gone:
            self._collect_garbage(metadata["uid"])
        elif old is None:
            for owner in metadata.get("ownerReferences", ()):
                found = self._stored[owner["kind"]].get((key_of(new)[0], owner["name"]))
                if not found or found["metadata"]["uid"] != owner["uid"]:
                    self._collect_garbage(owner["uid"])
        return new

    def _collect_garbage(self, gone: str) -> None:
        for kind, key in sorted(self._dependents.pop(gone, ())):
            obj = self._stored[kind].get(key)
            if obj and any(o["uid"] == gone for o in obj["metadata"].get("ownerReferences", ())):
                self.delete(obj)


@functools.cache
def _schema(kind: str) -> Json:
    return crd.schema(crd.RESOURCES[kind]) if kind in crd.RESOURCES else {}


def _with_defaults(obj: Json) -> Json:
    def fill(value: Any, schema: Json) -> None:
        if isinstance(value, list):
            for item in value:
                fill(item, schema.get("items", {}))
        elif isinstance(value, dict) and schema:
            for name, field in schema.get("properties", {}).items():
                if "default" in field and name not in value:
                    value[name] = copied(field)["default"]
            for name, item in value.items():
                known = schema.get("properties", {}).get(name)
                fill(item, known or schema.get("additionalProperties") or {})

    fill(obj, _schema(obj["kind"]))
    return obj
