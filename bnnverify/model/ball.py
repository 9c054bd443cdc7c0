"""The points within a distance of an image."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from bnnverify.model.network import Network
from bnnverify.model.queries import Norm
from bnnverify.model.rationals import Array, Rationals, magnitude
from bnnverify.model.region import Budget, Region
from bnnverify.model.scale import Scale

# A value's cost of moving is this power of its change. L∞ is a box alone.
POWERS: dict[Norm, int | None] = {"linf": None, "l0": 0, "l1": 1, "l2": 2}

_ROOT_DIGITS = 9


def square_root(square: Fraction, up: bool) -> Fraction:
    """The root if it is rational, and else a short decimal just below or above it."""
    top, bottom = square.as_integer_ratio()
    if math.isqrt(top * bottom) ** 2 == top * bottom:
        return Fraction(math.isqrt(top * bottom), bottom)
    shift = Fraction(10) ** (_ROOT_DIGITS - math.floor((math.log10(top) - math.log10(bottom)) / 2))
    return (math.isqrt(math.floor(square * shift**2)) + up) / shift


@dataclass(frozen=True, eq=False)
class Ball:
    """Where the scale has steps, the image lies on its grid. Each input's change is counted in its `unit`, if given.

    The *size* of a ball is its radius, or in L2 the square of that, which is rational for every point.
    """

    network: Network
    image: Rationals
    scale: Scale
    norm: Norm
    unit: Rationals | None = None

    def size(self, radius: Fraction) -> Fraction:
        return radius**2 if self.norm == "l2" else radius

    def radius(self, size: Fraction, up: bool) -> Fraction:
        return square_root(size, up) if self.norm == "l2" else size

    def region(self, radius: Fraction) -> Region:
        """The points of the range, and of its grid, that are at most `radius` away."""
        return self.of_size(self.size(radius))

    def of_size(self, size: Fraction) -> Region:
        image, scale = self.image, self.scale
        if self.norm == "l0":
            low, high = (end.replaced(self._frozen, image[self._frozen]) for end in scale.ends("l0"))
        else:
            reach = Rationals.from_fractions([self.radius(size, up=True)])
            reach = reach if self.unit is None else reach * self.unit
            if scale.step is not None:
                lengths, steps, _ = reach.align(scale.step)
                reach = scale.step * Rationals(lengths // steps)
            elif scale.some_steps is not None:
                lengths, steps, denominator = reach.align(scale.some_steps)
                reach = Rationals(lengths - np.where(steps != 0, lengths % np.maximum(steps, 1), 0), denominator)
            low, high = image - reach, image + reach
            if scale.low is not None and scale.high is not None:
                low, high = low.maximum(scale.low), high.minimum(scale.high)
        if scale.step is None:  # A pixel that was rounded to float32 may lie just outside the range.
            low, high = low.minimum(image), high.maximum(image)
        inputs = np.arange(len(image))
        return Region(image, inputs, inputs, low, high, scale.step, self._budget(size), scale.some_steps)

    def _budget(self, size: Fraction) -> Budget | None:
        if (power := POWERS[self.norm]) is None:
            return None
        if not power:
            return Budget(int(size), self.network.pixel_of)
        return Budget(size, np.arange(len(self.image)), power, self._weight)

    @cached_property
    def _frozen(self) -> Array:
        return np.flatnonzero([] if self.unit is None else self.unit.numerators == 0)

    @cached_property
    def _weight(self) -> Rationals | None:
        """One over each unit, and 0 for a frozen input."""
        if self.unit is None:
            return None
        units, which = np.unique(self.unit.numerators, return_inverse=True)
        return Rationals.from_fractions(unit and Fraction(self.unit.denominator, unit) for unit in units.tolist())[
            which
        ]

    def _size_of(self, change: Rationals) -> Fraction:
        if budget := self._budget(Fraction(0)):
            return budget.spent(change)
        change = change if self._weight is None else change * self._weight
        return Fraction(magnitude(change.numerators), change.denominator)

    def size_at(self, point: Rationals) -> Fraction:
        """The size of the smallest ball that holds a point whose frozen inputs are the image's."""
        return self._size_of(point - self.image)

    @property
    def widest(self) -> Fraction:
        """The size from which on the region is the whole range."""
        low, high = self.scale.ends("minimum")
        return self._size_of((high - self.image).maximum(self.image - low))

    @cached_property
    def grain(self) -> Fraction | None:
        """The size at every point is a multiple of this. None if sizes are real."""
        if self.norm == "l0":
            return Fraction(1)
        if (step := self.scale.step) is None:
            return None
        step = step if self._weight is None else step * self._weight
        return self.size(Fraction(int(np.gcd.reduce(step.numerators)), step.denominator)) or Fraction(1)
