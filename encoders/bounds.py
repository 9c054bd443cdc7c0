"""Interval bounds on every node over a region, in one pass.

Sums of features and of levels are exact integers. Real values are floats that are rounded outwards.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import FEW_LEVELS, Affine, Graph, Lowered, Reader, RealSum, Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.variables import Variables
from bnnverify.model.nodes import Extreme, Ramp, at_most
from bnnverify.model.rationals import FLOAT32_EXACT, Array, Rationals

_EPSILON = 2.0**-50  # Eight roundoffs.
_TINY = 2.0**-1000  # More than all underflow in one sum.


class Bounds(NamedTuple):
    """The least and the greatest level of each neuron, or value where a node has no levels."""

    low: Array
    high: Array

    @property
    def open(self) -> Array:
        return self.low != self.high


def interval_bounds(graph: Graph, variables: Variables, held: dict[int, Bounds] | None = None) -> dict[int, Bounds]:
    """By place. They hold for exact arithmetic, and the levels for every result that the steps' bands allow.

    Some nodes may be `held` within given levels. The pass ends early at one that cannot be.
    """
    known = _Pass(graph, variables, {})
    for place, node in graph.nodes.items():
        found = known.of(node)
        if held and place in held:
            found = Bounds(np.maximum(found.low, held[place].low), np.minimum(found.high, held[place].high))
            if (found.low > found.high).any():
                break
        known.bounds[place] = found
    return known.bounds


def value_bounds(graph: Graph, variables: Variables, bounds: dict[int, Bounds], place: int) -> Bounds:
    """Floats around the real values of a node, be it one with levels or the features."""
    if place == graph.features:
        return _outwards(*(Rationals(end, variables.denominator).floats for end in (variables.low, variables.high)))
    (low, high), node = bounds[place], graph.nodes[place]
    if coding := graph.codings.get(place):
        ends = [float(coding.base) + float(coding.gain) * level.astype(np.float64) for level in (low, high)]
        return _outwards(np.minimum(*ends), np.maximum(*ends), abs(float(coding.base)))
    if not isinstance(node, Step):
        return bounds[place]
    assert node.steps
    least = most = node.steps.values[node.steps.table, low]
    for above in range(1, int((high - low).max()) + 1):
        values = node.steps.values[node.steps.table, np.minimum(low + above, high)]
        least, most = np.minimum(least, values), np.maximum(most, values)
    return Bounds(least, most)


class _Pass(NamedTuple):
    graph: Graph
    variables: Variables
    bounds: dict[int, Bounds]

    def of(self, node: Lowered) -> Bounds:
        if isinstance(node, Step) and node.reads != "values":
            return self._whole_step(node)
        if isinstance(node, Extreme) and node.source in self.graph.codings:
            return Bounds(*node.pool.apply(np.array(self.bounds[node.source])))
        with np.errstate(all="ignore"):  # `_outwards` makes NaN an infinite bound.
            if isinstance(node, Step):
                return _real_step(node, self._real_sums(node))
            if isinstance(node, RealSum):
                lows, highs = np.array([self._term(term) for term in node.terms]).swapaxes(0, 1)
                sizes = np.maximum(-lows, highs).sum(axis=0) * len(node.terms)
                return _outwards(lows.sum(axis=0), highs.sum(axis=0), sizes)
            given = value_bounds(*self, node.source)
            return _ramp(node, given) if isinstance(node, Ramp) else Bounds(*node.pool.apply(np.array(given)))

    def _whole_step(self, step: Step) -> Bounds:
        """The ends of a sum's interval are whole even over the reals, so cuts decide them."""
        denominator = self.variables.denominator if step.reads == "features" else 1
        levels = _levels(step, denominator, self._whole_sums(step))
        if step.reads == "features" and self.variables.budget and len(neurons := np.flatnonzero(levels.open)):
            reach = Bounds(*self.variables.budget.reach(step.weights, neurons))
            low, high = _levels(step, denominator, reach, neurons)
            levels.low[neurons] = np.maximum(levels.low[neurons], low)
            levels.high[neurons] = np.minimum(levels.high[neurons], high)
        return levels

    def _whole_sums(self, reader: Reader) -> Bounds:
        weights, absolute = reader.weights, reader.weights.absolute
        if reader.reads == "features":
            low, high = self.variables.low, self.variables.high
        else:
            low, high = self.bounds[reader.source]
            coding = self.graph.codings.get(reader.source)
            if weights.size * (coding.top if coding else 1) < FLOAT32_EXACT // 4:  # Then halves are exact too.
                radius = np.subtract(high, low, dtype=np.float32) * np.float32(0.5)
                middle = weights.float32.apply(np.add(low, radius, dtype=np.float32)[None])[0]
                spread = absolute.float32.apply(radius[None])[0] if radius.any() else 0
                return Bounds(middle - spread, middle + spread)
            low, high = low.astype(np.int64), high.astype(np.int64)
        twice_middle, twice_spread = weights.apply((low + high)[None])[0], absolute.apply((high - low)[None])[0]
        return Bounds((twice_middle - twice_spread) // 2, (twice_middle + twice_spread) // 2)

    def _real_sums(self, reader: Reader) -> Bounds:
        if reader.reads == "values":
            return _products(reader.weights, value_bounds(*self, reader.source))
        low, high = self._whole_sums(reader)
        if low.dtype == np.float32:
            return Bounds(low.astype(np.float64), high.astype(np.float64))
        if reader.reads == "features" and self.variables.budget:
            neurons = np.flatnonzero(low != high)
            least, most = self.variables.budget.reach(reader.weights, neurons)
            low[neurons], high[neurons] = np.maximum(low[neurons], least), np.minimum(high[neurons], most)
        denominator = self.variables.denominator if reader.reads == "features" else 1
        return _outwards(Rationals(low, denominator).floats, Rationals(high, denominator).floats)

    def _term(self, term: Affine) -> Bounds:
        factor, shift = term.factor.floats[term.which], term.shift.floats[term.which]
        sums = self._real_sums(term)
        ends = sums.low * factor, sums.high * factor
        underflow = np.maximum(-sums.low, sums.high) * (_TINY / _EPSILON)
        return _outwards(np.minimum(*ends) + shift, np.maximum(*ends) + shift, np.abs(shift) + underflow)


def _levels(step: Step, denominator: int, sums: Bounds, neurons: Array | slice = slice(None)) -> Bounds:
    """The levels that whole sums surely reach, and that they may."""
    if step.top <= FEW_LEVELS:
        possible, sure = step.all_band_cuts(denominator)
        low, high = (sums.low >= sure[:, neurons]).view(np.int8), (sums.high >= possible[:, neurons]).view(np.int8)
        return Bounds(sum(low[1:], low[0]), sum(high[1:], high[0]))
    levels = np.zeros((2, len(sums.low)), dtype=np.int64)
    for bit in reversed(range(step.top.bit_length())):
        further = np.minimum(levels + (1 << bit), step.top)
        possible, sure = step.band_cuts(denominator, neurons, further - 1)
        levels = np.where([sums.low >= sure[0], sums.high >= possible[1]], further, levels)
    return Bounds(*levels)


def _real_step(step: Step, sums: Bounds) -> Bounds:
    band = 0 if step.band is None else step.band
    low, high = _outwards(sums.low - band, sums.high + band, band)
    return Bounds(at_most(step.floats, step.which, low) * (low > -np.inf), at_most(step.floats, step.which, high))


def _outwards(low: Array, high: Array, more: Array | float = 0) -> Bounds:
    """Widen by a few roundoffs of each end's size, and of `more`."""
    with np.errstate(all="ignore"):
        low, high = low - ((np.abs(low) + more) * _EPSILON + _TINY), high + ((np.abs(high) + more) * _EPSILON + _TINY)
    return Bounds(np.fmax(low, -np.inf), np.fmin(high, np.inf))


def _products(weights: IntegerMap, given: Bounds) -> Bounds:
    """A sum of k products errs by at most k roundoffs of the sum of their sizes, and the rest by a few more."""
    sizes = np.maximum(-given.low, given.high)
    radius = (given.high - given.low) / 2 + sizes * ((weights.terms + 8) * _EPSILON) + _TINY
    middle = weights.float64.apply((given.low / 2 + given.high / 2)[None])[0]
    spread = weights.absolute.float64.apply(radius[None])[0]
    return _outwards(middle - spread, middle + spread, spread)


def _ramp(ramp: Ramp, given: Bounds) -> Bounds:
    """The extremes lie at the ends, or at kinks between them."""
    kinks, slopes = ramp.kinks[ramp.table].T, ramp.slopes[ramp.table].T
    points = np.vstack([given, np.clip(kinks, *given)])
    pieces = [slopes[0] * np.minimum(points - kinks[0], 0), np.broadcast_to(ramp.start[ramp.table], points.shape)]
    for slope, start, end in zip(slopes[1:], kinks, [*kinks[1:], np.inf], strict=True):
        pieces.append(slope * (np.clip(points, start, end) - start))
    values, sizes = np.sum(pieces, axis=0), np.abs(pieces).sum(axis=0) * len(pieces)
    low, high = _outwards(values, values, sizes)
    return Bounds(low.min(axis=0), high.max(axis=0))
