"""Merges a user's podTemplate into a pod, as `kubectl patch` would."""

import hashlib
import json
from typing import Any

from rollcage.api.base import Json

_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_APPENDED = ("tolerations", "drop")


def merge(base: Any, overlay: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {key: merge(base.get(key), value, key) for key, value in overlay.items()}
    if isinstance(base, list) and isinstance(overlay, list):
        if field in _APPENDED:
            return base + overlay
        if (key := _MERGE_KEYS.get(field)) and all(isinstance(item, dict) for item in overlay):
            items = {item[key]: item for item in base}
            for item in overlay:
                identity = str(item.get(key))
                items[identity] = merge(items.get(identity), item)
            return list(items.values())
    return base if overlay is None else overlay


def short_hash(content: Json | list[Json]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
