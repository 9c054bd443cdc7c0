import itertools
import math
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np

from benchmarks.limits import sparse
from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import Atom, meets
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Budget, Region
from bnnverify.solvers.enumeration import engine, enumerate_points, points
from bnnverify.solvers.enumeration.sizes import subtree_sizes
from bnnverify.solvers.portfolio.shape import Shape
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, reference
from tests.encoders.test_residual import assignments, may_accept


def enumerable(seed, **options):
    for attempt in range(100):
        problem = generate.open_problem(seed * 100 + attempt, **options)
        if points(problem) < math.inf:
            return problem
    raise AssertionError("no problem can be enumerated")


@generate.seeds(200)
def test_agrees_with_brute_force(seed):
    problem = enumerable(seed)
    reference.check_answer(problem, enumerate_points(problem, Limits.start()))


@generate.seeds(80)
def test_agrees_with_brute_force_in_l1_and_l2(seed):
    problem = generate.graded_problem(seed)
    reference.check_answer(problem, enumerate_points(problem, Limits.start()))


@generate.seeds(12)
def test_agrees_with_brute_force_on_graphs(seed):
    problem = enumerable(seed, graph=True)
    reference.check_answer(problem, enumerate_points(problem, Limits.start()))


def banded(rng, problem):
    """The same problem, with bands on some gates of its circuit."""
    circuit = problem.residual.circuit
    widths = rng.integers(0, 3, (2, circuit.gates)) * (
        rng.random(circuit.gates) < generate.pick(rng, [3 / circuit.gates, 0.2])
    )
    widths[:, : len(problem.variables.rung_of)] = 0
    problem.residual = problem.residual._replace(
        circuit=replace(circuit, bands=circuit.thresholds + widths * np.array([[-1], [1]]))
    )
    return problem.residual.circuit


def highest(circuit, values):
    """An upper bound on every node, whichever way the gates go within their bands."""
    low = high = values
    for start, end in zip(circuit.blocks, circuit.blocks[1:], strict=False):
        rows, (possible, sure) = circuit.rows.take(np.arange(start, end)), circuit.bands[:, start:end]
        middle, spread = rows.dot(low + high), rows._replace(weights=np.abs(rows.weights)).dot(high - low)
        low, high = np.hstack([low, middle - spread >= 2 * sure]), np.hstack([high, middle + spread >= 2 * possible])
    return high


@generate.seeds(40)
def test_refutes_only_what_no_choice_within_the_bands_accepts(seed):
    problem = generate.open_problem(seed, kind="ternary") if seed % 8 else needle(seed)[1]
    if problem.settled:
        return
    circuit, budget = banded(np.random.default_rng(seed), problem), problem.variables.budget
    walked = certified.answer(problem, enumerate_points(problem, Limits.start()))
    if math.prod((circuit.top + 1).tolist()) > 10_000:
        return
    values = assignments(circuit.top)
    values = values[budget.fits(values)] if budget else values
    possible = values[highest(circuit, values)[:, -1] > 0]
    assert walked.decided and (walked.refuted or len(possible))
    for thresholds in np.random.default_rng(seed).integers(
        *circuit.bands, (8 * walked.refuted, circuit.gates), endpoint=True
    ):
        assert not replace(circuit, thresholds=thresholds).evaluate(possible[:200])[:, -1].any()
    if len(values) < 100 and circuit.gates < 20 and walked.refuted:
        assert not any(may_accept(circuit, row) for row in values.tolist())


@generate.seeds(60)
def test_parts_of_the_tree_together_decide_it(seed):
    problem = enumerable(seed)
    search = engine._searches(problem, engine.plan(problem))
    answers = [engine.finish(search(part, 3), Limits.start(), "") for part in range(3)]
    reference.check_answer(problem, max(answers, key=lambda answer: answer.point is not None))


