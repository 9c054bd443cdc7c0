"""Branch and bound on random graphs with every kind of node, against brute force."""

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.search import bounded, finish
from bnnverify.solvers.splitting.engine import splitting
from tests import certified, generate, reference
from tests.encoders.test_residual import allowed, assignments, run_within


def split(problem, seconds=np.inf):
    limits = Limits.start()
    return certified.answer(problem, finish(bounded(splitting(problem, limits), seconds), limits, "splitting"))


@generate.seeds(50)
def test_grids_are_decided(seed):
    problem = generate.open_problem(seed, graph=True) if seed % 4 else generate.graded_problem(seed, False)
    if not problem.settled:
        reference.check_answer(problem, split(problem))


@generate.seeds(60)
def test_no_point_of_a_refuted_real_region_meets_the_goal(seed):
    problem = generate.open_problem(seed, real=True, graph=True)
    answer, region = split(problem, 0.01), problem.region
    if answer.point is not None:
        reference.check_answer(problem, answer)
    for values in np.random.default_rng(seed).integers(0, 7, (20 * answer.refuted, len(problem.variables.top))):
        point = problem.variables.point(Rationals(values, 6))
        assert not (region.contains(point) and reference.meets(problem.network, problem.goal, point.fractions()))


@generate.seeds(60)
def test_no_run_within_the_bands_meets_a_refuted_goal(seed):
    exact, rng = generate.open_problem(seed, graph=True, width=3), np.random.default_rng(seed)
    network, goal = exact.network, exact.goal
    bands = {
        at: rng.choice([0, 0, 0, 0.5], node.size) * (node is not network.front) for at, node in enumerate(network.nodes)
    }
    problem = Problem(network, exact.region, goal, bands)
    if not problem.settled and split(problem, 0.05).refuted:
        formula = goal.formula(network.scores) if hasattr(goal, "formula") else goal
        for values in assignments(problem.variables.top):
            if allowed(problem.variables, values):
                assert not formula.holds(run_within(network, bands, problem.point(values).fractions(), rng)[-1])
