"""Threads, time-outs, progress, witnesses, and networks that the kernels cannot hold."""

from dataclasses import replace
from fractions import Fraction
from threading import Event
from unittest import mock

import numpy as np
import pytest

from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.network import Network
from bnnverify.model.nodes import Input, Steps, Sum, Term
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.kernel import packing
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import driver, first_layer
from bnnverify.solvers.sweep.layout import tail_of
from bnnverify.solvers.sweep.problem import SweepProblem
from tests import generate
from tests.sweep import oracle
from tests.sweep.oracle import sweep

AXIS = Axis(Fraction(-1), Fraction(1))
REPORTS = ["first", "positions", "intervals"]


def problem_of(seed, **options):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, shape=(1, 5, 5), **options)
    image = generate.image(rng, network)
    return SweepProblem(network, image, oracle.patch_of(network, (2, 2), AXIS), oracle.own_goal(network, image))


@pytest.fixture(scope="module", autouse=True)
def short_slices():
    with mock.patch.object(driver, "slice_length", return_value=3):
        yield


@generate.seeds(40)
def test_any_number_of_threads_finds_the_same(seed):
    problem = problem_of(seed)
    for report in REPORTS:
        one, three = (sweep(*problem, report, replace(Limits.start(), threads=threads)) for threads in (1, 3))
        assert one == three


@pytest.mark.parametrize("report", REPORTS)
def test_no_time_leaves_all_undecided(report):
    problem = problem_of(0)
    found = sweep(*problem, report, Limits.start().within(0))
    assert (found.failing, found.undecided) == ([], list(map(tuple, problem.patch.positions.tolist())))


@generate.seeds(20)
def test_a_stop_keeps_what_was_decided(seed):
    problem, stop, seen = problem_of(seed), Event(), []

    def report(progress):
        seen.append(progress)
        stop.set()

    whole = sweep(*problem, "intervals", Limits.start())
    found = sweep(*problem, "intervals", replace(Limits.start().until(stop), report=report))
    (progress,) = seen
    assert found.undecided == list(map(tuple, problem.patch.positions[progress.done :].tolist())) != []
    assert found.intervals == {at: runs for at, runs in whole.intervals.items() if at not in found.undecided}
    assert found.failing == list(found.intervals)


@pytest.mark.parametrize("limit", [(packing, "MAX_WEIGHTS"), (first_layer, "MAX_ENTRIES")])
def test_a_network_past_the_kernels_limits_is_still_decided(limit, monkeypatch):
    monkeypatch.setattr(*limit, 0)
    for seed in range(3):
        problem = problem_of(seed, conv=True)
        assert tail_of(problem.network, problem.goal) is None
        oracle.check(*problem)


def test_the_witness_is_a_short_float32_in_the_widest_failing_cell():
    """The class is wrong at 1/10 alone, and from 1/2 to 5/6."""
    first = Layer(Dense(np.array([[10.0], [-10], [2], [-6]])), np.ones(1), np.array([-1.0, 1, -1, 5]))
    network = chain((1, 1), (first, Layer(Dense(np.ones((1, 4))), np.ones(1), -np.ones(1))))
    image, patch = Rationals(np.zeros(1, dtype=np.int64)), oracle.patch_of(network, (1, 1), AXIS)
    for report in REPORTS:
        found = sweep(network, image, patch, ClassGoal(-1, False), report, Limits.start())
        assert found.color == [Fraction(5, 8)]


def test_too_little_memory_is_said_at_once():
    problem = problem_of(0)
    found = sweep(*problem, "positions", replace(Limits.start(), memory=100))
    assert (found.reason, len(found.undecided)) == ("memory", len(problem.patch.positions))


@pytest.mark.parametrize("values", [[1.0, 2, -3], [3.0, 1, -1]])
def test_an_unbounded_colour_reaches_no_infinite_threshold(values):
    steps = Steps(1, np.zeros(1, dtype=np.int64), np.array([[0.0, np.inf]]), np.array([values]))
    first, last = (Sum((Term(source, Dense(np.ones((1, 1))), np.ones(1)),), np.zeros(1)) for source in (0, 2))
    network = Network((1, 1), (Input(1), first, steps, last))
    image, patch = Rationals(np.zeros(1, dtype=np.int64)), oracle.patch_of(network, (1, 1), Axis(None, None))
    assert not sweep(network, image, patch, ClassGoal(1, False), "intervals", Limits.start()).failing
