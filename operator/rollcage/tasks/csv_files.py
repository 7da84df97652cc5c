"""CSV, as spreadsheets in any country save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rollcage.tasks.columns import Columns
from rollcage.tasks.source import MAX_FILE_BYTES, Record, Source

_SEPARATORS = ",;\t|"
# Excel's way to name the separator.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_BLANK = f'{_SEPARATORS}" \n'
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
# How far down the header may be, in rows that are not empty.
_MAX_HEADER_ROW = 50


class _Row(NamedTuple):
    line: int
    cells: list[str]
    separator: str

    @property
    def place(self) -> str:
        return f"line {self.line}"

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def records(source: Source, text: str, columns: Columns) -> Iterator[Record]:
    # The default of 128 KiB is less than many a patch. The module has only this global setting.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    separators = _SEPARATORS
    if named := _SEPARATOR_LINE.match(text):
        separators, text = named[1], text[named.end() - 1 :]
    if (header := _find_header(source, text, separators, columns)) is None:
        return
    rows = _rows(source, text, header.separator, header.line)
    names = [name.strip() for name in next(rows).cells]
    for name, count in Counter(header.filled).items():
        if count > 1:
            raise source.error(header.place, f"{count} columns are named {name!r}.")
    width = max(index for index, name in enumerate(names, 1) if name)
    following = next(rows, None)
    while row := following:
        following = next(rows, None)
        if len(row.cells) < width or any(cell.strip() for cell in row.cells[width:]):
            raise source.error(
                row.place,
                f"it has {len(row.cells)} cells, and the header on {header.place} names {width} "
                f"columns. A cell with {header.separator!r} in it needs quotes.",
            )
        if row.filled == header.filled:
            raise source.error(row.place, f"this repeats the header on {header.place}. Remove it.")
        if not following and "" in row.cells[:width] and _TOTAL.fullmatch(row.filled[0]):
            raise source.error(row.place, "this looks like a row of totals, not a task. Remove it.")
        cells = {name: cell for name, cell in zip(names, row.cells, strict=False) if name}
        yield Record(row.place, cells, is_cells=True)


def _find_header(source: Source, text: str, separators: str, columns: Columns) -> _Row | None:
    """The first row that names the most needed columns. It also settles the separator."""
    candidates = [
        row
        for separator in separators
        for row in itertools.islice(_rows(source, text, separator), _MAX_HEADER_ROW)
    ]
    ranks = [
        (columns.count_needed(row.filled), len(row.filled) > 1, -row.line) for row in candidates
    ]
    if not (highest := max(ranks, default=None)):
        return None
    header, *rivals = (row for row, rank in zip(candidates, ranks, strict=True) if rank == highest)
    if rivals and len(header.filled) > 1:
        raise source.error(
            header.place,
            f"columns could be separated by {header.separator!r} or by {rivals[0].separator!r}. "
            f"Say which in a first line such as: sep={rivals[0].separator}",
        )
    # A title is skipped, but never a task, such as one that sorting moved above the header.
    full = [
        row
        for row in candidates
        if row.separator == header.separator
        and row.line < header.line
        and len(row.filled) >= len(header.filled)
        and not row.filled[0].startswith("#")
    ]
    is_one_title = len(full) == len(header.filled) == 1
    if full and not is_one_title and next(_lines(text, header.line - 1)).strip(_BLANK):
        raise source.error(
            full[-1].place,
            f"this could be a title or a task, and the header is on {header.place}. "
            "Move it below the header, or put an empty line above the header.",
        )
    return header


def _rows(
    source: Source, text: str, separator: str, header_line: int | None = None
) -> Iterator[_Row]:
    """The rows that are not empty. Until the header is known, stray quotes are allowed."""
    line = first = header_line or 1
    reader = csv.reader(
        _lines(text, first),
        delimiter=separator,
        # Spaces are data, such as the indent of a line of code, unless the header is padded too.
        skipinitialspace=header_line is None or f"{separator} " in next(_lines(text, first)),
        strict=header_line is not None,
    )
    try:
        for cells in reader:
            if (row := _Row(line, cells, separator)).filled:
                yield row
            line = first + reader.line_num
    except csv.Error as error:
        cause = f'not CSV: {error}. A quoted cell must end with ", and have "" for each " in it.'
        raise source.error(f"line {line}", cause) from None


def _lines(text: str, first: int) -> Iterator[str]:
    """Not splitlines(), which also splits at characters that a task may hold."""
    return (line[0] for line in itertools.islice(re.finditer(".+\n?|\n", text), first - 1, None))
