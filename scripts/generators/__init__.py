"""Each module's `generated` yields the paths of its files, and their text."""

from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/rollcage"

Files = Iterator[tuple[str, str]]


def notice(source: str) -> str:
    return f"Generated from {source} by `make generate`. Do not edit."


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
