"""JSON Lines and JSON. One reader serves both, since files are often named for the other."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rollcage.api.base import Json
from rollcage.tasks.columns import is_id
from rollcage.tasks.source import Record, Source

_NOT_SPACE = re.compile(r"\S")
_VALUE_START = re.compile(r"[^\s,]")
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


def records(source: Source, text: str) -> Iterator[Record]:
    """Decodes one value at a time, in a list or not, so that each has its line."""
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    start, end, line, open_list = 0, 0, 1, None
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start, place, is_first = found.start(), f"line {line}", end == 0
        if not open_list and found[0] == "[":
            open_list, end = place, start + 1
        elif open_list and found[0] == "]":
            if more := _NOT_SPACE.search(text, start + 1):
                line += text.count("\n", start, more.start())
                cause = "more follows the list. Each task must be an object."
                raise source.error(f"line {line}", cause)
            return
        else:
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                where = f"line {error.lineno}, column {error.colno}"
                raise source.error(place, f"not JSON: {error.msg} ({where})") from None
            except (ValueError, RecursionError) as error:
                raise source.error(place, str(error)) from None
            is_whole_file = is_first and not _NOT_SPACE.search(text, end)
            if is_whole_file and (items := wrapped(value)) is not None:
                yield from (Record(f"item {n}", item) for n, item in enumerate(items, 1))
            else:
                yield Record(place, value)
    if open_list:
        raise source.error(open_list, "this list is never closed. Was the file cut short?")
