"""Reads a user's manifest, and says where it is wrong before anything is applied."""

import json
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rollcage.api.base import MAX_OBJECT_BYTES, Json, explain
from rollcage.api.crd import RESOURCES
from rollcage.errors import RollcageError

_COMPANIONS = ("ConfigMap", "Secret")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """As kubectl reads YAML: a date stays text, and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
            seen.add(key.value)
        mapping: dict[Hashable, Any] = super().construct_mapping(node, deep)
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def read(file: Path) -> list[Json]:
    label = "The input" if str(file) == "-" else str(file)
    documents = [document for document in parse(file, label) if document is not None]
    checked = []
    for number, document in enumerate(documents, 1):
        try:
            checked.append(_check(document))
        except (ValueError, TypeError) as error:
            where = f"{label}, document {number}," if len(documents) > 1 else label
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise RollcageError(f"{where} is not valid:\n{problem}") from None
    if not any(document["kind"] in RESOURCES for document in checked):
        raise RollcageError(f"{label} has none of {', '.join(RESOURCES)}.")
    return checked


def describe(documents: list[Json]) -> str:
    """The manifest as it was understood, with defaults filled in and Secrets' values left out."""
    parts = []
    for document in documents:
        if model := RESOURCES.get(document["kind"]):
            shown = model.model_validate(document).to_json()
            del shown["status"]
        else:
            shown = {field: document[field] for field in ("apiVersion", "kind", "metadata")}
        parts.append(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True))
    return "---\n".join(parts).rstrip()


def parse(file: Path, label: str) -> list[Any]:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        try:  # YAML misreads some JSON: 1e3, and escaped emoji
            return [json.loads(data, object_pairs_hook=_without_repeats)]
        except ValueError:
            return list(yaml.load_all(data, _Loader))
    except OSError as error:
        raise RollcageError(f"Cannot read {file}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RollcageError(f"{label}{line}: not YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise RollcageError(f"{label} is not text in UTF-8 or UTF-16: {problem}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("the YAML reader will name the line")
    return unique


def _check(document: Any) -> Json:
    kind = document.get("kind") if isinstance(document, dict) else None
    if kind not in (*RESOURCES, *_COMPANIONS):
        known = ", ".join([*RESOURCES, *_COMPANIONS])
        raise ValueError(f"kind: expected one of {known}, not {kind!r}")
    wanted = _without_nulls({key: value for key, value in document.items() if key != "status"})
    metadata = wanted.get("metadata")
    if not isinstance(metadata, dict) or not metadata.keys() & {"name", "generateName"}:
        raise ValueError("metadata.name is required")
    if "apiVersion" not in wanted:
        raise ValueError("apiVersion is required")
    text = json.dumps(wanted, ensure_ascii=False).encode()
    if len(text) > MAX_OBJECT_BYTES:
        raise ValueError(
            f"it has {len(text)} bytes, and may have {MAX_OBJECT_BYTES}. "
            "Move large files into the image or to `filesFrom`, or split the batch."
        )
    if model := RESOURCES.get(kind):
        model.model_validate_json(text, strict=True, by_name=False)
    checked: Json = json.loads(text)
    return checked


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
