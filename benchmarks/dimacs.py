"""DIMACS through the network, against the same PySAT solver given the files directly; and how the trip scales.

Both sides run in `bench`'s workers, file by file in turn, and are timed from the file's name to the verdict.
"""

import argparse
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pysat.solvers import Solver

from benchmarks.common import SHARED, print_table
from bnnverify.api.sources import load_subject
from bnnverify.api.task import Task
from bnnverify.app.bench.records import Instance, Record, Setting
from bnnverify.app.bench.report import scores
from bnnverify.app.bench.runner import run
from bnnverify.app.bench.suite import read_suite
from bnnverify.encoders.cnf.plan import plan
from bnnverify.encoders.constraints import constraints
from bnnverify.encoders.export import dimacs_lines, write_lines
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError
from bnnverify.model.queries import Backend, SatQuery
from bnnverify.model.results import Verdict
from bnnverify.solvers.outside.pysat_search import CLAUSE_BACKEND
from bnnverify.solvers.runtime.child import Child


def direct(instance: Instance, options: dict[str, Any], memory: int) -> tuple[Verdict, str]:
    """The peer. PySAT's own reader is slower, and misreads clauses across lines and SATLIB's trailer."""
    text = re.sub(r"(?m)^c.*", "", instance.subject.read_text(encoding="latin-1")).partition("%")[0]
    _, _, _, count, *words = text.split()
    literals, start = list(map(int, words)), 0
    with Solver(name=options["backend"]) as solver:
        for _ in range(int(count)):
            end = literals.index(0, start)
            solver.add_clause(literals[start:end])
            start = end + 1
        return Verdict.SAT if solver.solve() and solver.get_model() is not None else Verdict.UNSAT, "direct"


def _is_intact(instance: Instance) -> bool:
    try:
        load_subject(instance.subject)
    except InputError as error:
        print(f"Refused {instance.name}:{str(error).removeprefix(f'{instance.subject}:')}")
        return False
    return True


def _checked(records: list[Record]) -> list[Record]:
    if faults := [record for record in records if record.status not in ("solved", "unsolved")]:
        raise SystemExit(f"{faults[0].instance}: {faults[0].message}")
    return records


def whole_trip(instances: list[Instance], timeout: float) -> Iterator[list[object]]:
    """The default settings against the peer. One unmeasured round first starts the processes."""
    shared = {"timeout": timeout, "threads": 1}
    settings = [
        Setting("ours", shared),
        Setting("direct", shared | {"backend": CLAUSE_BACKEND}, "benchmarks.dimacs:direct"),
    ]
    run(
        instances[:: len(instances) // 8 + 1],
        [setting._replace(options=setting.options | {"timeout": 1}) for setting in settings],
    )
    records = _checked(run(instances, settings))
    ours, peer = scores(records)
    slowest = max(record.seconds for record in records if record.setting == "ours")
    yield [len(instances), ours.solved, peer.solved, slowest, ours.seconds, peer.seconds, ours.par2 / peer.par2]


def backends(instances: list[Instance], timeout: float) -> Iterator[list[object]]:
    for name in get_args(Backend):
        options = {"engine": "cnf", "backend": name, "timeout": timeout, "threads": 1}
        if name != "auto":
            (score,) = scores(_checked(run(instances, [Setting(name, options)])))
            yield [name + " (default)" * (name == CLAUSE_BACKEND), score.solved, score.seconds, score.par2]


def stages(path: Path) -> list[float]:
    """In a fresh process: seconds to read, to reduce and to encode, and the peak of memory in MiB."""
    times = [time.perf_counter()]
    formula = load_subject(path)
    times.append(time.perf_counter())
    task = Task(formula, SatQuery())
    times.append(time.perf_counter())
    clauses = plan(constraints(task.problem().residual.circuit)).build()
    times.append(time.perf_counter())
    assert isinstance(formula, Cnf) and len(clauses) > 0.99 * len(formula)
    return [*np.diff(times).tolist(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]


def scaling(most: int) -> Iterator[list[object]]:
    """Random 3-SAT with four clauses to a variable."""
    random = np.random.default_rng(0)
    for count in (most // 8, most // 4, most // 2, most):
        literals = random.integers(1, count // 4 + 1, 3 * count) * random.choice([-1, 1], 3 * count)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "random.cnf")
            write_lines(path, dimacs_lines(Cnf(count // 4, np.arange(count + 1) * 3, literals)))
            *seconds, memory = Child().call("benchmarks.dimacs:stages", [path])
        yield [count, *seconds, sum(seconds), sum(seconds) / count * 1e6, round(memory)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", type=Path, default=SHARED / "public/satlib")
    parser.add_argument("--only", choices=["trip", "backends", "scaling"])
    parser.add_argument("--timeout", type=float, default=60, help="seconds a file")
    parser.add_argument("--clauses", type=int, default=1_000_000)
    arguments = parser.parse_args()
    intact = list(filter(_is_intact, read_suite(arguments.suite)))
    tables = {
        "trip": (
            [
                "Files",
                "Solved",
                "Solved directly",
                "Slowest (s)",
                "Total (s)",
                f"{CLAUSE_BACKEND} directly (s)",
                "Ratio",
            ],
            whole_trip(intact, arguments.timeout),
        ),
        "backends": (
            ["Back end", f"Solved of {len(intact)}", "Total (s)", "PAR-2 (s)"],
            backends(intact, arguments.timeout),
        ),
        "scaling": (
            ["Clauses", "Read (s)", "Reduce (s)", "Encode (s)", "Total (s)", "µs a clause", "Peak (MiB)"],
            scaling(arguments.clauses),
        ),
    }
    for name, table in tables.items():
        if arguments.only in (None, name):
            print()
            print_table(*table)


if __name__ == "__main__":
    main()
