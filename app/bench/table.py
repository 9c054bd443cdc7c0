"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bnnverify.formats.files import read_text
from bnnverify.model.errors import InputError

COMPRESSED = ("", ".gz", ".bz2", ".xz")

Line = tuple[str, list[str]]  # A place for messages, and the cells.


def read_lines(path: Path, heading: str) -> list[Line]:
    """The lines that are not blank, from the first that has `heading` as a cell, if one does. Above that is a title.

    They are split at the comma, semicolon or tab that the first of them uses most.
    """
    text = io.StringIO(read_text(path), newline=None).read()
    if header := re.search(rf'(?im)^(?:.*[,;\t])?[ "]*{heading}[ "]*(?:[,;\t]|$)', text):
        text = "\n" * text.count("\n", 0, header.start()) + text[header.start() :]
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        lines = [(f"{path}: line {reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}") from None
    if not (filled := [line for line in lines if any(line[1])]):
        raise InputError(f"{path}: the table is empty")
    return filled


def named_cells(lines: list[Line], required: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The filled cells of each line after the header, by the lower-case name of their column."""
    place, header = lines[0][0], [name.lower().replace("-", "_").replace(" ", "_") for name in lines[0][1]]
    if missing := [name for name in required if name not in header]:
        raise InputError(f"{place}: the header has no column {missing[0]}")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{place}: the header has the column {repeated[0]!r} twice")
    for place, cells in lines[1:]:
        named = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        if "" in named or any(cells[len(header) :]):
            raise InputError(f"{place}: a cell is under no heading; put quotes around one that holds a comma")
        yield place, named


def named_file(table: Path, name: str) -> Path:
    """A file that a table names, from the table's folder. As in VNN-COMP, the name may leave out `.gz`."""
    for suffix in COMPRESSED:
        if (path := table.parent / (name + suffix)).exists():
            return path
    raise InputError(f"there is no file {table.parent / name}")
