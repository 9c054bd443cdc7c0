"""The tree that is walked. Its root is the center, and each edge *moves* one later dial to another value.

A *dial* is a variable, or several whose columns in the first layer are equal but for their signs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnnverify.encoders.variables import Variables
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets, spans
from bnnverify.solvers.enumeration.sizes import subtree_sizes

_COST_BITS = 30
_SHORT = 24  # Columns with more entries than this are hardly ever equal.
_GRADES = 64  # The tables tell at most so many amounts of budget apart.


@dataclass(frozen=True, eq=False)
class Dials:
    """Dial d acts like variable `leaders[d]`. Move j takes dial `dial_of[j]` by `offset[j]` from its center.

    A dial that no gate reads has the leader one past the variables and the rungs.

    Moves are in the order of their dials, and the dials of a pixel are adjacent. The first move in each pixel pays
    its `cost`, up to `limit` in all. Several dials share a pixel only where all costs are 1, and a box is one pixel.
    """

    center: Array  # Per variable.
    leaders: Array
    pixel_of: Array
    dial_of: Array
    offset: Array
    cost: Array
    limit: int

    @cached_property
    def starts(self) -> Array:
        """The first move of each dial."""
        return offsets(np.bincount(self.dial_of, minlength=len(self.leaders)))

    @cached_property
    def pixel_starts(self) -> Array:
        """The first dial of each pixel."""
        return np.append(np.flatnonzero(np.diff(self.pixel_of, prepend=-1)), len(self.leaders))

    @property
    def grade(self) -> int:
        """The budget that one row of the tables stands for."""
        return max(-(-self.limit // _GRADES), 1)

    @cached_property
    def sizes(self) -> Array:
        """`subtree_sizes`, by the budget in grades. They are estimates if a grade is more than 1."""
        grades = -(-self.limit // self.grade)
        cost = self.cost if self.grade == 1 else np.rint(self.cost / self.grade).astype(np.int64)
        return subtree_sizes(self.starts, self.pixel_starts, np.maximum(cost, 1), grades)

    @property
    def points(self) -> float:
        return float(self.sizes[0, -1])

    @property
    def depth(self) -> int:
        """The most moves on one path."""
        if not len(self.leaders):
            return 0
        cheapest = np.minimum.reduceat(self.cost, self.starts[self.pixel_starts[:-1]])
        return int((np.sort(cheapest).cumsum() <= self.limit).sum() * np.diff(self.pixel_starts).max())


def search_dials(first: Rows, variables: Variables) -> tuple[Dials, Callable[[Array], Array]]:
    """Dials that reach every value of the first layer's sums, and the function from moves to the variables' values.

    Variables without weights are dropped. The weakest dials come last, where bounds work. Long costs are rounded
    down, so a path may exceed the budget by a little.
    """
    budget, top = variables.budget, variables.top
    center = budget.center.numerators if budget else np.zeros_like(top)
    strength = np.bincount(first.columns, np.abs(first.weights), len(top))[: len(top)].astype(np.float64)
    strength[variables.rung_of] = np.inf
    used = np.flatnonzero(strength)
    plain = budget and not budget.power and (top[used].max(initial=1) > 1 or np.bincount(budget.pixel_of).max() > 1)
    used = used[np.argsort(budget.pixel_of[used] if budget and plain else -strength[used], kind="stable")]

    # Each move is one step further from the center than the one before it, down and then up.
    lengths = np.stack([center[used], (top - center)[used]], axis=1).ravel()
    distance, side = spans(np.ones_like(lengths), lengths), np.repeat(np.arange(len(lengths)), lengths)
    dial_of, direction = side >> 1, 2 * (side & 1) - 1
    variable, offset = used[dial_of], direction * distance
    cost, limit = np.ones_like(offset), 1
    if budget:
        shift = max(budget.limit.bit_length() - _COST_BITS, 0)
        limit = budget.limit >> shift
        cost = np.minimum(budget.costs(variable, center[variable] + offset) >> shift, limit + 1).astype(np.int64)
    if not plain and 0 < len(first.columns) <= _SHORT * len(used) and not (budget and shift):
        # Taking the cheapest steps first is right only where each step of a variable costs no less than the last.
        extra = np.where(distance > 1, np.diff(cost, prepend=0), cost) * bool(budget)
        alone = np.bincount(dial_of, (distance > 1) & (np.diff(extra, prepend=0) < 0)) > 0
        leader, sign = _equal_columns(first, used, alone | np.isinf(strength[used]))
        if (leader != np.arange(len(used))).any():
            side = 2 * leader[dial_of] + (direction * sign[dial_of] > 0)
            order = np.lexsort((distance, np.where(alone[dial_of], 0, extra), side))
            side, variable, direction, extra = side[order], variable[order], direction[order], extra[order]
            firsts = np.searchsorted(side, side)
            distance, totals = np.arange(len(side)) - firsts + 1, offsets(extra)
            cost = totals[1:] - totals[firsts] if budget else cost
            dial_of, offset = side >> 1, (2 * (side & 1) - 1) * distance

    moves = np.flatnonzero(cost <= limit)
    present = np.bincount(dial_of[moves], minlength=len(used)) > 0
    leaders, dial_of = used[present], (present.cumsum() - 1)[dial_of[moves]]
    pixel_of = budget.pixel_of[leaders] if budget else np.zeros_like(leaders)

    def decode(path: Array) -> Array:
        steps = spans(moves[path] - distance[moves[path]] + 1, distance[moves[path]])
        return center + np.bincount(variable[steps], direction[steps], len(top)).astype(np.int64)

    return Dials(center, leaders, pixel_of, dial_of, offset[moves], cost[moves], limit), decode


def _equal_columns(first: Rows, used: Array, alone: Array) -> tuple[Array, Array]:
    """Per used column, the place in `used` of the first one that equals it times a sign, and that sign."""
    each, number = np.arange(len(used)), np.full(max(first.columns.max(), used.max()) + 1, len(used))
    number[used] = each
    # Equal columns have sums of equal size, whatever the rows are multiplied by. That leaves few to compare.
    factors = np.random.default_rng(0).integers(1, 1 << 20, first.height).astype(np.float64)
    sums = np.bincount(number[first.columns], np.repeat(factors, first.lengths) * first.weights, len(used))[each]
    _, firsts, which = np.unique(np.abs(sums), return_index=True, return_inverse=True)
    leader = np.where(alone | alone[firsts[which]], each, firsts[which])
    sign = np.where(sums == sums[leader], 1, -1)
    if (leader != each).any():
        keys, weights = number[first.columns] * first.height + first.owners, first.weights
        order = np.argsort(keys)[: np.count_nonzero(keys < len(used) * first.height)]
        lengths = np.bincount(keys[order] // first.height, minlength=len(used))
        columns = Rows(offsets(lengths), keys[order] % first.height, weights[order])
        leader = np.where(lengths == lengths[leader], leader, each)
        theirs = columns.take(leader)
        differs = (theirs.columns != columns.columns) | (theirs.weights * np.repeat(sign, lengths) != columns.weights)
        leader = np.where(columns.fold(np.logical_or, differs), each, leader)
    return leader, np.where(leader == each, 1, sign)
