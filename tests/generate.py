"""Small random networks, regions and goals, each a function of a seed, with ties and awkward numbers."""

import math
import os
from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import Atom, ClassGoal, Junction
from bnnverify.model.linear import Conv, Dense, Sparse
from bnnverify.model.network import Normalizer
from bnnverify.model.nodes import Steps
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Budget, Region
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding
from tests import reference

KINDS = ["binary"] * 4 + ["ternary"] * 3 + ["integer", "scaled", "real", "huge"]


def seeds(count):
    """Run a test on `count` fixed seeds, times BNNVERIFY_TEST_SCALE. The test takes `seed`."""
    count = max(1, int(count * float(os.environ.get("BNNVERIFY_TEST_SCALE", "1"))))
    configured = settings(max_examples=count, derandomize=True, deadline=None, database=None)
    # Hypothesis also draws the literals of whichever modules are loaded. None lies this far out, so runs repeat.
    far = 3**60
    drawn = st.integers(far, far + 2**32 - 1).map(lambda number: number - far)
    return lambda test: configured(given(seed=drawn)(test))


def pick(rng, options):
    return options[rng.integers(len(options))]


def weights(rng, shape, kind):
    if kind == "real":
        return rng.normal(size=shape)
    if kind == "huge":
        return rng.choice([-1e30, 1e30, -1.0, 1.0, 0.0, 1e-30, 2.0**53, 3.0], size=shape)
    if kind == "scaled":
        return rng.choice([-1.0, 1.0], size=shape) * rng.random((shape[0],) + (1,) * (len(shape) - 1))
    return rng.choice({"binary": [-1.0, 1], "ternary": [-1.0, 0, 1], "integer": np.arange(-3.0, 4)}[kind], shape)


def _sliding(rng, shape):
    size = tuple(int(rng.integers(1, min(side, 3) + 1)) for side in shape[1:])
    padding = tuple(int(rng.integers(size[k % 2])) if rng.random() < 0.3 else 0 for k in range(4))
    dilation = tuple(
        2 if 2 * k - 1 <= side and rng.random() < 0.2 else 1 for k, side in zip(size, shape[1:], strict=True)
    )
    return Sliding(shape, size, (pick(rng, [1, 1, 2]), pick(rng, [1, 1, 2])), padding, dilation)


def _layer(rng, linear, pool=None, zero=1):
    count = linear.filters.height if rng.random() < 0.9 else linear.outputs
    scale = pick(rng, [np.ones(1), np.ones(count), rng.choice([-2.0, -1, 0, 0.5, 1, 1], count), rng.normal(size=count)])
    shift = pick(rng, [np.zeros(count), rng.integers(-2, 3, count) * 1.0, rng.normal(size=count)])
    if rng.random() < 0.1:
        shift[rng.integers(count)] = pick(rng, [-1e3, 1e3, -1e200, 1e200])
    return Layer(linear, scale, shift, zero, pool)


def _matrix(rng, outputs, inputs, kind):
    matrix = weights(rng, (outputs, inputs), kind)
    return Sparse(Rows.from_dense(matrix), inputs) if rng.random() < 0.2 else Dense(matrix)


def _front(rng, inputs):
    if rng.random() < 0.3:
        return Normalizer(rng.choice([2.0, 1 / 0.3, -1 / 0.7, 0.0], inputs), rng.choice([0, -1, 0.1], inputs))
    tables, steps = pick(rng, [1, inputs]), int(rng.integers(1, 4))
    thresholds = np.sort(rng.choice([-1, -0.5, 0, 0.1, 1 / 3, 0.5, 1, math.inf], (tables, steps)))
    even = np.outer(rng.choice([-1.0, 2.0], tables), np.arange(steps + 1)) - 1
    values = pick(rng, [even, even, rng.choice([-1, 0, 1, 0.3, 5], even.shape)])
    return Steps(0, np.arange(inputs) % tables, thresholds, values)


