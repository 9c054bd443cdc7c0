"""L1 and L2 balls in the search over halfspaces."""

from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from tests import generate, real_reference, reference


@generate.seeds(60)
def test_l1_over_the_reals_is_complete(seed):
    problem = generate.graded_problem(seed, real=True, power=1, most=3, front=False, conv=False, width=4)
    real_reference.check_answer(problem, ENGINES["halfspaces"].solve(problem, Limits.start()))


@generate.seeds(40)
def test_on_a_grid_l1_is_complete_and_l2_is_never_wrong(seed):
    problem = generate.graded_problem(seed, front=False, kind="integer")
    answer = ENGINES["halfspaces"].solve(problem, Limits.start())
    if answer.decided or problem.region.budget.power == 1:
        reference.check_answer(problem, answer)
