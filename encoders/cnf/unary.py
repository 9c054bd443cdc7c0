"""Counts in unary, which the sequential counter, the totalizer and the sorting network all compute."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.constraints import TRUE
from bnnverify.model.rationals import Array
from bnnverify.model.rows import offsets, spans


class Counts(NamedTuple):
    """Count c is of `sizes[c]` literals. Its *digit* j says that at least j are true.

    Only the digits `low[c]..high[c]` are wanted, with `1 ≤ low ≤ high ≤ size`. They are listed count by count.
    """

    sizes: Array
    low: Array
    high: Array

    @property
    def widths(self) -> Array:
        return self.high - self.low + 1

    def digits(self) -> tuple[Array, Array]:
        """The count and the value of each wanted digit."""
        return np.repeat(np.arange(len(self.sizes)), self.widths), spans(self.low, self.widths)

    def take(self, which: Array) -> "Counts":
        return Counts(self.sizes[which], self.low[which], self.high[which])

    def part(self, sizes: Array) -> "Counts":
        """The digits that matter of a count over only `sizes` of the literals."""
        return Counts(sizes, np.maximum(self.low - (self.sizes - sizes), 1), np.minimum(self.high, sizes))

    def at_least(self, literals: Array, counts: Array, values: Array) -> Array:
        """Digits by count and value, given the `literals` of the wanted ones. Those beyond a count are constant."""
        found = literals.take((offsets(self.widths)[:-1] - self.low)[counts] + values, mode="clip")
        return np.where(values <= 0, TRUE, np.where(values > self.sizes[counts], -TRUE, found))


def triangle(side: Array) -> Array:
    """1 + 2 + … + side, and 0 for a negative side. Sizes are floats, since they may be astronomical."""
    side = np.maximum(side, 0.0)
    return side * (side + 1) / 2