def network(rng, shape=None, conv=None, front=None, kind=None, width=6):
    """`shape` is (channels, height, width). `conv` and `front` force or forbid those; None leaves it to chance."""
    shape = shape or (pick(rng, [1, 1, 1, 2, 3]), int(rng.integers(1, 4)), int(rng.integers(1, 5)))
    kind = kind or pick(rng, KINDS)
    channels_last = bool(rng.random() < 0.3)
    conv = rng.random() < 0.35 if conv is None else conv
    zero = pick(rng, [1, 1, 1, 1, 0, -1])
    layers, current = [], shape
    for index in range(int(rng.integers(1, 3)) if conv else 0):
        groups = pick(rng, [1, 1, current[0]])
        sliding = _sliding(rng, current)
        kernel = weights(rng, (groups * int(rng.integers(1, 3)), current[0] // groups, *sliding.size), kind)
        fill = np.full(current[0], pick(rng, [0, 0, 1, -1]))
        linear = Conv(kernel, sliding, channels_last and not index, fill)
        pooling = _sliding(rng, linear.output_shape)
        usable = rng.random() < 0.4 and (pooling.taps >= 0).any(axis=1).all()
        pool = Pool(pooling, rng.random(len(kernel)) < 0.3) if usable else None
        layers.append(_layer(rng, linear, pool, zero))
        current = (pool or linear).output_shape
    size = math.prod(current)
    for _ in range(pick(rng, [0, 1, 1, 2, 2, 3]) // (2 if conv else 1)):
        layers.append(_layer(rng, _matrix(rng, int(rng.integers(1, width + 1)), size, kind), zero=zero))
        size = layers[-1].outputs
    layers.append(_layer(rng, _matrix(rng, pick(rng, [1, 2, 3, 4]), size, kind)))
    front = _front(rng, math.prod(shape)) if (rng.random() < 0.35 if front is None else front) else None
    input_shape = (*shape[1:], shape[0]) if channels_last else shape
    return chain(input_shape, tuple(layers), front, channels_last)


def image(rng, network):
    if rng.random() < 0.2:
        return Rationals.from_floats(rng.uniform(-1, 1, network.inputs))
    return Rationals(rng.integers(-6, 7, network.inputs), 6)


def region(rng, network, real=False, most=5):
    """At most `most` variables. A `real` region has no steps; behind a quantiser, others may have none too."""
    base = image(rng, network)
    inputs = np.sort(rng.permutation(network.inputs)[: rng.integers(1, most + 1)])
    form = pick(rng, ["box", "box", "shared", "budget"])
    variable_of = np.arange(len(inputs)) % (2 if form == "shared" else len(inputs))
    count = int(variable_of.max()) + 1
    top = rng.choice([0, 1, 1, 1, 2, 3] if count > 2 else [1, 2, 5, 9], count)
    step = Rationals.from_fractions([pick(rng, [Fraction(2), Fraction(1), Fraction(1, 2), Fraction(1, 3)])] * count)
    anchor = base[inputs] if form == "budget" else Rationals(rng.integers(-2, 3, count), 2)
    low = anchor - step * Rationals(rng.integers(0, top + 1))
    budget = Budget(int(rng.integers(0, 3)), network.pixel_of[inputs]) if form == "budget" else None
    real = real or (isinstance(network.front, Steps) and rng.random() < 0.5)
    return Region(base, inputs, variable_of, low, low + step * Rationals(top), None if real else step, budget)


def formula(rng, scores, depth=2):
    if depth and rng.random() < 0.6:
        parts = tuple(formula(rng, scores, depth - 1) for _ in range(rng.integers(0, 4)))
        return Junction(bool(rng.random() < 0.5), parts)
    factors = [Fraction(1), Fraction(-1), Fraction(1, 10), Fraction(-7, 3)]
    terms = tuple((int(rng.integers(scores)), pick(rng, factors)) for _ in range(rng.integers(1, 4)))
    return Atom(terms, Fraction(int(rng.integers(-2, 3))), bool(rng.random() < 0.5))


def goal(rng, network, region):
    """Mostly a change of class, so that the answer is seldom obvious."""
    chance, alone = rng.random(), bool(rng.random() < 0.3)
    if chance < 0.2:
        return formula(rng, network.scores)
    if chance < 0.4:
        return ClassGoal(pick(rng, network.labels), True, alone)
    point = region.base if region.budget else region.point(region.low)
    return ClassGoal(reference.label(reference.scores(network, point.fractions())), False, alone)


def problem(seed, real=False, **options):
    """Any problem, which the bounds may settle."""
    rng = np.random.default_rng(seed)
    net = network(rng, **options)
    where = region(rng, net, real)
    return Problem(net, where, goal(rng, net, where))


def open_problem(seed, real=False, **options):
    """A problem that interval bounds leave to an engine."""
    for attempt in range(1000):
        candidate = problem([seed, attempt], real, **options)
        if not candidate.settled and candidate.variables.real == real:
            return candidate
    raise AssertionError("no open problem found")
