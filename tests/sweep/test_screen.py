"""The screen's rounding must never hide a cell or make one up."""

from dataclasses import replace
from fractions import Fraction
from unittest import mock

import numpy as np

from bnnverify.model.chain import Layer, chain, layers_of
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.network import Normalizer
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import compiled, screen
from bnnverify.solvers.sweep.layout import layout_of
from bnnverify.solvers.sweep.problem import SweepProblem
from tests import generate
from tests.sweep import oracle
from tests.sweep.oracle import sweep

UNIT = Axis(Fraction(0), Fraction(1))


def pixels(rng, count, origin=0):
    values = rng.integers(0, 256, count)
    form = generate.pick(rng, [None, np.float32, np.float64])
    return (
        Rationals.from_floats((values / 255 + origin).astype(form)) if form else Rationals(values + 255 * origin, 255)
    )


def failing(problem):
    return sweep(*problem, "positions", Limits.start()).failing


def unscreened(problem):
    """The exact walk alone, on a copy of the network that has no memory yet."""
    with mock.patch.object(compiled, "new_screen", lambda first, wanted: screen.new_screen(first, False)):
        network = problem.network
        return failing(problem._replace(network=chain(network.input_shape, layers_of(network), network.front)))


@generate.seeds(200)
def test_a_failing_cell_about_as_wide_as_the_rounding(seed):
    """At one position, the class is wrong only between two breakpoints, or between one and an end of the axis."""
    rng = np.random.default_rng(seed)
    side, origin = generate.pick(rng, [3, 25, 99, 301]), generate.pick(rng, [0, 0, -1, 2**26, 2**30, 2**36])
    # One neuron rises and one falls, both as slowly as can be.
    weights = np.pad(
        [rng.permutation(np.resize([sign, -sign], side)) for sign in (1.0, -1.0)], [(0, 0), (1, 1)], "edge"
    )
    image = pixels(rng, side + 2, origin)
    front = generate.pick(rng, [None, None, Normalizer(1 / rng.choice([0.229, 0.228], side + 2), np.ones(side + 2))])
    middle = generate.pick(rng, [0, 1, rng.random(), rng.random()])
    gap = rng.choice([-1, 1]) * 2 ** rng.uniform(-30, -14)
    points = np.tile(image.floats, (2, 1))
    points[:, 1:-1] = origin + middle + np.array([[-gap], [gap]])
    shift = -(weights * (points * front.scale + front.shift if front else points)).sum(axis=1)
    both = Layer(Dense(np.ones((1, 2))), np.ones(1), -np.ones(1))
    network = chain((1, side + 2), (Layer(Dense(weights), np.ones(2), shift), both), front)
    patch = oracle.patch_of(network, (1, side), Axis(UNIT.low + origin, UNIT.high + origin))
    problem = SweepProblem(network, image, patch, ClassGoal(-1, False))
    assert failing(problem) == unscreened(problem)
    if side == 3:
        oracle.check(*problem)


def dense_problem(rng, widths, axis=UNIT):
    shape = generate.pick(rng, [(9, 8), (3, 6, 7), (1, 30)])
    layers, size, kind = [], int(np.prod(shape)), generate.pick(rng, ["binary", "ternary"])
    for width in widths:
        weights = generate.weights(rng, (width, size), kind)
        shift = rng.normal(size=width) - (0 if layers else weights.sum(axis=1) / 2)
        layers.append(Layer(Dense(weights), np.ones(width), shift))
        size = width
    scale = generate.pick(rng, [np.ones(size), rng.uniform(0.9, 1.1, size)])
    network = chain(shape, (*layers[:-1], Layer(layers[-1].linear, scale, layers[-1].shift)))
    image = pixels(rng, network.inputs)
    size = min(int(rng.integers(1, 4)), network.grid.shape[0]), int(rng.integers(1, 4))
    return SweepProblem(
        network, image, oracle.patch_of(network, size, axis), ClassGoal(evaluate(network, image).label, False)
    )


@generate.seeds(120)
def test_dense_networks_of_many_widths_against_the_exact_walk(seed):
    rng = np.random.default_rng(seed)
    widths = [*rng.choice([5, 16, 50, 64, 100, 130, 500], rng.integers(1, 4)), generate.pick(rng, [1, 2, 10, 40])]
    half = UNIT.high / 2
    axes = [UNIT, UNIT, Axis(half, half), Axis(UNIT.low, UNIT.high, half), Axis(-40 * half, 40 * half)]
    problem = dense_problem(rng, widths, generate.pick(rng, axes))
    expected = unscreened(problem)
    assert failing(problem) == expected
    assert sweep(*problem, "first", Limits.start()).failing == expected[:1]
    some = rng.permutation(problem.patch.positions)[:20]  # In no order, and with the memory that the others left.
    shuffled = failing(problem._replace(patch=replace(problem.patch, positions=some)))
    assert shuffled == [at for at in map(tuple, some.tolist()) if at in expected]


def test_it_decides_ordinary_positions_alone():
    """The exact walk moves only to the first failing position, for the witness."""
    problems = (dense_problem(np.random.default_rng(seed), [100, 50, 10]) for seed in range(50))
    problem = next(problem for problem in problems if 1 < len(failing(problem)) < len(problem.patch.positions) / 2)
    first = failing(problem)[0]
    (memory,) = compiled._IDLE[layout_of(problem.network)][False]
    assert (memory.front.window.status["row"][0], memory.front.window.status["column"][0]) == first
