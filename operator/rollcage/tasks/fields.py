"""The fields of a task that a column can fill, and the form that each needs."""

import ast
import contextlib
import json
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

from pydantic.alias_generators import to_camel

from rollcage.api.base import Json, Model
from rollcage.api.resources.batch import Task, TaskResources
from rollcage.api.sandbox.commands import COMMAND_FIELDS, for_shell
from rollcage.api.sandbox.reward import Reward

# ("reward", "files", "/tests/test.py")
Field = tuple[str, ...]

ID: Field = ("id",)
_KEYED = ("env", "secretEnv", "files")
_NESTED: dict[str, type[Model]] = {"reward": Reward, "resources": TaskResources}
_STRUCTURED = (*_KEYED, *_NESTED, "filesFrom", "fresh", "verifier", "range")
# NumPy prints a list without commas, and Python would read its texts as one.
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NO_COMMAS = re.compile(rf"""\s*\[\s*{_QUOTED}\s+['"]""")
_FILE_FORMS = ({"text"}, {"base64"})
# Above this, a float no longer holds every whole number.
_EXACT_FLOATS = 2**53


def folded(name: str) -> str:
    return name.strip().casefold().replace("_", "").replace("-", "").replace(" ", "")


def field_named(name: str, model: type[Model] = Task) -> Field | None:
    """`env.LEVEL`, `reward.files./tests/a.py`. Only a variable's or a file's name is exact."""
    head, dot, rest = name.strip().partition(".")
    known = {folded(field): to_camel(field) for field in model.model_fields}
    if (field := known.get(folded(head))) is None:
        return None
    if not dot:
        return (field,)
    if field in (*_KEYED, "metadata") and rest:
        return field, rest
    inner = field_named(rest, _NESTED[field]) if field in _NESTED else None
    return (field, *inner) if inner else None


def is_text(field: Field) -> bool:
    """Whether the empty text is a value of it."""
    return len(field) > 1 and field[-2] in ("env", "files", "metadata")


def is_common_name(field: Field) -> bool:
    """Whether data sets often have an unrelated column of this name, such as their answer."""
    return field[0] in ("solution", "metadata") or field == ("resources",)


def has_form_of(field: Field, value: Any) -> bool:
    """False for text or a list where the field is an object."""
    is_object = field in (("metadata",), ("resources",))
    return not is_object or is_absent(value) or value == "" or isinstance(_parsed(value), dict)


def is_absent(value: Any) -> bool:
    """pandas writes NaN for what is missing."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def as_test_ids(name: str, value: Any) -> list[str]:
    ids = None if isinstance(value, str) and _NO_COMMAS.match(value) else _parsed(value)
    if not isinstance(ids, list) or not all(isinstance(each, str) and each for each in ids):
        raise ValueError(
            f'{name} must be a list of test ids, such as ["a", "b"], not {str(value)[:80]!r}.'
        )
    return ids


def converted(field: Field, value: Any) -> Any:
    """What is not converted here is left for the model to accept or refuse."""
    if field[0] == "metadata":
        return present(value if field[1:] else _parsed(value))
    if field == ("reward", "mustPass"):
        return as_test_ids("reward.mustPass", value)
    if is_text(field):
        is_file = isinstance(value, dict) and set(present(value)) - {"mode"} in _FILE_FORMS
        if field[-2] == "files" and (is_file or isinstance(value, bytes)):
            return present(value)
        return as_text(value)
    if field == ID:
        return _id(value)
    if len(field) > 1 and field[-2] == "secretEnv":
        return _parsed(value)
    if field[-1] in COMMAND_FIELDS:
        argv = _parsed(value)
        if isinstance(argv, list):
            return list(map(as_text, argv))
        return for_shell(value) if isinstance(value, str) else value
    value = present(_parsed(value) if field[-1] in _STRUCTURED else value)
    if isinstance(value, dict) and field[-1] in (*_KEYED, "reward"):
        value = {key: converted((*field, key), item) for key, item in value.items()}
        return {key: item for key, item in value.items() if item is not None}
    # Parquet cannot tell an empty map from an empty list.
    return None if value == [] and field[-1] in _KEYED else value


def put(task: Json, field: Field, value: Any) -> None:
    for step in field[:-1]:
        task = task.setdefault(step, {})
        if not isinstance(task, dict):
            raise ValueError(f"{step}: expected an object, not {task!r}")
    task[field[-1]] = value


def _id(value: Any) -> Any:
    if isinstance(value, float):
        if not value.is_integer() or abs(value) > _EXACT_FLOATS:
            raise ValueError(f"the id {value} is a number that may have lost digits. Make it text.")
        return str(int(value))
    return value if isinstance(value, dict | list | bool) else as_text(value)


def _parsed(value: Any) -> Any:
    """A list or an object in a cell: JSON, or Python's own form, which pandas writes."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with (
                contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                return parse(value.strip())
    return value


def present(value: Any, is_missing: Callable[[Any], bool] = is_absent) -> Any:
    """Drops keys with no value, at any depth. Parquet gives each row every key that any row has."""
    if isinstance(value, dict):
        return {k: present(item, is_missing) for k, item in value.items() if not is_missing(item)}
    return [present(item, is_missing) for item in value] if isinstance(value, list) else value
