"""Reads the common fields of any object's JSON, for the views and for clients that hold JSON."""

from rollcage.api.base import Json
from rollcage.api.names import FINALIZER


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
