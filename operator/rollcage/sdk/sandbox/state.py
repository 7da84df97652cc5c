"""A trainer's state as bytes. Not pickle: whoever can write to the store must not run code here."""

import base64
import dataclasses
import gzip
import json
from typing import Any

from rollcage.errors import InvalidSpec
from rollcage.sdk.errors import LimitExceeded
from rollcage.sdk.outcomes import ExecResult

_KIND = "$"
_MAX_BYTES = 64 << 20


def encode(value: Any) -> bytes:
    """What a model's output can bring about is LimitExceeded. The rest is InvalidSpec."""
    try:
        data = gzip.compress(json.dumps(_tagged(value)).encode(), compresslevel=1, mtime=0)
    except InvalidSpec:
        raise
    except (RecursionError, ValueError) as error:
        raise LimitExceeded(f"state: {error}") from None
    if len(data) > _MAX_BYTES:
        raise LimitExceeded(f"state: more than {_MAX_BYTES} bytes")
    return data


def decode(data: bytes) -> Any:
    return json.loads(gzip.decompress(data), object_hook=_untagged)


def _tagged(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, tuple):
        return {_KIND: "tuple", "of": _tagged(list(value))}
    if isinstance(value, bytes):
        return {_KIND: "bytes", "of": base64.b64encode(value).decode()}
    if isinstance(value, ExecResult):
        return {_KIND: "exec", "of": _tagged(dataclasses.asdict(value))}
    if not isinstance(value, dict):
        raise InvalidSpec(
            f"state: a {type(value).__name__} cannot be saved. The state and the transcript may "
            "hold JSON's types, bytes, tuples and ExecResults."
        )
    if all(isinstance(key, str) and key != _KIND for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    return {_KIND: "dict", "of": [_tagged(list(pair)) for pair in value.items()]}


def _untagged(value: dict[str, Any]) -> Any:
    match value.get(_KIND):
        case "tuple":
            return tuple(value["of"])
        case "bytes":
            return base64.b64decode(value["of"])
        case "exec":
            return ExecResult(**value["of"])
        case "dict":
            return dict(value["of"])
    return value
