"""A region's budget over the variables that the first layer sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import FLOAT32_EXACT, INT64_ROOM, Array, Rationals, magnitude
from bnnverify.model.rows import Rows, offsets

if TYPE_CHECKING:
    from bnnverify.encoders.circuit import Builder

_CHUNK = 4096  # Neurons whose gains are sorted at once.


@dataclass(frozen=True, eq=False)
class LoweredBudget:
    """The pixels' costs add up to at most `limit`. A pixel costs as much as the dearest of its variables.

    A variable's `center` is free, and is whole unless it is real. This class has `power` 0, where any other value
    costs 1. A *position* has each variable as a share of its `top`, in floats.
    """

    limit: int
    power: int
    pixel_of: Array  # Per variable, from 0 on without gaps.
    center: Rationals
    top: Array
    pixel_of_input: Array
    features: Array  # At the center, times the denominator.
    down: Array  # From there to each feature's least value,
    up: Array  # and to its greatest.

    @cached_property
    def pixels(self) -> int:
        """At most so many pixels are away from the center."""
        return self.limit

    def costs(self, variables: Array, values: Array) -> Array:
        """The whole cost of each of these variables at its whole value."""
        return (values != self.center.numerators[variables]).astype(np.int64)

    def fits(self, values: Array) -> Array:
        """Whether each of [..., variables] whole values is within the budget."""
        order = np.argsort(self.pixel_of)
        moved = (values != self.center.numerators)[..., order]
        return np.logical_or.reduceat(moved, offsets(np.bincount(self.pixel_of))[:-1], -1).sum(-1) <= self.pixels

    def add_gates(self, builder: "Builder") -> int:
        """The node that is 1 within the budget. Each way to leave the center has a gate, and then each pixel."""
        center = self.center.numerators
        above, below = np.flatnonzero(center < self.top), np.flatnonzero(center > 0)
        movers = np.concatenate([above, below])
        ones = np.ones(len(movers), dtype=np.int64)
        directions = np.where(np.arange(len(movers)) < len(above), 1, -1)
        moved = builder.add(Rows(offsets(ones), movers, directions), directions * center[movers] + 1)
        counts = np.bincount(pixels := self.pixel_of[movers])
        if counts.max() > 1:
            moved = builder.add(Rows(offsets(counts), moved[np.argsort(pixels)], ones), ones[: len(counts)])
        return builder.add_one(moved, -ones[: len(moved)], -self.pixels)

    @cached_property
    def start(self) -> Array:
        """The position of the center."""
        return (self.center.floats / self.top).astype(np.float32)

    def corner(self, gradient: Array) -> Array:
        """The positions within the budget that gain most along [N, variables] gradients."""
        ends = gradient > 0
        totals = np.array([np.bincount(self.pixel_of, gains) for gains in gradient * (ends - self.start)])
        chosen = np.zeros(totals.shape, dtype=bool)
        np.put_along_axis(chosen, np.argpartition(-totals, self.pixels, axis=1)[:, : self.pixels], True, axis=1)
        return np.where(chosen[:, self.pixel_of], ends, self.start)

    def rounded(self, position: Array) -> Array:
        """Corners near [N, variables] positions: the pixels that have moved most go all the way."""
        room = np.where(position > self.start, 1 - self.start, self.start)
        return self.corner((position - self.start) / np.maximum(room, 1e-9) ** 2)

    def reach(self, weights: IntegerMap, neurons: Array) -> tuple[Array, Array]:
        """Bounds on some neurons' sums of the features, times the denominator: the least and the greatest."""
        sums = weights.apply(self.features[None])[0][neurons]
        if not len(neurons):
            return sums, sums
        parts = [self._reach(weights, neurons[start : start + _CHUNK]) for start in range(0, len(neurons), _CHUNK)]
        fall, rise = map(np.concatenate, zip(*parts, strict=True))
        return sums - fall, sums + rise

    def _reach(self, weights: IntegerMap, neurons: Array) -> tuple[Array, Array]:
        """How far each sum can fall and rise from the center when only so many pixels change."""
        down, up = self.down, self.up
        bound = weights.size * magnitude(up - down)
        shared = np.bincount(self.pixel_of_input[down != up]).max(initial=0) > 1
        if isinstance(weights.linear, Dense) and 0 < bound < FLOAT32_EXACT and not shared:
            matrix = weights.float32.weights[neurons]
            ends = matrix * down.astype(np.float32), matrix * up.astype(np.float32)
            fall, rise = (_largest(gain, self.pixels) for gain in (-np.minimum(*ends), np.maximum(*ends)))
            return fall.astype(np.int64), rise.astype(np.int64)
        rows = weights.rows(neurons)
        rows = rows.keep((down != up)[rows.columns])
        if bound >= INT64_ROOM:
            down, up = down.astype(object), up.astype(object)
        ends = rows.weights * down[rows.columns], rows.weights * up[rows.columns]
        by_pixel = rows._replace(columns=self.pixel_of_input[rows.columns])
        gains = [by_pixel._replace(weights=gain) for gain in (-np.minimum(*ends), np.maximum(*ends))]
        fall, rise = (_largest(filled(part.merged() if shared else part), self.pixels) for part in gains)
        return fall, rise


def filled(gains: Rows) -> Array:
    """The weights of each row, filled up with zeros."""
    lengths = gains.lengths
    table = np.zeros((gains.height, int(lengths.max())), dtype=gains.weights.dtype)
    table[np.arange(table.shape[1]) < lengths[:, None]] = gains.weights
    return table


def _largest(table: Array, count: int) -> Array:
    """The sum of the `count` largest entries of each row, none of which is negative."""
    return np.sort(table)[:, ::-1][:, :count].sum(axis=1)
