"""A problem's variables relaxed to the unit box, and the way back from there to exact points."""

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.linear import Sparse
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.falsify.adjoint import transposed
from bnnverify.solvers.runtime.witness import confirmed

# A real variable is rounded to this many steps. A power of two keeps sums over a box with whole ends exact in
# float32, in whatever order a runtime adds them.
REAL_STEPS = 64
GRADED_STEPS = 1 << 20  # In L1 and L2, where one variable may take only a small part of its range.


class Space:
    """A *position* is [N, variables] in [0, 1], where 0 and 1 are the ends of each variable."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        variables = self.variables = problem.variables
        self.size = len(variables.top)
        self.top = variables.top.astype(np.float32)
        self.real_steps = GRADED_STEPS if variables.budget and variables.budget.power else REAL_STEPS
        self.steps = np.full_like(self.top, self.real_steps) if variables.real else self.top
        slopes = Rationals(variables.terms.weights, variables.denominator).floats.astype(np.float32)
        self._terms = Sparse(variables.terms._replace(weights=slopes), self.size + len(variables.rung_of))
        self._transposed = transposed(self._terms)
        self._rung_floor = (variables.rung_at - 1).astype(np.float32)
        budget = variables.budget
        self.center = budget.start if budget else np.full(self.size, 0.5, dtype=np.float32)

    def shifts(self, position: Array) -> Array:
        """The features less their values at position 0. Between two values of a variable a rung is a ramp."""
        values = position * self.top
        if len(self._rung_floor):
            values = np.hstack([values, np.clip(values[:, self.variables.rung_of] - self._rung_floor, 0, 1)])
        return self._terms.apply(values)

    def gradient(self, position: Array, by_feature: Array) -> Array:
        """A gradient by the features, as one by the position."""
        by_term = self._transposed(by_feature)
        gradient, owners = by_term[:, : self.size], self.variables.rung_of
        if len(owners):
            on_ramp = np.abs((position * self.top)[:, owners] - self._rung_floor - 0.5) <= 0.5
            np.add.at(gradient.T, owners, (by_term[:, self.size :] * on_ramp).T)
        return gradient * self.top

    def rounded(self, position: Array) -> Array:
        """Positions of points of the region."""
        budget = self.variables.budget
        return budget.rounded(position) if budget else np.rint(position * self.steps) / self.steps

    def confirmed(self, position: Array) -> Rationals | None:
        """The point at one rounded position, if it meets the goal exactly."""
        variables = self.variables
        values = Rationals(np.rint(position * self.steps).astype(np.int64), self.real_steps if variables.real else 1)
        if variables.budget:
            unmoved = position == self.center
            values = values.replaced(unmoved, variables.budget.center[unmoved])
        return confirmed(self.problem, values)
