"""The user's points of a region in batches: all of them, or uniform samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from bnnverify.encoders.grid import Grid
from bnnverify.model.evaluate import batch_size
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows, offsets, spans

_MOST_POINTS = 128
_REAL_BITS = 40  # A real variable is drawn as the middle of one of 2⁴⁰ equal parts, and rounded to float64.


def batch_of(network: Network) -> int:
    """Points to evaluate between two looks at the limits. Each tie may take a millisecond in exact arithmetic."""
    return min(batch_size(network), _MOST_POINTS)


def every_point(grid: Grid, size: int) -> Iterator[Rationals]:
    """All points of a grid, in batches of at most `size`."""
    top, budget = grid.variables.top.tolist(), grid.variables.budget
    center = budget.center.numerators if budget else np.zeros(len(top), dtype=np.int64)
    pixel_of = budget.pixel_of.tolist() if budget else [0] * len(top)
    order = sorted(range(len(top)), key=pixel_of.__getitem__)

    def below(values: Array, first: int, paid: int, left: int) -> Iterator[Array]:
        yield values
        for place, variable in enumerate(order[first:], first):
            if budget and not left and pixel_of[variable] != paid:
                return
            others = np.delete(np.arange(top[variable] + 1), center[variable])
            costs = budget.costs(0 * others + variable, others) if budget and pixel_of[variable] != paid else 0 * others
            for value, cost in zip(others.tolist(), costs.tolist(), strict=True):
                if cost <= left:
                    moved = values.copy()
                    moved[variable] = value
                    yield from below(moved, place + 1, pixel_of[variable], left - cost)

    rows = below(center, 0, -1, budget.limit if budget else 0)
    while batch := list(islice(rows, size)):
        yield grid_points(grid, np.array(batch))


def grid_points(grid: Grid, values: Array) -> Rationals:
    """[N, variables] whole values → [N, inputs]. A real variable is 0 or 1."""
    region = grid.region
    steps = np.zeros((len(values), len(region.low)), dtype=np.int64)
    steps[:, grid.moving] = values
    chosen = region.low + Rationals(steps) * (region.high - region.low if region.step is None else region.step)
    base = Rationals(np.broadcast_to(region.base.numerators, (len(values), len(region.base))), region.base.denominator)
    return base.replaced((slice(None), region.inputs), chosen[..., region.variable_of])


@dataclass(frozen=True, eq=False)
class Sampler:
    """Under a budget each pixel picks its cost c on its own, with odds of z^c for each way to have it.

    A draw of total t is then kept with the chance z^(limit - t), which leaves every point within the limit equally
    likely. The z ≤ 1 that puts the mean total at the limit keeps the most. Real variables go with L0 or no budget.
    """

    grid: Grid

    def draw(self, rng: np.random.Generator, tries: int) -> Rationals:
        """At most so many points."""
        variables, budget = self.grid.variables, self.grid.variables.budget
        moved = np.ones((tries, 1), dtype=bool)
        if budget:
            picks = self._picks(rng, tries)
            if budget.power:
                return grid_points(self.grid, picks)
            moved = picks[:, budget.pixel_of]
        values = self._uniform(rng, len(moved))
        if variables.real:
            return self._real_points(values, moved)
        while budget and (same := moved & ~self._changed(values)).any():
            values = np.where(same, self._uniform(rng, len(moved)), values)
        return grid_points(self.grid, np.where(moved, values, budget.center.numerators) if budget else values)

    @cached_property
    def _sizes(self) -> Array:
        variables = self.grid.variables
        return np.full(len(variables.top), 1 << _REAL_BITS) if variables.real else variables.top + 1

    def _uniform(self, rng: np.random.Generator, count: int) -> Array:
        sizes = self._sizes
        alike = len(sizes) and (sizes == sizes[0]).all()
        return rng.integers(sizes[0] if alike else sizes, size=(count, len(sizes)))

    def _changed(self, values: Array) -> Array:
        """Per variable, whether its pixel is off the center."""
        budget = self.grid.variables.budget
        assert budget
        rows, columns = np.nonzero(values != budget.center.numerators)
        pixels = np.zeros(values.shape, dtype=bool)
        pixels[rows, budget.pixel_of[columns]] = True
        return pixels[:, budget.pixel_of]

    def _real_points(self, values: Array, moved: Array) -> Rationals:
        region, moving = self.grid.region, self.grid.moving
        low, high = region.low.floats, region.high.floats
        chosen, parts = np.tile(low, (len(values), 1)), (values + 0.5) * 0.5**_REAL_BITS
        drawn = low[moving] * (1 - parts) + high[moving] * parts
        chosen[:, moving] = np.where(moved, drawn, region.values(region.base).floats[moving])
        floats = np.tile(region.base.floats, (len(values), 1))
        floats[:, region.inputs] = chosen[:, region.variable_of]
        unit = 2.0 ** (np.frexp(np.abs(floats).max(initial=0))[1] - 58)  # Whole multiples of this fit int64.
        return Rationals.from_floats(np.rint(floats / unit) * unit if unit > 1e-300 else floats)

    @cached_property
    def _odds(self) -> tuple[Rows, Array, float]:
        """Each pixel's costs and their cumulative chances, and the logarithm of z."""
        budget, top = self.grid.variables.budget, self.grid.variables.top
        assert budget
        if budget.power:
            values = spans(0 * top, top + 1)
            costs = Rows(offsets(top + 1), values, budget.costs(np.repeat(np.arange(len(top)), top + 1), values))
            costs, logs = costs._replace(weights=costs.weights.astype(np.float64)), np.zeros(len(values))
        else:
            sizes = np.bincount(budget.pixel_of, np.log(self._sizes))
            picks = np.tile([0, 1], len(sizes))
            costs = Rows(2 * np.arange(len(sizes) + 1), picks, picks * 1.0)
            logs = picks * np.repeat(sizes + np.log1p(-np.exp(-sizes)), 2)

        def chances(tilt: float) -> Array:
            scores = logs + tilt * costs.weights
            odds = np.exp(scores - np.repeat(costs.fold(np.maximum, scores), costs.lengths))
            return odds / np.repeat(costs.fold(np.add, odds), costs.lengths)

        low, high = -45.0, 7.0  # Of the logarithm of minus the tilt.
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (middle, high) if chances(-np.exp(middle)) @ costs.weights > budget.limit else (low, middle)
        return costs, chances(-np.exp(low)), -np.exp(low)

    def _picks(self, rng: np.random.Generator, tries: int) -> Array:
        """[kept, pixels]: in L0 whether each pixel moves, and else its value."""
        budget, (costs, chances, tilt) = self.grid.variables.budget, self._odds
        assert budget
        draws = rng.random((tries, costs.height))
        if budget.power:
            entries = np.searchsorted(chances.cumsum(), draws + np.arange(costs.height), side="right")
            entries = np.clip(entries, costs.starts[:-1], costs.starts[1:] - 1)
            picks, totals = costs.columns[entries], costs.weights[entries].sum(axis=1)
        else:
            picks = draws < chances[1::2]
            totals = picks.sum(axis=1)
        left = budget.limit - totals
        return picks[(left >= 0) & (rng.random(tries) < np.exp(tilt * np.abs(left)))]
