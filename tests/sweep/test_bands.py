"""The sweep in float32, against a brute force over every level that the bands allow."""

from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise, product
from unittest import mock

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.model import rounding
from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.pool import Pool
from bnnverify.model.queries import Options
from bnnverify.model.rationals import Rationals
from bnnverify.model.runs import confirmed
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import compiled, screen
from bnnverify.solvers.sweep.compiled import Compiled
from bnnverify.solvers.sweep.driver import sweep_each
from bnnverify.solvers.sweep.layout import place_of
from bnnverify.solvers.sweep.window_bands import WindowBands
from tests import generate, reference
from tests.float32 import simulate
from tests.sweep import oracle
from tests.sweep.oracle import sweep
from tests.sweep.test_screen import dense_problem
from tests.sweep.test_sizes import wide_network

ONE = Fraction(1)
AXES = [Axis(-ONE, ONE), Axis(-ONE, ONE), Axis(-ONE / 3, ONE / 10), Axis(ONE / 2, ONE / 2), Axis(-ONE, ONE, ONE / 4)]
MOST_RUNS = 300


class TooMany(Exception):
    pass


def float32():
    return Limits.start(Options(arithmetic="float32"))


@contextmanager
def wide_bands(unit):
    """Real bands are too narrow to overlap in small networks."""
    with mock.patch.object(rounding, "UNIT", unit), mock.patch("bnnverify.checker.bands.UNIT", unit):
        yield


def may_fail(network, bands, formula, values):
    """Whether some choice of levels within the bands, after these nodes' values, meets the formula."""
    if len(values) == len(network.nodes):
        return formula.holds(values[-1])
    node = network.nodes[len(values)]
    given = [values[source] for source in node.sources]
    choices = [[value] for value in reference.node_values(node, *given)]
    for neuron, band in enumerate(bands.get(len(values), ())):
        if band:
            low, high = (reference.level(node, neuron, given[0][neuron] + side * band) for side in (-1, 1))
            choices[neuron] = [Fraction(value) for value in node.values[node.table[neuron], low : high + 1]]
    if np.prod([float(len(some)) for some in choices]) > MOST_RUNS:
        raise TooMany
    return any(may_fail(network, bands, formula, [*values, chosen]) for chosen in product(*choices))


def position_may_fail(network, image, patch, goal, position):
    window, first = WindowBands.of(network, image[None], patch), place_of(network, first_step(network))
    if not window.finite:
        raise TooMany
    source, axis = network.nodes[first].source, patch.axes[0]
    stairs = [place for place, node in enumerate(network.nodes) if isinstance(node, Steps) and place > first]
    bands = {place: list(map(Fraction, window.later.band(place))) for place in stairs}
    under = set(patch.inputs(network, position).ravel().tolist())
    rows = reference.terms(network.nodes[source].terms[0].linear)
    kinds = [0 if under & {at for at, _ in row} else -1 for row in rows]
    bands[first] = [Fraction(window.first[kind][0, neuron]) for neuron, kind in enumerate(kinds)]
    colors = oracle.colors(network, image, patch, position)
    if axis.step is None and not isinstance(network.front, Steps):
        ends = (reference.values(network, oracle.painted(network, image, patch, position, c)) for c in (0 * ONE, ONE))
        lines = zip(*(values[source] for values in ends), bands[first], strict=True)
        marks = {(side * band - a) / (b - a) for a, b, band in lines if a != b for side in (-1, 1)}
        marks = sorted(mark for mark in marks | {axis.low, axis.high} if mark in axis)
        colors = marks + [(a + b) / 2 for a, b in pairwise(marks)]
    formula = window.later.possible(goal)
    points = (tuple(oracle.painted(network, image, patch, position, color)) for color in colors)
    return any(may_fail(network, bands, formula, [point]) for point in points)


