"""The instances that a path stands for."""

import os
from pathlib import Path

from bnnverify.app.bench.queries import read_queries
from bnnverify.app.bench.records import Instance, expected_verdict
from bnnverify.app.bench.table import COMPRESSED, read_rows
from bnnverify.formats.files import located
from bnnverify.formats.formulas import SUFFIXES
from bnnverify.formats.table import named_cells
from bnnverify.model.errors import InputError
from bnnverify.model.queries import Options
from bnnverify.model.results import Verdict

_TABLES = ("queries.csv", "instances.csv")
_FORMULAS = tuple(suffix + packing for suffix in SUFFIXES for packing in COMPRESSED)


def read_suite(path: Path, answers: Path | None = None) -> list[Instance]:
    """A table of queries, a formula, or a folder with either. `answers` defaults to the folder's `answers.csv`."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    folder = path if path.is_dir() else path.parent
    table = next((path / name for name in _TABLES if (path / name).is_file()), None)
    if table or not (path.is_dir() or path.name.lower().endswith(_FORMULAS)):
        instances = read_queries(table or path)
    else:
        files = sorted(filter(_is_formula, path.rglob("*"))) if path.is_dir() else [path]
        instances = [Instance(_printable(file.relative_to(folder)), "sat", file, {}) for file in files]
    if not instances:
        raise InputError(
            f"{path}: it has no DIMACS file (*.cnf), no OPB file (*.opb) and no query ({' or '.join(_TABLES)})"
        )
    _check_names(path, instances)
    if answers is None and path.is_dir() and (path / "answers.csv").is_file():
        answers = path / "answers.csv"
    return _with_answers(instances, answers) if answers else instances


def _is_formula(path: Path) -> bool:
    """macOS leaves a hidden `._` twin beside each file of an archive."""
    return path.name.lower().endswith(_FORMULAS) and not path.name.startswith(".") and path.is_file()


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _check_names(path: Path, instances: list[Instance]) -> None:
    """Results are compared by name, so lines may share one only if they ask the same question."""
    first: dict[str, Instance] = {}
    for instance in instances:
        question = instance._replace(
            options={k: v for k, v in instance.options.items() if k not in Options.model_fields}
        )
        if first.setdefault(instance.name, question) != question:
            raise InputError(f"{path}: two different queries have the name {instance.name!r}")


def _with_answers(instances: list[Instance], path: Path) -> list[Instance]:
    """The column `file` has an instance's name, or for VNN-COMP its property, as seen from the table or the suite."""
    known: dict[str, Verdict | None] = {}
    rows = read_rows(path, "answer")
    with located(path):
        named = list(named_cells(rows, ["file", "answer"]))
    for line, cells in named:
        with located(f"{path}: line {line}"):
            name, verdict = _key(cells.get("file", "")), expected_verdict(cells.get("answer", ""))
            if known.setdefault(name, verdict) != verdict:
                raise InputError(f"{name!r} has two different answers")
    answered, matched = [], False
    for instance in instances:
        names = (instance.name, os.path.relpath(instance.property or instance.subject, path.parent))
        found = [known[key] for key in map(_key, names) if key in known]
        matched |= bool(found)
        answered.append(instance._replace(expected=found[0] or instance.expected) if found else instance)
    if not matched:
        raise InputError(f"{path}: no line names an instance, such as {instances[0].name!r}")
    return answered


def _key(name: str) -> str:
    path = Path(name.replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix and path.suffix in COMPRESSED else path)
