"""What the caches keep of large objects: the fields that `rules` reads, and no more."""

import functools
import json
from typing import Any

from rollcage.api.base import Json
from rollcage.kube import kinds
from rollcage.kube.kinds import Kind
from rollcage.rules.usage.footprint import FOOTPRINT, footprint

_POD_SPEC = ("nodeName", "activeDeadlineSeconds", "schedulingGates")
_POD_STATUS = ("phase", "reason", "message", "podIP", "startTime")
_CONTAINER_STATUS = ("name", "state", "lastState", "imageID", "restartCount")
_POD_CONDITIONS = ("PodScheduled", "Ready", "DisruptionTarget", "TerminationTarget")
_SHARED_CHARACTERS = 200
_CONDITION = ("type", "status", "reason", "message", "lastTransitionTime")


def trimmed(kind: Kind, obj: Json) -> Json:
    obj["metadata"].pop("managedFields", None)
    if kind is kinds.NODE:
        status = obj.get("status", {})
        images = [name for image in status.get("images", []) for name in image.get("names") or []]
        return obj | {"status": {"conditions": status.get("conditions", []), "images": images}}
    if kind is kinds.POD:
        obj = obj | {"spec": _pod_spec(obj["spec"]), "status": _pod_status(obj.get("status", {}))}
    if kind is kinds.EPISODE and isinstance(usage := obj["status"].get("usage"), dict):
        obj = obj | {"status": obj["status"] | {"usage": json.dumps(usage, separators=(",", ":"))}}
    shared: Json = _with_shared_texts(obj) if kind in (kinds.POD, kinds.EPISODE) else obj
    return shared


def _only(fields: tuple[str, ...], obj: Json) -> Json:
    return {field: obj[field] for field in fields if field in obj}


def _pod_spec(spec: Json) -> Json:
    containers = [
        _only(("name", "image"), each) | {"resources": _only(("limits",), each["resources"])}
        for each in spec["containers"]
    ]
    return _only(_POD_SPEC, spec) | {"containers": containers, FOOTPRINT: footprint(spec)}


def _pod_status(status: Json) -> Json:
    conditions = (each for each in status.get("conditions", []) if each["type"] in _POD_CONDITIONS)
    kept = _only(_POD_STATUS, status) | {"conditions": [_only(_CONDITION, c) for c in conditions]}
    for field in ("initContainerStatuses", "containerStatuses"):
        kept[field] = [_only(_CONTAINER_STATUS, each) for each in status.get(field, [])]
    return kept


def _with_shared_texts(value: Any) -> Any:
    """Thousands of these objects have the same keys, and mostly the same values."""
    if type(value) is str:
        return _shared(value) if len(value) <= _SHARED_CHARACTERS else value
    if type(value) is dict:
        return {_shared(key): _with_shared_texts(item) for key, item in value.items()}
    return [_with_shared_texts(item) for item in value] if type(value) is list else value


@functools.lru_cache(8192)
def _shared(text: str) -> str:
    """Not sys.intern, which never frees a string on Python 3.12."""
    return text