def check(network, image, patch, goal):
    """Returns how many positions are rightly open for rounding, and how many need not be."""
    exact = sweep(network, image, patch, goal, "intervals", Limits.start())
    found, first = (sweep(network, image, patch, goal, report, float32()) for report in ("intervals", "first"))
    assert (found.failing, found.intervals) == (exact.failing, exact.intervals)
    for each in (found, first):
        assert bool(each.failing) == bool(exact.failing)
        assert (each.reason == "rounding") == (not exact.failing and bool(found.undecided))
        if each.failing or each.reason:
            assert each.color[0] in patch.axes[0]
            assert each.position in (exact.failing or found.undecided)
            point = oracle.painted(network, image, patch, each.position, each.color[0])
            assert reference.meets(network, goal, point) == bool(exact.failing)
    right = needless = 0
    if not Compiled.of(network, image[None], patch):
        return 0, 0  # Other engines have bands of their own.
    for position in set(patch.corners.tolist()) - set(exact.failing):
        try:
            fails = position_may_fail(network, image, patch, goal, position)
        except TooMany:
            continue
        assert position in found.undecided or not fails
        right, needless = right + fails, needless + (position in found.undecided and not fails)
    return right, needless


def random_problem(rng, network):
    image, (height, width) = generate.image(rng, network), network.grid.shape[:2]
    size = int(rng.integers(1, height + 1)), int(rng.integers(1, width + 1))
    patch = oracle.patch_of(network, size, generate.pick(rng, AXES))
    return network, image, patch, oracle.own_goal(network, image, bool(rng.random() < 0.3))


@generate.seeds(150)
def test_any_chain_with_wide_bands(seed):
    rng = np.random.default_rng(seed)
    with wide_bands(2.0 ** -rng.integers(9, 14)):
        if binary_chain(network := generate.network(rng)):
            check(*random_problem(rng, network))


def crowded_network(rng, conv):
    """Many first-layer bands overlap, and the class is seldom wrong."""

    def layer(linear, pool=None):
        count = len(linear.weights)
        return Layer(linear, rng.uniform(0.5, 1, count), rng.normal(size=count) / 2, 1, pool)

    if conv:
        first = Conv(rng.choice([-1.0, 1], (2, 1, 1, 2)), Sliding((1, 1, 6), (1, 2)))
        pool = Pool(Sliding(first.output_shape, (1, 2), (1, 1)), rng.random(2) < 0.5) if rng.random() < 0.5 else None
        second = Conv(rng.choice([-1.0, 1], (3, 2, 1, 2)), Sliding((pool or first).output_shape, (1, 2)))
        layers = [layer(first, pool), layer(second)]
    else:
        layers = [layer(Dense(rng.choice([-1.0, 1], shape))) for shape in ((8, 6), (5, 8))]
    head = Dense(rng.choice([-1.0, 1], (2, layers[-1].linear.outputs)))
    return chain((1, 1, 6), (*layers, Layer(head, np.ones(1), np.array([rng.integers(2, 8) + 0.5, 0]))))


def test_overlapping_bands_are_explored_and_nothing_more():
    counts = np.zeros(2)
    for seed in range(120):
        rng = np.random.default_rng(seed)
        with wide_bands(2.0 ** -rng.integers(8, 11)):
            counts += check(*random_problem(rng, crowded_network(rng, seed % 2)))
    assert counts[0] >= 10
    assert counts[1] <= counts[0] / 10


@generate.seeds(60)
def test_the_screen_agrees_with_the_walk_through_bands(seed):
    rng = np.random.default_rng(seed)
    with wide_bands(2.0 ** -rng.integers(16, 22)):
        problem = dense_problem(rng, [generate.pick(rng, [16, 50, 130]), generate.pick(rng, [16, 70]), 4])
        found = sweep(*problem, "positions", float32())
        with mock.patch.object(compiled, "new_screen", lambda first, wanted: screen.new_screen(first, False)):
            copy = problem._replace(network=replace(problem.network))
            walked = sweep(*copy, "positions", float32())
    assert (found.failing, found.undecided) == (walked.failing, walked.undecided)


