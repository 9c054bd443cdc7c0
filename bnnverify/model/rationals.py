"""Arrays of exact rational numbers, and integer arithmetic on arrays that cannot overflow."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

# Integers below this are held as int64, so that a sum or a difference of two still fits.
INT64_ROOM = 1 << 61
FLOAT_EXACT = 1 << 53
FLOAT32_EXACT = 1 << 24


def magnitude(integers: Array) -> int:
    """The largest absolute value, or 0 for an empty array."""
    if not integers.size:
        return 0
    sizes = np.abs(integers)
    return int(sizes.flat[sizes.argmax()])  # On short arrays, this is a third of the time of `max`.


def compact(integers: Array) -> Array:
    """The same integers as int64 where they leave room, else as Python ints."""
    return integers.astype(np.int64 if magnitude(integers) < INT64_ROOM else object, copy=False)


def multiply(integers: Array, factor: int | Array) -> Array:
    """The exact product, widened to Python ints when int64 could overflow."""
    largest = magnitude(factor) if isinstance(factor, np.ndarray) else abs(factor)
    if max(magnitude(integers), 1) * max(largest, 1) < INT64_ROOM:
        return integers.astype(np.int64, copy=False) * np.asarray(factor).astype(np.int64, copy=False)
    return integers.astype(object) * (factor.astype(object) if isinstance(factor, np.ndarray) else factor)


def ceil_div(numerators: Array, denominators: int | Array) -> Array:
    """Quotients rounded up, for positive denominators of any size."""
    if isinstance(denominators, int) and denominators >= INT64_ROOM:
        numerators = numerators.astype(object)
    return -(-numerators // denominators)


def to_float(value: Fraction) -> float:
    """The nearest float64, or an infinity beyond them all."""
    return _quotient(value.numerator, value.denominator)


def _quotient(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def quotients(numerators: Array, denominators: Array | int) -> Array:
    """`to_float` of each quotient of integers."""
    return np.frompyfunc(_quotient, 2, 1)(numerators.astype(object), denominators).astype(np.float64)


def whole_numbers(values: Array) -> Array:
    """Floats that are not negative, rounded down. Infinity and NaN give a number beyond every sum."""
    if (values < FLOAT_EXACT).all():
        return values.astype(np.int64)
    return np.frompyfunc(lambda value: int(value) if math.isfinite(value) else 1 << 8192, 1, 1)(values)


@dataclass(frozen=True, eq=False)
class Rationals:
    """Integer numerators, as `compact` holds them, over one positive denominator."""

    numerators: Array
    denominator: int = 1

    @classmethod
    def from_floats(cls, values: Array) -> "Rationals":
        """The exact values that finite floats hold."""
        values = np.asarray(values, dtype=np.float64)
        mantissas, exponents = np.frexp(values)
        whole = (mantissas * FLOAT_EXACT).astype(np.int64)
        lowest_bit = np.frexp((whole & -whole).astype(np.float64))[1] - 1
        places = -int(np.min(exponents - 53 + lowest_bit, where=whole != 0, initial=0))
        if int(exponents.max(initial=0)) + places <= 61:
            return cls(np.ldexp(values, places).astype(np.int64), 1 << places)
        odd = (whole >> np.maximum(lowest_bit, 0)).astype(object)
        shifts = np.where(whole != 0, exponents - 53 + lowest_bit + places, 0).astype(object)
        return cls(odd << shifts, 1 << places)

    @classmethod
    def from_fractions(cls, values: Iterable[Fraction | int]) -> "Rationals":
        """A flat array of these values."""
        listed = list(values)
        denominator = math.lcm(*(value.denominator for value in listed))
        numerators = [value.numerator * (denominator // value.denominator) for value in listed]
        return cls(compact(np.array(numerators, dtype=object)), denominator)

    @classmethod
    def stack(cls, rows: Sequence["Rationals"]) -> "Rationals":
        """Arrays of one shape along a new first axis."""
        denominator = math.lcm(*{row.denominator for row in rows})
        return cls(np.array([row.over(denominator) for row in rows]), denominator)

    @cached_property
    def floats(self) -> Array:
        """The nearest float64 of each value, which is infinite beyond them all."""
        # Either the division or the conversion rounds, but not both.
        binary = self.denominator.bit_count() == 1 and self.denominator < 1 << 900 and self.numerators.dtype != object
        if binary or (self.denominator < FLOAT_EXACT and magnitude(self.numerators) < FLOAT_EXACT):
            return self.numerators.astype(np.float64) / float(self.denominator)
        return np.reshape(quotients(self.numerators.ravel(), self.denominator), self.numerators.shape)

    def fraction(self, index: Any) -> Fraction:
        """One value."""
        return Fraction(int(self.numerators[index]), self.denominator)

    def fractions(self) -> list[Fraction]:
        """All values, flat."""
        return [Fraction(value, self.denominator) for value in self.numerators.ravel().tolist()]

    def over(self, denominator: int) -> Array:
        """The numerators over a multiple of the denominator."""
        factor = denominator // self.denominator
        return self.numerators if factor == 1 else multiply(self.numerators, factor)

    def align(self, other: "Rationals") -> tuple[Array, Array, int]:
        """The numerators of both over their common denominator, and that denominator."""
        denominator = math.lcm(self.denominator, other.denominator)
        return self.over(denominator), other.over(denominator), denominator

    def replaced(self, index: Any, values: "Rationals") -> "Rationals":
        """A copy that has `values` at `index`."""
        mine, theirs, denominator = self.align(values)
        numerators = mine.astype(np.result_type(mine, theirs))
        numerators[index] = theirs
        return Rationals(numerators, denominator)

    def maximum(self, other: "Rationals") -> "Rationals":
        """The larger of each pair."""
        mine, theirs, denominator = self.align(other)
        return Rationals(np.maximum(mine, theirs), denominator)

    def minimum(self, other: "Rationals") -> "Rationals":
        """The smaller of each pair."""
        return -(-self).maximum(-other)

    def __len__(self) -> int:
        return len(self.numerators)

    def __getitem__(self, index: Any) -> "Rationals":
        return Rationals(self.numerators[index], self.denominator)

    def __neg__(self) -> "Rationals":
        return Rationals(-self.numerators, self.denominator)

    def __add__(self, other: "Rationals") -> "Rationals":
        mine, theirs, denominator = self.align(other)
        return Rationals(compact(mine + theirs), denominator)

    def __sub__(self, other: "Rationals") -> "Rationals":
        return self + -other

    def __mul__(self, other: "Rationals") -> "Rationals":
        return Rationals(multiply(self.numerators, other.numerators), self.denominator * other.denominator)

    def __le__(self, other: "Rationals") -> Array:
        mine, theirs, _ = self.align(other)
        return mine <= theirs

    def __lt__(self, other: "Rationals") -> Array:
        return ~(other <= self)
