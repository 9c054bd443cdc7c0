"""Small random networks, regions and goals, each a function of a seed, with ties and awkward numbers."""

import math
import os
from dataclasses import replace
from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import Atom, ClassGoal, Junction
from bnnverify.model.linear import Conv, Dense, Diagonal, Sparse, filter_count, identity
from bnnverify.model.network import Network, Normalizer
from bnnverify.model.nodes import Extreme, Input, Ramp, Steps, Sum, Term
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


def _tables(rng, shape):
    """One table for all values, per channel or per value."""
    size = math.prod(shape)
    count = pick(rng, [1, 1, shape[0], size])
    return count, np.arange(size) // (size // count)


def _staircase(rng, source, shape, steps):
    if rng.random() < 0.35:
        return Steps.sign(source, math.prod(shape), pick(rng, [1, 1, 0, -1]))
    count, table = _tables(rng, shape)
    size = (count, pick(rng, [k for k in (1, 1, 2, 3, 3, 4, 7, 8, 15) if k <= steps]))
    ladder = (np.arange(size[1]) - size[1] // 2) * pick(rng, [1, 0.5, 2]) + rng.choice([0, 0.5], (count, 1))
    ties = rng.choice([-2, -1, -0.5, 0, 0, 1 / 3, 1, 2, math.inf], size)
    thresholds = np.sort(pick(rng, [ladder, ladder, ties, rng.normal(size=size)]))
    strict = rng.random(size) < pick(rng, [0, 0, 0.5, 1])
    strict = np.take_along_axis(strict, np.lexsort((strict, thresholds)), axis=1)
    even = np.outer(rng.choice([1, 1, 2, -1, 0.1], count), np.arange(size[1] + 1) - pick(rng, [0, size[1] // 2, 0.5]))
    uneven = rng.choice([-2, -1, 0, 1, 0.3, 5], even.shape)
    return Steps(source, table, thresholds, pick(rng, [even, even, even, np.sort(uneven), uneven]), strict=strict)


def _ramp(rng, source, shape):
    count, table = _tables(rng, shape)
    zero, one, kinks = np.zeros((count, 1)), np.ones((count, 1)), int(rng.integers(1, 4))
    relu, prelu = np.hstack([zero, one]), np.hstack([rng.choice([0.25, -0.5, 0.1], (count, 1)), one])
    clip = np.hstack([-one, one]), np.hstack([zero, one, zero]), -one[:, 0]
    slopes = rng.choice([-1, 0, 0.3, 1, 2], (count, kinks + 1))
    other = np.sort(rng.choice([-1, 0, 0.1, 0.5, 2], (count, kinks))), slopes, rng.choice([0, 1, -0.7], count)
    return Ramp(source, table, *pick(rng, [(zero, relu, zero[:, 0]), (zero, prelu, zero[:, 0]), clip, other]))


class _Graph:
    """A graph under construction, with the (channels, height, width) of each node."""

    def __init__(self, rng, shape, kind, width):
        self.rng, self.kind, self.width = rng, kind, width
        self.nodes, self.shapes = [Input(math.prod(shape))], [shape]

    def add(self, node, shape):
        self.nodes.append(node)
        self.shapes.append(shape)
        return len(self.nodes) - 1

    def term(self, source, linear):
        rng, count = self.rng, filter_count(linear)
        some = rng.choice([-2.0, -1, 0, 0.5, 1, 1], count)
        return Term(source, linear, pick(rng, [np.ones(1), np.ones(1), some, rng.normal(size=count)]))

    def matrix(self, source, outputs):
        return self.term(source, _matrix(self.rng, outputs, self.nodes[source].size, self.kind))

    def shortcut(self, source, shape):
        size = math.prod(shape)
        if self.nodes[source].size != size:
            return self.matrix(source, size)
        return self.term(
            source, pick(self.rng, [identity(size), Diagonal(weights(self.rng, (shape[0], 1), self.kind), size)])
        )

    def sum(self, terms, shape):
        rng, count = self.rng, pick(self.rng, [1, filter_count(terms[0].linear), math.prod(shape)])
        shift = pick(rng, [np.zeros(count), rng.integers(-2, 3, count) * 1.0, rng.normal(size=count)])
        return self.add(Sum(tuple(terms), shift), shape)

    def mix(self, source, earlier, conv, outputs=None):
        """A sum of the source and, perhaps, of some earlier nodes."""
        rng, shape = self.rng, self.shapes[source]
        if conv:
            sliding, groups = _sliding(rng, shape), pick(rng, [1, 1, shape[0]])
            kernel = weights(rng, (groups * pick(rng, [1, 2]), shape[0] // groups, *sliding.size), self.kind)
            linear = Conv(kernel, sliding, False, np.full(shape[0], pick(rng, [0, 0, 1, -1])))
            terms, shape = [self.term(source, linear)], linear.output_shape
        else:
            like = min(self.nodes[pick(rng, earlier)].size, self.width)
            shape = (outputs or pick(rng, [like, int(rng.integers(1, self.width + 1))]), 1, 1)
            terms = [self.matrix(source, shape[0])]
        for _ in range(pick(rng, [0, 0, 1, 1, 2])):
            fitting = [place for place in earlier if self.nodes[place].size == math.prod(shape)]
            terms.append(self.shortcut(pick(rng, fitting if fitting and rng.random() < 0.7 else earlier), shape))
        return self.sum(terms, shape)

    def concatenate(self, first, second):
        sizes = [self.nodes[first].size, self.nodes[second].size]
        parts = zip((first, second), np.split(np.eye(sum(sizes)), sizes[:1], axis=1), strict=True)
        terms = [Term(source, Sparse(Rows.from_dense(part), part.shape[1]), np.ones(1)) for source, part in parts]
        return self.add(Sum(tuple(terms), np.zeros(1)), (sum(sizes), 1, 1))

    def pool(self, source):
        sliding = _sliding(self.rng, self.shapes[source])
        if sliding.size == (1, 1) or not (sliding.taps >= 0).any(axis=1).all():
            return source
        pool = Pool(sliding, self.rng.random(sliding.shape[0]) < 0.3)
        return self.add(Extreme(source, pool), pool.output_shape)


def graph(rng, shape=None, conv=None, front=None, kind=None, width=5, ramps=True, steps=15):
    """Any graph, with the options of `network`. A staircase has at most `steps` thresholds.

    Without `ramps` there is no ramp and only levels are pooled, so that all but sums is a staircase.
    """
    shape = shape or (pick(rng, [1, 1, 1, 2]), int(rng.integers(1, 4)), int(rng.integers(1, 5)))
    built = _Graph(rng, shape, kind or pick(rng, KINDS), width)
    conv = rng.random() < 0.4 if conv is None else conv
    last = first = 0
    if rng.random() < 0.35 if front is None else front:
        stage = _front(rng, math.prod(shape))
        if isinstance(stage, Normalizer):
            stage = Sum((Term(0, identity(len(stage.scale)), stage.scale),), stage.shift)
        last = first = built.add(stage, shape)
    elif front is None and rng.random() < 0.1:
        last = built.add(
            _ramp(rng, 0, shape) if ramps and rng.random() < 0.5 else _staircase(rng, 0, shape, steps), shape
        )
    for block in range(pick(rng, [1, 1, 2, 2, 3])):
        last = built.mix(last, range(first, last + 1), conv and block < 2)
        if rng.random() < 0.15:
            last = built.mix(last, range(first, last + 1), False)
        if ramps and rng.random() < 0.3:
            last = built.pool(last)
        if ramps and rng.random() < 0.35:
            last = built.add(_ramp(rng, last, built.shapes[last]), built.shapes[last])
        if not block or rng.random() < 0.85:
            last = built.add(_staircase(rng, last, built.shapes[last], steps), built.shapes[last])
            last = built.pool(last) if rng.random() < 0.4 else last
        if rng.random() < 0.15:
            last = built.concatenate(last, pick(rng, range(first, last)))
    last = built.mix(last, range(first, last + 1), False, pick(rng, [1, 2, 3, 4]))
    if rng.random() < 0.1:
        shaped = last, built.shapes[last]
        built.add(_ramp(rng, *shaped) if ramps and rng.random() < 0.5 else _staircase(rng, *shaped, steps), shaped[1])
    return Network(shape, tuple(built.nodes))


_FORMS = {False: network, True: graph}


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


def graded(rng, region, power=None):
    """The same box around its base, with an L1 or L2 budget."""
    count = len(region.low)
    weight = pick(
        rng, [None, Rationals(rng.integers(1, 4, count), 2), Rationals.from_floats(rng.uniform(0.5, 2, count))]
    )
    limit = pick(
        rng, [Fraction(int(rng.integers(1, 13)), 6), Fraction(int(rng.integers(1, 7))), Fraction(rng.random())]
    )
    return replace(region, budget=Budget(limit, np.arange(count), power or pick(rng, [1, 2]), weight))


def graded_problem(seed, real=False, power=None, most=5, **options):
    """A problem with an L1 or L2 budget that binds, and that interval bounds leave to an engine."""
    for attempt in range(1000):
        rng = np.random.default_rng([seed, attempt])
        net = network(rng, **options)
        while not (where := region(rng, net, real, most)).budget:
            pass
        where = graded(rng, where, power)
        candidate = Problem(net, where, goal(rng, net, where))
        if candidate.variables.budget and candidate.variables.real == real and not candidate.settled:
            return candidate
    raise AssertionError("no open problem found")


def unread_problem(seed):
    """An open problem with an L0 budget over eight pixels, of which the network does not read three."""
    for attempt in range(1000):
        rng = np.random.default_rng([seed, attempt])
        first = rng.choice([-1.0, 1.0], (6, 8)) * (rng.permutation(8) > 2)
        layers = [Dense(first), Dense(rng.choice([-1.0, 1.0], (3, 6)))]
        net = chain((8,), [Layer(linear, np.ones(1), rng.integers(-3, 3, linear.outputs) + 0.5) for linear in layers])
        inputs, ones = np.arange(8), Rationals(np.ones(8, dtype=np.int64))
        where = Region(Rationals(rng.integers(-1, 2, 8)), inputs, inputs, -ones, ones, ones, Budget(2, inputs))
        if not (candidate := Problem(net, where, goal(rng, net, where))).settled:
            return candidate
    raise AssertionError("no open problem found")


def problem(seed, real=False, graph=False, **options):
    """Any problem, which the bounds may settle. It is on a chain, or on any `graph`."""
    rng = np.random.default_rng(seed)
    net = _FORMS[graph](rng, **options)
    where = region(rng, net, real)
    return Problem(net, where, goal(rng, net, where))


def open_problem(seed, real=False, **options):
    """A problem that interval bounds leave to an engine."""
    for attempt in range(1000):
        candidate = problem([seed, attempt], real, **options)
        if not candidate.settled and candidate.variables.real == real:
            return candidate
    raise AssertionError("no open problem found")
