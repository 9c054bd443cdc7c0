"""The enumeration as an engine. Numba is imported only once a walk begins."""

import math
from collections.abc import Callable
from threading import Event
from typing import NamedTuple
from weakref import WeakKeyDictionary

from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array
from bnnverify.solvers.enumeration.dials import Dials, search_dials
from bnnverify.solvers.enumeration.layers import MAX_BLOCKS, Layers
from bnnverify.solvers.runtime.costs import SLICE, STEP
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, finish, race

NAME = "enumeration"
MAX_MOVES = 1 << 22
THREADS_FROM = 1e6  # Points.
_LAYER_ENTRIES = 1 << 13  # What a layer costs apart from its weights: its memo, and the calls that pack it.
_MAX_PIXELS = 64  # More changed pixels than this make more than 2⁶⁴ points.
_LOOK_CLOSER = 256  # With more variables and no budget, unused ones are not worth building the circuit to find.


class Enumeration(NamedTuple):
    """A walk before its tables are built. `decode` takes the moves on a path to the variables' values."""

    layers: Layers
    dials: Dials
    decode: Callable[[Array], Array]


_plans: WeakKeyDictionary[Problem, Enumeration | None] = WeakKeyDictionary()


def plan(problem: Problem) -> Enumeration | None:
    """None where an enumeration cannot run, or plainly would not end."""
    if problem not in _plans:
        variables, made = problem.variables, None
        budget, top = variables.budget, variables.top
        few = budget.pixels <= _MAX_PIXELS if budget else len(top) <= _LOOK_CLOSER
        if few and not variables.real and top.sum() <= MAX_MOVES and len(problem.residual.circuit.blocks) <= MAX_BLOCKS:
            layers = Layers(problem.residual.circuit, len(variables.rung_of))
            made = Enumeration(layers, *search_dials(layers.first.rows, variables))
        _plans[problem] = made
    return _plans[problem]


def points(problem: Problem) -> float:
    """About how many points an enumeration visits at most; infinite where it cannot run."""
    return made.dials.points if (made := plan(problem)) else math.inf


def table_entries(layers: Layers, dials: Dials) -> int:
    """The size of a walk's tables, which are dense."""
    widths = layers.widths + 64
    columns = len(dials.leaders) + 2 * layers.rungs + len(dials.sizes[0]) + dials.depth
    return int(columns * widths[0] + (widths[1:] @ widths[:-1]) // 2 + len(dials.cost) + _LAYER_ENTRIES * len(widths))


def point_steps(layers: Layers) -> int:
    """The work of one point."""
    widths = layers.widths
    return int(20 + 5 * len(widths) + widths[0] / 50 + (widths[1:] @ widths[:-1]) / 1500)


def enumerate_or_search(problem: Problem, limits: Limits) -> Search | Answer:
    """On one thread it can take turns with other engines."""
    made = plan(problem)
    if made and (limits.threads == 1 or made.dials.points < THREADS_FROM):
        return _searches(problem, made)(0, 1)
    return enumerate_points(problem, limits)


def enumerate_points(problem: Problem, limits: Limits) -> Answer:
    """The search on all threads. It gives up where there is no `plan`."""
    if (made := plan(problem)) is None:
        return Answer(NAME)
    parts = limits.threads if made.dials.points >= THREADS_FROM else 1
    search = _searches(problem, made)
    if parts == 1:
        return finish(search(0, 1), limits, NAME)
    answers = race([search(part, parts) for part in range(parts)], limits, Event(), lambda a: a.point is not None)
    found = next((answer for answer in answers if answer.point is not None), None)
    return found or Answer(NAME, refuted=all(answer.refuted for answer in answers))


def _searches(problem: Problem, made: Enumeration) -> Callable[[int, int], Search]:
    """Build the tables once, and return the search of one part of the tree."""
    from bnnverify.solvers.enumeration.moves import moves_of, tail_of
    from bnnverify.solvers.enumeration.walk import EXHAUSTED, FOUND, new_path, walk

    (layers, dials, decode), budget = made, problem.variables.budget
    moves, tail = moves_of(layers.first, dials, problem.variables), tail_of(layers)
    work = SLICE // 2 // point_steps(layers) + 1

    def search(part: int, parts: int) -> Search:
        path = new_path(dials, moves, tail, part, parts)
        while (status := walk(moves, tail, path, None, work)) != EXHAUSTED:
            if status == FOUND:
                values = decode(path.frames["move"][1 : path.depth[0] + 1])
                if not (budget and budget.power) or budget.fits(values):
                    return Answer(NAME, problem.point(values))
            yield SLICE // 2 * STEP
        return Answer(NAME, refuted=True)

    return search
