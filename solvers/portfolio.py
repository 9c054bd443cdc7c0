"""The choice of engines for one problem."""

from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import UnsupportedError
from bnnverify.solvers.limits import Answer, Limits


def decide(problem: Problem, limits: Limits) -> Answer:
    """Try the bounds, and then the engine that the options name. The answer is undecided once the limits run out."""
    engine = limits.options.engine
    if problem.settled and not (limits.proof and not problem.variables.real):
        return Answer("bounds", problem.any_point()) if problem.settled > 0 else Answer("bounds", refuted=True)
    if problem.variables.real:
        if engine in ("cnf", "cpsat") or limits.proof:
            what = "a proof" if limits.proof else f"engine {engine}"
            raise UnsupportedError(f"levels: {what} needs inputs on a grid; give levels, such as 256")
        from bnnverify.solvers.real import solve_real

        return solve_real(problem, limits)
    if engine == "cpsat" and not limits.proof:
        from bnnverify.solvers.cpsat import solve_cpsat

        return solve_cpsat(problem, limits)
    from bnnverify.solvers.cnf import solve_cnf

    return solve_cnf(problem, limits)
