"""QuantizerCells of the colour axis, in exact numbers. The network's class is the same all over a cell."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.cells import QuantizerCells
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Array, Rationals, to_float
from bnnverify.model.region import Region
from bnnverify.model.results import Interval

FLOAT32_MAX = float(np.finfo(np.float32).max)


class Cut(NamedTuple):
    """A border between cells: just before `color`, or just `after` it. Cuts compare as they lie on the axis."""

    color: Fraction
    after: bool = False

    def snapped(self, axis: Axis) -> "Cut":
        """On a grid, the cut just before the first value beyond this one."""
        if axis.step is None or axis.low is None:
            return self
        steps = (self.color - axis.low) / axis.step
        return Cut(axis.low + (math.floor(steps) + 1 if self.after else math.ceil(steps)) * axis.step)

    def divides(self, axis: Axis) -> bool:
        """Whether a snapped cut has colours of the axis on both sides."""
        return (axis.low is None or Cut(axis.low) < self) and (axis.high is None or self <= Cut(axis.high))


def quantizer_cuts(quantizer: Steps, axis: Axis) -> tuple[Array, list[Cut]]:
    """Where some input changes its level along an axis: the last threshold that each cut passes, and the cuts."""
    finite = quantizer.thresholds[np.isfinite(quantizer.thresholds)]
    beyond = Fraction(np.abs(finite).max(initial=0)) + 1
    ends = -beyond if axis.low is None else axis.low, beyond if axis.high is None else axis.high
    low, high, step = (Rationals.from_fractions([value]) for value in (min(ends), max(ends), axis.step or 0))
    inputs = np.unique(quantizer.table, return_index=True)[1]
    base = Rationals(np.zeros(quantizer.size, dtype=np.int64))
    edges = QuantizerCells.of(quantizer, Region(base, inputs, 0 * inputs, low, high, step if axis.step else None)).edges
    return edges, [Cut(Fraction(edge)).snapped(axis) for edge in edges.tolist()]


class Cell(NamedTuple):
    """An interval of colours. None is unbounded. On a grid, both ends are closed and are values of the grid."""

    low: Fraction | None
    high: Fraction | None
    low_closed: bool
    high_closed: bool

    @classmethod
    def between(cls, axis: Axis, opening: Cut | None, closing: Cut | None) -> "Cell":
        """The colours between two snapped cuts. None is the axis's own end."""
        low, low_closed = (opening.color, not opening.after) if opening else (axis.low, axis.low is not None)
        if closing is None:
            return cls(low, axis.high, low_closed, axis.high is not None)
        if axis.step is not None:
            return cls(low, closing.color - axis.step, low_closed, True)
        return cls(low, closing.color, low_closed, closing.after)

    @property
    def width(self) -> Fraction | float:
        return math.inf if self.low is None or self.high is None else self.high - self.low

    def inside(self, step: Fraction | None) -> Fraction:
        """A colour far from both ends. Off a grid, it is a float32 or else a float64 where there is room."""
        low, high = self.low, self.high
        if low is None:
            low = Fraction(-1) if high is None else high - 2 * (abs(high) + 1)
        if high is None:
            high = low + 2 * (abs(low) + 1)
        if step is not None:
            return low + (high - low) // (2 * step) * step
        middle = (low + high) / 2
        near = min(max(to_float(middle), -FLOAT32_MAX), FLOAT32_MAX)
        for rounded in (float(np.float32(near)), near):
            if low < (color := Fraction(rounded)) < high:
                return color
        return middle


def runs(labelled: Iterable[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Ascending (cell's index, label) pairs as maximal runs (first index, last index, label)."""
    merged: list[tuple[int, int, int]] = []
    for index, label in labelled:
        joins = bool(merged) and merged[-1][1:] == (index - 1, label)
        merged.append((merged.pop()[0] if joins else index, index, label))
    return merged


def interval(cell: Cell, label: int) -> Interval:
    return Interval(**cell._asdict(), label=label)
