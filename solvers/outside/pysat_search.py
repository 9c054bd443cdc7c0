"""The CNF engine's work, from a circuit to a model or a proof. It runs in a child, so it imports little."""

from pathlib import Path

import numpy as np
from pysat.solvers import Solver

from bnnverify.encoders.boolean import boolean, spelt
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.cnf.plan import plan
from bnnverify.encoders.constraints import constraints
from bnnverify.encoders.export import dimacs_lines, write_lines
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import EngineError, InputError
from bnnverify.model.rationals import Array

# What measures best on plain clauses, and on counters. Only the second writes proofs.
CLAUSE_BACKEND, COUNTER_BACKEND = "kissat404", "cadical195"


def search(
    circuit: Circuit, encoding: str, backend: str, seed: int, memory: int, files: tuple[Path, ...], hint: Array | None
) -> Array | None:
    """Inputs that the circuit accepts, or None if there are none. It has no time limit of its own.

    `hint` has inputs that come near the goal.
    """
    binary, digits = boolean(circuit)
    planned = plan(constraints(binary), encoding, memory)
    size = planned.size
    size.check(memory)
    cnf = planned.build()
    name = backend if backend != "auto" else COUNTER_BACKEND if size.counted or files else CLAUSE_BACKEND
    with Solver(name=name, with_proof=bool(files)) as solver:
        if name.startswith("cadical"):
            solver.configure({"seed": seed})
        solver.append_formula(cnf)
        satisfiable = None
        if hint is not None and size.counted:  # Assuming inputs leaves their consequences as the saved phases.
            bits = spelt(hint, digits)
            satisfiable = solver.solve(assumptions=((2 * bits - 1) * np.arange(1, len(bits) + 1)).tolist())
        if not satisfiable and (satisfiable := solver.solve()) is None:
            raise EngineError(f"{name} gave up")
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
