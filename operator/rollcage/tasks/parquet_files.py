"""Parquet, a few rows at a time."""

from collections.abc import Iterator
from typing import Any

from rollcage.errors import RollcageError
from rollcage.tasks.source import Record, Source

MAGIC = b"PAR1"
_ROWS_AT_ONCE = 64


def records(source: Source, data: bytes) -> Iterator[Record]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise RollcageError("Parquet needs pyarrow: pip install pyarrow") from None
    try:
        batches = parquet.ParquetFile(pyarrow.BufferReader(data)).iter_batches(_ROWS_AT_ONCE)
        for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
            yield Record(f"row {number}", _with_dicts(row))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise source.error(None, f"cannot be read as Parquet: {error}") from None


def _with_dicts(value: Any) -> Any:
    """Arrow gives a map as a list of pairs."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)
    if isinstance(value, dict):
        return {key: _with_dicts(item) for key, item in value.items()}
    return list(map(_with_dicts, value)) if isinstance(value, list) else value
