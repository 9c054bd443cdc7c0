"""The plain sweep, in rationals, on any graph: pick a colour, find its cell, and go on with what lies to either side.

It takes whatever the compiled sweeps cannot hold or could not settle.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from bnnverify.model.patch import Position
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.cells import Cell, Cut, interval
from bnnverify.solvers.sweep.lines import Lines
from bnnverify.solvers.sweep.problem import Failure, SweepProblem


class Expired(Exception):
    """The time ran out before the position was decided."""


class Stretch(NamedTuple):
    """The colours between two cuts, of which None is the axis's end, and the class that takes the label's place."""

    opening: Cut | None
    closing: Cut | None
    rival: int | None = None


def plain_failure(problem: SweepProblem, position: Position, limits: Limits | None) -> Failure | None:
    """How the position fails, or None if it is robust."""
    return failure_of(problem, exact_cells(problem, position, [Stretch(None, None)], limits))


def exact_cells(
    problem: SweepProblem, position: Position, stretches: list[Stretch], limits: Limits | None
) -> Iterator[Stretch]:
    """These stretches cut into cells, in no order."""
    lines, axis, left = Lines(problem, position), problem.axis, list(stretches)
    while left:
        if limits and limits.expired():
            raise Expired
        start, end, _ = left.pop()
        opening, closing, leaders = lines.cell_at(Cell.between(axis, start, end).inside(axis.step))
        if opening and (opening := opening.snapped(axis)).divides(axis) and (start is None or start < opening):
            left.append(Stretch(start, opening))
            start = opening
        if closing and (closing := closing.snapped(axis)).divides(axis) and (end is None or closing < end):
            left.append(Stretch(closing, end))
            end = closing
        yield Stretch(start, end, problem.goal.rival(leaders))


def failure_of(problem: SweepProblem, stretches: Iterable[Stretch]) -> Failure | None:
    """From stretches that do not overlap. The colour lies in the widest that fails, as that makes the best witness."""
    failing = sorted((part for part in stretches if part.rival is not None), key=lambda part: part.opening or ())
    if not failing:
        return None
    joined: list[Stretch] = []
    for part in failing:
        joins = joined and (joined[-1].closing, joined[-1].rival) == (part.opening, part.rival)
        joined.append(part._replace(opening=joined.pop().opening) if joins else part)
    axis = problem.axis
    widest = max((Cell.between(axis, *part[:2]) for part in failing), key=lambda cell: cell.width)
    color: Fraction = widest.inside(axis.step)
    return Failure(color, [interval(Cell.between(axis, *part[:2]), part.rival or 0) for part in joined])
