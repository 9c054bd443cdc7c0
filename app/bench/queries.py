"""Tables of queries: our own, whose columns are the queries' options, and VNN-COMP's `instances.csv`."""

import re
from pathlib import Path
from typing import Any

from bnnverify.app.bench.records import Instance, expected_verdict
from bnnverify.app.bench.table import named_file, read_rows
from bnnverify.app.cli.options import SPELLINGS
from bnnverify.formats.files import located
from bnnverify.formats.table import Row, named_cells
from bnnverify.model.errors import InputError
from bnnverify.model.queries import QUERIES

_PLAIN = ("kind", "network", "images", "property")  # Cells that a default name shows without their column.
_FILES = {"sat": (), "verify": ("property",), "occlusion": ("images", "labels"), "robustness": ("images", "labels")}


def read_queries(path: Path) -> list[Instance]:
    """Files and options are checked here, so that a slip does not surface hours into a run."""
    rows, instances = read_rows(path, "kind"), []
    competition = any(".vnnlib" in cell.lower() for row in rows[:1] for cell in row.cells)
    with located(path):
        for line, cells in map(_competition_cells, rows) if competition else named_cells(rows, ["kind", "network"]):
            with located(f"line {line}"):
                instances.append(_instance(path, cells))
    return instances


def _competition_cells(row: Row) -> tuple[int, dict[str, str]]:
    line, cells = row
    if len(cells) < 3 or not all(cells[:3]) or any(cells[3:]):
        raise InputError(f"line {line}: expected a network, a property and a time-out")
    return line, {"kind": "verify", "network": cells[0], "property": cells[1], "timeout": cells[2]}


def _instance(table: Path, cells: dict[str, str]) -> Instance:
    cells = {column: cell for column, cell in cells.items() if not column.startswith("note")}
    expected = expected_verdict(cells.pop("expected", ""))
    name = cells.pop("name", None) or " ".join(
        cell if column in _PLAIN else f"{column}={cell}" for column, cell in cells.items() if column != "timeout"
    )
    kind = cells.pop("kind", "").lower()
    if kind not in QUERIES:
        raise InputError(f"kind: give one of {', '.join(QUERIES)}")
    for column in ("network", *_FILES[kind][:1]):
        if column not in cells:
            raise InputError(f"{column}: {kind} needs this file")
    files = {column: named_file(table, cells.pop(column)) for column in ("network", *_FILES[kind]) if column in cells}
    select = cells.pop("select", "").removesuffix(".0") or None if "images" in files else None  # As pandas saves it.
    if unknown := [column for column in cells if column not in QUERIES[kind].model_fields]:
        raise InputError(f"{unknown[0]}: {kind} has no such option; a column of your own must start with `note`")
    options = {column: _value(column, cell) for column, cell in cells.items()}
    QUERIES[kind].parse(options | ({"property": ""} if kind == "verify" else {}))
    images, labels, specification = (files.get(column) for column in ("images", "labels", "property"))
    return Instance(name, kind, files["network"], options, expected, images, labels, select, specification)


def _value(option: str, cell: str) -> Any:
    """A cell is spelled as on the command line. A range is two numbers, or two for each channel."""
    cell = cell.lower()
    if option not in SPELLINGS:
        return cell
    read = SPELLINGS[option][1]
    if not option.endswith("range"):
        return read(cell)
    words = re.split(r"\s*,\s*|\s+", cell)
    return read([",".join(words[at : at + 2]) for at in range(0, len(words), 2)])
