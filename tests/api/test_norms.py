"""L1, L2, units and targets through the public functions, against brute force."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.model.ball import square_root
from tests import generate, reference
from tests.shared import data_set, needs_shared, network_path

SIZES = {
    "linf": max,
    "l0": lambda changes: sum(map(bool, changes)),
    "l1": sum,
    "l2": lambda changes: sum(change * change for change in changes),
}


@generate.seeds(25)
def test_the_smallest_radius_is_that_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, (1, 2, 2), kind=generate.pick(rng, ["binary", "ternary", "integer"]))
    levels, norm = [Fraction(step, 2) - 1 for step in range(5)], generate.pick(rng, ["l1", "l2", *SIZES])
    image = [generate.pick(rng, levels) for _ in range(4)]
    unit = generate.pick(rng, [None, [generate.pick(rng, [0, 1, 2, Fraction(1, 3)]) for _ in range(4)]])
    label = reference.label(reference.scores(network, image))
    target = generate.pick(rng, [None, *network.labels])
    sizes = []
    for point in itertools.product(levels, repeat=4):
        moves = list(zip((abs(a - b) for a, b in zip(point, image, strict=True)), unit or [1] * 4, strict=True))
        found = reference.label(reference.scores(network, point))
        if found != label and target in (None, found) and all(by or not move for move, by in moves):
            sizes.append(SIZES[norm]([move and move / by for move, by in moves]))
    options = {"range": (-1, 1), "levels": 5, "norm": norm, "unit": unit, "target": target, "threads": 1}
    result = bnnverify.robustness(network, np.array(image, dtype=float), minimum=True, **options)
    assert result.verdict == ("non_robust" if sizes else "robust")
    if sizes:
        ends = (
            [result.radius.lower_squared, result.radius.upper_squared] if norm == "l2" else dict(result.radius).values()
        )
        assert list(ends)[:2] == [min(sizes)] * 2
        assert target in (None, result.witness.label)


@generate.seeds(25)
def test_occlusion_with_a_target_fails_just_where_that_class_wins(seed):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, (1, 2, 3), kind="ternary")
    image, target = rng.integers(-1, 2, (2, 3)), generate.pick(rng, network.labels)
    mode, label = (
        generate.pick(rng, ["uniform", "free"]),
        reference.label(reference.scores(network, image.ravel().tolist())),
    )
    failing = []
    for row, column in np.ndindex(2, 2):
        for values in itertools.product((-1, 0, 1), repeat=2 if mode == "free" else 1):
            painted = image.copy()
            painted[row, column : column + 2] = values
            if reference.label(reference.scores(network, painted.ravel().tolist())) == target != label:
                failing.append((row, column))
                break
    options = {"range": (-1, 1), "levels": 3, "size": (1, 2), "mode": mode, "target": target, "threads": 1}
    result = bnnverify.occlusion(network, image.astype(float), report="positions", **options)
    assert [violation.position for violation in result.violations] == failing
    assert not failing or result.witness.label == target


PLANE = {"layers": [{"weights": [[3, 4]], "bias": [-5]}, {"weights": [[1]], "bias": [0]}], "range": [-2, 2]}


@pytest.mark.parametrize(("norm", "distance"), [("l1", Fraction(5, 4)), ("l2", 1)])
def test_real_distances_to_a_plane(norm, distance):
    result = bnnverify.robustness(PLANE, [0, 0], norm=norm, minimum=True, tolerance="3/100", timeout=20, threads=1)
    assert result.radius.lower <= distance <= result.radius.upper <= result.radius.lower + Fraction(3, 100)


def test_behind_a_quantiser_a_level_below_is_never_quite_reached():
    steps = {"thresholds": [0], "values": [-1, 1]}
    network = {"quantizer": steps, "layers": [{"weights": [[1, 1]], "bias": [1]}], "range": [-4, 4]}
    for norm, reach in (("l1", 7), ("l2", 5)):
        verdicts = [bnnverify.robustness(network, [3, 4], norm=norm, radius=reach + more).verdict for more in (0, 1e-9)]
        assert verdicts == ["robust", "non_robust"]


def test_a_radius_that_rounding_left_short_still_reaches_its_points():
    network = {"layers": [{"weights": [[1, 1, 1]], "bias": [-0.0115]}], "range": [0, 1]}
    for norm, radius in (("l1", np.float32(2.9999999 / 255)), ("l2", 3**0.5 / 255 * (1 - 1e-9))):
        assert bnnverify.robustness(network, [0, 0, 0], levels=256, norm=norm, radius=radius).verdict == "non_robust"


def test_square_roots_are_exact_or_rounded_outwards():
    assert square_root(Fraction(9, 4), True) == square_root(Fraction(9, 4), False) == Fraction(3, 2)
    for square in (Fraction(5), Fraction(2, 10**41), Fraction(10**300 + 1, 3)):
        low, high = square_root(square, False), square_root(square, True)
        assert low**2 < square < high**2 and high - low < high / 10**8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unit": [1]}, "1 numbers for a network with 2"),
        ({"unit": [1, -1]}, "negative"),
        ({"target": 1, "label": 1}, "must hold"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(bnnverify.InputError, match=cause):
        bnnverify.robustness(PLANE, [0, 0], radius=1, **options)


@needs_shared
def test_the_nearest_violation_on_sakai_in_l2():
    options = {
        "range": (0, 255),
        "levels": 256,
        "ties": "violate",
        "norm": "l2",
        "minimum": True,
    }
    radius = bnnverify.robustness(network_path("sakai"), data_set("sakai")[0][7], **options).radius
    assert (radius.lower_squared, radius.upper_squared) == (5, 5)
