"""The tables of a suite, and the files that they name."""

from pathlib import Path

from bnnverify.formats.files import located, read_text
from bnnverify.formats.table import Row, below_title, rows_of
from bnnverify.model.errors import InputError

COMPRESSED = ("", ".gz", ".bz2", ".xz")


def read_rows(path: Path, heading: str) -> list[Row]:
    """The rows from the first that has `heading` as a cell, if one does. Above that is a title."""
    text = read_text(path)
    with located(path):
        return below_title(list(rows_of(text)), [heading])


def named_file(table: Path, name: str) -> Path:
    """A file that a table names, from the table's folder. As in VNN-COMP, the name may leave out `.gz`."""
    for suffix in COMPRESSED:
        if (path := table.parent / (name + suffix)).exists():
            return path
    raise InputError(f"there is no file {table.parent / name}")
