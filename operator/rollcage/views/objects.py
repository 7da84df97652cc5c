"""What all Kubernetes objects have in common: metadata and conditions."""

import functools
from datetime import datetime
from typing import Any, NamedTuple

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.views import fields

# A namespace, which is "" for a node, and a name.
Key = tuple[str, str]

_LONGEST_SHARED_TEXT = 200


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


class Owner(NamedTuple):
    name: str = ""
    uid: str = ""


class Condition(NamedTuple):
    """All empty for a condition that the object does not have."""

    status: str = ""
    reason: str = ""
    message: str = ""
    since: datetime | None = None

    @classmethod
    def of(cls, found: Json) -> "Condition":
        texts = (found.get(name, "") for name in ("status", "reason", "message"))
        return cls._make((*texts, moment(found.get("lastTransitionTime"))))

    @property
    def holds(self) -> bool:
        return self.status == "True"


class Object:
    """One version of an object. `json` is for writing it back, and has at least its metadata."""

    __slots__ = ("_metadata", "json")

    def __init__(self, json: Json) -> None:
        self.json = json
        self._metadata: Json = json["metadata"]

    @property
    def name(self) -> str:
        return str(self._metadata["name"])

    @property
    def namespace(self) -> str:
        return str(self._metadata.get("namespace", ""))

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def uid(self) -> str:
        return str(self._metadata["uid"])

    @property
    def version(self) -> str:
        return str(self._metadata["resourceVersion"])

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self._metadata["creationTimestamp"])

    @property
    def is_deleting(self) -> bool:
        return fields.is_deleting(self.json)

    @property
    def kueue_labels(self) -> dict[str, str]:
        labels = self._metadata.get("labels", {}).items()
        return {key: value for key, value in labels if key.startswith(names.KUEUE_LABEL_PREFIX)}

    def label(self, name: str) -> str | None:
        return fields.label(self.json, name)

    def labelled(self, name: str) -> Key:
        """The key of the object in the same namespace that this label names."""
        return self.namespace, self.label(name) or ""

    def annotation(self, name: str) -> str | None:
        return fields.annotation(self.json, name)

    def has_finalizer(self, name: str = names.FINALIZER) -> bool:
        return fields.has_finalizer(self.json, name)

    def condition(self, kind: str) -> Condition:
        return Condition.of(fields.condition(self.json, kind))

    def owner(self, kind: str) -> Owner:
        """Its controller, if that is of this kind. Otherwise the name and UID are empty."""
        found = fields.controller_of(self.json, kind)
        return Owner(found.get("name", ""), found.get("uid", ""))

    def is_owned_by(self, other: "Object") -> bool:
        return fields.controller_of(self.json, other.json["kind"]).get("uid") == other.uid

    def owner_reference(self) -> Json:
        """For the objects that this one is to control."""
        identity = {field: self.json[field] for field in ("apiVersion", "kind")}
        flags = {"controller": True, "blockOwnerDeletion": True}
        return {**identity, "name": self.name, "uid": self.uid, **flags}


def metadata_only(json: Json) -> Json:
    return {field: json[field] for field in ("apiVersion", "kind", "metadata") if field in json}


def with_shared_texts(value: Any) -> Any:
    """Saves memory: thousands of cached objects have the same keys, and mostly the same values."""
    if type(value) is str:
        return _shared(value) if len(value) <= _LONGEST_SHARED_TEXT else value
    if type(value) is dict:
        return {_shared(key): with_shared_texts(item) for key, item in value.items()}
    return [with_shared_texts(item) for item in value] if type(value) is list else value


@functools.lru_cache(8192)
def _shared(text: str) -> str:
    """Not sys.intern, which never frees a string on Python 3.12."""
    return text
