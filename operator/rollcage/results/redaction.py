"""Takes the values of Secrets out of what is stored."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rollcage.api.base import Json

MARK = b"[redacted]"

# Output is cut in places, and a cut can fall inside a value. A shorter piece gives little away.
_PIECE_BYTES = 8
_MAX_PIECEWISE_BYTES = 256
_TEXT_FIELDS = (
    "message",
    "output",
    "rewardOutput",
    "script",
    "argv",
    "cwd",
    "startError",
    "notPassed",
)
_STREAMS = ("stdout", "stderr")


@dataclass(frozen=True)
class Redactor:
    # None if they could not be read. Then nothing that a sandbox wrote is safe to keep.
    patterns: tuple[bytes, ...] | None

    @classmethod
    def of(cls, values: Iterable[bytes]) -> "Redactor":
        found = {value.strip() for value in values} - {b""}
        return cls(tuple(sorted(found, key=len, reverse=True)))

    def __call__(self, data: bytes) -> bytes:
        if self.patterns is None:
            return MARK if data else data
        for value in self.patterns:
            data = data.replace(value, MARK)
        return data

    def cut(self, data: bytes) -> bytes:
        """For text that may have been cut short at either end, or in the middle."""
        data = self(data)
        for value in self.patterns or ():
            if value[:_PIECE_BYTES] in data or value[-_PIECE_BYTES:] in data:
                for size in range(min(len(value) - 1, _MAX_PIECEWISE_BYTES), _PIECE_BYTES - 1, -1):
                    data = data.replace(value[:size], MARK).replace(value[-size:], MARK)
        return data

    def record(self, row: Json) -> Json:
        if not any("podUid" in attempt for attempt in row["attempts"]):
            return row
        row = self._fields(row) | {"attempts": list(map(self._fields, row["attempts"]))}
        if tests := row.get("tests"):
            row["tests"] = self._fields(tests)
        named = row.get("rewards", {}).items()
        return row | {"rewards": {self.text(name): value for name, value in named}}

    def commands(self, journal: bytes) -> bytes:
        """The agent's journal, as it is stored. Raises ValueError if it makes no sense."""
        entries = []
        for entry in map(json.loads, journal.splitlines()):
            if not isinstance(entry, dict):
                raise ValueError("an entry is not an object")
            output = {name: base64.b64decode(str(entry.get(name) or "")) for name in _STREAMS}
            texts = {name: self.cut(data).decode(errors="replace") for name, data in output.items()}
            entries.append(self._fields(entry) | ({} if "omitted" in entry else texts))
        return "".join(json.dumps(entry) + "\n" for entry in entries).encode()

    def _fields(self, obj: Json) -> Json:
        return obj | {name: self.text(obj[name]) for name in _TEXT_FIELDS if obj.get(name)}

    def text(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.text(str(item)) for item in value]
        return self.cut(str(value).encode(errors="replace")).decode(errors="replace")
