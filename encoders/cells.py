"""The cells into which a quantiser's thresholds cut each variable of a region."""

from dataclasses import dataclass

import numpy as np

from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Array, Rationals, ceil_div
from bnnverify.model.region import Region
from bnnverify.model.rows import offsets, spans


@dataclass(frozen=True, eq=False)
class QuantizerCells:
    """Variable v has the cells `0..top[v]`, each with a point of the region, and no level changes within one.

    Cell k ≥ 1 begins at the first value that reaches `edges[starts[v] + k - 1]`. `first_levels` has the level of
    every input while all variables are in cell 0.
    """

    region: Region
    top: Array
    starts: Array
    edges: Array
    first_levels: Array

    @classmethod
    def of(cls, quantizer: Steps, region: Region) -> "QuantizerCells":
        first_levels = quantizer.levels(quantizer.table, region.point(region.low))
        tables, lowest = quantizer.table[region.inputs], first_levels[region.inputs]
        passed = quantizer.levels(tables, region.high[region.variable_of]) - lowest
        owners = np.repeat(region.variable_of, passed)
        edges = quantizer.thresholds[np.repeat(tables, passed), spans(lowest, passed)]
        if (region.variable_of[1:] <= region.variable_of[:-1]).any():  # Else they are in order already.
            order = np.lexsort((edges, owners))
            owners, edges = owners[order], edges[order]
        # Of the thresholds that the same value is the first to reach, the last one stands for all.
        keys = edges if region.step is None else _steps_to(region, owners, edges)
        last = np.ones(len(edges), dtype=bool)
        last[:-1] = (owners[1:] != owners[:-1]) | (keys[1:] != keys[:-1])
        top = np.bincount(owners[last], minlength=len(region.low))
        return cls(region, top, offsets(top), edges[last], first_levels)

    def base_cells(self) -> Array:
        """The cell of each variable's value in the region's base, or the nearest cell to it."""
        owners = np.repeat(np.arange(len(self.top)), self.top)
        base = self.region.values(self.region.base)
        floats = base.floats[owners]
        reached, ties = self.edges < floats, np.flatnonzero(self.edges == floats)
        if len(ties):  # Rounding is monotone, so only these need the exact values.
            reached[ties] = Rationals.from_floats(self.edges[ties]) <= base[owners[ties]]
        return np.bincount(owners[reached], minlength=len(self.top))

    def first_steps(self) -> Array:
        """On a grid: how many steps up from its variable's low end each cell but the first begins."""
        return _steps_to(self.region, np.repeat(np.arange(len(self.top)), self.top), self.edges)

    def nearest(self, variables: Array, chosen: Array) -> tuple[Rationals, Array]:
        """The value of each of these cells that is nearest to the base, and whether the cell stops just short of it."""
        region, own = self.region, self.base_cells()[variables]
        moved = np.flatnonzero(chosen != own)
        owners, down = variables[moved], (chosen < own)[moved]
        edges = self.edges[self.starts[owners] + chosen[moved] - 1 + down]
        if region.step is None:
            ends = Rationals.from_floats(edges)
        else:
            ends = region.low[owners] + Rationals(_steps_to(region, owners, edges) - down) * region.step[owners]
        return region.values(region.base)[variables].replaced(moved, ends), (chosen < own) & (region.step is None)

    def values(self, chosen: Array) -> Rationals:
        """A value in each chosen cell. Where distance costs, they go as far into their cells as the budget allows."""
        region, budget = self.region, self.region.budget
        if not (budget and budget.power):
            return self._inner_values(chosen)
        base, nearest = region.values(region.base), self.nearest(np.arange(len(chosen)), chosen)[0]
        if region.step is not None or budget.spent(nearest - base) >= budget.limit:
            return nearest
        further = self._inner_values(chosen) - nearest
        while budget.spent(nearest + further - base) > budget.limit:
            further = Rationals(further.numerators, further.denominator * 4)
        return nearest + further

    def _inner_values(self, chosen: Array) -> Rationals:
        """A value in each chosen cell: the base's own if it will do, else a float32 well inside if one is."""
        region = self.region
        later = np.flatnonzero(chosen)
        edges = self.edges[self.starts[later] + chosen[later] - 1]
        base = region.values(region.base)
        keep = (self.base_cells() == chosen) & (region.low <= base) & (base <= region.high)
        if region.step is not None:
            steps = Rationals(_steps_to(region, later, edges))
            values = region.low.replaced(later, region.low[later] + steps * region.step[later])
            distances, units, _ = (base - region.low).align(region.step)
            keep &= distances % units == 0
        else:
            earlier = np.flatnonzero(chosen < self.top)
            starts, ends = region.low.floats.copy(), region.high.floats.copy()
            starts[later], ends[earlier] = edges, self.edges[self.starts[earlier] + chosen[earlier]]
            with np.errstate(over="ignore", invalid="ignore"):
                middles = np.float32(starts / 2 + ends / 2)
            inside = (starts < middles) & (middles < ends)  # Strictly between two roundings is between the values.
            raised = np.flatnonzero((inside | (chosen > 0)) & ~keep)
            values = region.low.replaced(raised, Rationals.from_floats(np.where(inside, middles, starts)[raised]))
        return values.replaced(keep, base[keep])


def _steps_to(region: Region, owners: Array, edges: Array) -> Array:
    """How many steps up from its low end each variable first reaches its edge."""
    assert region.step is not None
    distances, steps, _ = (Rationals.from_floats(edges) - region.low[owners]).align(region.step[owners])
    return ceil_div(distances, steps).astype(np.int64)
