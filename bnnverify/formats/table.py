"""CSV text as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array

TITLE_ROWS = 10  # How far down a heading may be.
_SAMPLE = 50  # Rows that decide the separator.
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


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


def _reader(text: str, separator: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str) -> str:
    """The mark that splits the most rows evenly. One that is only part of some text or of a title does not."""

    def evenness(mark: str) -> int:
        widths = Counter[int]()
        with suppress(csv.Error):  # A wide row, split at the wrong mark, is one cell that is too long.
            widths.update(len(cells) for cells in islice(filter(None, _reader(start, mark, strict=False)), _SAMPLE))
        return max((count for width, count in widths.items() if width > 1), default=0)

    start = text[: 1 << 22]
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


class Numerals:
    """The numbers in one table, which has decimal points or decimal commas. Only all its cells can tell which."""

    def __init__(self) -> None:
        self._point = self._plain_comma = False
        self._comma = ""  # The place and the text of the first number with a comma.

    def text(self, cell: str, place: str) -> str:
        """A cell as Python spells a number, if it holds one."""
        if not cell:
            raise InputError(f"{place}: the cell is empty")
        text = {"true": "1", "false": "0"}.get(cell.lower(), cell.replace("−", "-"))
        self._point |= "." in text
        if not _DECIMAL_COMMA.fullmatch(text):
            return text
        self._comma = self._comma or f"{place}: the comma in {cell!r:.40}"
        self._plain_comma |= not _THOUSANDS.fullmatch(text)
        return text.replace(",", ".")

    def floats(self, cells: list[str], line: int, places: list[str]) -> Array:
        """The nearest float64 of each cell in a row."""
        with suppress(ValueError):
            if np.isfinite(values := np.array(cells, dtype=np.float64)).all():
                self._point = self._point or "." in "".join(cells)
                return values
        return np.array([self._float(cell, f"line {line}, {at}") for cell, at in zip(cells, places, strict=True)])

    def _float(self, cell: str, place: str) -> float:
        text = self.text(cell, place)
        with suppress(ValueError):
            if math.isfinite(value := float(text)):
                return value
        raise InputError(f"{place}: {cell!r:.40} is not a number")

    def check(self) -> None:
        """Once all cells are read, refuse a comma that may stand between thousands."""
        if self._comma and (self._point or not self._plain_comma):
            raise InputError(f"{self._comma} may mark decimals or thousands; write plain numbers such as 1234.5")
