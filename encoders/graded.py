"""A budget in which a move costs more the further it goes: L1 and L2. Each variable is a pixel of its own."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bnnverify.encoders.budget import LoweredBudget, filled
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.model.rationals import Array, Rationals, magnitude, multiply
from bnnverify.model.rows import Rows, offsets, spans

if TYPE_CHECKING:
    from bnnverify.encoders.circuit import Builder

_ROUNDOFF = 2.0**-50
_LARGEST = 1 << 400  # Floats hold the square of a sum up to this.
_ENTRIES = 1 << 21  # Gains that are sorted at once.
_REAL_SHARE = 0.9999  # Of the limit. The rest is for rounding a real corner to short numbers.


class Segments(NamedTuple):
    """Row i of `changes` has the pieces by which feature i can move, times the denominator, in floats.

    A move takes up some of those, in whole or in part, and costs at least their `prices` in proportion. Where
    there are `squares`, a piece also costs that times the square of the part. Both are shares of the limit.
    """

    changes: Rows
    prices: Array
    squares: Array | None = None


@dataclass(frozen=True, eq=False)
class GradedBudget(LoweredBudget):
    """Variable v costs `rates[v] × |value - center|^power`, or behind a quantiser its entry of row v of `table`.

    Costs rise on either side of the center, where they are 0. Rates and entries are whole.
    """

    real: bool
    terms: Rows  # As `Variables` has them, with `rung_of` and `rung_at`.
    rung_of: Array
    rung_at: Array
    rates: Array | None
    table: Rows | None

    def costs(self, variables: Array, values: Array) -> Array:
        if self.table is not None:
            return self.table.weights[self.table.starts[variables] + values]
        assert self.rates is not None
        return multiply(self.rates[variables], np.abs(values - self.center.numerators[variables]) ** self.power)

    def fits(self, values: Array) -> Array:
        costs = self.costs(np.arange(len(self.top)), values)
        return np.asarray(costs.astype(object).sum(axis=-1) <= self.limit)

    @cached_property
    def pixels(self) -> int:
        if self.real:
            return len(self.top)
        each, center = np.arange(len(self.top)), self.center.numerators
        up, down = (self.costs(each, np.clip(center + step, 0, self.top)) for step in (1, -1))
        cheapest = np.where(center == 0, up, np.where(center == self.top, down, np.minimum(up, down)))
        return int((np.sort(cheapest).astype(object).cumsum() <= self.limit).sum())

    def add_gates(self, builder: "Builder") -> int:
        """Each step away from the center has a gate, which costs what that step adds."""
        variables, values, directions, extra = self._steps
        ones = np.ones_like(variables)
        passed = builder.add(Rows(offsets(ones), variables, directions), directions * values)
        row = Rows(np.array([0, len(passed)]), passed, -extra)
        return int(builder.add(row.keep(extra != 0), np.array([-self.limit], dtype=object))[0])

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Each value but the center's: its variable, itself, its direction, and its cost less that of the last."""
        variables = np.repeat(np.arange(len(self.top)), self.top)
        values, center = spans(np.zeros_like(self.top), self.top), self.center.numerators[variables]
        values += values >= center
        directions = np.sign(values - center)
        return variables, values, directions, self.costs(variables, values) - self.costs(variables, values - directions)

    def _shares(self, costs: Array) -> Array:
        return np.minimum(Rationals(costs, max(self.limit, 1)).floats, float(_LARGEST))

    @cached_property
    def _segments(self) -> Segments:
        terms, count = self.terms, len(self.top)
        slopes = terms.weights.astype(np.float64)
        if self.rates is None:  # A piece for each step of a variable, or for the one step that passes a rung.
            directions, extra = self._steps[2:]
            firsts = offsets(self.top)[:-1]
            starts = np.concatenate([firsts, firsts[self.rung_of] + self.rung_at - 1])[terms.columns]
            lengths = np.where(terms.columns < count, self.top.take(terms.columns, mode="clip"), 1)
            steps = spans(starts, lengths)
            jumps = np.repeat(slopes, lengths) * directions[steps]
            return Segments(Rows(offsets(lengths)[terms.starts], steps, jumps), self._shares(extra)[steps])
        ends = -self.center, Rationals(self.top) - self.center
        rooms = np.stack([end.floats for end in ends], axis=1)[terms.columns]
        rates = self._shares(self.rates)[terms.columns, None]
        changes = Rows(2 * terms.starts, np.repeat(terms.columns, 2), (slopes[:, None] * rooms).ravel())
        # A whole number is at most its square.
        prices = rates * np.abs(rooms) * (self.power == 1 or not self.real)
        return Segments(changes, prices.ravel(), (rates * rooms**2).ravel() if self.power == 2 else None)

    def _reach(self, weights: IntegerMap, neurons: Array) -> tuple[Array, Array]:
        """The fractional knapsack, in floats with room for their errors, and for L2 also Cauchy-Schwarz."""
        if max(weights.size, 1) * max(magnitude(self.up - self.down), magnitude(self.terms.weights)) >= _LARGEST:
            spread = weights.absolute.apply((self.up - self.down)[None])[0][neurons]
            return spread, spread
        changes, rows = self._segments.changes, weights.rows(neurons)
        entries = int(rows.fold(np.add, changes.lengths[rows.columns]).max()) * len(neurons)
        parts = np.array_split(np.arange(len(neurons)), min(entries // _ENTRIES + 1, len(neurons)))
        gains = np.concatenate([self._gains(rows.take(part)) for part in parts], axis=1)
        fall, rise = Rationals.from_floats(np.ceil(gains) if self.real else np.floor(gains)).numerators
        return fall, rise

    def _gains(self, rows: Rows) -> Array:
        """[2, neurons]: upper bounds on the fall and on the rise."""
        changes, prices, squares = self._segments
        pieces = changes._replace(columns=np.arange(len(prices)))
        signed = rows._replace(weights=rows.weights.astype(np.float64)).substituted(pieces)
        bounds = []
        for sign in (-1, 1):
            gains = signed._replace(weights=sign * signed.weights).keep(sign * signed.weights > 0)
            margin = (gains.lengths + 16) * _ROUNDOFF
            bound, size = _knapsack(filled(gains), filled(gains._replace(weights=prices[gains.columns])))
            bound += margin * size
            if squares is not None:
                with np.errstate(divide="ignore", over="ignore"):
                    length = np.sqrt(gains.fold(np.add, gains.weights**2 / squares[gains.columns]))
                bound = np.fmin(bound, length * (1 + margin))
            bounds.append(bound)
        return np.array(bounds)

    @cached_property
    def _ladder(self) -> tuple[Array, Array]:
        """[2, stops, variables], down and up: ever longer distances from the center, and their costs as shares."""
        each, center = np.arange(len(self.top)), self.center.floats
        rooms = np.array([center, self.top - center])[:, None]
        count = 1 if self.power == 1 and self.rates is not None else int(2 * math.log2(self.top.max())) + 1
        distances = rooms * 0.5 ** (np.arange(count)[::-1, None] / 2)
        if self.real:
            assert self.rates is not None
            return distances, self._shares(self.rates) * distances**self.power / _REAL_SHARE
        distances = np.minimum(np.maximum(np.floor(distances), 1), rooms)
        values = center + distances * np.array([-1, 1])[:, None, None]
        return distances, self._shares(self.costs(each, values.astype(np.int64)))

    def corner(self, gradient: Array) -> Array:
        """Greedily, from stop to stop of each variable's ladder, by gain per cost."""
        return np.array([self._corner(row / self.top) for row in np.nan_to_num(gradient)], dtype=np.float32)

    def _corner(self, slopes: Array) -> Array:
        rising, count = slopes > 0, len(self.top)
        if self.real and self.power == 2:
            return self._on_the_sphere(slopes)
        lengths, costs = (np.diff(np.where(rising, up, down), axis=0, prepend=0) for down, up in self._ladder)
        with np.errstate(all="ignore"):  # No stop comes before a nearer one.
            prices = np.maximum.accumulate(np.where(lengths > 0, costs / lengths, 0), axis=0) / np.abs(slopes)
        order = np.argsort(prices, axis=None, kind="stable")
        costs, lengths = costs.ravel()[order], lengths.ravel()[order]
        left = 1 + count * _ROUNDOFF - (costs.cumsum() - costs)
        parts = np.clip(left / np.maximum(costs, 1e-300), 0, 1)
        if self.rates is None:  # These costs need not be convex, so a part of the way may cost more than its share.
            parts = np.floor(parts)
        distances = np.bincount(order % count, lengths * parts, count)
        distances = distances if self.real else np.floor(distances + 1e-9)
        return np.where(
            distances > 0, (self.center.floats + np.where(rising, 1, -1) * distances) / self.top, self.start
        )

    def _on_the_sphere(self, slopes: Array) -> Array:
        """Each real variable moves in proportion to its slope over its rate, until it reaches its end."""
        rooms, costs = (np.where(slopes > 0, up[0], down[0]) for down, up in self._ladder)
        with np.errstate(all="ignore"):
            ends = np.nan_to_num(
                costs / (np.abs(slopes) * rooms), nan=np.inf, posinf=np.inf
            )  # The proportion at which it does.
            order = np.argsort(ends)
            spent, pulls = costs[order].cumsum() - costs[order], np.nan_to_num(costs / ends**2)[order]
            scale = np.sqrt(np.nanmax((1 - spent) / pulls[::-1].cumsum()[::-1], initial=0, where=spent <= 1))
            parts = np.where(np.isfinite(ends), np.fmin(scale / ends, 1), 0)
        return np.where(parts * rooms > 0, self.center.floats + np.sign(slopes) * parts * rooms, self.start)

    def rounded(self, position: Array) -> Array:
        """Corners in the direction of these positions. A position times the costs' slope there is that direction."""
        lengths, costs = (part[:, -1].max(axis=0) for part in self._ladder)
        return self.corner((position - self.start) * self.top**2 * (costs / lengths**self.power))


def _knapsack(gains: Array, prices: Array) -> tuple[Array, Array]:
    """Per row, a bound on the gain of parts of items whose prices add up to 1, and the size of its terms.

    For any λ ≥ 0 that gain is at most `λ + Σ max(gain - λ × price, 0)`. Sorting only finds the best λ.
    """
    gains, prices = (np.pad(part, ((0, 0), (0, 1)), constant_values=last) for part, last in ((gains, 0), (prices, 2)))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        rates = np.where(gains > 0, gains / prices, 0)
    order = np.argsort(-rates, axis=1)
    first = (np.take_along_axis(prices, order, axis=1).cumsum(axis=1) >= 1).argmax(axis=1)
    each = np.arange(len(gains))
    rate = np.minimum(rates[each, order[each, first]], float(_LARGEST))
    return rate + np.maximum(gains - rate[:, None] * prices, 0).sum(axis=1), rate + gains.sum(axis=1)
