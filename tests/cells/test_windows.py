"""Windows at all positions and one changed pixel, through the searches that the queries call."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.goals import Atom, ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis, Patch
from bnnverify.model.pool import Pool
from bnnverify.model.queries import Options
from bnnverify.model.rationals import Rationals
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.cells import positions
from bnnverify.solvers.cells.climb import Climbs
from bnnverify.solvers.cells.walker import Walker
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounding import settle
from bnnverify.solvers.searches.windows import scan
from tests import certified, generate, real_reference, reference
from tests.shared import data_set, needs_shared, network_path


def breaking(network, image, alone=False):
    return ClassGoal(reference.label(reference.scores(network, image.fractions())), False, alone)


def all_positions(network, size):
    return np.argwhere(np.ones(np.array(network.grid.shape[:2]) - size + 1))


def small_case(seed, **options):
    rng = np.random.default_rng(seed)
    channels, size = generate.pick(rng, [(1, (1, 1)), (1, (1, 2)), (1, (2, 1)), (2, (1, 1))])
    network = generate.network(rng, shape=(channels, 2, 3), width=4, **options)
    image, step = generate.image(rng, network), generate.pick(rng, [None, Fraction(1, 2), Fraction(1, 4)])
    axes = tuple(Axis(Fraction(-1), Fraction(int(rng.integers(0, 2))), step) for _ in range(channels))
    radius = Fraction(1, 2) if seed % 3 == 0 else None
    axes = tuple(replace(axis, high=Fraction(1)) for axis in axes) if radius else axes
    patch = Patch(size, all_positions(network, size), "free", axes, radius)
    return network, image, patch, breaking(network, image, bool(seed % 2))


@generate.seeds(150)
def test_failing_positions_agree_with_the_references(seed):
    network, image, patch, goal = small_case(seed)
    exact = reference if patch.axes[0].step or isinstance(network.front, Steps) else real_reference
    regions = {position: patch.region(network, image, position) for position in patch.corners}
    failing = [position for position, region in regions.items() if exact.satisfiable(network, region, goal)]
    for report in ("positions", "first"):
        found = certified.findings(scan, network, image, patch, goal, report, Limits.start())
        assert not found.undecided and bool(found.failing) == bool(failing)
        assert list(found.failing) == failing if report == "positions" else set(found.failing) <= set(failing)
        if failing:
            assert regions[found.position].contains(found.point)
            assert reference.meets(network, goal, found.point.fractions())


@generate.seeds(60)
def test_in_float32_the_walk_proves_no_more_than_the_search_over_halfspaces(seed):
    """Scaled weights on whole and half values put many sums right on their thresholds."""
    network, image, patch, goal = small_case(seed, kind=["binary", "scaled"][seed % 5 == 0], front=False)
    limits = Limits.start(Options(arithmetic="float32"))

    def other(problem, limits):
        if not problem.settled:
            return ENGINES["halfspaces"].solve(problem, limits)
        return Answer("bounds", problem.any_point()) if problem.settled > 0 else Answer("bounds", refuted=True)

    answers = {at: settle(network, patch.region(network, image, at), goal, limits, other) for at in patch.corners}
    found = certified.findings(scan, network, image, patch, goal, "positions", limits)
    assert list(found.failing) == [at for at, answer in answers.items() if answer.point is not None]
    assert set(found.undecided) >= {at for at, answer in answers.items() if answer.reason == "rounding"}
    assert not found.undecided or found.failing or found.reason == "rounding"


def test_a_window_that_the_first_layer_does_not_read_shows_the_clean_signs():
    """The convolution has one place, which reads only the first pixel. The signs of that window must not linger."""
    conv = Conv(np.ones((1, 1, 1, 1)), Sliding((1, 1, 3), (1, 1), (1, 3)))
    last = Layer(Dense(np.ones((1, 1))), np.ones(1), np.zeros(1))
    network = chain((1, 1, 3), (Layer(conv, np.ones(1), np.zeros(1)), last))
    patch = Patch((1, 1), all_positions(network, (1, 1)), "free", (Axis(Fraction(-2), Fraction(-1)),))
    for label, failing in ((1, [(0, 0)]), (-1, [(0, 1), (0, 2)])):
        image, goal = Rationals(np.ones(3, dtype=np.int64)), ClassGoal(label, False)
        assert list(scan(network, image, patch, goal, "positions", Limits.start()).failing) == failing


def pooled_network(rng):
    """70 channels take two words, and the pools overlap."""
    first = Conv(rng.choice([-1.0, 1.0], (70, 1, 2, 2)), Sliding((1, 5, 5), (2, 2)))
    pool = Pool(Sliding((70, 4, 4), (2, 2)), rng.random(70) < 0.3)
    second = Conv(rng.choice([-1.0, 1.0], (6, 70, 2, 2)), Sliding((70, 3, 3), (2, 2)))
    layers = (
        Layer(first, np.ones(1), rng.normal(size=70) * 2, 1, pool),
        Layer(second, np.ones(1), rng.normal(size=6) * 20),
        Layer(Dense(rng.choice([-1.0, 1.0], (3, 24))), np.ones(1), rng.normal(size=3)),
    )
    return chain((1, 5, 5), layers)


def dense_network(rng):
    """A window leaves some 50 of the 100 neurons open, so the walk both cuts boxes and goes through patterns."""
    sizes = [(100, 25), (40, 100), (3, 40)]
    return chain(
        (1, 5, 5), [Layer(Dense(rng.choice([-1.0, 1.0], size)), np.ones(1), rng.normal(size=size[0])) for size in sizes]
    )


@pytest.mark.parametrize(
    ("make", "seed"), [(pooled_network, 0), (pooled_network, 1), *((dense_network, seed) for seed in range(5))]
)
def test_a_walk_that_is_often_interrupted_misses_no_cell(make, seed, monkeypatch):
    """Each round goes on from its bookmarks. The points of the grid are all evaluated for comparison."""
    rng = np.random.default_rng(seed)
    network = make(rng)
    image = Rationals(rng.integers(0, 8, 25), 7)
    patch = Patch((2, 2), all_positions(network, (2, 2)), "free", (Axis(Fraction(0), Fraction(1), Fraction(1, 7)),))
    contents, peaks = np.indices([8] * 4).reshape(4, -1).T, []
    for position in patch.corners:
        points = np.tile(image.numerators, (len(contents), 1))
        points[:, patch.inputs(network, position).ravel()] = contents
        scores = evaluate_batch(network, Rationals(points, 7))[0].evaluation.values[-1].floats
        peaks.append((scores[:, 0] - scores[:, 1]).max())
    # Differences come in steps of 4, so only the very best points of some positions get this far.
    needed = max(sorted(peaks)[len(peaks) // 2], min(peaks) + 4) - 1
    goal = Atom(((0, Fraction(1)), (1, Fraction(-1))), -Fraction(needed))
    failing = [index for index, peak in enumerate(peaks) if peak > needed]
    assert 0 < len(failing) < len(peaks)
    monkeypatch.setattr(positions, "_FIRST_CELLS", 1)
    monkeypatch.setattr(Walker, "climb", lambda *_: ())
    walk = positions.Positions.of(Problem(network, patch.everywhere(network, image), goal), patch)
    answers = walk.walk(False, replace(Limits.start(), threads=2))
    assert len(answers) == len(patch.positions)
    assert sorted(index for index, answer in answers.items() if answer.point is not None) == failing


@needs_shared
@pytest.mark.parametrize("levels", ["real", 256])
def test_one_grey_pixel_takes_one_path_however_it_is_asked(levels):
    network, images = bnnverify.load(network_path("dense-small")), data_set("dense-small")[0][[0, 8]]
    options = {"range": (0, 1), "levels": levels, "label": "predicted"}
    for image in images:
        results = [
            bnnverify.occlusion(network, image, size=(1, 1), **options),
            bnnverify.occlusion(network, image, size=(1, 1), mode="free", **options),
            bnnverify.robustness(network, image, norm="l0", radius=1, **options),
        ]
        assert len({result.verdict for result in results}) == 1
        assert {result.engine for result in results} <= {"sweep", "bounds"}


@needs_shared
def test_the_witness_does_not_depend_on_the_threads():
    network, image = bnnverify.load(network_path("dense-wide")), data_set("dense-wide")[0][4]
    options = {"range": (0, 1), "size": (2, 2), "mode": "free"}
    one, two = (bnnverify.occlusion(network, image, threads=threads, **options) for threads in (1, 2))
    assert one.engine == "cells" and one.witness == two.witness and one.witness.replays_in_float32


@pytest.mark.parametrize("hidden", [True, False])
@pytest.mark.parametrize("levels", [None, Fraction(1, 64)])
def test_a_climb_follows_the_scores_to_a_small_violation(hidden, levels):
    """Each of 40 planes around one point adds to the rival's score, and only all of them together suffice."""
    rng = np.random.default_rng(0)
    weights = np.hstack([rng.choice([-1.0, 1.0], (40, 4)), np.zeros((40, 1))])
    first = Layer(Dense(weights), np.ones(1), 0.05 - weights[:, :4] @ [0.25, 0.75, 0.5, 0.125])
    copies = [Layer(Dense(np.eye(40)), np.ones(1), np.zeros(1))] * hidden
    head = Layer(Dense(np.array([[0.0] * 40, [1.0] * 40])), np.ones(1), np.array([39.0, 0]))
    network, image = chain((1, 5), (first, *copies, head)), Rationals(np.zeros(5, dtype=np.int64))
    patch = Patch((1, 4), np.array([[0, 0]]), "free", (Axis(Fraction(0), Fraction(1), levels),))
    walk = positions.Positions.of(Problem(network, patch.everywhere(network, image), ClassGoal(0, False)), patch)
    walker = Walker(walk.arrangement, walk.variable_of)
    climbs = (Climbs(walk.supports, walk.variable_of, 256, walk.points, walk.leads, seed) for seed in range(64))
    found = next(found for each in climbs for found in walker.climb(each))
    assert reference.meets(network, ClassGoal(0, False), found.point.fractions())


