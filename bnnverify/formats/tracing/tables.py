"""What the tables of functions share: one function a row, an affine start, and a record of the roundings."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bnnverify.model.errors import LimitError
from bnnverify.model.nodes import Rounding
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import grain

MAX_CUTS = 1 << 22  # In all the rows of a table.


def check_cuts(count: int) -> None:
    """Refuse a table with too many steps before it is made."""
    if count > MAX_CUTS:
        raise LimitError(f"its tables would have more steps than the limit of {MAX_CUTS}")


def pick(table: Array, columns: Array) -> Array:
    """Each row's own columns."""
    return np.take_along_axis(table, columns, axis=1)


def kept(keep: Array, least: int) -> tuple[Array, Array]:
    """The columns that each row keeps, with its last one repeated up to a common width; and which are no repeats."""
    counts = keep.sum(axis=1, keepdims=True)
    places = np.arange(max(least, counts.max()))
    return pick(np.argsort(~keep, kind="stable"), np.minimum(places, np.maximum(counts - 1, 0))), places < counts


def are_powers_of_two(values: Array) -> bool:
    """Whether multiplying or dividing by these, zeros apart, is exact."""
    return bool(np.isin(np.abs(np.frexp(values)[0]), (0, 0.5)).all())


@dataclass(frozen=True, eq=False)
class Table:
    """Every array in it has the same rows."""

    def take(self, rows: Array) -> Self:
        parts = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray | Table)}
        check_cuts(len(rows) * max(part.shape[1] - 1 if isinstance(part, np.ndarray) else 0 for part in parts.values()))
        return replace(self, **{name: part[rows] for name, part in parts.items()})

    def __getitem__(self, rows: Array) -> Self:
        return self.take(rows)


@dataclass(frozen=True, eq=False)
class Drift(Table):
    """A `Rounding` in the making. `constants` is a column, in the units of the function's value."""

    constants: Array = field(default_factory=lambda: np.zeros((1, 1)))
    operations: int = 0
    grain: float = math.inf
    late: bool = False

    @classmethod
    def none(cls, rows: int) -> "Drift":
        return cls(np.zeros((rows, 1)))

    def plus(self, term: Array) -> "Drift":
        return Drift(self.constants + np.abs(term), self.operations + 1, min(self.grain, grain(term)), self.late)

    def scaled(self, operation: np.ufunc, factor: Array, operations: int = 0) -> "Drift":
        """In units that are multiplied or divided by a factor, at the cost of some roundings."""
        exact = self.grain and (operation is np.multiply or are_powers_of_two(factor))
        fineness = self.grain * grain(operation(1.0, factor[factor != 0])) if exact else 0.0
        constants = np.where(factor == 0, 0.0, operation(self.constants, np.abs(factor)))
        return Drift(constants, self.operations + operations, 0.0 if math.isnan(fineness) else fineness, self.late)

    def either(self, other: "Drift") -> "Drift":
        constants = np.maximum(self.constants, other.constants)
        operations = max(self.operations, other.operations)
        return Drift(constants, operations, min(self.grain, other.grain), self.late and other.late)

    def inexact(self, operations: int = 0) -> "Drift":
        return replace(self, operations=self.operations + operations, grain=0.0)

    def rounding(self, rows: Array) -> Rounding:
        """For a node whose values use these rows."""
        return Rounding(self.operations, runs(self.constants[rows, 0]), self.grain)


def runs(values: Array) -> Array:
    """The fewest numbers that give these values when each is repeated equally often."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return values[:: math.gcd(len(values), int(np.gcd.reduce(changes)))].copy()


@dataclass(frozen=True, eq=False)
class Line(Table):
    """`scale × (s - centre) + shift` in float64. Each array is a column.

    A leading subtraction stays apart as the centre, so that `(s - mean) × scale` can be exactly 0 at the mean.
    """

    scale: Array
    centre: Array
    shift: Array
    drift: Drift

    @classmethod
    def identity(cls) -> "Line":
        return cls(np.ones((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)), Drift())

    @property
    def intercept(self) -> Array:
        return self.shift - self.centre * self.scale

    def plus(self, term: Array) -> "Line":
        leading = (self.scale == 1) & (self.shift == 0)
        centre, shift = np.where(leading, self.centre - term, self.centre), np.where(leading, 0.0, self.shift + term)
        return Line(self.scale, centre, shift, self.drift.plus(term))

    def scaled(self, operation: np.ufunc, factor: Array, operations: int = 0) -> "Line":
        drift = self.drift.scaled(operation, factor, operations)
        return Line(operation(self.scale, factor), self.centre, operation(self.shift, factor), drift)

    def equals(self, other: "Line") -> bool:
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.intercept, other.intercept)
