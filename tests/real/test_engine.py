"""The search over halfspaces against Fourier–Motzkin elimination and brute force."""

from bnnverify.solvers.limits import Limits
from bnnverify.solvers.real import solve_real
from tests import generate, real_reference, reference


@generate.seeds(300)
def test_real_problems_agree_with_elimination(seed):
    problem = generate.open_problem(seed, real=True)
    real_reference.check_answer(problem, solve_real(problem, Limits.start()))


@generate.seeds(300)
def test_grids_agree_with_brute_force(seed):
    problem = generate.open_problem(seed)
    answer = solve_real(problem, Limits.start())
    if problem.variables.allowance or len(problem.variables.rung_of):
        assert not answer.decided
    else:
        reference.check_answer(problem, answer)
