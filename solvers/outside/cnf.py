"""The CNF engine: clauses for a PySAT solver. Both are made in a child process, which a limit can kill."""

from pathlib import Path

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.export import circuit_of
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime import child, pool
from bnnverify.solvers.runtime.limits import Answer, Limits

_SEARCH = "bnnverify.solvers.outside.pysat_search:search"
_WITHOUT_PROOFS = ("minisat22", "kissat404")
_HINTED = 1 << 12  # Weights. A smaller circuit is solved sooner than numba is imported.
_ROUNDS, _CLIMBED = 8, 1 << 20  # Rounds of the climb, and weights in all of them.


def solve_cnf(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region, or raise `LimitError` if its formula would not fit in memory.

    A refutation comes with the files `<proof>.cnf` and `<proof>.drat` where `limits.proof` is set. If the bounds
    have settled the problem, the formula is just the empty clause.
    """
    options, backend = limits.options, limits.options.backend
    files = tuple(Path(f"{limits.proof}{suffix}") for suffix in (".cnf", ".drat") if limits.proof)
    if files and backend in _WITHOUT_PROOFS:
        raise InputError(f"backend: {backend} writes no proofs; use auto")
    if problem.settled > 0:
        return Answer("cnf", problem.any_point())

    circuit = circuit_of(problem)
    arguments = (circuit, options.encoding, backend, options.seed, limits.memory, files, _hint(circuit, limits))
    answer = Answer("cnf")
    try:
        values = pool.call(_SEARCH, arguments, limits.expired, limits.memory + pool.INTERPRETER)
        answer = Answer("cnf", refuted=True, files=files) if values is None else Answer("cnf", problem.point(values))
    except child.Stopped as stopped:
        answer = Answer("cnf", reason=stopped.reason)
    finally:
        if not answer.refuted:  # Neither half a proof nor that of an earlier run may pass for this one's.
            for path in files:
                path.unlink(missing_ok=True)
    return answer


def _hint(circuit: Circuit, limits: Limits) -> Array | None:
    """Inputs near the goal. A solver's own local search gets nowhere among the variables of counters."""
    weights = len(circuit.rows.columns)
    if limits.options.backend != "auto" or circuit.budget or not _HINTED <= weights <= _CLIMBED:
        return None
    if np.any(circuit.logic, axis=0).all():
        return None
    from bnnverify.solvers.falsify.climb import climb

    rounds = (climb(circuit, number, limits.options.seed) for number in range(min(_CLIMBED // weights, _ROUNDS)))
    first = next(rounds)
    return (first if first[-1] else next((nodes for nodes in rounds if nodes[-1]), first))[: circuit.inputs]
