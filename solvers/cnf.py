"""The CNF engine: clauses for a PySAT solver. Both are made in a child process, which a limit can kill."""

from pathlib import Path

import numpy as np

from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.cnf.plan import Size, plan
from bnnverify.encoders.constraints import constraints
from bnnverify.encoders.export import dimacs_lines, write_lines
from bnnverify.encoders.problem import Problem
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import EngineError, InputError
from bnnverify.model.rationals import Array
from bnnverify.solvers import child
from bnnverify.solvers.limits import Answer, Limits

DEFAULT_BACKEND = "cadical195"
_WITHOUT_PROOFS = ("minisat22", "kissat404")


def predicted_size(problem: Problem, encoding: str = "auto") -> Size:
    """How large the formula of an open problem would be. No clause is built."""
    return plan(constraints(boolean(problem.residual.circuit).circuit), encoding).size


def solve_cnf(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region, or raise `LimitError` if its formula would not fit in memory.

    A refutation comes with the files `<proof>.cnf` and `<proof>.drat` where `limits.proof` is set. If the bounds
    have settled the problem, the formula is just the empty clause.
    """
    options = limits.options
    backend = DEFAULT_BACKEND if options.backend == "auto" else options.backend
    files = tuple(Path(f"{limits.proof}{suffix}") for suffix in (".cnf", ".drat") if limits.proof)
    if files and backend in _WITHOUT_PROOFS:
        raise InputError(f"backend: {backend} writes no proofs; use {DEFAULT_BACKEND}")
    if problem.settled > 0:
        return Answer("cnf", problem.any_point())
    if problem.settled < 0:
        if files:
            _write_proof(files, Cnf.of([[]]), [])
        return Answer("cnf", refuted=True, files=files)

    arguments = (problem.residual.circuit, options.encoding, backend, options.seed, limits.memory, files)
    answer = Answer("cnf")
    try:
        values = child.call(f"{__name__}:search", arguments, limits.expired, limits.memory)
        answer = Answer("cnf", refuted=True, files=files) if values is None else Answer("cnf", problem.point(values))
    except child.Stopped:
        pass
    finally:
        if not answer.refuted:  # Neither half a proof nor that of an earlier run may pass for this one's.
            for path in files:
                path.unlink(missing_ok=True)
    return answer


def search(
    circuit: Circuit, encoding: str, backend: str, seed: int, memory: int, files: tuple[Path, ...]
) -> Array | None:
    """Inputs that the circuit accepts, or None if there are none. It has no time limit of its own."""
    from pysat.solvers import Solver

    binary, digits = boolean(circuit)
    planned = plan(constraints(binary), encoding)
    planned.size.check(memory)
    cnf = planned.build()
    with Solver(name=backend, **({"with_proof": True} if files else {})) as solver:
        if seed and backend.startswith("cadical"):
            solver.configure({"seed": seed})
        solver.append_formula(cnf)
        satisfiable = solver.solve()
        if satisfiable is None:
            raise EngineError(f"{backend} gave up")
        if not satisfiable:
            if files:
                _write_proof(files, cnf, solver.get_proof())
            return None
        model = np.array(solver.get_model()[: binary.inputs], dtype=np.int64)
    bits = np.zeros(binary.inputs, dtype=np.int64)  # The model stops at the last variable that a clause names.
    bits[model[model > 0] - 1] = 1
    return digits.dot(bits)


def _write_proof(files: tuple[Path, ...], cnf: Cnf, steps: list[str]) -> None:
    """A solver may stop short of the empty clause, once that follows by unit propagation."""
    try:
        files[0].parent.mkdir(parents=True, exist_ok=True)
        write_lines(files[0], dimacs_lines(cnf))
        write_lines(files[1], steps if steps[-1:] == ["0"] else [*steps, "0"])
    except OSError as error:
        raise InputError(f"proof: cannot write {error.filename or files[0].parent}: {error.strerror}") from None
