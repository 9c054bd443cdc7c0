"""L1 and L2 budgets keep exactly the points of their balls."""

import numpy as np

from bnnverify.encoders.boolean import without_budget
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from tests import generate, reference
from tests.encoders.test_residual import assignments


def sums_at(problem, weights, points):
    features = [reference.features(problem.network, point) for point in points]
    return np.array(features, dtype=object) @ weights.T.astype(object) * problem.variables.denominator


@generate.seeds(40)
def test_values_that_fit_are_the_ball_and_its_gates_and_reach_agree(seed):
    problem = generate.graded_problem(seed)
    network, budget, rng = problem.network, problem.variables.budget, np.random.default_rng(seed)
    values = assignments(problem.variables.top)
    fitting = values[budget.fits(values)]
    decoded = [problem.point(row) for row in fitting]
    assert all(problem.region.contains(point) for point in decoded)
    points = list(reference.points(network, problem.region))
    seen = {tuple(reference.features(network, point.fractions())) for point in decoded}
    assert seen == {tuple(reference.features(network, point)) for point in points}
    assert (fitting != budget.center.numerators).sum(axis=1).max() <= budget.pixels

    circuit = problem.residual.circuit
    accepted = circuit.evaluate(values)[:, -1] & budget.fits(values)
    assert (without_budget(circuit).evaluate(values)[:, -1] == accepted).all()

    weights = rng.integers(-3, 4, (4, network.inputs))
    least, greatest = budget.reach(IntegerMap(Dense(weights)), np.arange(4))
    sums = sums_at(problem, weights, points)
    assert (least <= sums.min(axis=0)).all() and (sums.max(axis=0) <= greatest).all()

    corners = budget.corner(rng.normal(size=(4, len(budget.top))))
    for position in (*corners, *budget.rounded(corners.mean(axis=0)[None])):
        assert budget.fits(np.rint(position * budget.top).astype(np.int64))


@generate.seeds(60)
def test_real_corners_lie_in_the_ball_and_nearly_attain_the_reach(seed):
    problem = generate.graded_problem(seed, real=True, front=False)
    variables, rng = problem.variables, np.random.default_rng(seed)
    budget, weights = variables.budget, rng.integers(-3, 4, (1, problem.network.inputs))
    slopes = np.zeros(len(budget.top))
    slopes[variables.terms.columns] = weights[0, variables.terms.owners] * variables.terms.weights
    point = variables.point(Rationals.from_floats(budget.corner(slopes[None])[0]))
    region = problem.region
    assert region.budget.spent(region.values(point) - region.values(region.base)) <= region.budget.limit
    base, best = sums_at(problem, weights, [region.base.fractions(), point.fractions()])[:, 0]
    greatest = budget.reach(IntegerMap(Dense(weights)), np.arange(1))[1][0]
    assert best <= greatest
    if budget.power == 2 and (np.abs(budget.corner(slopes[None]) - 0.5) < 0.499).all():  # No end is in the way.
        assert greatest - base <= (best - base) * 1.01 + 2
    if budget.power == 1:
        assert greatest - base <= (best - base) * 1.01 + 2
