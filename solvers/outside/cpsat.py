"""The CP-SAT engine. It runs in a child process, since CP-SAT can overrun its own time limit."""

from typing import Any

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import EngineError
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime import child, pool
from bnnverify.solvers.runtime.limits import Answer, Limits

_LEAN = {"cp_model_presolve": False, "cp_model_probing_level": 0, "symmetry_level": 0, "linearization_level": 0}
_EFFORT_PER_WEIGHT = 4e-6  # In CP-SAT's deterministic seconds, so that a run can be repeated.
_WIDE = 4  # The top of an input from which it counts as wide.


def solve_cpsat(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region that the bounds leave open."""
    arguments = (problem.residual.circuit, limits.threads, limits.options.seed)
    try:
        values = pool.call(f"{__name__}:search", arguments, limits.expired, limits.memory + pool.INTERPRETER)
    except child.Stopped as stopped:
        return Answer("cpsat", reason=stopped.reason)
    return Answer("cpsat", refuted=True) if values is None else Answer("cpsat", problem.point(values))


def search(circuit: Circuit, threads: int, seed: int) -> Array | None:
    """Inputs that the circuit accepts, or None if there are none. It has no time limit of its own."""
    from ortools.sat.python.cp_model_helper import CpSolverStatus, SatParameters, SolveWrapper

    from bnnverify.encoders.cpsat import cpsat_model

    model = cpsat_model(circuit)
    for stage in _stages(circuit, threads):
        parameters, solver = SatParameters(), SolveWrapper()
        for name, value in (stage | {"random_seed": seed, "catch_sigint_signal": False}).items():
            setattr(parameters, name, value)
        solver.set_parameters(parameters)
        response = solver.solve(model)
        if response.status == CpSolverStatus.INFEASIBLE:
            return None
        if response.status in (CpSolverStatus.OPTIMAL, CpSolverStatus.FEASIBLE):
            return np.array(list(response.solution)[: circuit.inputs], dtype=np.int64)
    raise EngineError(f"CP-SAT ended with {response.status.name}: {response.solution_info}")


def _stages(circuit: Circuit, threads: int) -> list[dict[str, Any]]:
    """CP-SAT's local search for a time in proportion to the circuit, and then its complete search.

    The first finds most witnesses far sooner. In the second, presolve and the LP pay only on wide integers.
    """
    effort = len(circuit.rows.columns) * _EFFORT_PER_WEIGHT
    local = {"num_workers": 1, "use_ls_only": True, "max_deterministic_time": effort}
    local["feasibility_jump_batch_dtime"] = effort / 16  # Each batch draws new heuristics, and half the draws stall.
    return [_LEAN | local, ({} if circuit.top.max(initial=0) >= _WIDE else _LEAN) | {"num_workers": threads}]
