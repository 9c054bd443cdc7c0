"""The cell walk alone, against elimination over the reals and brute force on grids."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Budget, Region
from bnnverify.solvers.cells.arrangement import Arrangement
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, real_reference, reference


def solve(problem, threads=1):
    return certified.answer(problem, ENGINES["cells"].solve(problem, replace(Limits.start(), threads=threads)))


def walkable(seed, real):
    for attempt in range(1000):
        problem = generate.open_problem([seed, attempt], real)
        if not len(problem.variables.rung_of) and Arrangement.of(problem, problem.region.base):
            return problem
    raise AssertionError("no problem found")


def cube(width, step=None):
    ones = Rationals(np.ones(width, dtype=np.int64))
    return Region.box(-ones, ones, step and Rationals.from_fractions([step] * width))


def one_pattern(weights, shifts, pattern):
    """A network whose class is 1 only where its first layer has these signs."""
    first = Layer(Dense(np.array(weights, dtype=float)), np.ones(1), np.array(shifts, dtype=float))
    last = Layer(Dense(np.array([pattern], dtype=float)), np.ones(1), np.array([-float(len(pattern))]))
    return chain((len(weights[0]),), (first, last))


@generate.seeds(200)
def test_real_problems_agree_with_elimination(seed):
    problem = walkable(seed, real=True)
    answer = solve(problem, 1 + seed % 2)
    if answer.refuted and len(problem.region.low) > 3:  # Elimination takes minutes on more variables.
        assert ENGINES["halfspaces"].solve(problem, Limits.start()).refuted
    else:
        real_reference.check_answer(problem, answer)


@generate.seeds(250)
def test_grids_agree_with_brute_force(seed):
    problem = walkable(seed, real=False)
    reference.check_answer(problem, solve(problem, 1 + seed % 2))


@generate.seeds(600)
def test_one_cell_is_found_just_if_it_holds_a_point(seed):
    """Most planes pass through one point, and many are parallel or coincide. The cell is at or beside that point."""
    rng = np.random.default_rng(seed)
    width, count = int(rng.integers(1, 4)), int(rng.integers(2, 10))
    weights = rng.integers(-2, 3, (count // 2 + 1, width))[rng.integers(count // 2 + 1, size=count)]
    weights *= rng.choice([-3, -1, -1, 1, 1, 3], (count, 1))
    thirds = rng.integers(-3, 4, width)
    shifts = -weights @ thirds + rng.choice([0, 0, 0, 1, -1, 2.0**-40, -(2.0**-40)], count)
    near = thirds + rng.normal(size=width) * generate.pick(rng, [0, 1e-6, 1])
    pattern = np.where(weights @ near + shifts >= 0, 1, -1) * np.where(rng.random(count) < 0.1, -1, 1)
    step = generate.pick(rng, [None, None, Fraction(1, 3), Fraction(1, 2)])
    problem = Problem(one_pattern(3 * weights, shifts, pattern), cube(width, step), ClassGoal(1, True))
    rows = [
        [*map(Fraction, (3 * sign * row).tolist()), Fraction(sign * at)]
        for row, at, sign in zip(weights, shifts, pattern, strict=True)
    ]

    def satisfiable(*arguments):
        if step:
            return reference.satisfiable(*arguments)
        box = [([sign * (i == j) for j in range(width)] + [1], False) for i in range(width) for sign in (1, -1)]
        return real_reference.feasible(box + list(zip(rows, pattern < 0, strict=True)))

    reference.check_answer(problem, solve(problem), satisfiable)


def test_a_cell_that_is_one_point():
    network = one_pattern([[3, 0], [-3, 3], [0, -3]], [-1, 0, 1], [1, 1, 1])
    assert solve(Problem(network, cube(2), ClassGoal(1, True))).point.fractions() == [Fraction(1, 3)] * 2
    assert solve(Problem(network, cube(2, Fraction(1, 300)), ClassGoal(1, True))).point is not None
    assert solve(Problem(network, cube(2, Fraction(1, 256)), ClassGoal(1, True))).refuted


@pytest.mark.parametrize("step", [None, Fraction(1, 128)])
def test_many_planes_that_coincide_are_not_tried_in_every_combination(step):
    """Half of the 60 neurons would have to fire without the others."""
    first = Layer(Dense(np.ones((60, 3))), np.ones(1), np.full(1, 0.5))
    halves = Layer(Dense(np.repeat([[1.0, -1.0], [-1.0, 1.0]], 30, axis=1)), np.ones(1), np.full(1, -59.0))
    network = chain((3,), (first, halves, Layer(Dense(np.ones((1, 2))), np.ones(1), np.zeros(1))))
    assert ENGINES["cells"].solve(Problem(network, cube(3, step), ClassGoal(1, True)), Limits.start()).refuted


@generate.seeds(40)
def test_many_planes_agree_with_the_other_engines(seed):
    """Up to 16 variables and a few words of planes, as a box or as an L0 ball."""
    rng = np.random.default_rng(seed)
    width, sizes = generate.pick(rng, [2, 4, 9, 16]), [int(rng.integers(20, 150)), 12, 3]
    first = generate.weights(rng, (sizes[0], width), generate.pick(rng, ["binary", "integer", "real"]))
    reach = np.abs(first).sum(axis=1) * rng.normal(size=sizes[0]) * sizes[0] / 10
    matrices = [rng.choice([-1.0, 1.0], size) for size in zip(sizes[1:], sizes, strict=False)]
    network = chain(
        (width,),
        (Layer(Dense(first), np.ones(1), reach), *(Layer(Dense(m), np.ones(1), np.zeros(1)) for m in matrices)),
    )
    region = cube(width, generate.pick(rng, [None, Fraction(1, 8)]))
    region = replace(region, budget=Budget(2, np.arange(width)) if width > 2 and seed % 3 == 0 else None)
    problem = Problem(network, region, ClassGoal(reference.label(reference.scores(network, [-1] * width)), False))
    if not problem.settled:
        other = ENGINES["enumeration" if region.budget and region.step else "halfspaces"]
        reference.check_answer(problem, solve(problem), lambda *_: not other.solve(problem, Limits.start()).refuted)
