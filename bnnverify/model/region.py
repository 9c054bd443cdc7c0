"""The set of inputs that a query ranges over."""

from dataclasses import dataclass

import numpy as np

from bnnverify.model.goals import Formula
from bnnverify.model.rationals import Array, Rationals


@dataclass(frozen=True, eq=False)
class Budget:
    """At most `pixels` pixels differ from the region's base. `pixel_of` gives each variable's pixel."""

    pixels: int
    pixel_of: Array


@dataclass(frozen=True, eq=False)
class Region:
    """The points that equal `base` except on `inputs`, where `inputs[k]` takes variable `variable_of[k]`.

    Variable v lies in `[low[v], high[v]]`: anywhere, or with `step` on `low[v] + k × step[v]`, of which
    `high[v]` is one. Steps are positive. Inputs that share a variable are equal, as in a patch of one colour.
    With a budget no variable is shared, and `base` is in the region.
    """

    base: Rationals
    inputs: Array
    variable_of: Array
    low: Rationals
    high: Rationals
    step: Rationals | None = None
    budget: Budget | None = None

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
        if self.step is not None:
            distances, steps, _ = (values - self.low).align(self.step)
            if (distances % steps).any():
                return False
        if self.budget is None:
            return True
        changed = (values - self.values(self.base)).numerators != 0
        return len(np.unique(self.budget.pixel_of[changed])) <= self.budget.pixels


@dataclass(frozen=True)
class Case:
    """One alternative of a property: some point of `region` meets `goal`."""

    region: Region
    goal: Formula
