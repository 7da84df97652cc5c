"""Reads rate cards and measured runs."""

import json
from pathlib import Path

from pydantic import ValidationError

from rollcage.api.base import Model, explain
from rollcage.api.rates import FormatVersion, RateCard
from rollcage.cli import manifests
from rollcage.errors import RollcageError
from rollcage.planning.inputs import Inputs
from rollcage.planning.measured import Row, measure
from rollcage.tasks.source import Source

_EXPECTED = "Expected an object on each line, as `rollcage results BATCH -o jsonl` prints."


def label(file: Path) -> str:
    return "stdin" if str(file) == "-" else str(file)


def rate_card(file: Path) -> RateCard:
    name = label(file)
    try:
        documents = [found for found in manifests.parse(file, name) if found is not None]
    except (ValueError, RecursionError) as error:  # a number or a nesting too large to read
        raise RollcageError(f"{name} is not a rate card: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise RollcageError(f"{name} must be one document, with version, currency and offers.")
    try:
        return RateCard.model_validate(documents[0], by_name=False)
    except ValidationError as error:
        raise RollcageError(f"{name} is not a valid rate card:\n{explain(error)}") from None


def measured(files: list[Path]) -> dict[str, tuple[float, str]]:
    """From one report, or from the rows of every file."""
    texts = [(file, Source(file, label(file)).text()) for file in files]
    for file, text in texts:
        if (figures := _of_report(file, text)) is not None:
            if len(files) > 1:
                raise RollcageError(
                    f"{label(file)} is a report, so it must be the only --measured."
                )
            return figures
    return measure(row for file, text in texts for row in _rows(file, text))


class _Report(Model):
    version: FormatVersion
    plan_inputs: dict[str, tuple[float, str]]


def _of_report(file: Path, text: str) -> dict[str, tuple[float, str]] | None:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict) or not found.keys() & {"plan_inputs", "variants"}:
        return None
    try:
        figures = _Report.from_stored(found).plan_inputs
    except ValidationError as error:
        raise RollcageError(
            f"{label(file)} is not the report of one run:\n{explain(error)}"
        ) from None
    return {name: figure for name, figure in figures.items() if name in Inputs.model_fields}


def _rows(file: Path, text: str) -> list[Row]:
    # Not splitlines(), which also splits at characters that a task's id may hold.
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    found = [_row(line, f"{label(file)}, line {number}") for number, line in numbered if line]
    if not found:
        raise RollcageError(f"{label(file)} has no rows. {_EXPECTED}")
    return found


def _row(line: str, where: str) -> Row:
    try:
        stored = json.loads(line)
    except (ValueError, RecursionError):
        raise RollcageError(f"{where}, is not JSON. {_EXPECTED}") from None
    if not isinstance(stored, dict):
        raise RollcageError(f"{where}, is not an object. {_EXPECTED}")
    try:
        return Row.from_stored(stored)
    except ValidationError as error:
        raise RollcageError(f"{where}, is not a row of results:\n{explain(error)}") from None
