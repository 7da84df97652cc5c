"""Rows as JSON Lines, CSV and Parquet."""

import csv
import io
import json
from collections.abc import Callable

from rollcage.api.base import Json
from rollcage.errors import RollcageError

_NUMBERS = {
    "reward": "float64",
    **dict.fromkeys(("trainable", "evaluation"), "bool"),
    **dict.fromkeys(("version", "step", "index", "rollout", "seed"), "int64"),
    **dict.fromkeys(("preemptions", "restarts", "replacements"), "int64"),
}
# A spreadsheet would run a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_jsonl(rows: list[Json]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_csv(rows: list[Json]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns := _columns(rows))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in map(_flat, rows))
    return text.getvalue().encode(errors="replace")


def as_parquet(rows: list[Json]) -> bytes:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise RollcageError("Parquet needs pyarrow: pip install pyarrow") from None
    # Stated, so that a column with only nulls has the same type in every file.
    schema = pyarrow.schema([(name, _NUMBERS.get(name, "string")) for name in _columns(rows)])
    parquet.write_table(
        pyarrow.Table.from_pylist([*map(_flat, rows)], schema), file := io.BytesIO()
    )
    return file.getvalue()


ENCODERS: dict[str, Callable[[list[Json]], bytes]] = {
    "jsonl": as_jsonl,
    "csv": as_csv,
    "parquet": as_parquet,
}


def _columns(rows: list[Json]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _flat(row: Json) -> Json:
    return {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
