"""Linear inequalities over the unit cube, strict or not, decided in rational arithmetic.

This is the simplex method with bounded variables and Bland's rule. It starts at any point of the cube and takes
a row into its tableau only once that row is violated, so a good guess costs one pass over the rows.

A strict row must hold with a margin. A conflict shows either that no margin will do, or how small it has to be.
There are finitely many conflicts, so the margin shrinks finitely often.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows
from bnnverify.solvers.runtime.limits import Limits

Terms = dict[int, Fraction]


class Decision(NamedTuple):
    """A point that meets all rows, or some rows that no point meets, or neither once time is up."""

    point: Rationals | None = None
    core: Array | None = None


def decide_exactly(rows: Rows, bounds: Rationals, strict: Array, guess: Rationals, limits: Limits) -> Decision:
    """Is there an x in the cube with `row·x ≥ bound` for every row, and `>` for the strict ones?"""
    tableau = None
    taken: list[int] = []
    point = guess
    while not limits.expired():
        sums = Rationals(rows.dot(point.numerators.astype(object)), point.denominator)
        violated = np.flatnonzero(np.where(strict, sums <= bounds, sums < bounds))
        if not len(violated):
            return Decision(point)
        tableau = tableau or _Tableau(guess.fractions())
        taken.append(int(violated[0]))
        tableau.add(rows.take(violated[:1]), bounds.fraction(violated[0]), bool(strict[violated[0]]))
        if conflict := tableau.repair(limits):
            return Decision(core=np.array([taken[index] for index in conflict]))
        point = Rationals.from_fractions(tableau.values[: len(guess)])
    return Decision()


class _Tableau:
    """The variables are the cube's, and then the sum of each row. Only basic ones may be out of bounds."""

    def __init__(self, start: list[Fraction]) -> None:
        self.values = start
        self._width = len(start)
        self._lower = [Fraction(0)] * len(start)
        self._strict: set[int] = set()
        self._margin = Fraction(1, 1 << 20)
        self._basic: dict[int, Terms] = {}

    def add(self, row: Rows, bound: Fraction, strict: bool) -> None:
        terms: Terms = {}
        for column, weight in zip(row.columns.tolist(), row.weights.tolist(), strict=True):
            _accumulate(terms, self._basic.get(column, {column: Fraction(1)}), Fraction(weight))
        if strict:
            self._strict.add(len(self.values))
        self._basic[len(self.values)] = terms
        self._lower.append(bound)
        self.values.append(sum((weight * self.values[column] for column, weight in terms.items()), Fraction(0)))

    def repair(self, limits: Limits) -> list[int]:
        """Pivot until all bounds hold or time is up, or return the rows of a conflict."""
        while not limits.expired():
            leaving = min((variable for variable in self._basic if self._shortfall(variable)), default=None)
            if leaving is None:
                break
            terms, gap = self._basic[leaving], self._shortfall(leaving)
            free = (column for column in sorted(terms) if self._can_move(column, (terms[column] > 0) == (gap > 0)))
            if (entering := next(free, None)) is not None:
                self._pivot(leaving, entering, gap, limits)
                continue
            # The gap falls by `rate` for each unit that the margin does.
            rate = (leaving in self._strict) + sum(abs(terms[column]) for column in self._strict & terms.keys())
            if abs(gap) >= rate * self._margin:
                return [variable - self._width for variable in (leaving, *terms) if variable >= self._width]
            self._margin = (self._margin - abs(gap) / rate) / 2
        return []

    def _floor(self, variable: int) -> Fraction:
        return self._lower[variable] + (self._margin if variable in self._strict else 0)

    def _shortfall(self, variable: int) -> Fraction:
        """What must be added to bring a variable within its bounds."""
        value = self.values[variable]
        if variable < self._width and value > 1:
            return 1 - value
        return max(self._floor(variable) - value, Fraction(0))

    def _can_move(self, variable: int, up: bool) -> bool:
        if up:
            return variable >= self._width or self.values[variable] < 1
        return self.values[variable] > self._floor(variable)

    def _pivot(self, leaving: int, entering: int, gap: Fraction, limits: Limits) -> None:
        """Once time is up this stops halfway, and the tableau is of no more use."""
        terms = self._basic.pop(leaving)
        factor = terms.pop(entering)
        solved = {column: -weight / factor for column, weight in terms.items()} | {leaving: 1 / factor}
        self.values[leaving] += gap
        self.values[entering] += gap / factor
        for variable, other in self._basic.items():
            if (weight := other.pop(entering, None)) and not limits.expired():
                self.values[variable] += weight * gap / factor
                _accumulate(other, solved, weight)
        self._basic[entering] = solved


def _accumulate(total: Terms, terms: Terms, factor: Fraction) -> None:
    for column, weight in terms.items():
        if value := total.pop(column, 0) + factor * weight:
            total[column] = value
