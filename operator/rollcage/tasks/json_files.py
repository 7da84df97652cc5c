"""JSON Lines and JSON. One reader serves both, since files are often named for the other."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rollcage.api.base import Json
from rollcage.tasks.columns import is_id
from rollcage.tasks.source import Record, Source

_SPACE = re.compile(r"\s*")
_SPACE_OR_COMMA = re.compile(r"[\s,]*")
_WRAPPERS = ("tasks", "data")


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return unique


def wrapped(value: Any) -> list[Any] | None:
    """The list in {"tasks": [...]}."""
    if isinstance(value, dict) and not any(map(is_id, value)):
        return next((value[key] for key in _WRAPPERS if isinstance(value.get(key), list)), None)
    return None


class _Scanner:
    """Goes value by value, so that each has its line."""

    def __init__(self, source: Source, text: str) -> None:
        self._source, self._text = source, text
        self._decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
        self._position, self._line = 0, 1

    @property
    def place(self) -> str:
        return f"line {self._line}"

    def peek(self, skipping: re.Pattern[str] = _SPACE) -> str:
        if skipped := skipping.match(self._text, self._position):
            self._move_to(skipped.end())
        return self._text[self._position : self._position + 1]

    def step(self) -> None:
        self._move_to(self._position + 1)

    def record(self) -> Record:
        place = self.place
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise self._source.error(place, f"not JSON: {error.msg} ({where})") from None
        except (ValueError, RecursionError) as error:
            raise self._source.error(place, str(error)) from None
        self._move_to(end)
        return Record(place, value)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position


def records(source: Source, text: str) -> Iterator[Record]:
    scanner, is_first = _Scanner(source, text), True
    while start := scanner.peek(_SPACE_OR_COMMA):
        if start == "[":
            yield from _items(source, scanner)
        else:
            record = scanner.record()
            if is_first and not scanner.peek() and (items := wrapped(record.values)) is not None:
                yield from (Record(f"item {n}", item) for n, item in enumerate(items, 1))
            else:
                yield record
        is_first = False
        if start == "[" and scanner.peek():
            raise source.error(scanner.place, "more follows the list. Each task must be an object.")


def _items(source: Source, scanner: _Scanner) -> Iterator[Record]:
    opened = scanner.place
    scanner.step()
    while (start := scanner.peek(_SPACE_OR_COMMA)) != "]":
        if not start:
            raise source.error(opened, "this list is never closed. Was the file cut short?")
        yield scanner.record()
    scanner.step()
