"""CSV, as spreadsheets in any country save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from rollcage.tasks.source import MAX_FILE_BYTES, Record, Source, lines_of

_SEPARATORS = ",;\t|"
# Excel's way to name the separator.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_FIRST_LINE = re.compile(r"\S.*")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)

Row = tuple[str, list[str]]


def records(source: Source, text: str) -> Iterator[Record]:
    # The default of 128 KiB is less than many a patch. The module has only this global setting.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    if named := _SEPARATOR_LINE.match(text):
        separator, text = named[1], text[named.end() - 1 :]
    else:
        separator = _separator(source, text)
    rows = _rows(source, text, separator)
    if (first := next(rows, None)) is None:
        return
    header_place, header = first[0], [name.strip() for name in first[1]]
    if len(header) == 1 and header[0].startswith("# "):
        raise source.error(header_place, "this is a comment. The header must come first.")
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise source.error(header_place, f"{count} columns are named {name!r}.")
    named_columns = max(index for index, name in enumerate(header, 1) if name)
    for (place, cells), following in itertools.pairwise(itertools.chain(rows, [("", [])])):
        if len(cells) < named_columns or any(cell.strip() for cell in cells[named_columns:]):
            raise source.error(
                place,
                f"it has {len(cells)} cells, and {header_place} names {named_columns} columns. "
                f"The header must come first, and a cell with {separator!r} in it needs quotes.",
            )
        if not following[1] and _is_total(cells[:named_columns]):
            raise source.error(place, "this looks like a row of totals, not a task. Remove it.")
        yield Record(place, {n: cell for n, cell in zip(header, cells, strict=False) if n}, True)


def _is_total(cells: list[str]) -> bool:
    return "" in cells and bool(_TOTAL.fullmatch(next(filter(None, cells), "").strip()))


def _rows(source: Source, text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    # Spaces are data, such as the indent of a line of code, unless the header is padded too.
    is_padded = bool((first := _FIRST_LINE.search(text)) and f"{separator} " in first[0])
    reader = csv.reader(
        lines_of(text), delimiter=separator, skipinitialspace=is_padded, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f'not CSV: {error}. A quoted cell must end with ", and have "" for each " in it.'
        raise source.error(f"line {line}", cause) from None


def _separator(source: Source, text: str) -> str:
    starts = {s: [*itertools.islice(_rows(source, text, s, False), 2)] for s in _SEPARATORS}
    splitting = [s for s, rows in starts.items() if rows and len(rows[0][1]) > 1]
    fitting = [s for s in splitting if len(starts[s][0][1]) == len(starts[s][-1][1])]
    if len(fitting) > 1:
        raise source.error(
            starts[fitting[0]][0][0],
            f"columns could be separated by {' or by '.join(map(repr, fitting))}. "
            f"Say which in a first line such as: sep={fitting[-1]}",
        )
    return (fitting or splitting or [","])[0]
