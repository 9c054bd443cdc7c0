"""CSV text as people and spreadsheets save it."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bnnverify.model.errors import InputError

TITLE_ROWS = 10  # How far down a heading may be.
_SAMPLE = 50  # Rows that decide the separator.


class Row(NamedTuple):
    """The number of the line on which a row ends, and its cells."""

    line: int
    cells: list[str]


def rows_of(text: str) -> Iterator[Row]:
    """The rows that are not blank. Cells are split at tabs, semicolons or commas or, failing those, at spaces."""
    separator = _separator(text)
    reader = _reader(text, separator, strict=True)
    line = 0
    try:
        for cells in reader:
            line, cells = reader.line_num, list(map(str.strip, cells))
            if any(cells):
                yield Row(line, list(filter(None, cells)) if separator == " " else cells)
    except csv.Error:
        raise InputError(f"line {line + 1}: a quoted cell does not end at its quote, or a cell is too long") from None


def _reader(text: str, separator: str, strict: bool) -> "csv._reader":
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str) -> str:
    """The mark that splits the most rows evenly. One that is only part of some text or of a title does not."""

    def evenness(mark: str) -> int:
        rows = filter(None, _reader(text[: csv.field_size_limit()], mark, strict=False))
        return max(Counter(len(cells) for cells in islice(rows, _SAMPLE) if len(cells) > 1).values(), default=0)

    counts = {mark: evenness(mark) for mark in "\t;,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


def heading(cell: str) -> str:
    """A column's name as it is compared."""
    return cell.lower().replace("-", "_").replace(" ", "_")


def below_title(rows: list[Row], headings: Sequence[str]) -> list[Row]:
    """The rows from the first that has one of these headings; all of them, if none of the first few has."""
    found = (at for at, row in enumerate(rows[:TITLE_ROWS]) if any(heading(cell) in headings for cell in row.cells))
    return rows[next(found, 0) :]


def named_cells(rows: list[Row], required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The line and the filled cells of each row after the first, by their `heading` there."""
    if not rows:
        raise InputError("the table is empty")
    header = list(map(heading, rows[0].cells))
    if missing := [name for name in required if name not in header]:
        raise InputError(f"line {rows[0].line}: the header has no column {missing[0]}")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"line {rows[0].line}: the header has the column {repeated[0]!r:.60} twice")
    for line, cells in rows[1:]:
        named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        if "" in named or any(cells[len(header) :]):
            raise InputError(f"line {line}: a cell is under no heading; put quotes around one that holds a comma")
        yield line, named
