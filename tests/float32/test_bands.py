from fractions import Fraction

import numpy as np

from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Rationals
from bnnverify.model.runs import confirmed
from tests import generate, reference
from tests.float32 import simulate

KINDS = ["binary", "ternary", "integer", "scaled", "scaled", "real"]


def check_run(network, bands, run):
    """Given the run's levels, its staircases and scores lie within the bands of the exact values."""
    exact = [None]
    for place, node in enumerate(network.nodes[1:], 1):
        given = [exact[source] if source else tuple(map(Fraction, run[0].tolist())) for source in node.sources]
        if not isinstance(node, Steps):
            exact.append(reference.node_values(node, *given))
            continue
        taken = []
        for j, (value, band) in enumerate(zip(given[0], bands.band(place).tolist(), strict=True)):
            level = reference.level(node, j, float(run[node.source][j]))
            low, high = (reference.level(node, j, value + side * Fraction(band)) for side in (-1, 1))
            assert low <= level <= high
            taken.append(Fraction(node.values[node.table[j], level]))
        exact.append(tuple(taken))
    for score, value, margin in zip(run[-1].tolist(), exact[-1], bands.margins.tolist(), strict=True):
        assert abs(Fraction(score) - value) <= margin


@generate.seeds(300)
def test_runs_on_a_region_stay_within_its_bands(seed):
    rng = np.random.default_rng(seed)
    network = generate.graph(rng, kind=generate.pick(rng, KINDS))
    region = generate.region(rng, network)
    bands = Bands(network, Sizes.of_region(region))
    for point in (region.base, region.point(region.low), region.point(region.high)):
        if region.contains(point):
            check_run(network, bands, simulate.run(network, point, rng))


@generate.seeds(200)
def test_a_window_anywhere_is_covered_by_its_count_and_reach(seed):
    rng = np.random.default_rng(seed)
    network = generate.graph(rng, kind=generate.pick(rng, KINDS))
    image = rng.integers(0, 4, network.inputs) * rng.integers(0, 2, network.inputs)
    bands = Bands(network, Sizes(image / 3, 0.0, 2, 1000.0))
    image[rng.integers(network.inputs, size=2)] = rng.integers(-3000, 3000, 2)
    check_run(network, bands, simulate.run(network, Rationals(image, 3), rng))


@generate.seeds(300)
def test_no_run_contradicts_a_confirmed_point(seed):
    rng = np.random.default_rng(seed)
    network = generate.graph(rng, kind=generate.pick(rng, KINDS))
    points = Rationals(rng.integers(-3, 4, (3, network.inputs)), generate.pick(rng, [1, 3, 10]))
    outcomes = evaluate_batch(network, points)
    goals = [ClassGoal(outcome.label, True) for outcome in outcomes]
    for outcome, sure in zip(outcomes, confirmed(outcomes, goals), strict=True):
        for _ in range(3 * sure):
            assert reference.label(simulate.run(network, points[outcome.point], rng)[-1].tolist()) == outcome.label


def test_the_band_of_a_long_row_is_within_a_small_factor_of_a_real_error():
    """Each of these terms is rounded the same way for as long as the partial sum is between 256 and 512."""
    weights = np.repeat([[1.0, -1.0]], 512, axis=1)
    point = Rationals.from_floats(np.r_[np.full(512, 1 - 15 * 2.0**-20), np.full(512, 1 - 17 * 2.0**-20)])
    network = chain(
        (1024,), (Layer(Dense(weights), np.ones(1), np.zeros(1)), Layer(Dense(np.ones((1, 1))), *np.ones((2, 1))))
    )
    error = abs(
        simulate.add_up(weights[0] * point.floats, "given", np.random.default_rng(0)) - weights[0] @ point.floats
    )
    assert error < Bands(network, Sizes.of_points(point)).band(2)[0] < 3 * error


def test_whole_numbers_have_no_band_so_that_ties_are_decided():
    signs = Dense(np.array([[1.0, -1], [1, -1]]))
    network = chain((2,), (Layer(signs, np.ones(1), np.zeros(1)), Layer(signs, np.full(1, 0.5), np.ones(1))))
    outcomes = evaluate_batch(network, Rationals(np.array([[30, 30], [1, 1]]), 10))
    assert confirmed(outcomes, [ClassGoal(0, True)] * 2) == [True, True]
    assert Bands(network, Sizes.of_points(outcomes[0].evaluation.points)).band(2).any(axis=1).tolist() == [False, True]
