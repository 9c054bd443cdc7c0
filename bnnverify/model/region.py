"""The set of inputs that a query ranges over."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from bnnverify.model.goals import Formula
from bnnverify.model.rationals import Array, Rationals


@dataclass(frozen=True, eq=False)
class Budget:
    """What the pixels cost to move from the region's base adds up to at most `limit`.

    `pixel_of` gives each variable's pixel. With `power` 0, a pixel that moves costs 1. Otherwise each variable is a
    pixel of its own, and costs that power of its change times its `weight`, which is 1 unless given.
    """

    limit: Fraction | int
    pixel_of: Array
    power: int = 0
    weight: Rationals | None = None

    def costs(self, changes: Rationals, variables: Array | slice = slice(None)) -> Rationals:
        """What each of these changes costs, at a power above 0."""
        sizes = Rationals(np.abs(changes.numerators), changes.denominator)
        sizes = sizes if self.weight is None else sizes * self.weight[variables]
        return sizes * sizes if self.power == 2 else sizes

    def spent(self, changes: Rationals) -> Fraction:
        """The cost of changing each variable by so much."""
        if not self.power:
            return Fraction(len(np.unique(self.pixel_of[changes.numerators != 0])))
        costs = self.costs(changes)
        return Fraction(sum(costs.numerators.tolist()), costs.denominator)


@dataclass(frozen=True, eq=False)
class Region:
    """The points that equal `base` except on `inputs`, where `inputs[k]` takes variable `variable_of[k]`.

    Variable v lies in `[low[v], high[v]]`: anywhere, or with `step` on `low[v] + k × step[v]`, of which
    `high[v]` is one. Steps are positive. Inputs that share a variable are equal, as in a patch of one colour.
    With a budget no variable is shared, and `base` is in the region.
    A real box without a budget may have `some_steps`, which are 0 for the variables that are real indeed.
    """

    base: Rationals
    inputs: Array
    variable_of: Array
    low: Rationals
    high: Rationals
    step: Rationals | None = None
    budget: Budget | None = None
    some_steps: Rationals | None = None

    @classmethod
    def box(cls, low: Rationals, high: Rationals, step: Rationals | None = None) -> "Region":
        """Every input is its own variable."""
        inputs = np.arange(len(low))
        return cls(low, inputs, inputs, low, high, step)

    @property
    def shared(self) -> bool:
        """Whether some variable drives several inputs."""
        return len(self.low) < len(self.inputs)

    def point(self, values: Rationals) -> Rationals:
        """The point at which the variables take these values."""
        return self.base.replaced(self.inputs, values[self.variable_of])

    def values(self, point: Rationals) -> Rationals:
        """The variables' values at a point, each read off one of its inputs."""
        first = np.empty(len(self.low), dtype=np.int64)
        first[self.variable_of] = self.inputs
        return point[first]

    def contains(self, point: Rationals) -> bool:
        """Whether a point is in the region, exactly."""
        values = self.values(point)
        if (self.point(values) - point).numerators.any():
            return False
        if not ((self.low <= values) & (values <= self.high)).all():
            return False
        if (step := self.some_steps if self.step is None else self.step) is not None:
            distances, steps, _ = (values - self.low).align(step)
            if (distances[steps != 0] % steps[steps != 0]).any():
                return False
        return self.budget is None or self.budget.spent(values - self.values(self.base)) <= self.budget.limit


@dataclass(frozen=True)
class Case:
    """One alternative of a property: some point of `region` meets `goal`."""

    region: Region
    goal: Formula
