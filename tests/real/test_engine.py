"""The search over halfspaces against Fourier–Motzkin elimination and brute force."""

import threading
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest

from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain, layers_of
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.real import engine
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, real_reference, reference


def solve(problem):
    """The tree search alone."""
    with patch.object(engine, "FEW", np.inf):
        return certified.answer(problem, ENGINES["halfspaces"].solve(problem, Limits.start()))


def layered(rng, first, sizes):
    """A network over `first`, with halves as thresholds so that planes often meet in one point or on a face."""
    matrices = [first, *(rng.choice([-1.0, 1.0], size) for size in zip(sizes, [len(first), *sizes], strict=False))]
    layers = (Layer(Dense(m), np.ones(1), rng.integers(-3, 4, len(m)) / 2, 1) for m in matrices)
    return chain((first.shape[1],), tuple(layers))


def cube(width, step=None):
    ones = Rationals(np.ones(width, dtype=np.int64))
    return Region.box(-ones, ones, step and Rationals.from_fractions([step] * width))


@generate.seeds(250)
def test_real_problems_agree_with_elimination(seed):
    problem = generate.open_problem(seed, real=True)
    answers = solve(problem), ENGINES["halfspaces"].solve(problem, Limits.start())
    assert len({answer.refuted for answer in answers}) == 1
    for answer in answers[: 1 if answers[0].refuted else None]:
        if not answer.refuted or len(problem.region.low) <= 3:  # Elimination takes minutes on more variables.
            real_reference.check_answer(problem, answer)


@generate.seeds(200)
def test_grids_agree_with_brute_force(seed):
    problem = generate.open_problem(seed)
    if problem.variables.budget or len(problem.variables.rung_of):
        assert not solve(problem).decided
    else:
        reference.check_answer(problem, solve(problem))


@generate.seeds(30)
def test_many_planes_in_few_or_many_dimensions(seed):
    """With each input split into 16 that the network adds up, the problem is large and has the same answer."""
    rng = np.random.default_rng(seed)
    small = layered(rng, rng.integers(-2, 3, (10, 2)) * 1.0, [7, 4])
    first = replace(layers_of(small)[0], linear=Dense(np.repeat(layers_of(small)[0].linear.weights, 16, axis=1) / 16))
    large = chain((32,), (first, *layers_of(small)[1:]))
    goal = ClassGoal(int(rng.integers(4)), True, bool(seed % 2))
    problems = Problem(small, cube(2), goal), Problem(large, cube(32), goal)
    if not problems[0].settled:
        answers = [solve(problem) for problem in problems]
        real_reference.check_answer(problems[0], answers[0])
        assert answers[1].refuted == answers[0].refuted
        assert answers[1].refuted or reference.meets(large, goal, answers[1].point.fractions())


@generate.seeds(100)
def test_a_grid_of_many_variables(seed):
    rng = np.random.default_rng(seed)
    first = generate.weights(rng, (10, 7), generate.pick(rng, ["binary", "binary", "ternary", "integer", "real"]))
    problem = Problem(layered(rng, first, [20, 12]), cube(7, 1), ClassGoal(11, True, True))
    if not problem.settled:
        circuit = problem.residual.circuit
        expected = circuit.evaluate(np.indices([3] * 7).reshape(7, -1).T)[:, -1].any()
        answer = solve(problem)
        assert answer.refuted != expected
        assert answer.refuted or reference.meets(problem.network, problem.goal, answer.point.fractions())


def test_a_grid_with_real_solutions_only_goes_to_cpsat():
    """Two sums that differ by twice a variable cannot be 1 and 0."""
    weights = np.array([[1.0] * 8, [-1.0] * 8, [1.0] * 7 + [-1], [-1.0] * 7 + [1]])
    both = Layer(Dense(np.ones((1, 4))), np.ones(1), np.array([-4.0]))
    network = chain((8,), (Layer(Dense(weights), np.ones(1), np.array([-1.0, 1, 0, 0])), both))
    assert solve(Problem(network, cube(8, 1), ClassGoal(1, True))).refuted
    assert solve(Problem(network, cube(8, Fraction(1, 2)), ClassGoal(1, True))).point is not None
    assert solve(Problem(network, cube(8), ClassGoal(1, True))).point is not None


@pytest.mark.parametrize("cause", ["stop", "memory"])
def test_limits_leave_the_answer_open(cause):
    rng, stop = np.random.default_rng(0), threading.Event()
    problem = Problem(layered(rng, rng.choice([-1.0, 1.0], (40, 30)), [30, 3]), cube(30), ClassGoal(0, True))
    stop.set()
    limits = Limits.start().until(stop) if cause == "stop" else replace(Limits.start(), memory=1000)
    assert not ENGINES["halfspaces"].solve(problem, limits).decided
