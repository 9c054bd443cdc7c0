"""The first layer of a problem as halfspaces over a box: exactly, and as floats for the kernels.

Literal `2j` says that halfspace j holds, and literal `2j + 1` that it does not.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.boolean import without_bands
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.residual import residual
from bnnverify.model.rationals import INT64_ROOM, Array, Rationals, ceil_div, magnitude, multiply
from bnnverify.model.rows import Rows, offsets

IMPOSSIBLE = 2.0  # No row reaches this in the cube.


class Planes(NamedTuple):
    """Literal `2j` implies `a·u ≥ demands[2j]` and literal `2j + 1` implies `-a·u ≥ demands[2j + 1]`.

    Here a is row j, and u is the point with its box scaled to [-1, 1]. The sizes of a row's weights add up to at
    most 1, and no demand exceeds 2 in size. Each float is within four roundoffs of a value for which all this holds.
    """

    starts: Array
    columns: Array
    weights: Array
    demands: Array

    @property
    def rows(self) -> Rows:
        return Rows(self.starts, self.columns, self.weights)

    def shortfalls(self, literals: Array, point: Array) -> Array:
        """About how far a point is from meeting each literal; negative where it does."""
        return self.demands[literals] - (1 - 2 * (literals & 1)) * self.rows.dot(point)[literals >> 1]


@dataclass(frozen=True, eq=False)
class System:
    """Halfspace j holds if row j's sum is at least `thresholds[j]`. Variable v is in `[0, top[v]]`.

    On a `grid` the variables and the thresholds are whole. With `bands`, a halfspace may hold from the first of
    them on, and may fail below the second. So each literal has a bound of its own. Ends that are the other way
    round keep a point out of the band.
    """

    rows: Rows
    thresholds: Rationals
    top: Array
    grid: bool
    bands: tuple[Rationals, Rationals] | None = None

    @cached_property
    def ends(self) -> tuple[Rationals, Rationals]:
        return self.bands or (self.thresholds, self.thresholds)

    @cached_property
    def preferences(self) -> "list[System]":
        """Where a witness had best lie: clear of the bands, or else on the exact side of each, or else anywhere."""
        if not self.bands or (self.bands[1] < self.bands[0]).any():
            return [self]
        return [replace(self, bands=self.bands[::-1]), replace(self, bands=None), self]

    @cached_property
    def planes(self) -> Planes:
        rows = self.rows
        reaches = multiply(rows.weights, self.top[rows.columns])
        if magnitude(reaches) * len(self.top) >= INT64_ROOM:
            reaches = reaches.astype(object)
        most, least = (rows.fold(np.add, end(reaches, 0)).astype(object) for end in (np.maximum, np.minimum))
        sizes = np.maximum(most - least, 1)
        *both, unit = self.ends[0].align(self.ends[1])
        holds, fails = (end.astype(object) for end in both)
        middle, spread = (most + least) * unit, sizes * unit
        wanted = np.stack([2 * holds - middle, middle - 2 * (fails - self.grid)])
        demands = (np.minimum(np.maximum(wanted, -2 * spread), 2 * spread) / spread).astype(np.float64)
        # Floats cannot tell a plane that touches the box from one that cuts it.
        demands[0, holds > most * unit] = demands[1, fails <= least * unit] = IMPOSSIBLE
        weights = (reaches / np.repeat(sizes.astype(reaches.dtype), rows.lengths)).astype(np.float64)
        return Planes(rows.starts, rows.columns.astype(np.int64, copy=False), weights, demands.T.ravel())

    def over(self, variables: Array, others: Rationals) -> "System":
        """The system over some of its variables, with the rest fixed at their entries of `others`."""
        number = np.full(len(self.top), -1)
        number[variables] = np.arange(len(variables))
        kept = number[self.rows.columns] >= 0
        rows, fixed = self.rows.keep(kept), self.rows.keep(~kept).dot(others.numerators.astype(object))
        rows, shift = rows._replace(columns=number[rows.columns]), Rationals(fixed, others.denominator)
        bands = self.bands and (self.bands[0] - shift, self.bands[1] - shift)
        return System(rows, self.thresholds - shift, self.top[variables], self.grid, bands)

    def inequalities(self, literals: Array) -> tuple[Rows, Rationals]:
        """The literals as `row·x ≥ bound`. Off a grid, that of an odd literal is strict."""
        rows, negated = self.rows.take(literals >> 1), literals & 1
        signs = 1 - 2 * negated
        holds, fails = (end[literals >> 1] for end in self.ends)
        bounds = holds * Rationals(1 - negated) + (Rationals(negated * self.grid) - fails * Rationals(negated))
        return rows._replace(weights=rows.weights * np.repeat(signs, rows.lengths)), bounds


def split(problem: Problem) -> tuple[System, Circuit]:
    """The halfspaces of an open problem without rungs, and the circuit that reads their truth values.

    The choice at a later gate's band is a halfspace without weights, which may always go either way.
    """
    variables = problem.variables
    if variables.real:
        circuit, halfspaces = problem.residual
    else:
        relaxed = replace(variables, real=True)
        circuit, halfspaces = residual(problem.graph, relaxed, problem.bounds)
    assert halfspaces
    rows, thresholds, widths = halfspaces
    cuts = [thresholds]
    if widths is not None or circuit.bands is not None:
        circuit = without_bands(circuit)
        choices = (0, circuit.inputs - rows.height)
        widths = np.pad(np.zeros(rows.height) if widths is None else widths, choices, constant_values=np.inf)
        rows = Rows(offsets(np.pad(rows.lengths, choices)), rows.columns, rows.weights)
        free = np.isinf(widths)
        rows = rows.keep(~free[rows.owners]) if rows.lengths[free].any() else rows
        numerators = np.append(thresholds.numerators, np.zeros(choices[1], dtype=np.int64))
        thresholds = Rationals(np.where(free, 0, numerators), thresholds.denominator)
        band = Rationals.from_floats(np.where(free, 1.0, -widths if problem.clear else widths))
        cuts = [thresholds, thresholds - band, thresholds + band]
    if not variables.real:
        rows, divisors = rows.reduced()
        cuts = [Rationals(ceil_div(cut.numerators, multiply(divisors, cut.denominator))) for cut in cuts]
    return System(rows, cuts[0], variables.top, not variables.real, (cuts[1], cuts[2]) if cuts[1:] else None), circuit
