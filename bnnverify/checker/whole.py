"""Exact arithmetic on arrays of whole numbers: machine integers below 2⁵³, and Python's beyond. Also the errors."""

import math
from functools import cached_property
from typing import Any

import numpy as np

Array = Any
MAX_ENTRIES, MAX_BITS = 1 << 26, 4096  # Of any one array, and of a denominator.


class Invalid(Exception):
    """The proof does not show the claim."""


class Unreadable(Exception):
    """The file is malformed, or past a limit."""


def need(condition: object, problem: str, error: type[Exception] = Unreadable) -> None:
    if not condition:
        raise error(problem)


def room(*sides: int) -> None:
    need(math.prod(map(int, sides)) <= MAX_ENTRIES, f"an array would pass the limit of {MAX_ENTRIES} entries")


def common(*denominators: int) -> int:
    multiple = 1
    for denominator in set(denominators):
        need((multiple := math.lcm(multiple, denominator)).bit_length() <= MAX_BITS, f"numbers pass {MAX_BITS} bits")
    return multiple


def size(values: Array) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def whole(values: Any) -> Array:
    values = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    return values.astype(np.int64 if size(values) < 1 << 53 else object, copy=False)


def times(one: Array, other: Any) -> Array:
    other = whole(other)
    if (kind := np.int64 if (size(one) + 1) * (size(other) + 1) < 1 << 53 else object) is object:
        room(16, *np.broadcast_shapes(one.shape, other.shape))  # Python's integers take far more memory and time.
    return one.astype(kind, copy=False) * other.astype(kind, copy=False)


def added(start: Array, places: Any, values: Array) -> Array:
    """`start`, with each value added at its place."""
    kind = np.int64 if size(start) + size(values) * len(values) < 1 << 53 else object
    np.add.at(total := start.astype(kind), places, values.astype(kind))
    return total


def exact(floats: Array) -> tuple[Array, int]:
    """Numerators, and their denominator."""
    if (floats == np.rint(floats)).all() and size(floats) < 1 << 53:
        return floats.astype(np.int64), 1
    distinct, which = np.unique(floats, return_inverse=True)
    ratios = [value.as_integer_ratio() for value in distinct.tolist()]
    most = max(below for _, below in ratios)
    return whole([above * (most // below) for above, below in ratios])[which].reshape(floats.shape), most


class Matrix:
    """Products in floats wherever every partial sum is exact in those, and else from halves of the numbers."""

    def __init__(self, entries: Array) -> None:
        self.entries, self.size, self._floats = entries, size(entries), dict[type, Array]()

    @cached_property
    def absolute(self) -> "Matrix":
        return Matrix(abs(self.entries))

    @cached_property
    def _halves(self) -> tuple["Matrix", "Matrix"]:
        high, low = _halved(self.entries, self.size.bit_length() // 2)
        return Matrix(high), Matrix(low)

    def apply(self, values: Array) -> Array:
        if (most := (self.size + 1) * ((other := size(values)) + 1) * self.entries.shape[-1]) < 1 << 53:
            if (kind := np.float32 if most < 1 << 24 else np.float64) not in self._floats:
                self._floats[kind] = self.entries.astype(kind)
            with np.errstate(invalid="ignore"):  # Some BLAS kernels compute on stale lanes that they then drop.
                return (self._floats[kind] @ values.astype(kind)).astype(np.int64)
        bits = max(other, self.size).bit_length() // 2
        halves = map(self.apply, _halved(values, bits)) if other > self.size else None
        high, low = halves or (half.apply(values) for half in self._halves)
        return (high.astype(object) << bits) + low

    def bounds(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The least and the greatest product on boxes, each of which is a column."""
        least = self.apply(low)
        most, wide = least, (low != high).reshape(-1, low.shape[-1]).any(axis=0)
        if wide.any():
            net, gross = (matrix.apply(high[..., wide] - low[..., wide]) for matrix in (self, self.absolute))
            least, most = (least.astype(np.result_type(least, net, gross)) for _ in range(2))
            least[..., wide] += (net - gross) // 2
            most[..., wide] += (net + gross) // 2
        return least, most


def _halved(values: Array, bits: int) -> tuple[Array, Array]:
    return whole(values >> bits), whole(values & (1 << bits) - 1)
