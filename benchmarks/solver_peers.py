"""Other exact solvers on the circuit that our bounds leave, each on one thread.

Only their search is timed: not their start-up, nor the building or parsing of their formula. Each returns whether
the circuit accepts some input, or None at the time limit, and the seconds.
"""

import itertools
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.qonnx import standard_onnx
from bnnverify.encoders.boolean import boolean, without_budget
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.cnf.plan import plan
from bnnverify.encoders.constraints import TRUE, constraints
from bnnverify.encoders.export import export
from bnnverify.encoders.problem import Problem
from bnnverify.model.goals import ClassGoal
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.runtime import child, pool

Outcome = tuple[bool | None, float]

_BATCH = 1024  # Points in one call of onnxruntime.


def minisatcs(program: Path, problem: Problem, limit: float) -> Outcome:
    """With random polarities and the inputs preferred, as its authors run it."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "query.cnf")
        inputs = len(export(problem.residual.circuit, path, "minisatcs").columns)
        with path.open("a") as file:
            print("c vpref", *(f"{variable + 1} -1" for variable in range(inputs)), 0, file=file)
        command = [str(program), "-rnd-pol", "-phase-saving=0", f"-cpu-lim={math.ceil(limit)}", str(path)]
        report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    # It prints no time for the search alone, but a count and its rate.
    counted = re.search(r"propagations\s*: (\d+)\s*\(([1-9]\d*) /sec", report)
    seconds = int(counted[1]) / int(counted[2]) if counted else 0.0
    verdict = True if "r=SAT" in report else False if "r=UNSAT" in report else None
    return (None, limit) if verdict is None or seconds > limit else (verdict, seconds)


def in_child(name: str, problem: Problem, limit: float) -> Outcome:
    """Run one of `LOADERS` in a process, which is killed once its search has taken `limit` seconds."""
    started: list[float] = []
    try:
        verdict, seconds = pool.call(
            f"{__name__}:timed",
            (name, problem.residual.circuit),
            stop=lambda: bool(started) and time.monotonic() - started[0] > limit,
            progress=started.append,
        )
    except child.Stopped:
        return None, limit
    return (verdict, seconds) if seconds <= limit else (None, limit)


def timed(name: str, circuit: Circuit, progress: Callable[[float], None]) -> Outcome:
    solve = LOADERS[name](circuit)
    progress(time.monotonic())
    start = time.process_time()
    return solve(), time.process_time() - start


def _exact(circuit: Circuit) -> Callable[[], bool]:
    from exact import Exact

    system, solver = constraints(without_budget(circuit)), Exact([("verbosity", "0")])
    tops = [0, *system.top.tolist()]
    for variable in range(1, len(tops)):
        solver.addVariable(str(variable), 0, tops[variable])
    for row, (start, end) in enumerate(itertools.pairwise(system.rows.starts.tolist())):
        pairs = list(zip(system.rows.weights[start:end].tolist(), system.rows.columns[start:end].tolist(), strict=True))
        terms = [(weight if literal > 0 else -weight, str(abs(literal))) for weight, literal in pairs]
        bound = int(system.bounds[row]) - sum(weight * tops[-literal] for weight, literal in pairs if literal < 0)
        if system.outputs[row] == TRUE:
            solver.addConstraint(terms, True, bound)
        else:
            solver.addReification(str(system.outputs[row]), True, terms, bound)
    return lambda: solver.runFull(False) == "SAT"


def _cpsat(circuit: Circuit) -> Callable[[], bool]:
    from ortools.sat.python.cp_model_helper import CpSolverStatus, SatParameters, SolveWrapper

    from bnnverify.encoders.cpsat import cpsat_model

    model, parameters, solver = cpsat_model(circuit), SatParameters(), SolveWrapper()
    parameters.num_workers = 1
    solver.set_parameters(parameters)
    return lambda: solver.solve(model).status != CpSolverStatus.INFEASIBLE


def _cadical(circuit: Circuit) -> Callable[[], bool]:
    from pysat.solvers import Solver

    return Solver(name="cadical195", bootstrap_with=plan(constraints(boolean(circuit).circuit)).build()).solve


LOADERS = {"Exact": _exact, "CP-SAT": _cpsat, "CaDiCaL": _cadical}


@cache
def _session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(standard_onnx(path.read_bytes()), options)


def brute_force(path: Path, problem: Problem, limit: float) -> Outcome:
    """Every point through the network's file in onnxruntime, up to the first at which the label fails.

    Only the runtime is timed. Each variable must drive one input, by even steps, and have its own pixel.
    """
    assert isinstance(problem.goal, ClassGoal)
    session, top, label = _session(path), problem.variables.top, problem.goal.label
    inputs = problem.variables.terms.owners
    corners = (problem.variables.point(Rationals(np.minimum(top, k))) for k in range(top.max() + 1))
    levels = np.array([corner.floats for corner in corners], dtype=np.float32)
    seconds = 0.0
    for values in _batches(problem.residual.circuit):
        points = np.tile(levels[0], (len(values), 1))
        points[:, inputs] = levels[values, inputs]
        feed = {session.get_inputs()[0].name: points.reshape(-1, *problem.network.input_shape)}
        start = time.process_time()
        (scores,) = session.run(None, feed)
        seconds += time.process_time() - start
        if seconds > limit:
            return None, limit
        tied = (scores >= scores[:, [label]]).sum(axis=1) > 1
        if (tied if problem.goal.alone else scores.argmax(axis=1) != label).any():
            return True, seconds
    return False, seconds


def _batches(circuit: Circuit) -> Iterator[Array]:
    """All values of the inputs that the circuit reads, within its budget."""
    used = np.unique(circuit.rows.columns[circuit.rows.columns < circuit.inputs]).tolist()
    budget, top = circuit.budget, circuit.top.tolist()
    center = budget.center.numerators if budget else np.zeros_like(circuit.top)
    others = {node: [(node, value) for value in range(top[node] + 1) if value != center[node]] for node in used}
    for count in range((budget.pixels if budget else len(used)) + 1):
        subsets = itertools.combinations(others.values(), count)
        changes = itertools.chain.from_iterable(itertools.starmap(itertools.product, subsets))
        while batch := list(itertools.islice(changes, _BATCH)):
            pairs = np.array(batch, dtype=np.int64).reshape(len(batch), count, 2)
            values = np.tile(center, (len(batch), 1))
            np.put_along_axis(values, pairs[..., 0], pairs[..., 1], axis=1)
            yield values
