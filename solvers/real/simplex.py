"""Can some literals hold together? A dual simplex in floats, and a rigorous check of its certificates.

There are few rows and many bounded variables, so the ratio test takes long steps: one pivot may carry hundreds of
variables to their other bound. Nothing here is trusted but `_refutes`, which reads only the original rows.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.real.system import Planes
from bnnverify.solvers.runtime.jit import kernel

RUNNING, FEASIBLE, REFUTED, UNSURE = range(4)
TOLERANCE = 1e-11  # A smaller violation is left to exact arithmetic.
_SMALLEST_PIVOT = 1e-12
_ROWS, _PIVOTS, _STUCK, _WORK = range(4)


class Program(NamedTuple):
    """Variables `0..n - 1` are the point's, in [-1, 1]. Variable `n + r` is the sum of `literals[r]`'s row.

    Row r of `table` gives variable `basic[r]` in terms of the variables `nonbasic`, each of which is at the bound
    that its entry of `costs` prefers. After `REFUTED`, `multipliers` has the certificate.
    """

    literals: Array
    counts: Array
    table: Array
    basic: Array
    nonbasic: Array
    costs: Array
    lower: Array
    values: Array
    multipliers: Array
    candidates: Array
    ratios: Array
    combined: Array

    @staticmethod
    def fits(rows: int, width: int, memory: int) -> bool:
        """Whether a table of this size takes at most half the memory."""
        return 16 * rows * width <= memory

    @classmethod
    def allocate(cls, rows: int, width: int) -> "Program":
        def indices(size: int) -> Array:
            return np.zeros(size, dtype=np.int64)

        return cls(
            indices(rows),
            indices(4),
            np.empty((rows, width)),
            indices(rows),
            indices(width),
            np.zeros(width),
            np.zeros(width + rows),
            np.zeros(width + rows),
            np.zeros(rows),
            indices(width),
            np.zeros(width),
            np.zeros(width),
        )

    def point(self) -> Array:
        """Where the pivots have got to, in the cube [-1, 1]."""
        return np.clip(np.nan_to_num(self.values[: len(self.costs)]), -1, 1)

    def core(self) -> Array:
        """After `REFUTED`: the literals of the certificate, in the order in which they were posed."""
        count = self.counts[_ROWS]
        return self.literals[:count][self.multipliers[:count] > 0]

    def skip(self) -> None:
        """After `REFUTED`: drop the bound that could not be met, so that `solve` goes on to other conflicts."""
        row = self.counts[_STUCK]
        self.table[row] = 0
        self.values[self.basic[row]] = self.lower[self.basic[row]]


@kernel
def load(program: Program, planes: Planes, count: int, margin: float) -> None:
    """Pose the first `count` literals, each with `margin` to spare. The start is the corner that suits most."""
    width = len(program.costs)
    costs, values = program.costs, program.values
    program.counts[_ROWS], program.counts[_PIVOTS] = count, 0
    program.counts[_WORK] = (count // 4 + 4) * width
    for column in range(width):
        costs[column] = (column * 0.6180339887 % 1.0 - 0.49) * 1e-3 / width  # Breaks the ties of ±1 weights.
        program.nonbasic[column] = column
        program.lower[column] = -1.0
    for row in range(count):
        literal = program.literals[row]
        sign, pull = 1 - 2 * (literal & 1), max(planes.demands[literal], 0.0)
        for column in range(width):
            program.table[row, column] = 0.0
        for entry in range(planes.starts[literal >> 1], planes.starts[(literal >> 1) + 1]):
            program.table[row, planes.columns[entry]] = sign * planes.weights[entry]
            costs[planes.columns[entry]] -= sign * planes.weights[entry] * pull
        program.basic[row] = width + row
        program.counts[_WORK] += 2 * (planes.starts[(literal >> 1) + 1] - planes.starts[literal >> 1])
        program.lower[width + row] = planes.demands[literal] + margin
    for column in range(width):
        values[column] = 1.0 if costs[column] < 0 else -1.0
    for row in range(count):
        literal, total = program.literals[row], 0.0
        for entry in range(planes.starts[literal >> 1], planes.starts[(literal >> 1) + 1]):
            total += planes.weights[entry] * values[planes.columns[entry]]
        values[width + row] = (1 - 2 * (literal & 1)) * total


@kernel
def solve(program: Program, planes: Planes, work: int) -> int:
    """Pivot until `effort` has grown by `work`. Call again after `RUNNING`."""
    count, end = program.counts[_ROWS], effort(program) + work
    while effort(program) < end:
        row, gap = _most_violated(program)
        if row < 0:
            return FEASIBLE
        column = _long_step(program, row, gap)
        if column < 0:
            program.counts[_STUCK] = row
            return REFUTED if _refutes(program, planes, row, gap) else UNSURE
        program.counts[_PIVOTS] += 1
        if program.counts[_PIVOTS] > 50 + 20 * count:
            return UNSURE
        _pivot(program, row, column, gap > 0)
        program.counts[_WORK] += 20 + 3 * len(program.costs)
    return RUNNING


@lean
def effort(program: Program) -> int:
    """The work since the start of `load`, in units of about a nanosecond."""
    return program.counts[_WORK]


@lean
def _most_violated(program: Program) -> tuple[int, float]:
    """The row whose variable is furthest out of bounds, or -1, and what must be added to that variable."""
    worst, gap = -1, TOLERANCE
    for row in range(program.counts[_ROWS]):
        variable = program.basic[row]
        short = program.lower[variable] - program.values[variable]
        if short > abs(gap):
            worst, gap = row, short
        elif variable < len(program.costs) and program.values[variable] - 1 > abs(gap):
            worst, gap = row, 1 - program.values[variable]
    return worst, gap


@lean
def _long_step(program: Program, row: int, gap: float) -> int:
    """The column to enter, or -1 if all together cannot close the gap. Cheaper columns go to their other bound.

    This is a weighted median of the cost ratios, found by repeated partition in linear time.
    """
    width, entries = len(program.costs), program.table[row]
    candidates, ratios = program.candidates, program.ratios
    end = 0
    for column in range(width):
        variable = program.nonbasic[column]
        raised = variable < width and program.values[variable] > 0
        candidates[end] = column
        end += (entries[column] if raised == (gap < 0) else -entries[column]) > _SMALLEST_PIVOT
    for index in range(end):
        ratios[candidates[index]] = abs(program.costs[candidates[index]] / entries[candidates[index]])
    start, left, entering = 0, abs(gap), -1
    while start < end:
        middle = (start + end) // 2
        chosen = candidates[middle]
        candidates[middle] = candidates[end - 1]
        cheaper, capacity = start, 0.0
        for index in range(start, end - 1):
            column = candidates[index]
            if ratios[column] < ratios[chosen]:
                candidates[index], candidates[cheaper] = candidates[cheaper], column
                cheaper += 1
                capacity += _capacity(program, row, column)
        candidates[end - 1], candidates[cheaper] = candidates[cheaper], chosen
        if capacity >= left:
            end, entering = cheaper, chosen
        elif capacity + _capacity(program, row, chosen) >= left - TOLERANCE / 2:
            start, end, entering = cheaper, cheaper, chosen
        else:
            start, left = cheaper + 1, left - capacity - _capacity(program, row, chosen)
    for index in range(start if entering >= 0 else 0):
        _move(program, candidates[index], -2 * program.values[program.nonbasic[candidates[index]]])
    return entering


@lean
def _capacity(program: Program, row: int, column: int) -> float:
    return 2 * abs(program.table[row, column]) if program.nonbasic[column] < len(program.costs) else np.inf


@lean
def _move(program: Program, column: int, step: float) -> None:
    program.values[program.nonbasic[column]] += step
    program.counts[_WORK] += 10 + 2 * program.counts[_ROWS]
    for row in range(program.counts[_ROWS]):
        program.values[program.basic[row]] += step * program.table[row, column]


@lean
def _pivot(program: Program, row: int, column: int, to_lower: bool) -> None:
    table, leaving = program.table, program.basic[row]
    bound, factor = program.lower[leaving] if to_lower else 1.0, 1 / table[row, column]
    _move(program, column, (bound - program.values[leaving]) * factor)
    program.values[leaving] = bound
    program.basic[row], program.nonbasic[column] = program.nonbasic[column], leaving
    solved = table[row]
    solved[column] = -1.0
    for index in range(len(solved)):
        solved[index] *= -factor
    for other in range(program.counts[_ROWS] + 1):
        target = table[other] if other < program.counts[_ROWS] else program.costs
        weight = target[column]
        if other != row and weight != 0:
            program.counts[_WORK] += 5 + len(solved) // 4
            target[column] = 0.0
            for index in range(len(solved)):
                target[index] += weight * solved[index]


@lean
def _refutes(program: Program, planes: Planes, row: int, gap: float) -> bool:
    """Farkas: for any λ ≥ 0, the literals imply `(Σ λ·a)·u ≥ Σ λ·demand`, whose left is at most `‖Σ λ·a‖₁`.

    With k rows of n columns, each side is computed to within `2 × (k + n + 5)` roundoffs of `Σ λ`, since rows
    and demands are at most 1 and 2 in size. The margin is twice their sum, which also covers underflow.
    """
    count, width = program.counts[_ROWS], len(program.costs)
    multipliers, combined = program.multipliers, program.combined
    for index in range(count):
        multipliers[index] = 1.0 if program.basic[row] == width + index else 0.0
    for column in range(width):
        combined[column] = 0.0
        weight = -program.table[row, column] if gap > 0 else program.table[row, column]
        if program.nonbasic[column] >= width and weight > _SMALLEST_PIVOT:
            multipliers[program.nonbasic[column] - width] = weight
    total, demanded, reach = 0.0, 0.0, 0.0
    for index in range(count):
        literal = program.literals[index]
        if multipliers[index] > 0:
            total += multipliers[index]
            demanded += multipliers[index] * planes.demands[literal]
            factor = (1 - 2 * (literal & 1)) * multipliers[index]
            for entry in range(planes.starts[literal >> 1], planes.starts[(literal >> 1) + 1]):
                combined[planes.columns[entry]] += factor * planes.weights[entry]
    for column in range(width):
        reach += abs(combined[column])
    return reach + total * (count + width + 5) * 2.0**-50 < demanded < np.inf
