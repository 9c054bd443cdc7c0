"""The points within a distance of an image, in L∞ or L0."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from bnnverify.model.network import Network
from bnnverify.model.rationals import Rationals, magnitude
from bnnverify.model.region import Budget, Region
from bnnverify.model.scale import Scale


@dataclass(frozen=True, eq=False)
class Ball:
    """Where the scale has steps, the image lies on its grid."""

    network: Network
    image: Rationals
    scale: Scale
    norm: Literal["linf", "l0"]

    def region(self, radius: Fraction) -> Region:
        """The points of the range, and of its grid, that are at most `radius` away."""
        image, scale = self.image, self.scale
        inputs = np.arange(len(image))
        if self.norm == "l0":
            low, high = scale.ends("l0")
            budget = Budget(int(radius), self.network.pixel_of)
        else:
            reach, budget = Rationals.from_fractions([radius]), None
            if scale.step is not None:
                lengths, steps, _ = reach.align(scale.step)
                reach = scale.step * Rationals(lengths // steps)
            low, high = image - reach, image + reach
            if scale.low is not None and scale.high is not None:
                low, high = low.maximum(scale.low), high.minimum(scale.high)
        if scale.step is None:  # A pixel that was rounded to float32 may lie just outside the range.
            low, high = low.minimum(image), high.maximum(image)
        return Region(image, inputs, inputs, low, high, scale.step, budget)

    def distance(self, point: Rationals) -> Fraction:
        change = point - self.image
        if self.norm == "l0":
            return Fraction(len(np.unique(self.network.pixel_of[change.numerators != 0])))
        return Fraction(magnitude(change.numerators), change.denominator)

    @property
    def widest(self) -> Fraction:
        """The radius from which on the region is the whole range."""
        low, high = self.scale.ends("minimum")
        if self.norm == "l0":
            return Fraction(math.prod(self.network.grid.shape[:2]))
        return max(self.distance(low), self.distance(high))

    @property
    def unit(self) -> Fraction | None:
        """Every distance is a multiple of this. None if distances are real."""
        if self.norm == "l0":
            return Fraction(1)
        step = self.scale.step
        return None if step is None else Fraction(int(np.gcd.reduce(step.numerators)), step.denominator)
