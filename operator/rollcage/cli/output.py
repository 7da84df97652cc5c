"""What `-o` prints for programs: UTF-8, whatever the locale."""

import contextlib
import json
import sys
from collections.abc import Iterator

import yaml

from rollcage.api.base import Json
from rollcage.errors import RollcageError
from rollcage.results import formats


def as_json(records: list[Json]) -> bytes:
    return json.dumps(records, indent=2).encode() + b"\n"


def as_yaml(records: list[Json] | Json) -> bytes:
    return yaml.safe_dump(records, sort_keys=False, allow_unicode=True).encode()


ENCODERS = {"json": as_json, "yaml": as_yaml, **formats.ENCODERS}


def show(records: list[Json], form: str) -> None:
    write(ENCODERS[form](records))


def write(data: bytes) -> None:
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # under PYTHONUNBUFFERED, a write can take only a part
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def writing(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RollcageError(f"Cannot write {what}: {error.strerror or error}.") from None
