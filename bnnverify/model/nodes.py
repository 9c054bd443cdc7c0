"""The kinds of node that a network is made of. Each number is the exact rational that its float64 holds.

A node's value is a flat vector, and `source` is the place in `Network.nodes` of the node that it reads.
"""

import math
import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.linear import Linear, filter_count
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals


@dataclass(frozen=True, eq=False)
class Rounding:
    """What import folded into a node, as far as it bears on how a float32 run of the file can stray.

    Apart from adding up a row, a value passes through at most `operations` roundings. `constants` is the total size
    of the constants that it meets on the way: one number for all, per filter or per value. It is in a Sum's own units,
    and for a staircase or a ramp in its source's. A node without a `Rounding` stands in the file just as it is.
    """

    operations: int
    constants: Array
    grain: float = 0.0  # A power of two that divides all those constants. 0 if an operator rounds whatever it is given.
    offset: bool = False  # Whether an offset went through a Sum's weights, so that an input of 0 is a term too.
    # A straight-through estimator adds a number to a staircase's value and takes it away again. Its size is at most
    # the first of these times the source's and the constants' size, plus the second.
    bypass: tuple[float, float] = (0.0, 0.0)
    # Whether the operations, the constants and a Sum's shift all come after its terms are added up in every run, as
    # they do behind a pool. So do those of the staircases that read it.
    late: bool = False


@dataclass(frozen=True)
class Input:
    """The first node."""

    size: int
    sources = ()


@dataclass(frozen=True, eq=False)
class Term:
    """`scale × linear(source)`. The scale has one value for all, per filter or per neuron."""

    source: int
    linear: Linear
    scale: Array


@dataclass(frozen=True, eq=False)
class Sum:
    """The terms added up, plus `shift`, which is spread like a scale."""

    terms: tuple[Term, ...]
    shift: Array
    rounding: Rounding | None = None

    def __post_init__(self) -> None:
        if not self.terms or any(term.linear.outputs != self.size for term in self.terms):
            raise InputError("a sum needs at least one term, and all its terms must be of one size")
        for term in self.terms:
            filters = filter_count(term.linear)
            if term.scale.ndim != 1 or len(term.scale) not in (1, filters, self.size):
                raise InputError(f"scale has {term.scale.size} values for {filters} rows of weights")
            _check_finite(weights=term.linear.weights, scale=term.scale)
        counts = [filter_count(term.linear) for term in self.terms]
        if self.shift.ndim != 1 or len(self.shift) not in (1, self.size, *counts):
            raise InputError(f"bias has {self.shift.size} values for {counts[0]} rows of weights")
        _check_finite(bias=self.shift)

    @property
    def size(self) -> int:
        return self.terms[0].linear.outputs

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(term.source for term in self.terms)


@dataclass(frozen=True, eq=False)
class _Tabled:
    """A function of each value of the source on its own. Value i uses row `table[i]` of the node's tables."""

    source: int
    table: Array

    @property
    def size(self) -> int:
        return len(self.table)

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    def _check_table(self, tables: int) -> None:
        if self.table.ndim != 1 or not ((self.table >= 0) & (self.table < tables)).all():
            raise InputError(f"each value must name one of the {tables} tables")


