"""Breakpoints that coincide or nearly do, on networks whose class tells the order of any two."""

import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

from bnnverify.model.chain import Layer, chain, layers_of
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.network import Normalizer
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Rationals
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import driver
from tests import generate
from tests.sweep import oracle
from tests.sweep.oracle import sweep

UNIT = Axis(Fraction(0), Fraction(1))
AXES = [
    UNIT,
    UNIT,
    Axis(None, None),
    Axis(Fraction(-1, 3), Fraction(7, 10)),
    Axis(UNIT.low, UNIT.high, Fraction(1, 15)),
]


def telltale(weights, shift, shape, scale=1.0, zero=1, front=None):
    """Each pattern of signs has a class of its own. The label never wins, so the intervals show every cell."""
    count = len(weights)
    patterns = 2.0 * (np.arange(1 << count)[:, None] >> np.arange(count) & 1) - 1
    first = Layer(Dense(weights), np.broadcast_to(scale, count).astype(float), shift, zero)
    scores = Layer(Dense(np.vstack([patterns, np.zeros(count)])), np.ones(1), np.append(np.zeros(1 << count), -1))
    return chain(shape, (first, scores), front), ClassGoal(1 << count, False)


def nudged(rng, values):
    """Each value, or a float a few steps from it."""
    return values + np.spacing(np.where(values == 0, 1e-10, values)) * rng.choice([0, 0, 0, 1, -1, 2, -3], values.shape)


def pixels(rng, form):
    """Few distinct greys, so that sums coincide exactly as bytes and nearly as floats."""
    levels = rng.choice([0, 17, 34, 51, 85, 102, 153, 255], 6)
    return Rationals(levels, 255) if form == "bytes" else Rationals.from_floats((levels / 255).astype(form))


@pytest.mark.parametrize("form", ["bytes", "float32", "float64"])
@generate.seeds(60)
def test_the_kernel_alone_orders_ties_of_binary_weights(form, seed):
    rng = np.random.default_rng(seed)
    bias = generate.pick(rng, [0.0, 0.0, 0.1, 0.5, 1 / 3]) * rng.choice([-1, 1, 1], 4)
    weights, zero = rng.choice([-1.0, 1.0], (4, 6)), generate.pick(rng, [1, 1, 0, -1])
    network, goal = telltale(weights, bias, (1, 6), generate.pick(rng, [1.0, 3.0]), zero)
    patch = oracle.patch_of(network, (1, int(rng.integers(2, 6))), generate.pick(rng, AXES))
    with mock.patch.object(driver, "plain_failure", side_effect=AssertionError("left to the plain sweep")):
        oracle.check(network, pixels(rng, form), patch, goal)


@generate.seeds(100)
def test_breakpoints_within_a_few_floats_of_one_colour(seed):
    rng = np.random.default_rng(seed)
    weights = generate.weights(rng, (4, 6), generate.pick(rng, generate.KINDS))
    weights[1] = generate.pick(rng, [weights[1], weights[0], -weights[0], 3 * weights[0], nudged(rng, weights[0])])
    image = pixels(rng, generate.pick(rng, ["bytes", "float32", "float64"]))
    front = generate.pick(rng, [None, None, Normalizer(1 / rng.choice([0.229, 0.224], 6), np.full(6, -0.485))])
    scale = generate.pick(rng, [np.ones(4), rng.normal(size=4), np.full(4, 0.7)])
    side, point = int(rng.integers(1, 7)), image.floats.copy()
    point[:side] = generate.pick(rng, [0, 1, 1 / 3, 0.2, 0.5, 0.7, rng.random()])
    features = point * front.scale + front.shift if front else point
    shift = nudged(rng, -scale * (weights @ features))
    network, goal = telltale(weights, shift, (1, 6), scale, generate.pick(rng, [1, 1, 0, -1]), front)
    patch = oracle.patch_of(network, (1, side), generate.pick(rng, AXES))
    oracle.check(network, image, patch, goal)