@generate.seeds(20)
def test_no_run_fails_at_a_robust_position_of_a_network_that_ties(seed):
    rng = np.random.default_rng(seed)
    shapes = (6, 9), (int(rng.integers(3, 7)), 6)
    layers = [
        Layer(Dense(rng.choice([-1.0, 1], shape)), np.float32([0.1]).astype(float), np.zeros(1)) for shape in shapes
    ]
    network = chain((3, 3), (*layers, Layer(Dense(rng.choice([-1.0, 1], (2, shapes[1][0]))), np.ones(1), np.zeros(1))))
    image = Rationals(rng.choice([0, 51, 85, 255], 9), 255)
    patch, goal = oracle.patch_of(network, (1, 2), Axis(0 * ONE, ONE)), oracle.own_goal(network, image)
    found = sweep(network, image, patch, goal, "positions", float32())
    for position in set(patch.corners.tolist()) - {*found.failing, *found.undecided}:
        for color in oracle.colors(network, image, patch, position):
            scores = simulate.run(network, patch.painted(network, image, position, [color]), rng)[-1]
            assert scores.argmax() == goal.label


def test_the_witness_lies_outside_the_bands_even_if_that_is_at_a_later_position():
    """At the first position the class is wrong at 1/3 alone, and at the second from 1/2 on."""
    first = Layer(Dense(np.array([[3.0, 0], [-3, 0], [0, 2]])), np.ones(1), np.array([-1.0, 1, -1]))
    network = chain((1, 2), (first, Layer(Dense(np.array([[1.0, 1, 1]])), np.ones(1), np.zeros(1))))
    image, goal = Rationals(np.zeros(2, dtype=np.int64)), ClassGoal(-1, False)
    patch = oracle.patch_of(network, (1, 1), Axis(0 * ONE, ONE))
    assert sweep(network, image, patch, goal, "first", Limits.start()).color == [ONE / 3]
    for report in ("first", "positions"):
        found = sweep(network, image, patch, goal, report, float32())
        point = patch.painted(network, image, found.position, found.color)
        assert found.position == (0, 1)
        assert confirmed([evaluate(network, point)], [goal]) == [True]


def test_a_verdict_that_hangs_on_one_position_gets_more_cases():
    """Thirteen neurons share a band. Most of them would have to be on, and most of them off."""
    first = Layer(Conv(np.ones((1, 1, 1, 1)), Sliding((1, 1, 13), (1, 1))), np.full(1, 0.1), np.full(1, -0.03))
    most = Layer(Dense(np.repeat([[1.0], [-1.0]], 13, axis=1)), np.ones(1), np.zeros(1))
    network = chain((1, 1, 13), (first, most, Layer(Dense(np.ones((1, 2))), np.ones(1), -np.ones(1))))
    patch, image = oracle.patch_of(network, (1, 13), Axis(0 * ONE, ONE)), Rationals(np.zeros(13, dtype=np.int64))
    problem = network, image, patch, ClassGoal(-1, False)
    assert not sweep(*problem, "first", float32()).undecided
    with mock.patch.object(compiled, "_MOST_SPLITS", 0):
        assert sweep(*problem, "first", float32()).reason == "rounding"


def test_an_unbounded_colour_may_overflow():
    network = chain(
        (1, 1),
        (
            Layer(Dense(np.ones((1, 1))), np.full(1, 3.0), np.zeros(1)),
            Layer(Dense(np.ones((1, 1))), np.ones(1), np.full(1, 2.0)),
        ),
    )
    problem = (
        network,
        Rationals(np.zeros(1, dtype=np.int64)),
        oracle.patch_of(network, (1, 1), Axis(None, None)),
        ClassGoal(1, False),
    )
    assert not sweep(*problem, "first", Limits.start()).undecided
    assert sweep(*problem, "first", float32()).reason == "rounding"


