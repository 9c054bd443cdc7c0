"""Occlusion in any one colour, against the exact references at each position."""

from fractions import Fraction

import numpy as np

import bnnverify
from bnnverify.model.goals import ClassGoal
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis, Patch
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.colors import solve_colors
from tests import certified, generate, real_reference, reference
from tests.shared import data_set, needs_shared, network_path


@generate.seeds(100)
def test_failing_positions_agree_with_the_references(seed):
    rng = np.random.default_rng(seed)
    channels, step = generate.pick(rng, [(2, None), (3, None), (3, Fraction(1, 2))])
    network = generate.network(rng, shape=(channels, 2, 3), conv=None if channels == 2 or step else False, width=4)
    image = generate.image(rng, network)
    goal = ClassGoal(reference.label(reference.scores(network, image.fractions())), False, bool(seed % 2))
    axes = tuple(Axis(Fraction(int(rng.integers(-1, 1))), Fraction(1), step) for _ in range(channels))
    patch = Patch((1, 2), np.argwhere(np.ones((2, 2))), "color", axes)
    exact = reference if step or isinstance(network.front, Steps) else real_reference
    regions = {(row, column): patch.region(network, image, (row, column)) for row, column in patch.positions.tolist()}
    failing = [position for position, region in regions.items() if exact.satisfiable(network, region, goal)]
    for report in ("positions", "first"):
        found = certified.findings(solve_colors, network, image, patch, goal, report, Limits.start())
        assert not found.undecided
        assert bool(found.failing) == bool(failing)
        assert list(found.failing) == failing if report == "positions" else set(found.failing) <= set(failing)
        if failing:
            point = patch.painted(network, image, found.failing[0], found.color)
            assert regions[found.failing[0]].contains(point)
            assert reference.meets(network, goal, point.fractions())


@needs_shared
def test_a_sticker_succeeds_where_every_grey_fails():
    network, image = bnnverify.load(network_path("traffic-signs-30")), data_set("traffic-signs-30")[0][9]
    options = {"range": (0, 255), "levels": 256, "size": (4, 4)}
    assert bnnverify.occlusion(network, image, channels="grey", **options).verdict == "robust"
    assert bnnverify.occlusion(network, image, channels="independent", **options).verdict == "non_robust"
