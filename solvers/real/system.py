"""The first layer of a problem as halfspaces over a box: exactly, and as floats for the kernels.

Literal `2j` says that halfspace j holds, and literal `2j + 1` that it does not.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.residual import residual
from bnnverify.model.rationals import INT64_ROOM, Array, Rationals, ceil_div, magnitude, multiply
from bnnverify.model.rows import Rows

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

    On a `grid` the variables and the thresholds are whole.
    """

    rows: Rows
    thresholds: Rationals
    top: Array
    grid: bool

    @cached_property
    def planes(self) -> Planes:
        rows = self.rows
        reaches = multiply(rows.weights, self.top[rows.columns])
        if magnitude(reaches) * len(self.top) >= INT64_ROOM:
            reaches = reaches.astype(object)
        most, least = (rows.fold(np.add, end(reaches, 0)).astype(object) for end in (np.maximum, np.minimum))
        sizes = np.maximum(most - least, 1)
        unit, holds = self.thresholds.denominator, self.thresholds.numerators.astype(object)
        middle, spread = (most + least) * unit, sizes * unit
        wanted = np.stack([2 * holds - middle, middle - 2 * (holds - self.grid)])
        demands = (np.minimum(np.maximum(wanted, -2 * spread), 2 * spread) / spread).astype(np.float64)
        # Floats cannot tell a plane that touches the box from one that cuts it.
        demands[0, holds > most * unit] = demands[1, holds <= least * unit] = IMPOSSIBLE
        weights = (reaches / np.repeat(sizes.astype(reaches.dtype), rows.lengths)).astype(np.float64)
        return Planes(rows.starts, rows.columns.astype(np.int64, copy=False), weights, demands.T.ravel())

    def over(self, variables: Array, others: Rationals) -> "System":
        """The system over some of its variables, with the rest fixed at their entries of `others`."""
        number = np.full(len(self.top), -1)
        number[variables] = np.arange(len(variables))
        kept = number[self.rows.columns] >= 0
        rows, fixed = self.rows.keep(kept), self.rows.keep(~kept).dot(others.numerators.astype(object))
        thresholds = self.thresholds - Rationals(fixed, others.denominator)
        return System(rows._replace(columns=number[rows.columns]), thresholds, self.top[variables], self.grid)

    def inequalities(self, literals: Array) -> tuple[Rows, Rationals]:
        """The literals as `row·x ≥ bound`. Off a grid, that of an odd literal is strict."""
        rows, negated = self.rows.take(literals >> 1), literals & 1
        signs = 1 - 2 * negated
        bounds = self.thresholds[literals >> 1] * Rationals(signs) + Rationals(negated * self.grid)
        return rows._replace(weights=rows.weights * np.repeat(signs, rows.lengths)), bounds


def split(problem: Problem) -> tuple[System, Circuit]:
    """The halfspaces of an open problem without rungs, and the circuit that reads their truth values."""
    variables = problem.variables
    if variables.real:
        circuit, halfspaces = problem.residual
    else:
        relaxed = replace(variables, real=True)
        circuit, halfspaces = residual(problem.graph, relaxed, problem.bounds)
    assert halfspaces
    rows, thresholds, _ = halfspaces
    if not variables.real:
        rows, divisors = rows.reduced()
        thresholds = Rationals(ceil_div(thresholds.numerators, multiply(divisors, thresholds.denominator)))
    return System(rows, thresholds, variables.top, not variables.real), circuit
