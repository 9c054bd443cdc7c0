"""Random small networks of every kind against brute force."""

from fractions import Fraction
from unittest import mock

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.sweep.compiled import Compiled
from tests import generate
from tests.sweep import oracle

ONE = Fraction(1)
AXES = [
    *[Axis(-ONE, ONE), Axis(None, None)] * 3,
    Axis(Fraction(0), ONE),
    Axis(-ONE / 3, ONE / 10),
    Axis(Fraction(0), None),
    Axis(None, ONE / 2),
    Axis(-(ONE * 10**40), ONE * 10**40),
    Axis(ONE / 2, ONE / 2),
    Axis(-ONE, ONE, ONE * 2),
    Axis(-ONE, ONE, ONE / 6),
    Axis(-2 * ONE, ONE, ONE * 3 / 7),
]


def check_random(seed, **options):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, **options)
    image = generate.image(rng, network)
    if rng.random() < 0.2:
        image = Rationals.from_floats(image.floats.astype(generate.pick(rng, [np.float32, np.float64])))
    height, width, channels = network.grid.shape
    axes = [generate.pick(rng, AXES)]
    if channels > 1 and rng.random() < 0.2:
        axes = [Axis(value, value) for value in (ONE * int(k) / 3 for k in rng.integers(-3, 4, channels))]
    patch = oracle.patch_of(network, (int(rng.integers(1, height + 1)), int(rng.integers(1, width + 1))), *axes)
    alone = bool(rng.random() < 0.3)
    goal = oracle.own_goal(network, image, alone)
    oracle.check(network, image, patch, goal if rng.random() < 0.8 else ClassGoal(network.labels[0], False, alone))


@generate.seeds(1000)
def test_any_network(seed):
    check_random(seed)


@generate.seeds(60)
def test_larger_convolutions(seed):
    check_random(seed, shape=(1 + seed % 2, 4, 5), conv=True)


@generate.seeds(60)
def test_convolutions_whose_sums_outgrow_the_residues(seed):
    check_random(seed, shape=(1 + seed % 2, 3, 4), conv=True, kind="huge")


@generate.seeds(200)
def test_the_plain_sweep_alone(seed):
    with mock.patch.object(Compiled, "of", return_value=None):
        check_random(seed)