def needle(seed):
    """A mid-size problem, with a goal that only the most extreme points meet, or that just no point does."""
    rng = np.random.default_rng(seed)
    shapes = [
        (1, 13, 2, None, 0),
        (1, 5, 6, None, 0),
        (1, 24, 2, 3, 0),
        (3, 7, 2, 2, 0),
        (1, 6, 5, 7, 1),
        (1, 7, 4, 9, 2),
    ]
    channels, pixels, levels, budget, power = generate.pick(rng, shapes)
    inputs, kind = channels * pixels, generate.pick(rng, ["binary", "ternary", "integer"])
    sizes = [inputs, generate.pick(rng, [3, 4, rng.integers(20, 150), rng.integers(20, 150)]), rng.integers(20, 150), 1]
    layers = [
        Layer(Dense(generate.weights(rng, (after, before), kind)), np.ones(1), rng.normal(size=after) * before**0.5)
        for before, after in itertools.pairwise(sizes)
    ]
    network = chain((channels, 1, pixels), tuple(layers))
    base, ones, each = Rationals(rng.integers(0, levels, inputs)), np.ones(inputs, dtype=np.int64), np.arange(inputs)
    within = budget and Budget(budget, network.pixel_of, power)
    region = Region(base, each, each, Rationals(0 * ones), Rationals((levels - 1) * ones), Rationals(ones), within)
    values = []
    for changed in itertools.combinations(range(pixels), budget if budget and not power else pixels):
        free = network.grid[0, changed].ravel()
        values.append(np.tile(base.numerators, (levels ** len(free), 1)))
        values[-1][:, free] = np.indices((levels,) * len(free)).reshape(len(free), -1).T
    values = np.concatenate(values)
    if power:
        values = values[(np.abs(values - base.numerators) ** power).sum(axis=1) <= budget]
    outcomes = evaluate_batch(network, Rationals(values))
    best = max(outcomes, key=lambda outcome: outcome.floats).scores()[0]
    return [Problem(network, region, Atom(((0, Fraction(1)),), -best, strict)) for strict in (False, True)]


@generate.seeds(30)
def test_bounds_and_known_patterns_lose_no_point(seed):
    reached, beyond = needle(seed)
    if not beyond.settled:
        assert certified.answer(beyond, enumerate_points(beyond, Limits.start())).refuted
    if not reached.settled:
        search = engine._searches(reached, engine.plan(reached))
        for parts in (1, 3):
            answers = [engine.finish(search(part, parts), Limits.start(), "") for part in range(parts)]
            point = next(answer.point for answer in answers if answer.point is not None)
            assert reached.region.contains(point)
            assert meets(reached.goal, evaluate(reached.network, point))


@generate.seeds(20)
def test_later_gates_may_read_the_inputs(seed):
    problem = generate.open_problem(seed, kind="real", conv=False, front=False)
    reference.check_answer(problem, enumerate_points(problem, Limits.start()))


def test_splits_on_a_band_where_intervals_leave_the_goal_open():
    """Whichever way the one neuron goes, its two copies agree."""
    copies = Layer(Dense(np.array([[1.0], [-1]])), np.ones(1), np.zeros(1))
    layers = [
        Layer(Dense(np.ones((1, width))), np.ones(1), np.array([shift])) for width, shift in ((3, -1.5), (2, -1.0))
    ]
    network, ends = chain((3,), (layers[0], copies, layers[1])), (Rationals(np.full(3, end)) for end in (0, 1, 1))
    problem = Problem(network, Region.box(*ends), Atom(((0, Fraction(1)),)), {2: np.ones(1), 4: np.zeros(2)})
    assert problem.residual.circuit.bands is not None and enumerate_points(problem, Limits.start()).refuted


def test_the_tables_take_no_more_than_the_portfolio_sets_aside():
    network, zeros = sparse(np.random.default_rng(0), 1024), np.zeros(1024, dtype=np.int64)
    region = replace(Region.box(*(Rationals(zeros + end) for end in (0, 1, 1))), budget=Budget(2, np.arange(1024)))
    problem = Problem(network, region, Atom(((1, Fraction(1)), (0, Fraction(-1))), Fraction(300)))
    needs = ENGINES["enumeration"].needs(Shape(problem))
    tracemalloc.start()
    try:
        engine._searches(problem, engine.plan(problem))
        assert needs.bytes / 10 < tracemalloc.get_traced_memory()[1] < needs.bytes
    finally:
        tracemalloc.stop()


def test_counts_points_under_a_budget():
    starts, pixel_starts = np.array([0, 1, 3, 6, 7]), np.array([0, 2, 3, 4])
    counts = subtree_sizes(starts, pixel_starts, np.ones(7, dtype=np.int64), 3)[0]
    assert np.allclose(counts, [1, 1 + 5 + 3 + 1, 10 + 15 + 5 + 3, 6 * 4 * 2])
    counts = subtree_sizes(np.array([0, 2, 4]), np.arange(3), np.array([1, 2, 1, 2]), 4)[0]
    assert np.allclose(counts, [1, 3, 6, 8, 9])
