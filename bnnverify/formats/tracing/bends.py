"""Tables of continuous, piecewise linear functions: what follows the first ReLU, PReLU or clip."""

from dataclasses import dataclass, replace

import numpy as np

from bnnverify.formats.tracing.staircase import cuts_at, tidy
from bnnverify.formats.tracing.tables import Drift, Table, are_powers_of_two, check_cuts, kept, pick
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import UNIT, grain


@dataclass(frozen=True, eq=False)
class Bends(Table):
    """A row passes through the points (`kinks`, `heights`), and has a slope for each piece.

    A shorter row repeats its last point. A height is `firm` if float32 holds it and all that it was made from.
    """

    kinks: Array
    heights: Array
    slopes: Array
    firm: Array
    drift: Drift

    @classmethod
    def identity(cls, rows: int) -> "Bends":
        origin = np.zeros((rows, 1))
        return cls(origin, origin, np.ones((rows, 2)), origin == 0, Drift.none(rows))

    def _raised(self, heights: Array, slopes: Array, drift: Drift) -> "Bends":
        return Bends(self.kinks, heights, slopes, self.firm & (heights == heights.astype(np.float32)), drift)

    def plus(self, term: Array) -> "Bends":
        return self._raised(self.heights + term, self.slopes, self.drift.plus(term))

    def scaled(self, operation: np.ufunc, factor: Array, operations: int = 0) -> "Bends":
        drift = self.drift.scaled(operation, factor, operations)
        return self._raised(operation(self.heights, factor), operation(self.slopes, factor), drift)

    def edges(self) -> tuple[Array, Array]:
        """The kinks and the heights, with those at both infinities."""
        far = np.tile([-np.inf, np.inf], (len(self.kinks), 1))
        slopes = self.slopes[:, [0, -1]]
        ends = np.where(slopes == 0, self.heights[:, [0, -1]], far * slopes)
        return np.hstack([far[:, :1], self.kinks, far[:, 1:]]), np.hstack([ends[:, :1], self.heights, ends[:, 1:]])

    def directions(self) -> Array | None:
        """Per row, 1 if it rises, -1 if it falls and 0 if it is constant. None if a row does both."""
        rises, falls = (self.slopes > 0).any(axis=1), (self.slopes < 0).any(axis=1)
        return None if (rises & falls).any() else np.asarray(1.0 * rises - falls)

    def bent(self, at: Array, below: Array, above: Array) -> "Bends":
        """Multiply each value's distance from `at` by one factor below it, and by another above it. All are columns."""
        check_cuts(2 * self.slopes.size)
        edges = self.edges()[1]
        low, high = np.minimum(edges[:, :-1], edges[:, 1:]), np.maximum(edges[:, :-1], edges[:, 1:])
        crosses = (low < at) & (at < high)
        # Every piece is cut in two. One that does not cross is cut at its own end, where no slope will change.
        anchors = np.maximum(np.arange(self.slopes.shape[1]) - 1, 0)
        kinks, heights = self.kinks[:, anchors], self.heights[:, anchors]
        whole = np.where(low < at, below, above)
        first = np.where(crosses, np.where(self.slopes > 0, below, above), whole)
        second = np.where(crosses, np.where(self.slopes > 0, above, below), whole)
        slopes = _interleaved(self.slopes * first, self.slopes * second)
        factors = np.where(self.heights < at, below, above)
        raised = np.where(factors == 1, self.heights, at + factors * (self.heights - at))
        kinks = _interleaved(np.where(crosses, kinks + (at - heights) / self.slopes, kinks), self.kinks)
        heights = _interleaved(np.where(crosses, at, raised[:, anchors]), raised)
        firm = _interleaved(crosses | self.firm[:, anchors], self.firm) & (heights == heights.astype(np.float32))
        columns, _ = kept(slopes[:, 1:] != slopes[:, :-1], 1)
        slopes = np.hstack([slopes[:, :1], pick(slopes, columns + 1)])
        plain = np.isin(below, (-1, 0, 1)).all()
        drift = self.drift if plain else self.drift.scaled(np.multiply, np.maximum(np.abs(below), 1.0), 1)
        return Bends(np.sort(pick(kinks, columns)), pick(heights, columns), slopes, pick(firm, columns), drift)

    def touches(self, cuts: Array) -> bool:
        """Whether a kink is so near a cut that rounding could put a whole flat piece on either side of it."""
        if not self.drift.operations:
            return False
        check_cuts(self.kinks.size * cuts.shape[1])
        doubt = 4 * UNIT * self.drift.operations * (np.abs(self.heights) + self.drift.constants)
        gaps = np.abs(self.heights[:, :, None] - cuts.real[:, None, :])
        near = (gaps <= doubt[:, :, None]) & ~(self.firm[:, :, None] & (gaps == 0))
        turns = self.slopes[:, 1:] * self.slopes[:, :-1] <= 0
        return bool((near.any(axis=2) & turns & self.slopes.any(axis=1, keepdims=True)).any())

    def pulled(self, cuts: Array) -> tuple[Array, Array, Drift]:
        """Cuts on the result as cuts on the argument, with how many of the former each piece has reached."""
        check_cuts(self.slopes.size * cuts.shape[1])
        edges, heights = self.edges()
        points, strict, levels = cuts.real, cuts.imag > 0, np.arange(cuts.shape[1] + 1)
        parts, values, constants = [], [], np.zeros((len(cuts), 1))
        for piece in range(self.slopes.shape[1]):
            slope, start, end = self.slopes[:, [piece]], edges[:, [piece]], edges[:, [piece + 1]]
            kink, height = self.kinks[:, [max(piece - 1, 0)]], self.heights[:, [max(piece - 1, 0)]]
            found = np.where(points == heights[:, [piece + 1]], end, kink + (points - height) / slope)
            found = np.where(slope != 0, found, np.where(cuts <= height, -np.inf, np.inf))
            inside = (start <= found) & (found <= end) & np.isfinite(found)
            sizes = np.where(inside, (np.abs(points) + self.drift.constants) / np.abs(slope), 0.0)
            constants = np.maximum(constants, sizes.max(axis=1, keepdims=True))
            found = np.minimum(np.maximum(cuts_at(found, strict != (slope < 0)), start), end)
            parts += [np.where(slope < 0, found[:, ::-1], found), end]
            values.append(np.where(slope < 0, levels[::-1], levels))
        drift = replace(self.drift, constants=constants * bool(self.drift.operations))
        if drift.constants.any():
            exact = are_powers_of_two(self.slopes)
            drift = replace(
                drift, grain=exact * min(drift.grain, grain(points[np.isfinite(points)])) / np.abs(self.slopes).max()
            )
        return *tidy(np.hstack(parts[:-1]), np.hstack(values)), drift


def _interleaved(first: Array, second: Array) -> Array:
    columns = np.empty((len(first), first.shape[1] + second.shape[1]), second.dtype)
    columns[:, ::2], columns[:, 1::2] = first, second
    return columns
