"""The encoders keep the whole set of solutions, not just whether it is empty."""

import itertools

import numpy as np

from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.circuit import NARROW
from bnnverify.model.rationals import Rationals
from tests import generate, reference


def assignments(top):
    return np.array(list(itertools.product(*(range(t + 1) for t in top))), dtype=np.int64)


def allowed(variables, values):
    return not variables.budget or variables.budget.fits(values)


@generate.seeds(600)
def test_variables_cover_the_region_and_bounds_are_sound(seed):
    problem = generate.problem(seed)
    network, variables = problem.network, problem.variables
    decoded = [problem.point(values) for values in assignments(variables.top) if allowed(variables, values)]
    assert all(problem.region.contains(point) for point in decoded)
    seen = {tuple(reference.features(network, point.fractions())) for point in decoded}
    assert seen == {tuple(reference.features(network, p)) for p in reference.points(network, problem.region)}
    if problem.settled:
        answers = {reference.meets(network, problem.goal, point.fractions()) for point in decoded}
        assert answers == {problem.settled > 0}


@generate.seeds(600)
def test_circuit_accepts_exactly_the_points_that_meet_the_goal(seed):
    problem = generate.open_problem(seed)
    circuit = problem.residual.circuit
    values = np.array([v for v in assignments(circuit.top) if allowed(problem.variables, v)])
    accepted = circuit.evaluate(values)[:, -1]
    expected = [reference.meets(problem.network, problem.goal, problem.point(v).fractions()) for v in values]
    assert accepted.tolist() == expected
    assert circuit.rows.fold(np.add, np.abs(circuit.rows.weights)).max() < NARROW

    binary, digits = boolean(circuit)
    bits = assignments(binary.top)
    found = {tuple(v) for v in digits.dot(bits[binary.evaluate(bits)[:, -1] == 1])}
    assert found == {tuple(v) for v in values[accepted == 1]}


@generate.seeds(300)
def test_halfspaces_and_circuit_follow_the_network_over_the_reals(seed):
    problem = generate.open_problem(seed, real=True)
    circuit, halfspaces = problem.residual
    budget = problem.variables.budget
    rng = np.random.default_rng(seed)
    for _ in range(5):
        values = Rationals(rng.integers(0, 7, len(problem.variables.top)), 6)
        if budget:
            kept = ~np.isin(budget.pixel_of, rng.permutation(budget.pixel_of)[: budget.pixels])
            values = values.replaced(kept, budget.center[kept])
        point = problem.variables.point(values)
        assert problem.region.contains(point)
        sums = Rationals(halfspaces.rows.dot(values.numerators.astype(object)), values.denominator)
        accepted = circuit.evaluate(halfspaces.thresholds <= sums)[-1]
        assert accepted == reference.meets(problem.network, problem.goal, point.fractions())