@dataclass(frozen=True, eq=False)
class Steps(_Tabled):
    """A staircase. A value's *level* is how many of its row's `thresholds` it has reached, and picks from `values`.

    A threshold is reached from itself on, or only above itself where `strict` marks it. Of equal thresholds the
    strict ones come last. A shorter row ends in infinite thresholds. Rounding an input has endless steps, so its
    table stops somewhere: such a quantiser is defined on the closed `domain` only.
    """

    thresholds: Array  # [tables, steps], ascending
    values: Array  # [tables, steps + 1]
    domain: tuple[float, float] = (-math.inf, math.inf)
    strict: Array | None = None  # [tables, steps]
    rounding: Rounding | None = None

    def __post_init__(self) -> None:
        thresholds, strict = self.thresholds, self.strict
        if thresholds.ndim != 2 or self.values.shape != (len(thresholds), thresholds.shape[1] + 1):
            raise InputError("a quantiser needs one value more than it has thresholds")
        if not (thresholds > -math.inf).all() or (thresholds[:, 1:] < thresholds[:, :-1]).any():
            raise InputError("a quantiser's thresholds must be numbers in ascending order")
        if not np.isfinite(self.values).all():
            raise InputError("a quantiser's values must not be NaN or infinite")
        self._check_table(len(thresholds))
        if strict is not None:
            equal = (thresholds[:, 1:] == thresholds[:, :-1]) & np.isfinite(thresholds[:, 1:])
            if strict.shape != thresholds.shape or (equal & strict[:, :-1] & ~strict[:, 1:]).any():
                raise InputError("give one strict flag per threshold, with the strict ones of equal thresholds last")
            if not strict.any():
                object.__setattr__(self, "strict", None)

    @classmethod
    def sign(cls, source: int, size: int, zero: int = 1) -> "Steps":
        """-1 below 0, +1 above it, and `zero` at 0."""
        strict, values = ([False, True], [-1.0, 0.0, 1.0]) if zero == 0 else ([zero < 0], [-1.0, 1.0])
        table = np.broadcast_to(np.int64(0), size)
        return cls(source, table, np.zeros((1, len(strict))), np.array([values]), strict=np.array([strict]))

    @cached_property
    def exact_values(self) -> Rationals:
        return Rationals.from_floats(self.values)

    @cached_property
    def _edges(self) -> Array:
        """The first float that reaches each threshold."""
        if self.strict is None:
            return self.thresholds
        return np.where(self.strict, np.nextafter(self.thresholds, math.inf), self.thresholds)

    def count(self, tables: Array, values: Array) -> Array:
        """The levels of floats, each in its own table."""
        return at_most(self._edges, tables, values)

    def levels(self, tables: Array, values: Rationals) -> Array:
        """The levels of exact values, each in its own table."""
        # Rounding is monotone, so only a value that rounds onto a threshold can be counted wrongly.
        floats = np.minimum(np.maximum(values.floats, -sys.float_info.max), sys.float_info.max)
        levels = at_most(self.thresholds, tables, floats)
        # Level 0 reads the last threshold, which is above the value.
        if self.thresholds.size and (on := self.thresholds[tables, levels - 1] == floats).any():
            rows, near = np.broadcast_to(tables, on.shape)[on], floats[on]
            side = (values[on] - Rationals.from_floats(near)).numerators
            below = at_most(self.thresholds, rows, np.nextafter(near, -math.inf))
            levels[on] = np.where(side < 0, below, np.where(side > 0, levels[on], self.count(rows, near)))
        return levels

    def apply(self, values: Rationals) -> Rationals:
        """The exact result for [..., size] values."""
        return self.exact_values[self.table, self.levels(self.table, values)]


@dataclass(frozen=True, eq=False)
class Ramp(_Tabled):
    """A continuous, piecewise linear function. It is `start` at its first kink, and has a slope for each piece."""

    kinks: Array  # [tables, kinks], ascending. A shorter row repeats its last one.
    slopes: Array  # [tables, kinks + 1]
    start: Array  # [tables]
    rounding: Rounding | None = None

    def __post_init__(self) -> None:
        kinks = self.kinks
        if kinks.ndim != 2 or not kinks.size or self.slopes.shape != (len(kinks), kinks.shape[1] + 1):
            raise InputError("a ramp needs at least one kink, and one slope more than it has kinks")
        if self.start.shape != (len(kinks),) or (kinks[:, 1:] < kinks[:, :-1]).any():
            raise InputError("a ramp needs its kinks in ascending order, and one start for each table")
        _check_finite(kinks=kinks, slopes=self.slopes, start=self.start)
        self._check_table(len(kinks))


@dataclass(frozen=True, eq=False)
class Extreme:
    """The largest or the least value in each window of the source."""

    source: int
    pool: Pool

    @property
    def size(self) -> int:
        return self.pool.outputs

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)


Node = Input | Sum | Steps | Ramp | Extreme


def widths(node: Node) -> list[int]:
    """How many values a node takes from each of its sources."""
    if isinstance(node, Sum):
        return [term.linear.inputs for term in node.terms]
    return [node.pool.inputs] if isinstance(node, Extreme) else [node.size] * len(node.sources)


def at_most(table: Array, rows: Array, values: Array) -> Array:
    """How many entries of its row of an ascending table are at most each value."""
    if len(table) == 1:
        return np.searchsorted(table[0], values, side="right")
    steps = table.shape[1]
    counts = np.zeros(values.shape, dtype=np.int64)
    for bit in reversed(range(steps.bit_length())):
        further = np.minimum(counts + (1 << bit), steps)
        counts = np.where(table[rows, further - 1] <= values, further, counts)
    return counts


def _check_finite(**arrays: Array) -> None:
    for name, values in arrays.items():
        if values.dtype != np.float64 or not np.isfinite(values).all():
            raise InputError(f"{name} must be finite float64 numbers, not NaN or infinity")