@generate.seeds(20)
def test_a_batch_gets_what_its_images_get_alone(seed):
    rng = np.random.default_rng(seed)
    network, _, patch, _ = random_problem(rng, generate.network(rng))
    images = Rationals(rng.integers(-6, 7, (5, network.inputs)), 6)
    goals = [ClassGoal(outcome.label, False) for outcome in evaluate_batch(network, images)]
    for limits, report in product((Limits.start(), float32()), ("first", "positions")):
        alone = [sweep(network, images[at], patch, goals[at], report, limits) for at in range(5)]
        together = sweep_each(network, images, patch, goals, report, limits)
        assert [(one.failing, one.undecided) for one in alone] == [(one.failing, one.undecided) for one in together]


@generate.seeds(30)
def test_a_bare_convolution_needs_no_band_at_black(seed):
    """All neurons inside the window have their breakpoint at 0. Runs are tried there, and just above it."""
    rng = np.random.default_rng(seed)
    conv = Conv(rng.choice([-1.0, 1], (3, 1, 1, 3)), Sliding((1, 1, 7), (1, 3)))
    head = Layer(Dense(rng.choice([-1.0, 1], (2, conv.outputs))), np.ones(1), np.array([rng.integers(3, 9) + 0.5, 0]))
    network, image = chain((1, 1, 7), (Layer(conv, np.ones(1), np.zeros(1)), head)), Rationals(rng.integers(0, 200, 7))
    patch, goal = oracle.patch_of(network, (1, 7), Axis(0 * ONE, 255 * ONE)), oracle.own_goal(network, image)
    exact = sweep(network, image, patch, goal, "positions", Limits.start())
    (found,) = sweep_each(network, image[None], patch, [goal], "positions", float32())  # The checker keeps that band.
    assert (found.failing, found.undecided) == (exact.failing, [])
    for color in [] if found.failing else [0, 2.0**-149, 2.0**-126, 1e-20, 0.1]:
        point = patch.painted(network, image, (0, 0), [Fraction(color)])
        assert simulate.run(network, point, rng)[-1].argmax() == goal.label


def shifted(rng, network, bands):
    """One of the runs that the bands allow: each sum is off by nearly its whole band, one way or the other."""
    nodes = list(network.nodes)
    for place, band in bands.items():
        node = nodes[nodes[place].source]
        shift = np.repeat(node.shift, node.size // len(node.shift)) + rng.uniform(
            0.9, 0.99, node.size
        ) * band * rng.choice([-1, 1], node.size)
        nodes[nodes[place].source] = replace(node, shift=shift)
    return replace(network, nodes=tuple(nodes))


def test_wide_networks_against_runs_at_the_edges_of_their_bands():
    robust = rounding_only = 0
    for seed in range(18):
        rng = np.random.default_rng(seed)
        network = wide_network(rng, (1, 5, 4), seed % 3)
        image, patch = Rationals(rng.integers(-6, 7, 20), 7), oracle.patch_of(network, (1, 2), Axis(-ONE / 8, ONE / 8))
        goal, head = ClassGoal(evaluate(network, image).label, False), network.nodes[-1]
        lead = 2 * np.linalg.norm(head.terms[0].linear.weights[0]) * (np.arange(head.size) == goal.label)
        network = replace(network, nodes=(*network.nodes[:-1], replace(head, shift=head.shift + np.round(lead))))
        with wide_bands(2.0 ** -rng.integers(17, 23)):
            found, window = (
                sweep(network, image, patch, goal, "positions", float32()),
                WindowBands.of(network, image[None], patch),
            )
            first = place_of(network, first_step(network))
            bands = {place: band for place, band in window.later.stairs.items() if place > first}
            bands[first] = np.minimum(window.first[0][0], window.first[-1][0])
        left = {*found.failing, *found.undecided}
        for _ in range(2):
            assert (
                set(sweep(shifted(rng, network, bands), image, patch, goal, "positions", Limits.start()).failing)
                <= left
            )
        robust, rounding_only = robust + len(patch.positions) - len(left), rounding_only + len(found.undecided)
    assert robust > 50 and rounding_only > 10