@pytest.mark.parametrize("form", ["bytes", "float32", "float64"])
@generate.seeds(12)
def test_the_kernel_alone_knows_twins_with_real_weights_behind_a_normaliser(form, seed):
    rng = np.random.default_rng(seed)
    conv = Conv(rng.normal(size=(2, 2, 1, 2)).astype(np.float32).astype(float), Sliding((2, 1, 6), (1, 2)))
    first = Layer(conv, rng.normal(size=2), rng.normal(size=2) / 4, generate.pick(rng, [1, 0]))
    front = Normalizer(np.repeat([1 / 0.229, 1 / 0.224], 6), np.repeat([-0.485 / 0.229, -0.456 / 0.224], 6))
    network = chain((2, 1, 6), (first, Layer(Dense(rng.choice([-1.0, 1], (4, 10))), np.ones(1), np.zeros(4))), front)
    image = pixels(rng, form)[np.repeat(np.arange(6), 2)]
    with mock.patch.object(driver, "plain_failure", side_effect=AssertionError("left to the plain sweep")):
        oracle.check(network, image, oracle.patch_of(network, (1, 4), UNIT), oracle.own_goal(network, image))


@generate.seeds(60)
def test_near_twins_are_not_twins(seed):
    """Two places of a convolution see pixels that differ by a float or so, or one sees the padding."""
    rng = np.random.default_rng(seed)
    conv = Conv(rng.normal(size=(1, 1, 1, 3)), Sliding((1, 1, 3), (1, 3), padding=(0, seed % 2, 0, 1)))
    conv.weights[..., 2] = generate.pick(rng, [conv.weights[0, 0, 0, 0], 1e-25])
    conv.weights[..., :2] = conv.weights[0, 0, 0, 0]
    first = Layer(conv, np.ones(1), -conv.weights[0, 0, 0, :1], generate.pick(rng, [1, 0]))
    scores, goal = telltale(np.eye(conv.outputs), np.zeros(conv.outputs), (conv.outputs,))
    network = chain((1, 3), (first, layers_of(scores)[1]), Normalizer(np.full(3, 1 / 0.7), np.full(3, 0.1)))
    image = Rationals.from_floats(nudged(rng, np.full(3, generate.pick(rng, [0.3, 1e-9]))))
    oracle.check(network, image, oracle.patch_of(network, (1, int(rng.integers(1, 4))), Axis(None, None)), goal)


@pytest.mark.parametrize("bits", [10, 30, 50, 52, 60, 64, 65, 90, 110, 128, 200, 470, 490, 1074])
@pytest.mark.parametrize("sign", [-1, 0, 1])
def test_a_gap_of_one_tiny_pixel(bits, sign):
    """Gaps that are multiples of 2⁶⁴ of the image's unit, too, must not pass for ties."""
    weights = np.array([[3.0, -1, 1, 0], [-3.0, 1, 0, 0], [6.0, -2, 1, 1]])
    network, goal = telltale(weights, np.zeros(3), (1, 4))
    for last in (0.0, math.ldexp(1, -bits - 64), math.ldexp(1, 64 - bits) * (bits > 64)):
        image = Rationals.from_floats(np.array([0, 1, math.ldexp(sign, -bits), last]))
        oracle.check(network, image, oracle.patch_of(network, (1, 1), UNIT), goal)


def test_rounding_that_builds_up_over_many_moves():
    rng = np.random.default_rng(0)
    network, goal = telltale(
        np.tile(rng.choice([-1.0, 1.0], (3, 2)), 100) * rng.choice([-1, 1], 200), np.zeros(3), (1, 200)
    )
    image = Rationals.from_floats(rng.choice([0, 0, 0, 0.1, 0.2, 0.3], 200))
    patch = oracle.patch_of(network, (1, 3), Axis(None, None))
    together = sweep(network, image, patch, goal, "intervals", Limits.start())
    with mock.patch.object(driver.Compiled, "of", return_value=None):
        assert together.intervals == sweep(network, image, patch, goal, "intervals", Limits.start()).intervals


@pytest.mark.parametrize("label", [1, -1])
def test_a_sign_beyond_the_residues_is_not_trusted_at_later_positions(label):
    """The score is the last place's sign. Its sum is -2⁶⁴, which the floats lose and the residue takes for 0."""
    kernel = np.array([2.0**200, -(2.0**200), 2.0**64, 1]).reshape(1, 1, 1, 4)
    first = Layer(Conv(kernel, Sliding((1, 1, 12), (1, 4), (1, 4))), np.ones(1), np.zeros(1))
    network = chain((1, 1, 12), (first, Layer(Dense(np.array([[0.0, 0, 1]])), np.ones(1), np.zeros(1))))
    image = Rationals(np.array([1, 0, 0, 0, 1, 0, 0, 0, 1, 1, -1, 0]))
    oracle.check(
        network, image, oracle.patch_of(network, (1, 1), Axis(2 * UNIT.high, 3 * UNIT.high)), ClassGoal(label, False)
    )
