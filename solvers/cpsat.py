"""The CP-SAT engine. It runs in a child process, since CP-SAT can overrun its own time limit."""

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import EngineError
from bnnverify.model.rationals import Array
from bnnverify.solvers import child
from bnnverify.solvers.limits import Answer, Limits


def solve_cpsat(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region that the bounds leave open."""
    arguments = (problem.residual.circuit, limits.threads, limits.options.seed)
    try:
        values = child.call(f"{__name__}:search", arguments, limits.expired, limits.memory)
    except child.Stopped:
        return Answer("cpsat")
    return Answer("cpsat", refuted=True) if values is None else Answer("cpsat", problem.point(values))


def search(circuit: Circuit, threads: int, seed: int) -> Array | None:
    """Inputs that the circuit accepts, or None if there are none. It has no limit of its own."""
    from ortools.sat.python.cp_model_helper import CpSolverStatus, SatParameters, SolveWrapper

    from bnnverify.encoders.cpsat import cpsat_model

    parameters = SatParameters()
    parameters.num_workers = threads
    parameters.random_seed = seed
    parameters.catch_sigint_signal = False
    solver = SolveWrapper()
    solver.set_parameters(parameters)
    response = solver.solve(cpsat_model(circuit))
    if response.status == CpSolverStatus.INFEASIBLE:
        return None
    if response.status not in (CpSolverStatus.OPTIMAL, CpSolverStatus.FEASIBLE):
        raise EngineError(f"CP-SAT ended with {response.status.name}: {response.solution_info}")
    return np.array(list(response.solution)[: circuit.inputs], dtype=np.int64)
