"""Cases that a grid or a tolerance would get wrong, each also checked by the exact reference."""

from fractions import Fraction

import numpy as np
import pytest

from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import Atom, ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Limits
from tests import real_reference, reference

TINY = Fraction(1, 10**40)


def layer(weights, bias):
    return Layer(Dense(np.array(weights, dtype=float)), np.ones(1), np.array(bias, dtype=float))


def pattern(weights, bias, signs):
    """A network whose class is +1 just where its hidden neurons have these signs."""
    return chain((len(weights[0]),), (layer(weights, bias), layer([signs], [-len(signs)])))


def box(network, low, high, step=None):
    ends = (Rationals.from_fractions([Fraction(end)] * network.inputs) for end in (low, high))
    return Region.box(*ends, step and Rationals.from_fractions([step] * network.inputs))


def witness(network, region, goal=None):
    problem = Problem(network, region, goal or ClassGoal(1, True))
    answer = decide(problem, Limits.start())
    (real_reference if region.step is None else reference).check_answer(problem, answer)
    return None if answer.refuted else answer.point.fractions()


def test_a_violation_between_grid_points_is_found_as_float32():
    network = pattern([[255], [-255]], [-100.25, 100.75], [1, 1])
    assert witness(network, box(network, 0, 1, Fraction(1, 255))) is None
    (value,) = witness(network, box(network, 0, 1))
    assert Fraction(401, 1020) < value < Fraction(403, 1020)
    assert value == Fraction(float(np.float32(value)))


def test_a_violation_that_is_a_single_point_which_no_float_holds():
    network = pattern([[3, 0], [0, 7], [-3, -7]], [-1, -2, 3], [1, 1, 1])
    assert witness(network, box(network, 0, 1)) == [Fraction(1, 3), Fraction(2, 7)]


def test_the_same_point_is_lost_when_one_of_its_sides_is_strict():
    network = pattern([[3, 0], [0, 7], [3, 7]], [-1, -2, -3], [1, 1, -1])
    assert witness(network, box(network, 0, 1)) is None


def test_a_plane_through_many_variables():
    weights = np.arange(1, 41) * (-1) ** np.arange(40)
    for signs, exists in (([1, 1], True), ([-1, -1], False)):
        network = pattern([3 * weights, -3 * weights], [-1, 1], signs)
        answer = decide(Problem(network, box(network, 0, 1), ClassGoal(1, True)), Limits.start())
        assert answer.refuted != exists
        assert answer.refuted or weights @ np.array(answer.point.fractions()) == Fraction(1, 3)


@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_inequality_that_fails_only_at_its_boundary(strict):
    network = chain((2,), (layer([[1, 2]], [0]),))
    goal = Atom(((0, Fraction(1)),), Fraction(-3, 10), strict)
    assert witness(network, box(network, 0, "1/10"), goal) == (None if strict else [Fraction(1, 10)] * 2)


@pytest.mark.parametrize("width", [Fraction(1, 10**5), TINY])
def test_narrow_boxes(width):
    network = pattern([[3, 0], [0, 3], [-3, -3]], [-1, -1, 2], [1, -1, -1])
    third = Fraction(1, 3)
    assert witness(network, box(network, third - width, third + width * TINY)) is not None
    assert witness(network, box(network, third - width, third)) is None
