"""Tables of elementwise functions of a source value, one function a row.

A `Ramp` is monotone and has not been through a comparison yet. `Steps` are piecewise constant.
Steps are placed on integer *keys*, which number the values that the source can take, in order:

- an input: the float32s, with 0 for both zeros;
- a whole sum: itself;
- a real sum: -1, 0 and 1 for below, on and above the one point at which its function may jump.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bnnverify.model.errors import LimitError, UnsupportedError
from bnnverify.model.rationals import Array

MAX_CHAIN = 256
MAX_CUTS = 1 << 22  # In all the rows of a table.
ROUNDING_REACH = 4096  # The steps each way of a rounding that nothing clips.
_LARGEST = np.finfo(np.float32).max

Function = Callable[..., Array]


class Keys(NamedTuple):
    """The keys of a source run from `-last` to `last`."""

    kind: Literal["input", "whole", "real"]
    last: int

    def floats(self, keys: Array) -> Array:
        """The float32s that input or whole keys stand for."""
        if self.kind == "whole":
            return keys.astype(np.float32)
        return np.abs(keys).astype(np.int32).view(np.float32) * np.sign(keys).astype(np.float32)


INPUT_KEYS = Keys("input", int(_LARGEST.view(np.int32)))
REAL_KEYS = Keys("real", 1)


def check_cuts(count: int) -> None:
    """Refuse a table with too many steps before it is made."""
    if count > MAX_CUTS:
        raise LimitError(f"its tables would have more steps than the limit of {MAX_CUTS}")


@dataclass(frozen=True, eq=False)
class Steps:
    """Row r is `values[r, k]` where k of `cuts[r]` are at most the key. Only the keys in `domain` are covered.

    On a real sum s, the key is the sign of `fold[r, 0] × s + fold[r, 1]`, whose first factor is not negative.
    """

    keys: Keys
    cuts: Array
    values: Array
    domain: tuple[int, int]
    fold: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        return self.values.size

    def take(self, rows: Array) -> "Steps":
        check_cuts(len(rows) * self.cuts.shape[1])
        fold = None if self.fold is None else self.fold[rows]
        return replace(self, cuts=self.cuts[rows], values=self.values[rows], fold=fold)

    def at(self, keys: Array) -> Array:
        """The values at [rows, n] keys. The rows are laid end to end, so that one search serves all."""
        rows = np.arange(len(self))[:, None]
        places = np.searchsorted((self.cuts + (rows << 33)).ravel(), keys + (rows << 33), side="right")
        return self.values.ravel()[places + rows]

    def combined(self, function: Function, others: "list[Steps]") -> "Steps":
        """`function` of these steps and of others on the same source."""
        parts = [self, *others]
        if any(part.fold is not None and not np.array_equal(part.fold, np.asarray(self.fold)) for part in others):
            raise UnsupportedError("it joins two thresholds on one real sum, so the activation is not a sign")
        check_cuts(sum(part.cuts.size for part in parts))
        cuts = np.sort(np.hstack([part.cuts for part in parts]))
        values = function(*(part.at(_starts(self.keys, cuts)) for part in parts))
        domain = max(part.domain[0] for part in parts), min(part.domain[1] for part in parts)
        return replace(self, cuts=cuts, values=values, domain=domain).tidied()

    def tidied(self) -> "Steps":
        """The same steps with a cut only where the value changes. Unused cuts come last, past every key."""
        starts = _starts(self.keys, self.cuts)
        values = self.at(starts)
        cuts = np.sort(np.where(values[:, 1:] != values[:, :-1], starts[:, 1:], self.keys.last + 1))
        cuts = cuts[:, : max(1, (cuts <= self.keys.last).sum(axis=1).max())]
        return replace(self, cuts=cuts, values=self.at(_starts(self.keys, cuts)))

    def falling(self) -> Array:
        """Which rows fall. Every row must be monotone."""
        changes = np.diff(self.tidied().values.astype(np.float64))
        falls = changes.min(axis=1) < 0
        if (falls & (changes > 0).any(axis=1)).any():
            raise UnsupportedError("the activation before it both rises and falls, so it is not a sign")
        return falls


def _starts(keys: Keys, cuts: Array) -> Array:
    """The first key of each piece."""
    return np.clip(np.hstack([np.full((len(cuts), 1), -keys.last), cuts]), -keys.last, keys.last)


def _times(values: Array, factor: Array) -> Array:
    return np.clip(values, -_LARGEST, _LARGEST) * factor  # An overflow times 0 would be NaN.


class Line(NamedTuple):
    """`scale × (s - centre) + shift` in float64, clipped to `[low, high]`. Each field is a column.

    A leading subtraction stays apart as the centre, so that `(s - mean) × scale` is exactly 0 at the mean.
    """

    scale: Array
    centre: Array
    shift: Array
    low: Array
    high: Array

    def plus(self, term: Array) -> "Line":
        leading = (self.scale == 1) & (self.shift == 0)
        centre, shift = np.where(leading, self.centre - term, self.centre), np.where(leading, 0.0, self.shift + term)
        return Line(self.scale, centre, shift, self.low + term, self.high + term)

    def scaled(self, operation: np.ufunc, factor: Array) -> "Line":
        low, high = (np.where(factor == 0, 0.0, operation(end, factor)) for end in (self.low, self.high))
        scale, shift = operation(self.scale, factor), operation(self.shift, factor)
        return Line(scale, self.centre, shift, np.minimum(low, high), np.maximum(low, high))

    def clipped(self, operation: np.ufunc, limit: Array) -> "Line":
        return self._replace(low=operation(self.low, limit), high=operation(self.high, limit))

    def affine(self) -> tuple[Array, Array]:
        """The scale and the shift of each row, apart from the clipping."""
        return self.scale[:, 0], (self.shift - self.centre * self.scale)[:, 0]


@dataclass(frozen=True, eq=False)
class Ramp:
    """Monotone functions, each both as the file's float32 operators (`chain`) and folded in float64 (`line`).

    `bend` names the node that first clipped them.
    """

    keys: Keys
    chain: tuple[tuple[Function, Array], ...]
    line: Line
    bend: str = ""

    @classmethod
    def identity(cls, keys: Keys) -> "Ramp":
        return cls(keys, (), Line(*np.array([1, 0, 0, -np.inf, np.inf]).reshape(5, 1, 1)))

    def __len__(self) -> int:
        return len(self.line.scale)

    @property
    def size(self) -> int:
        return len(self) * len(self.chain)

    def take(self, rows: Array) -> "Ramp":
        chain = tuple((operation, column[rows] if column.size > 1 else column) for operation, column in self.chain)
        return replace(self, chain=chain, line=Line(*(column[rows] for column in self.line)))

    def then(self, operation: np.ufunc, column: Array) -> "Ramp":
        """Add, multiply or divide by a float32 per row, or take the minimum or maximum with it."""
        if len(self.chain) == MAX_CHAIN:
            raise LimitError(f"more than {MAX_CHAIN} elementwise operators follow each other")
        if operation in (np.minimum, np.maximum):
            line = self.line.clipped(operation, column)
        elif not np.isfinite(column).all() or (operation is np.divide and not column.all()):
            raise UnsupportedError("it divides by zero, or uses a number that is not finite")
        else:
            line = self.line.plus(column) if operation is np.add else self.line.scaled(operation, column)
        link = (_times if operation is np.multiply else operation, column)
        return replace(self, chain=(*self.chain, link), line=line)

    def falling(self) -> Array:
        """Which rows fall."""
        return self.line.scale[:, 0] < 0

    def at(self, keys: Array) -> Array:
        """The float32 values at [rows, n] keys."""
        values = self.keys.floats(keys)
        for operation, column in self.chain:
            values = operation(values, column)
        return values

    def _flips(self, test: Function, count: int) -> Array:
        """[rows, count]: the first key at which each monotone test changes its outcome, or the last key plus 1.

        Rounding keeps order, so float32 operators with constants are monotone and bisection is exact.
        """
        check_cuts(len(self) * count * (1 + len(self.chain) // 8))
        last = self.keys.last
        same = np.full((len(self), count), -last)
        first = test(self.at(same))
        for bit in reversed(range((2 * last).bit_length())):
            further = np.minimum(same + (1 << bit), last)
            same = np.where(test(self.at(further)) == first, further, same)
        return same + 1

    def _steps(self, cuts: Array, function: Function) -> Steps:
        cuts = np.sort(cuts)
        values = function(self.at(_starts(self.keys, cuts)))
        return Steps(self.keys, cuts, values, (-self.keys.last, self.keys.last)).tidied()

    def split(self, points: Array, function: Function) -> Steps:
        """Apply a function that is constant between the [rows, n] points."""
        if self.keys.kind == "real":
            return self._split_real(points, function)
        count = points.shape[1]
        flips = self._flips(lambda x: np.hstack([x[:, :count] >= points, x[:, count:] > points]), 2 * count)
        return self._steps(flips, function)

    def _split_real(self, points: Array, function: Function) -> Steps:
        if points.shape[1] > 1:
            raise self._not_binary()
        scale, centre, shift, low, high = self.line
        shift = shift - points
        direction = np.where(scale < 0, -1.0, 1.0)
        size = np.where((shift == 0) & (scale != 0), 1.0, np.abs(scale))
        fold = np.hstack([size, direction * shift - size * centre])
        sides = np.where(scale == 0, np.sign(shift), direction * [-1, 0, 1])
        samples = np.clip(points + sides * (0.25 + np.abs(points) * 2.0**-30), low, high)
        values = function(samples)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        return Steps(REAL_KEYS, np.tile([0, 1], (len(self), 1)), values, (-1, 1), fold)

    def _not_binary(self) -> UnsupportedError:
        after = f"after {self.bend}, " if self.bend else ""
        return UnsupportedError(f"{after}it gives more than two levels, so the network is not binarized")

    def rounded(self, rounding: Function) -> Steps:
        """Apply a monotone rounding to whole numbers. Only an input may have more than two levels."""
        if self.keys.kind == "real":
            return self._rounded_real(rounding)
        ends = rounding(self.at(np.tile([-self.keys.last, self.keys.last], (len(self), 1))))
        low, high = float(ends.min()), float(ends.max())
        if self.keys.kind == "whole" and high - low > 2:
            raise self._not_binary()
        reach = max(1, min(ROUNDING_REACH, MAX_CUTS // (4 * len(self))))
        if self.keys.kind == "input" and not (high - low) * len(self) <= 1 << 16 and max(-low, high) > reach:
            return self._within(reach, rounding)
        levels = np.arange(low + 1, max(high, low + 1) + 1)
        return self._steps(self._flips(lambda x: rounding(x) >= levels, len(levels)), rounding)

    def _rounded_real(self, rounding: Function) -> Steps:
        """A rounding leaves a level at that level, half-way to the next one, or at the next one."""
        low, high = rounding(self.line.low), rounding(self.line.high)
        if not (high - low <= 1).all():
            raise self._not_binary()
        halves = (rounding(low + np.array([0.25, 0.75, 1.25])) > low).argmax(axis=1)
        return self._split_real(low + halves[:, None] / 2, rounding)

    def _within(self, reach: int, rounding: Function) -> Steps:
        """Round, for only those inputs at which every row is within `reach` of 0."""

        def outside(values: Array) -> Array:
            return values * [-1, 1] > reach

        last = self.keys.last
        flips, early = self._flips(outside, 2), outside(self.at(np.full((len(self), 2), -last)))
        domain = int(flips[early].max(initial=-last)), int(flips[~early].min(initial=last + 1)) - 1
        clipped = self.then(np.maximum, np.array(-reach, np.float32)).then(np.minimum, np.array(reach, np.float32))
        return replace(clipped.rounded(rounding), domain=domain)


Curves = Ramp | Steps
