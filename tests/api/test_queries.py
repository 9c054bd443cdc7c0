"""Whole queries, from options to results, against brute force."""

import itertools
import json
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.model.goals import ClassGoal
from tests import generate, reference
from tests.shared import SHARED, needs_shared

ENGINES = ["auto", "native", "cnf", "cpsat"]


def setting(seed, shape, levels):
    """A network, an image on the grid of [-1, 1], that grid, and options that go with them."""
    rng = np.random.default_rng(seed)
    network = generate.network(rng, shape)
    grid = [Fraction(2 * k, levels - 1) - 1 for k in range(levels)]
    image = [grid[k] for k in rng.integers(0, levels, network.inputs)]
    ties = generate.pick(rng, ["first", "first", "violate"])
    goal = ClassGoal(reference.label(reference.scores(network, image)), False, ties == "violate")
    options = {"range": (-1, 1), "levels": levels, "ties": ties, "engine": generate.pick(rng, ENGINES)}
    return rng, network, image, grid, goal, options | {"threads": generate.pick(rng, [1, 2])}


def as_array(network, image):
    return np.reshape(np.array(image, dtype=object), network.input_shape)


def exact(witness):
    return [Fraction(value) for value in witness.input_exact or witness.input]


def fails(network, goal, image, inputs, fills):
    def painted(fill):
        changes = dict(zip(inputs, itertools.cycle(fill)))
        return [changes.get(at, value) for at, value in enumerate(image)]

    return any(reference.meets(network, goal, painted(fill)) for fill in fills)


def failing_positions(network, goal, image, size, fills):
    height, width = network.grid.shape[:2]
    return [
        (row, column)
        for row, column in np.ndindex(height - size[0] + 1, width - size[1] + 1)
        if fails(network, goal, image, network.grid[row : row + size[0], column : column + size[1]].ravel(), fills)
    ]


def check_occlusion(result, network, goal, image, expected):
    assert [violation.position for violation in result.violations] == expected
    assert result.verdict == ("non_robust" if expected or reference.meets(network, goal, image) else "robust")
    assert result.verdict == "robust" or reference.meets(network, goal, exact(result.witness))


@generate.seeds(120)
def test_free_occlusion(seed):
    rng, network, image, grid, goal, options = setting(seed, (1, 3, 4), 2 + seed % 2)
    size = generate.pick(rng, [(1, 1), (1, 2), (2, 1), (2, 2) if len(grid) == 2 else (1, 1)])
    expected = failing_positions(network, goal, image, size, list(itertools.product(grid, repeat=size[0] * size[1])))
    options |= {"size": size, "mode": "free"}
    result = bnnverify.occlusion(network, as_array(network, image), report="positions", **options)
    check_occlusion(result, network, goal, image, expected)
    assert bnnverify.occlusion(network, as_array(network, image), **options).verdict == result.verdict


@generate.seeds(200)
def test_uniform_occlusion_of_a_colour_image(seed):
    rng, network, image, grid, goal, options = setting(seed, (2, 3, 3), 4)
    size, color = generate.pick(rng, [(1, 1), (2, 2), (1, 3)]), [generate.pick(rng, grid) for _ in range(2)]
    own, fills = generate.pick(
        rng,
        [
            ({"channels": "grey"}, [[value] for value in grid]),
            ({"channels": "independent"}, list(itertools.product(grid, repeat=2))),
            ({"color": color}, [color]),
            ({"channels": "grey", "color_range": (0, 3)}, [[value] for value in range(4)]),
        ],
    )
    result = bnnverify.occlusion(network, as_array(network, image), size=size, report="positions", **own, **options)
    check_occlusion(result, network, goal, image, failing_positions(network, goal, image, size, fills))


@generate.seeds(60)
def test_largest_robust_side(seed):
    _, network, image, grid, goal, options = setting(seed, (1, 3, 4), 3)
    result = bnnverify.occlusion(network, as_array(network, image), largest=True, **options)
    fills = [[value] for value in grid]
    side = next((side for side in range(3) if failing_positions(network, goal, image, (side + 1,) * 2, fills)), 3)
    assert (result.largest.lower, result.largest.upper) == (side, side)
    assert result.verdict == ("robust" if side == 3 else "non_robust")


@generate.seeds(120)
def test_radius_and_smallest_radius(seed):
    rng, network, image, grid, goal, options = setting(seed, (2, 1, 2) if seed % 3 else (1, 2, 2), 3)
    norm = generate.pick(rng, ["linf", "l0"])

    def distance(point):
        changes = np.abs(np.array(point) - image)
        return max(changes) if norm == "linf" else int((changes != 0)[network.grid].any(axis=2).sum())

    points = sorted(itertools.product(grid, repeat=4), key=distance)
    smallest = next((distance(point) for point in points if reference.meets(network, goal, point)), None)
    result = bnnverify.robustness(network, as_array(network, image), norm=norm, minimum=True, **options)
    assert result.radius.upper == smallest
    assert result.verdict == ("robust" if smallest is None else "non_robust")
    assert smallest is None or result.radius.lower == smallest == distance(exact(result.witness))
    at_one = bnnverify.robustness(network, as_array(network, image), norm=norm, radius=1, **options)
    assert (at_one.verdict == "non_robust") == (smallest is not None and smallest <= 1)


@generate.seeds(100)
def test_sat(seed):
    rng, network, _, grid, _, options = setting(seed, (1, 1, 4), 2 + seed % 2)
    goal = ClassGoal(generate.pick(rng, network.labels), True, options["ties"] == "violate")
    result = bnnverify.sat(network, target=goal.label, **options)
    reachable = any(reference.meets(network, goal, point) for point in itertools.product(grid, repeat=4))
    assert result.verdict == ("sat" if reachable else "unsat")
    assert not reachable or reference.meets(network, goal, exact(result.witness))


def test_a_real_smallest_radius_is_bracketed_within_the_tolerance():
    network = {"layers": [{"weights": [[3, -4]], "bias": [1]}, {"weights": [[1]], "bias": [0]}]}
    radius = bnnverify.robustness(network, [0, 0], range=(-1, 1), minimum=True, tolerance="1/1000").radius
    assert radius.lower <= Fraction(1, 7) < radius.upper <= radius.lower + Fraction(1, 1000)


@needs_shared
@pytest.mark.parametrize("number", range(7))
def test_exact_occlusion_cases(number):
    case = json.loads((SHARED / "cases/occlusion-exact.jsonl").read_text().splitlines()[number])
    result = bnnverify.occlusion(**case["request"]).model_dump(mode="json")
    assert {name: result[name] for name in case["result"]} == case["result"]