def sum_above(threshold):
    """Class 1 once the first two of three inputs add up to the threshold."""
    first = Layer(Dense(np.array([[1.0, 1, 0]])), np.ones(1), np.array([-threshold]))
    return chain((1, 3), (first, Layer(Dense(np.array([[-1.0], [1]])), np.ones(1), np.zeros(1))))


@pytest.mark.parametrize(
    ("options", "failing"),
    [
        ({"radius": "1/8"}, []),
        ({"radius": "1/4"}, [(0, 0)]),
        ({"radius": "1/2"}, [(0, 0), (0, 1)]),
        ({"radius": "1/2", "range": (0, 0.7)}, [(0, 0)]),
        ({"radius": "1/4", "range": "unbounded"}, [(0, 0)]),
        ({"radius": 0.25, "levels": 5}, [(0, 0)]),
        ({"radius": 0, "levels": 5}, []),
    ],
)
def test_a_radius_bounds_each_value_in_the_window(options, failing):
    options = {"range": (0, 1), "size": (1, 2), "mode": "free", "report": "positions"} | options
    result = bnnverify.occlusion(sum_above(1.0), np.full((1, 3), 0.25), **options)
    assert [violation.position for violation in result.violations] == failing


@pytest.mark.parametrize(
    "options", [{"mode": "uniform"}, {"color_range": (0, 1)}, {"radius": -1}, {"radius": 0.3, "levels": 5}]
)
def test_a_radius_that_has_no_meaning_is_refused(options):
    with pytest.raises(bnnverify.InputError, match="radius"):
        options = {"range": (0, 1), "size": (1, 2), "mode": "free", "radius": 1} | options
        bnnverify.occlusion(sum_above(1.0), np.zeros((1, 3)), **options)
