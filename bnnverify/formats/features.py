"""Tables whose columns are a network's inputs: a data set with a row per sample, and a file with a row per input."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from bnnverify.formats.files import located, read_text
from bnnverify.formats.labels import HEADINGS
from bnnverify.formats.table import TITLE_ROWS, Numerals, Row, below_title, heading, named_cells, rows_of
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.option_types import MAX_LEVELS, exact_number
from bnnverify.model.rationals import Array

_ROW_NUMBERS = ("", "id", "index", "unnamed:_0")  # Headings of a first column that is no input.
_NUMERIC = re.compile(r"[-+−.,\d][-+.,\deE]*(?<=[\d.])|true|false", re.IGNORECASE)
_COLUMNS = ("name", "low", "high", "levels", "unit")


def parse_samples(text: str, names: Sequence[str] | None = None) -> Images:
    """A row per sample. With `names`, the inputs are the columns of those names, in that order."""
    rows = rows_of(text)
    header, first = _split_header(list(islice(rows, TITLE_ROWS + 1)))
    if not first:
        raise InputError("the table has no row of numbers")
    width = _filled((header or first[0]).cells)
    titles = header.cells[:width] if header else [str(number + 1) for number in range(width)]
    with located(f"line {(header or first[0]).line}"):
        inputs, label = _columns(titles, names) if header else (list(range(width)), None)
    words = [at for at in inputs if not any(_NUMERIC.fullmatch("".join(row.cells[at : at + 1])) for row in first)]
    if words and header and not names and len(first) > 1:
        raise InputError(
            f"line {first[0].line}, column {titles[words[0]]!r:.60}: it holds no numbers. If it is no input, remove "
            "it, or give the names of those that are"
        )
    used = inputs if label is None else [*inputs, label]
    places = [f"column {titles[at]!r:.60}" if header else f"column {at + 1}" for at in used]
    numerals, lines, values = Numerals(), [], []
    for line, cells in chain(first, rows):
        if len(cells) < width or any(cells[width:]):
            found = len(cells) if len(cells) < width else _filled(cells)
            raise InputError(f"line {line} has {found} cells, but line {(header or first[0]).line} has {width}")
        lines.append(line)
        values.append(numerals.floats([cells[at] for at in used], line, places))
    numerals.check()
    table = np.stack(values)
    labels = None if label is None else _labels(table[:, -1], lines, places[-1])
    columns = [titles[at] for at in inputs] if header else None
    return Images(table[:, : len(inputs)], labels, columns=columns, lines=np.array(lines))


def _filled(cells: list[str]) -> int:
    """How many cells there are up to the last that holds something."""
    return max(at for at, cell in enumerate(cells, 1) if cell)


def _split_header(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows below it. Rows that fill less than half the width are titles."""
    counts = [sum(map(bool, row.cells)) for row in rows]
    header = None
    for at, (row, count) in enumerate(zip(rows, counts, strict=True)):
        numbers = sum(bool(_NUMERIC.fullmatch(cell)) for cell in row.cells)
        if 2 * count < max(counts) and numbers < count:
            continue
        if 2 * numbers < count or (count > 1 and any(heading(cell) in HEADINGS for cell in row.cells)):
            header = row
        elif header is None and count > 2 and [*filter(None, row.cells)] == list(map(str, range(count))):
            raise InputError(f"line {row.line} may be a header or a sample; give the columns names")
        else:
            return header, rows[at:]
        if at + 1 < len(rows) and any(heading(cell) in HEADINGS for cell in row.cells) and count > 1:
            return header, rows[at + 1 :]
    return header, []


def _columns(titles: list[str], names: Sequence[str] | None) -> tuple[list[int], int | None]:
    """Where the inputs are, and where the label is."""
    keys = list(map(heading, titles))
    if repeated := [title for title, count in Counter(titles).items() if title and count > 1]:
        raise InputError(f"the header has the column {repeated[0]!r:.60} twice")
    # A name that is spelled just so comes before one that differs in case.
    place_of = {key: at for at, key in enumerate(keys)} | {title: at for at, title in enumerate(titles)}
    chosen = []
    for name in names or ():
        if (at := place_of.get(name, place_of.get(heading(name)))) is None:
            raise InputError(f"the header has no column {name!r:.60}")
        chosen.append(at)
    labels = [at for at, key in enumerate(keys) if key in HEADINGS and at not in chosen]
    labels = [at for at in labels if keys[at] == "label"] or labels
    if len(labels) > 1:
        raise InputError(f'either of {titles[labels[0]]!r} and {titles[labels[1]]!r} may be the label; head it "label"')
    first = int(keys[0] in _ROW_NUMBERS)
    if not (inputs := chosen or [at for at in range(first, len(keys)) if at not in labels]):
        raise InputError("the header has no column for an input")
    if unnamed := [at for at in inputs if not titles[at]]:
        raise InputError(f"column {unnamed[0] + 1} has no heading")
    return inputs, labels[0] if labels else None


def _labels(values: Array, lines: list[int], place: str) -> Array:
    if not (valid := (values == np.rint(values)) & (values >= -1) & (values <= MAX_WIDTH)).all():
        at = int(np.argmin(valid))
        raise InputError(f"line {lines[at]}, {place}: {values[at]:g} is not a class number")
    return values.astype(np.int64)


def read_features(path: Path | str) -> dict[str, Any]:
    """The options that a file with a row per input states: `range`, and perhaps `names`, `levels` and `unit`."""
    text = read_text(path)
    with located(path):
        return parse_features(text)


def parse_features(text: str) -> dict[str, Any]:
    rows = below_title(list(rows_of(text)), ["low"])
    named = list(named_cells(rows, ["low", "high"]))
    given = [key for key in map(heading, rows[0].cells) if key and not key.startswith("note")]
    if unknown := [key for key in given if key not in _COLUMNS]:
        raise InputError(
            f"line {rows[0].line}: the column {unknown[0]!r:.60} is none of {', '.join(_COLUMNS)}; "
            "a column of your own must start with `note`"
        )
    if not named:
        raise InputError("the table has no row for an input")
    numerals, columns = Numerals(), {key: list[Any]() for key in given}
    for line, cells in named:
        for key, values in columns.items():
            values.append(_feature_cell(key, cells.get(key, ""), numerals, f"line {line}, column {key}"))
    numerals.check()
    columns["range"] = list(zip(columns.pop("low"), columns.pop("high"), strict=True))
    for (line, _), (low, high) in zip(named, columns["range"], strict=True):
        if low > high:
            raise InputError(f"line {line}: low is above high")
    return {"names" if key == "name" else key: values for key, values in columns.items()}


def _feature_cell(key: str, cell: str, numerals: Numerals, place: str) -> Any:
    if key == "levels" and cell.lower() in ("", "real"):
        return "real"
    if key == "name" and cell:
        return cell
    text = numerals.text(cell, place)
    try:
        number = exact_number(text)
    except ValueError:
        raise InputError(f"{place}: {cell!r:.40} is not a number") from None
    if key == "unit" and number < 0:
        raise InputError(f"{place}: a unit cannot be negative")
    if key == "levels" and (number.denominator > 1 or not 2 <= number <= MAX_LEVELS):
        raise InputError(f"{place}: give a whole number from 2 to {MAX_LEVELS}, or real")
    return int(number) if key == "levels" else number
