"""Networks too large for brute force in fractions, where words, blocks and runs of cells come into play."""

import csv
import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

import bnnverify
from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Rationals
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import driver
from tests import generate
from tests.shared import SHARED, data_set, needs_shared, network_path
from tests.sweep import oracle
from tests.sweep.oracle import sweep

GRID = Axis(Fraction(-1), Fraction(1), Fraction(1, 6))
REAL = Axis(GRID.low, GRID.high)


def layer(rng, linear, pool=None):
    count = len(linear.weights)
    return Layer(linear, rng.choice([-1.0, 1, 0.7], count), rng.integers(-2, 3, count) * 1.0, 1, pool)


def wide_network(rng, shape, convolutions):
    kind, layers, current = generate.pick(rng, ["binary", "binary", "ternary", "integer"]), [], shape
    for _ in range(convolutions):
        sliding = Sliding(current, (2, 2), padding=generate.pick(rng, [(1, 0, 0, 1), (1, 1, 1, 1)]))
        conv = Conv(generate.weights(rng, (generate.pick(rng, [5, 17, 64, 70, 130]), current[0], 2, 2), kind), sliding)
        pooling = Sliding(conv.output_shape, (2, 2), generate.pick(rng, [(1, 1), (2, 2)]), (0, 0, 1, 1))
        pool = Pool(pooling, rng.random(len(conv.weights)) < 0.3) if rng.random() < 0.5 else None
        layers.append(layer(rng, conv, pool))
        current = (pool or conv).output_shape
    size = math.prod(current)
    for width in [*rng.choice([20, 64, 65, 130, 300], rng.integers(not convolutions, 4)), generate.pick(rng, [2, 20])]:
        layers.append(layer(rng, Dense(generate.weights(rng, (width, size), kind))))
        size = width
    tables = generate.pick(rng, [1, math.prod(shape)])
    levels = np.sort(rng.uniform(-1, 1, (tables, 5))), np.tile(np.arange(6) - 2.5, (tables, 1))
    front = Steps(0, np.arange(math.prod(shape)) % tables, *levels) if rng.random() < 0.3 else None
    return chain(shape, tuple(layers), front)


def run(network, image, patch, goal, report):
    return sweep(network, image, patch, goal, report, Limits.start())


@generate.seeds(20)
def test_wide_networks_on_a_grid_against_the_evaluator(seed):
    rng = np.random.default_rng(seed)
    network = wide_network(rng, (generate.pick(rng, [1, 3]), 5, 4), seed % 3)
    patch = oracle.patch_of(network, (int(rng.integers(1, 3)), 2), GRID)
    for _ in range(2):  # The second image finds the memory that the first left.
        image = Rationals(rng.integers(-6, 7, network.inputs), 6)
        goal = ClassGoal(evaluate(network, image).label, False)
        found = run(network, image, patch, goal, "intervals")
        assert run(network, image, patch, goal, "positions").failing == found.failing
        for position in map(tuple, patch.positions.tolist()):
            points = np.tile(image.numerators, (13, 1))
            points[:, patch.inputs(network, position).ravel()] = np.arange(-6, 7)[:, None]
            labels = [goal.rival(outcome.leaders()) for outcome in evaluate_batch(network, Rationals(points, 6))]
            oracle.check_intervals(
                found.intervals.get(position, []), oracle.colors(network, image, patch, position), labels
            )


@generate.seeds(12)
def test_wide_networks_over_the_reals_against_the_plain_sweep(seed):
    rng = np.random.default_rng(seed)
    network = wide_network(rng, (2, 3, 3), seed % 3)
    image, patch = generate.image(rng, network), oracle.patch_of(network, (2, 2), REAL)
    goal = ClassGoal(evaluate(network, image).label, False)
    found = run(network, image, patch, goal, "intervals")
    with mock.patch.object(driver.Compiled, "of", return_value=None):
        plain = run(network, image, patch, goal, "intervals")
    assert (found.failing, found.intervals) == (plain.failing, plain.intervals)
    assert run(network, image, patch, goal, "positions").failing == plain.failing


@pytest.mark.parametrize("count", [300, 5000])
def test_one_failing_cell_among_thousands(count):
    """The neurons rise and fall in pairs, and all pairs but one leave no gap."""
    edges = np.random.default_rng(0).permutation(count) + 1.0
    shift = np.concatenate([-edges, edges - 2.0**-30 * (edges == 77)])
    first = Layer(Dense(np.repeat([[1.0], [-1.0]], count, axis=0)), np.ones(1), shift)
    network = chain((1, 1), (first, Layer(Dense(np.ones((1, 2 * count))), np.ones(1), np.ones(1))))
    patch = oracle.patch_of(network, (1, 1), Axis(Fraction(0), Fraction(count + 1)))
    found = run(network, Rationals(np.zeros(1, dtype=np.int64)), patch, ClassGoal(1, False), "intervals")
    assert [tuple(dict(run).values()) for run in found.intervals[0, 0]] == [
        (77 - Fraction(1, 2**30), 77, False, False, -1)
    ]


def suite():
    path = SHARED / "cases/occlusion-suite.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


@needs_shared
@pytest.mark.parametrize("name", sorted({row["network"] for row in suite()}))
def test_the_suite(name):
    network, images = bnnverify.load(network_path(name)), data_set(name)[0]
    whole = name in ("sakai", "traffic-signs-30")
    options = {"range": (0, 255), "levels": 256} if whole else {"range": (0, 1)}
    for row in (row for row in suite() if row["network"] == name):
        size, image = (int(row["side"]),) * 2, images[int(row["image"])]
        result = bnnverify.occlusion(network, image, size=size, report="positions", channels="grey", **options)
        assert len(result.violations) == int(row["failing_positions"]), row
