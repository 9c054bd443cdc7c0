"""What happens to each input before the first layer: a quantiser, or a normalisation.

Either turns an input into the *feature* that the first layer sees.
"""

import math
import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array, Rationals


@dataclass(frozen=True, eq=False)
class Normalizer:
    """`feature = scale × input + shift`, with one scale and one shift per input."""

    scale: Array
    shift: Array

    def __post_init__(self) -> None:
        if self.scale.ndim != 1 or self.scale.shape != self.shift.shape:
            raise InputError("a normalisation needs one scale and one shift per input")
        if not (np.isfinite(self.scale).all() and np.isfinite(self.shift).all()):
            raise InputError("a normalisation must not hold NaN or infinity")

    @property
    def inputs(self) -> int:
        return len(self.scale)

    @cached_property
    def exact_scale(self) -> Rationals:
        return Rationals.from_floats(self.scale)

    @cached_property
    def exact_shift(self) -> Rationals:
        return Rationals.from_floats(self.shift)

    def apply(self, points: Rationals) -> Rationals:
        """The features of [..., inputs] points."""
        return points * self.exact_scale + self.exact_shift


@dataclass(frozen=True, eq=False)
class Quantizer:
    """A step function of each input.

    Input i uses row `table[i]`. Its *level* is how many of the row's `thresholds` are at most the input, and
    its feature is that entry of the row's `values`. A shorter row ends in infinite thresholds. Rounding has
    endless steps, so its table stops somewhere: the quantiser is defined on the closed `domain` only.
    """

    thresholds: Array  # [tables, steps], ascending
    values: Array  # [tables, steps + 1]
    table: Array  # [inputs]
    domain: tuple[float, float] = (-math.inf, math.inf)

    def __post_init__(self) -> None:
        thresholds = self.thresholds
        if thresholds.ndim != 2 or self.values.shape != (len(thresholds), thresholds.shape[1] + 1):
            raise InputError("a quantiser needs one value more than it has thresholds")
        if not (thresholds > -math.inf).all() or (thresholds[:, 1:] < thresholds[:, :-1]).any():
            raise InputError("a quantiser's thresholds must be numbers in ascending order")
        if not np.isfinite(self.values).all():
            raise InputError("a quantiser's values must not be NaN or infinite")
        if self.table.ndim != 1 or not ((self.table >= 0) & (self.table < len(thresholds))).all():
            raise InputError(f"each input must name one of the quantiser's {len(thresholds)} tables")

    @property
    def inputs(self) -> int:
        return len(self.table)

    @cached_property
    def exact_values(self) -> Rationals:
        return Rationals.from_floats(self.values)

    def count(self, tables: Array, values: Array) -> Array:
        """The levels of floats, each in its own table."""
        if len(self.thresholds) == 1:
            return np.searchsorted(self.thresholds[0], values, side="right")
        steps = self.thresholds.shape[1]
        levels = np.zeros(values.shape, dtype=np.int64)
        for bit in reversed(range(steps.bit_length())):
            further = np.minimum(levels + (1 << bit), steps)
            levels = np.where(self.thresholds[tables, further - 1] <= values, further, levels)
        return levels

    def levels(self, tables: Array, values: Rationals) -> Array:
        """The levels of exact values, each in its own table."""
        # Rounding is monotone, so only a value that rounds up onto a threshold can be counted wrongly.
        floats = np.minimum(np.maximum(values.floats, -sys.float_info.max), sys.float_info.max)
        levels = self.count(tables, floats)
        # Level 0 reads the last threshold, which is above the value.
        if self.thresholds.size and (on := self.thresholds[tables, levels - 1] == floats).any():
            below = self.count(np.broadcast_to(tables, on.shape)[on], np.nextafter(floats[on], -math.inf))
            levels[on] = np.where(values[on] < Rationals.from_floats(floats[on]), below, levels[on])
        return levels

    def apply(self, points: Rationals) -> Rationals:
        """The features of [..., inputs] points."""
        return self.exact_values[self.table, self.levels(self.table, points)]
