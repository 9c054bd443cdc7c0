"""The labels of a data set, from an array, a list in text, or a table."""

import re
from itertools import compress
from pathlib import PureWindowsPath

import numpy as np

from bnnverify.formats.arrays import is_array, parse_array
from bnnverify.formats.files import as_text, decompress
from bnnverify.formats.json_values import looks_like_json, numbers, parse_json
from bnnverify.formats.table import Row, below_title, heading, rows_of
from bnnverify.model.errors import InputError
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.rationals import Array

HEADINGS = ("label", "labels", "class", "classid", "class_id", "target", "y")
_COMMENT = re.compile(r"^ *#( [^,;\t\r\n]*)?(?=\r|$)|\A *# [^\r\n]*", re.MULTILINE)  # Later, a row may start with "# ".
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_FILE_NAME = re.compile(r".*\.[A-Za-z]{3,4}")


def as_labels(array: Array) -> Array:
    """One class per image, from class numbers or one-hot rows."""
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        return array.argmax(axis=1)
    if sum(size != 1 for size in array.shape) > 1:
        raise InputError(f"labels must be class numbers or one-hot rows, not an array of shape {list(array.shape)}")
    values = array.ravel().astype(np.float64)
    if not (valid := (values == np.rint(values)) & (values >= -1) & (values <= MAX_WIDTH)).all():
        raise InputError(f"label {np.argmin(valid)} is {values[np.argmin(valid)]:g}, which is not a class number")
    return values.astype(np.int64)


def parse_labels(data: bytes, names: list[str] | None = None) -> Array:
    """The labels in a file. A table with a column of file names is put in the order of `names`."""
    data = decompress(data)
    if is_array(data):
        return as_labels(parse_array(data))
    if looks_like_json(data):
        return as_labels(numbers(parse_json(data)))
    rows = _rows(as_text(data))
    if len(rows) == 1 and all(map(_NUMBER.fullmatch, rows[0][1])):
        rows = [Row(rows[0].line, [cell]) for cell in rows[0][1]]
    column, rows = _label_column(rows)
    for line, cells in rows:
        if not _NUMBER.fullmatch(cells[column]):
            raise InputError(f"line {line}: {cells[column]!r:.40} is not a class number")
    labels = as_labels(np.array([float(cells[column]) for _, cells in rows]))
    return labels[_order(rows, names)] if names else labels


def _rows(text: str) -> list[Row]:
    """The table from its heading on, without comments and empty columns."""
    rows = below_title(list(rows_of(_COMMENT.sub("", text))), HEADINGS)
    if len(rows) <= bool(rows and _headed(rows[0].cells)):
        raise InputError("the file holds no labels")
    for line, cells in rows:
        if len(cells) != len(rows[0].cells):
            raise InputError(f"line {line} has {len(cells)} cells, but line {rows[0].line} has {len(rows[0].cells)}")
    used = [any(column) for column in zip(*(cells for _, cells in rows), strict=True)]
    return [Row(line, list(compress(cells, used))) for line, cells in rows]


def _headed(cells: list[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if heading(cell) in HEADINGS]


def _label_column(rows: list[Row]) -> tuple[int, list[Row]]:
    """Which column has the labels, and the rows below the heading."""
    first = rows[0][1]
    if len(headed := _headed(first)) == 1:
        return headed[0], rows[1:]
    if len(first) == 1 or (len(first) == 2 and _FILE_NAME.fullmatch(first[0])):
        return len(first) - 1, rows
    raise InputError(f'line {rows[0][0]}: a table of several columns needs exactly one headed "label"')


def _order(rows: list[Row], names: list[str]) -> Array:
    """The row of each named image; or all rows as they stand, if the table names no files."""
    columns = [column for column, cell in enumerate(rows[0].cells) if _FILE_NAME.fullmatch(cell)]
    if not columns:
        return np.arange(len(rows))
    known = set(names)
    column = max(columns, key=lambda at: sum(PureWindowsPath(cells[at]).name in known for _, cells in rows))
    row_of: dict[str, int] = {}
    for row, (line, cells) in enumerate(rows):
        if row_of.setdefault(PureWindowsPath(cells[column]).name, row) != row:
            raise InputError(f"line {line}: {cells[column]} is listed twice")
    if missing := [name for name in names if name not in row_of]:
        raise InputError(f"there is no label for {missing[0]}")
    return np.array([row_of[name] for name in names])
