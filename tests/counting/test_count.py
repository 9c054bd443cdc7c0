"""Counts against brute force, and samples against counts."""

import csv
import math
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.api.count import interval
from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.grid import Grid, counted_circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.goals import ClassGoal
from bnnverify.model.queries import Options
from bnnverify.solvers.counting.count import _Counter
from bnnverify.solvers.counting.points import Sampler, every_point
from bnnverify.solvers.enumeration import engine
from bnnverify.solvers.runtime.limits import Limits
from tests import generate, reference
from tests.encoders.test_residual import assignments
from tests.shared import SHARED, needs_shared


def case(seed):
    """A network, a region on a grid with any budget or none, and a class to hold."""
    rng = np.random.default_rng(seed)
    network = generate.network(rng, kind=generate.pick(rng, ["binary", "ternary", "integer"]), front=rng.random() < 0.6)
    while (region := generate.region(rng, network, most=4)).step is None:
        pass
    if region.budget and rng.random() < 0.5:
        region = generate.graded(rng, region)
        region = replace(region, budget=replace(region.budget, limit=Fraction(rng.integers(1, 9), 2), weight=None))
    label, target = (generate.pick(rng, network.labels) for _ in range(2))
    return network, region, ClassGoal(label, False, bool(rng.random() < 0.3), generate.pick(rng, [None, None, target]))


def brute_force(network, region, goal):
    points = list(reference.points(network, region))
    classes = Counter(reference.label(reference.scores(network, point)) for point in points)
    return [classes[label] for label in network.labels], sum(reference.meets(network, goal, point) for point in points)


@generate.seeds(80)
def test_walk_and_evaluation_agree_with_brute_force(seed):
    network, region, goal = case(seed)
    limits = Limits.start(Options(arithmetic=["exact", "float32"][seed % 2], threads=1 + 2 * (seed % 5 == 0)))
    counter, expected = _Counter(network, region, goal, limits), brute_force(network, region, goal)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "THREADS_FROM", 0)
        walked = counter._walked(limits)
    evaluated = counter._evaluated(limits)
    assert (walked.by_class, walked.meeting) == (evaluated.by_class, evaluated.meeting) == expected
    assert counter.total == sum(expected[0]) >= walked.rounding


@generate.seeds(50)
def test_the_formula_has_one_model_for_each_point_that_violates(seed):
    network, region, goal = case(seed)
    circuit = boolean(counted_circuit(Problem(network, region, goal))).circuit
    assert circuit.evaluate(assignments(circuit.top))[:, -1].sum() == brute_force(network, region, goal)[1]


@generate.seeds(40)
def test_samples_are_uniform(seed):
    network, region, _ = case(seed)
    grid = Grid(network, region)
    points = {tuple(batch[at].fractions()) for batch in every_point(grid, 7) for at in range(len(batch))}
    assert points == set(map(tuple, reference.points(network, region)))
    drawn = Sampler(grid).draw(np.random.default_rng(seed), 100 * len(points))
    rows, counts = np.unique(drawn.numerators.astype(object).astype(str), axis=0, return_counts=True)
    assert {tuple(Fraction(int(value), drawn.denominator) for value in row) for row in rows} <= points
    mean = len(drawn) / len(points)
    chi_square = ((counts - mean) ** 2).sum() / mean + (len(points) - len(counts)) * mean
    assert mean > 5 and chi_square < len(points) + 6 * math.sqrt(2 * len(points)) + 6


def majority(inputs):
    return bnnverify.load({"layers": [{"weights": [[1] * inputs], "bias": [0]}]})


def test_intervals_cover_the_true_share_as_often_as_they_claim():
    network, options = majority(41), {"levels": 3, "range": (-1, 1), "target": 1}
    exact = bnnverify.count(majority(9), **options)
    assert (exact.total, exact.counts) == (str(3**9), ["8272", "11411"])
    share = sum(np.polynomial.polynomial.polypow([1 / 3] * 3, 41)[41:])
    runs = [
        bnnverify.count(network, **options, samples=60, confidence=0.8, seed=seed, threads=1) for seed in range(100)
    ]
    assert {(run.verdict, run.confidence, sum(run.sampled)) for run in runs} == {("estimated", 0.8, 60)}
    assert 0.8 <= np.mean([run.share.low <= share <= run.share.high for run in runs]) < 0.97
    assert interval(0, 1000, 0.999).high == pytest.approx(1 - 0.0005**0.001)


def test_weights_of_any_length_are_exact():
    """Behind a quantiser, 12 inputs of 1,001 levels make more points than 64 bits can count."""
    rng = np.random.default_rng(0)
    network = generate.network(rng, shape=(1, 3, 4), conv=False, front=False, kind="ternary")
    steps = bnnverify.model.nodes.Steps(0, np.zeros(12, dtype=np.int64), np.array([[0.25]]), np.array([[-1.0, 1]]))
    network = generate.chain((1, 3, 4), tuple(bnnverify.model.chain.layers_of(network)), steps)
    expected = Counter()
    for bits in assignments([1] * 12):
        expected[reference.label(reference.scores(network, bits.tolist()))] += 751 ** int(bits.sum()) * 250 ** int(
            12 - bits.sum()
        )
    result = bnnverify.count(network, range=(0, 1), levels=1001)
    assert (result.total, result.counts) == (str(1001**12), [str(expected[label]) for label in network.labels])


def test_a_real_grey_has_an_exact_share_and_a_robust_ball_a_share_of_zero():
    network, image = majority(4), np.array([1.0, 1, 0.5, 0])
    result = bnnverify.count(network, image, range=(-1, 1), size=(1, 2), position=(0, 0))
    assert (result.verdict, result.share_exact, result.confidence, result.total) == ("counted", Fraction(3, 8), 1, None)
    result = bnnverify.count(network, image, range=(-1, 1), radius=0.25)
    assert (result.verdict, result.share.high) == ("counted", 0)
    for options, share in (({"radius": 2}, 0.5), ({"radius": 1, "norm": "l0"}, 0)):
        result = bnnverify.count(network, image, range=(-1, 1), samples=4000, **options)
        assert result.share.low <= share <= result.share.high < result.share.low + 0.06


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"radius": 1}, "image: required with radius"),
        ({"image": [1, 1, 1, 1]}, "either a radius or a window"),
        ({"image": [1, 1, 1, 1], "size": (1, 1)}, "both a size and a position"),
        ({"image": [1, 1, 1, 1], "radius": 1, "norm": "l1"}, "levels: count needs inputs on a grid"),
        ({"engine": "cnf"}, "cannot count"),
        ({"target": 3}, "not a class"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(bnnverify.InputError, match=cause):
        bnnverify.count(majority(4), **options)


@needs_shared
def test_the_suite_of_hamming_balls():
    folder = SHARED / "public/bnnquanalyst"
    with (SHARED / "cases/count-suite.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if sum(map(int, row["counts"].split())) < 5e6]
    for row in rows:
        image = np.load(folder / f"inputs-{row['network'].split('-')[0]}.npy")[int(row["input"])].astype(float)
        options = {"norm": "l0", "radius": row["radius"], "levels": 2, "range": (0, 1)}
        assert bnnverify.count(folder / f"{row['network']}.onnx", image, **options).counts == row["counts"].split()
