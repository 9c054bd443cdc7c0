"""Tables of the functions that have not been through a comparison yet, and their way into staircases."""

from dataclasses import dataclass, replace

import numpy as np

from bnnverify.formats.tracing.bends import Bends
from bnnverify.formats.tracing.keys import Keys
from bnnverify.formats.tracing.staircase import Function, Staircase, cuts_at, tidy
from bnnverify.formats.tracing.tables import MAX_CUTS, Drift, Line, Table, check_cuts, pick
from bnnverify.model.errors import LimitError, UnsupportedError
from bnnverify.model.rationals import Array

MAX_CHAIN = 256
INPUT_REACH, HIDDEN_REACH = 4096, 300  # The steps each way of a rounding that nothing has clipped.
_LARGEST = np.finfo(np.float32).max
_IDLE: dict[np.ufunc, float] = {np.add: 0, np.minimum: np.inf, np.maximum: -np.inf}
_NORM_OPERATIONS, _TANH_OPERATIONS = 8, 16


def _times(values: Array, factor: Array) -> Array:
    return np.clip(values, -_LARGEST, _LARGEST) * factor  # An overflow times 0 would be NaN.


@dataclass(frozen=True, eq=False)
class Curve(Table):
    """`bends(line(s))` in float64, and the same as the file's float32 operators, in `chain`.

    If a node is named in `squash`, the `inner` bends and a tanh lie between the two, and only a staircase may follow.
    """

    keys: Keys
    dtype: np.dtype
    line: Line
    bends: Bends | None = None
    chain: tuple[tuple[Function, Array], ...] = ()
    squash: str = ""
    inner: Bends | None = None

    @classmethod
    def identity(cls, keys: Keys, dtype: type | np.dtype = np.float32) -> "Curve":
        return cls(keys, np.dtype(dtype), Line.identity())

    def __len__(self) -> int:
        return len(self.line.scale)

    @property
    def size(self) -> int:
        return len(self) * (len(self.chain) + (self.bends.kinks.shape[1] if self.bends else 0))

    def take(self, rows: Array) -> "Curve":
        chain = tuple((operation, column[rows]) for operation, column in self.chain)
        return replace(super().take(rows), chain=chain)

    def directions(self) -> Array | None:
        """Per row, 1 if it rises, -1 if it falls and 0 if it is constant. None if a row does both."""
        directions = np.sign(self.line.scale[:, 0])
        for bends in filter(None, (self.inner, self.bends)):
            if (own := bends.directions()) is None:
                return None
            directions = directions * own
        return directions

    def _linked(self, function: Function, column: Array, end: Line | Bends) -> "Curve":
        if self.dtype != np.float32:
            raise UnsupportedError(f"it computes in {self.dtype}; export the network in float32")
        if len(self.chain) == MAX_CHAIN:
            raise LimitError(f"more than {MAX_CHAIN} elementwise operators follow each other")
        linked = replace(self, chain=(*self.chain, (function, column)))
        return replace(linked, line=end) if isinstance(end, Line) else replace(linked, bends=end)

    def then(self, operation: np.ufunc, column: Array) -> "Curve":
        """Add, multiply or divide by a float32 per row, or take the minimum or maximum with it."""
        idle = _IDLE.get(operation, 1)
        if (column == idle).all():
            return self
        if not (np.isfinite(column) | (column == idle)).all() or (operation is np.divide and not column.all()):
            raise UnsupportedError("it divides by zero, or uses a number that is not finite")
        end, exact = self.bends or self.line, column.astype(np.float64)
        if operation is np.add:
            return self._linked(np.add, column, end.plus(exact))
        if operation in (np.multiply, np.divide):
            function, operations = (_times, 1) if operation is np.multiply else (np.divide, 2)
            return self._linked(function, column, end.scaled(operation, exact, operations))
        slopes = [np.ones(column.shape), 1.0 * (column == idle)][:: 1 if operation is np.minimum else -1]
        return self._linked(operation, column, self._bends.bent(np.nan_to_num(exact, posinf=0, neginf=0), *slopes))

    @property
    def _bends(self) -> Bends:
        return self.bends or Bends.identity(len(self))

    def leaky(self, slopes: Array) -> "Curve":
        """Multiply the negative values by a float32 per row."""
        if not np.isfinite(slopes).all():
            raise UnsupportedError("its slope is not finite")
        bends = self._bends.bent(np.zeros(slopes.shape), slopes.astype(np.float64), np.ones(slopes.shape))
        return self._linked(lambda values, factor: np.where(values < 0, _times(values, factor), values), slopes, bends)

    def pooled(self) -> "Curve":
        """No run folds what follows a pool into the weights before it."""
        drift = self.line.drift
        return replace(self, line=replace(self.line, drift=replace(drift, late=drift.late or not self.chain)))

    def squashed(self, place: str) -> "Curve":
        """The tanh of a curve that has not had one."""
        linked = self._linked(lambda values, _: np.tanh(values), self.line.scale, Bends.identity(len(self)))
        return replace(linked, squash=place, inner=self._bends)

    def normalized(self, factor: Array, shift: Array, mean: Array, exact_factor: Array, beta: Array) -> "Curve":
        """`x × factor + shift` in float32, and `(x - mean) × exact_factor + beta` in float64."""
        end = (self.bends or self.line).plus(-mean).scaled(np.multiply, exact_factor).plus(beta)
        end = replace(end, drift=end.drift.inexact(_NORM_OPERATIONS - 2))
        return self._linked(_times, factor, end)._linked(np.add, shift, end)

    def run(self, values: Array) -> Array:
        """The chain on float32 values, with a row for each of its own."""
        for operation, column in self.chain:
            values = operation(values, column)
        return values

    def split(self, cuts: Array, values: Array, endless: bool = False) -> Staircase | None:
        """The staircase with these cuts and values, after the curve. None if that needs a `Ramp` between the two.

        Of an `endless` one, the first and the last value only stand for all that lie beyond.
        """
        bends, monotone = self.bends, self.directions() is not None
        if bends and (bends.touches(cuts) or (not monotone and (endless or self.keys.kind == "float32"))):
            return None
        own, levels, blur = self._pulled(cuts)
        everywhere = np.tile([-np.inf, np.inf], (len(self), 1))
        steps = Staircase(self.line, own, levels, blur, Drift.none(len(self)), everywhere)
        line = self.line
        centred = not bends and (own.real == 0).all() and line.centre.any() and not line.shift.any()
        if monotone and self.keys.kind != "real":
            steps = self._keyed(steps, cuts)
        elif (line.drift.late and line.drift.operations) or centred:
            steps = steps.in_source_units().tidied()
        if endless:
            beyond = np.isin(steps.values[:, [0, -1]], (0, cuts.shape[1]))
            last = np.max(steps.cuts.real, axis=1, where=np.isfinite(steps.cuts), initial=-np.inf)
            ends = np.nextafter(np.stack([steps.cuts.real[:, 0], last], axis=1), [np.inf, -np.inf])
            steps = replace(steps, domain=np.where(beyond, ends, everywhere))
        return replace(steps, values=pick(values, steps.values)).tidied()

    def _pulled(self, cuts: Array) -> tuple[Array, Array, Drift]:
        """Cuts on the result as cuts on the line, with how many of the former each piece has reached."""
        if not self.bends:
            return cuts, np.tile(np.arange(cuts.shape[1] + 1), (len(self), 1)), Drift.none(len(self))
        own, levels, blur = self.bends.pulled(cuts)
        if not self.inner:
            return own, levels, blur
        sizes = np.abs(own.real)
        spread = np.where(sizes < 1, (blur.constants + 4 * sizes) / (1 - sizes**2), 0.0).max(axis=1, keepdims=True)
        inner, own = self.inner, cuts_at(np.arctanh(np.clip(own.real, -1, 1)), own.imag > 0)
        if spread.any():
            inner = replace(inner, drift=inner.drift.plus(spread).inexact(blur.operations + _TANH_OPERATIONS))
        if (np.abs(sizes - 1) < 2.0**-18).any() or inner.touches(own):
            raise UnsupportedError(f"it compares the result of {self.squash} with a limit that only rounding decides")
        own, inner_levels, blur = inner.pulled(own)
        return *tidy(own, pick(levels, inner_levels)), blur

    def _keyed(self, steps: Staircase, cuts: Array) -> Staircase:
        """Move each step to where the chain has it. Rounding keeps order, so the chain is monotone like the curve."""
        check_cuts(steps.cuts.size * (1 + len(self.chain) // 8))
        levels, moved = steps.values, steps.in_source_units()
        rising, sign = levels[:, 1:] > levels[:, :-1], moved.line.scale.astype(np.float32)
        crossed = pick(cuts, np.maximum(np.maximum(levels[:, 1:], levels[:, :-1]) - 1, 0))
        edges = np.where(crossed.imag > 0, np.nextafter(crossed.real, np.inf), crossed.real)
        used = levels[:, 1:] != levels[:, :-1]
        first = self.keys.first(lambda z: used & ((self.run(z * sign) >= edges) == rising), used.shape)
        placed = self.keys.placed(moved.cuts, first)
        if self.keys.kind == "float32":
            return replace(moved, cuts=np.sort(cuts_at(placed, sign < 0))).tidied()
        if self.line.drift.grain and (placed == moved.cuts.real).all():
            return steps
        line = replace(moved.line, drift=moved.line.drift.inexact())
        return replace(moved, line=line, cuts=np.sort(cuts_at(placed, moved.cuts.imag > 0))).tidied()

    def rounded(self, rounding: Function) -> Staircase | None:
        """Apply a monotone rounding to whole numbers. It leaves a level at that level, half-way, or at the next."""
        ends = self._bends.edges()[1]
        if (self.squash or self.keys.kind == "whole") and self.directions() is not None:
            largest = self.keys.last + 1 if self.keys.kind == "whole" else _LARGEST
            ends = self.run(np.tile(np.array([-largest, largest], np.float32), (len(self), 1)))
        low, high = float(rounding(ends.min())), float(rounding(ends.max()))
        reach, most = HIDDEN_REACH, 2 * HIDDEN_REACH
        if self.keys.kind == "float32":
            reach, most = max(1, min(INPUT_REACH, MAX_CUTS // (8 * len(self)))), (1 << 16) // len(self)
        endless = not (high - low <= most or max(-low, high) <= reach) or max(-low, high) >= 1 << 20
        low, high = (-reach - 1, reach + 1) if endless else (low, max(high, low + 1))
        check_cuts(len(self) * int(high - low))
        values = np.arange(low, high + 1)
        early = (rounding(values[1:, None] - [0.75, 0.5, 0.25]) >= values[1:, None]).sum(axis=1)
        cuts = values[1:] + np.array([0, -0.5 + 1j, -0.5, -1 + 1j])[early]
        return self.split(np.tile(cuts, (len(self), 1)), np.tile(values.astype(np.float32), (len(self), 1)), endless)


Curves = Curve | Staircase
