"""Records summed up by setting, and written as text, CSV, JSON or a cactus plot."""

import csv
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from bnnverify.app.bench.records import HAS_WITNESS, Record


class Score(NamedTuple):
    """`seconds` adds up the solved runs. `par2` is the mean time, with twice the time-out for any other run."""

    setting: str
    runs: int
    solved: int
    witnessed: int
    proved: int
    wrong: int
    refused: int
    failed: int
    seconds: float
    par2: float


def _by_setting(records: Sequence[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.setting].append(record)
    return groups


def scores(records: Sequence[Record]) -> list[Score]:
    """One for each setting, in their order."""
    return [_score(setting, group) for setting, group in _by_setting(records).items()]


def _score(setting: str, records: list[Record]) -> Score:
    solved = [record for record in records if record.status == "solved"]
    witnessed, seconds = sum(HAS_WITNESS[record.verdict] for record in solved), sum(r.seconds for r in solved)
    statuses = Counter(record.status for record in records)
    penalty = sum(2 * record.timeout for record in records if record.status != "solved")
    counts = len(records), len(solved), witnessed, len(solved) - witnessed
    faults = statuses["wrong"], statuses["refused"], statuses["failed"]
    return Score(setting, *counts, *faults, seconds, (seconds + penalty) / len(records))


def as_text(records: Sequence[Record]) -> str:
    """A line for each run that is wrong, refused or failed, and then the table of scores."""
    faults = [r for r in records if r.status not in ("solved", "unsolved")]
    lines = [f"{r.status}: {r.instance} [{r.setting}]: {r.message}" for r in faults]
    rows = [[*Score._fields[:-1], "PAR-2"]]
    rows += [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in score] for score in scores(records)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join([*lines, *("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)])


def write_json(records: Sequence[Record], path: Path) -> None:
    path.write_bytes(to_json({"scores": [score._asdict() for score in scores(records)], "runs": records}, indent=1))


def write_csv(records: Sequence[Record], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(Record.model_fields)
        writer.writerows(map(_inert, record.model_dump(mode="json").values()) for record in records)


def _inert(cell: object) -> object:
    """A file's name must not become a spreadsheet's formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_cactus(records: Sequence[Record], path: Path) -> None:
    """For each setting, how many instances it solves within a time each."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Instances solved", ylabel="Seconds for each", yscale="log")
    for index, (setting, group) in enumerate(_by_setting(records).items()):
        times = sorted(record.seconds for record in group if record.status == "solved")
        marker = "os^Dv<>"[index % 7]
        axes.plot(range(1, len(times) + 1), times, marker=marker, markersize=3, label=f"{setting} ({len(times)})")
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
