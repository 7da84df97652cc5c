"""The kinds of which the operator reads only a field or two."""

from rollcage.api.base import Json
from rollcage.views.objects import Key, Object

_DEFAULT_LEASE_SECONDS = 60


class Lease(Object):
    @property
    def duration_seconds(self) -> int:
        return int(self.json["spec"].get("leaseDurationSeconds", _DEFAULT_LEASE_SECONDS))


class Event(Object):
    def __init__(self, json: Json) -> None:
        super().__init__(json)
        subject = json["involvedObject"]
        self.subject_key: Key = subject.get("namespace", ""), subject.get("name", "")
        self.subject_uid: str | None = subject.get("uid")
        self.message: str = json.get("message", "")
