"""Tables and notes on the terminal. Users' text is never taken as markup or terminal codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rollcage.text import printable

_FREE_TEXT = ("TASK", "REWARDS", "NOTES", "OFFER", "GPU TYPE", "STAGE", "VALUE", "FROM")
_PIPE_WIDTH = 500
# rich takes about a millisecond to lay out a row.
_MAX_FOLDED_ROWS = 1000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1. The command line exits with 141, as a shell does."""
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    found = _Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not found.is_terminal:
        found.width = _PIPE_WIDTH
    return found


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str) -> None:
    console(stderr=True).print(plain(text), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """On a narrow terminal only free text is folded, and nothing is cut off."""
    columns = (
        Column(heading, overflow="fold", no_wrap=heading not in _FREE_TEXT) for heading in headings
    )
    lines, gap = (box.SIMPLE_HEAD, 1) if console().is_terminal else (None, 2)
    shown = Table(*columns, box=lines, show_edge=False, pad_edge=False, padding=(0, gap, 0, 0))
    for row in rows:
        shown.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return shown


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a pipe, a line of headings and then a line for each row, however long."""
    texts = [[printable(cell) for cell in row] for row in rows]
    if console().is_terminal and len(texts) <= _MAX_FOLDED_ROWS:
        console().print(table(headings, texts))
        return
    widths = [max(map(cell_len, column)) + 2 for column in zip(headings, *texts, strict=True)]
    for line in (headings, *texts):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        print("".join(padded).rstrip())


def number(reward: float | None) -> str:
    return "-" if reward is None else f"{reward:.4g}"
