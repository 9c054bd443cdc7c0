"""Random small networks of every kind against brute force."""

from dataclasses import replace
from fractions import Fraction
from unittest import mock

import numpy as np

from bnnverify.model.bands import Bands
from bnnverify.model.goals import ClassGoal
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.events.engine import EventWalk
from bnnverify.solvers.events.tables import SUM
from bnnverify.solvers.events.wiring import wired
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.compiled import Compiled
from bnnverify.solvers.sweep.pending import FAILS, UNSURE
from bnnverify.solvers.sweep.problem import SweepProblem
from bnnverify.solvers.sweep.window_bands import covered_sizes
from tests import generate, reference
from tests.float32.simulate import run
from tests.sweep import oracle
from tests.sweep.oracle import sweep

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


def random_case(seed, make, **options):
    rng = np.random.default_rng(seed)
    network = make(rng, **options)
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
    if rng.random() < 0.2:
        goal = ClassGoal(network.labels[0], False, alone)
    return network, image, patch, goal


def check_random(seed, **options):
    oracle.check(*random_case(seed, generate.network, **options))


@generate.seeds(400)
def test_any_network(seed):
    check_random(seed)


@generate.seeds(60)
def test_larger_convolutions(seed):
    check_random(seed, shape=(1 + seed % 2, 4, 5), conv=True)


@generate.seeds(60)
def test_convolutions_whose_sums_outgrow_the_residues(seed):
    check_random(seed, shape=(1 + seed % 2, 3, 4), conv=True, kind="huge")


@generate.seeds(100)
def test_the_plain_sweep_alone(seed):
    with mock.patch.object(Compiled, "of", return_value=None), mock.patch.object(EventWalk, "of", return_value=None):
        check_random(seed)


@generate.seeds(100)
def test_the_events_on_chains(seed):
    with mock.patch.object(Compiled, "of", return_value=None):
        check_random(seed)


@generate.seeds(60)
def test_any_graph(seed):
    """The two sweeps find the same intervals, and brute force agrees at their ends, beside those and on a grid."""
    network, image, patch, goal = random_case(seed, generate.graph)
    patch = replace(patch, positions=patch.positions[seed % len(patch.positions) :][:3])
    axis = patch.axes[0]
    found = sweep(network, image, patch, goal, "intervals", Limits.start())
    assert sweep(network, image, patch, goal, "positions", Limits.start()).failing == found.failing
    with mock.patch.object(EventWalk, "of", return_value=None):
        assert sweep(network, image, patch, goal, "intervals", Limits.start()).intervals == found.intervals
    for position in map(tuple, patch.positions.tolist()):
        runs = found.intervals.get(position, [])
        ends = {end for run in runs for end in (run.low, run.high) if end is not None}
        near = {end + side * (axis.step or Fraction(1, 10**30)) for end in ends for side in (-1, 0, 1)}
        for color in near | {ONE * k / 6 for k in range(-6, 7)} | {axis.low or ONE}:
            if color in axis:
                label = oracle.rival(network, goal, oracle.painted(network, image, patch, position, color))
                assert [run.label for run in runs if oracle.contains(run, color)] == ([] if label is None else [label])
    if found.failing:
        assert reference.meets(network, goal, oracle.painted(network, image, patch, found.failing[0], found.color[0]))


@generate.seeds(100)
def test_no_float32_run_contradicts_the_events(seed):
    network, image, patch, goal = random_case(seed, generate.graph, kind=["scaled", "binary", "real"][seed % 3])
    axis, rng = patch.axes[0], np.random.default_rng(seed)
    if axis.low is None or axis.high is None:
        return
    bands = Bands(network, covered_sizes(network, image, patch))
    events = bands.finite and EventWalk.of(SweepProblem(network, image, patch, goal), bands)
    positions = patch.positions[:3]
    for position, verdict in zip(positions, events.verdicts(positions, None) if events else (), strict=False):
        colors = [color for color in {axis.low, *(ONE * k / 3 for k in range(-3, 4))} if color in axis]
        if verdict == FAILS:
            colors = [events.failure(tuple(position), None, whole).color for whole in (False, True)]
        for color in colors if verdict != UNSURE else ():
            point = Rationals.from_fractions(oracle.painted(network, image, patch, position, color))
            scores = list(map(Fraction, run(network, point, rng)[-1].tolist()))
            assert goal.formula(network.scores).holds(scores) == (verdict == FAILS)


@generate.seeds(30)
def test_caps_that_do_not_hold_change_no_verdict(seed):
    network, image, patch, goal = random_case(seed, generate.graph, kind="real")
    problem, verdicts = SweepProblem(network, image, patch, goal), []
    if patch.axes[0].low is None or patch.axes[0].high is None:
        return
    bands = Bands(network, covered_sizes(network, image, patch))
    *stages, _ = made.plan.stages.items() if (made := wired(network)) else [None]
    for caps in ({}, {place: np.zeros(stage.extent.channels) for place, stage in stages if stage.kind == SUM}):
        with mock.patch.object(EventWalk, "_caps", caps):
            events = bands.finite and EventWalk.of(problem, bands)
            verdicts.append(events.verdicts(patch.positions, None) if events else np.zeros(0))
    assert (verdicts[1] == verdicts[0])[verdicts[0] != UNSURE].all()
