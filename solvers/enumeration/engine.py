"""The enumeration as an engine. Numba is imported only once a walk begins."""

import math
from collections.abc import Callable
from threading import Event

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.solvers.enumeration.count import subtree_sizes
from bnnverify.solvers.enumeration.layers import first_layer, later_layers, layered
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, finish, race

NAME = "enumeration"
_MAX_PIXELS = 64  # More changed pixels than this make more than 2⁶⁴ points.
_LOOK_CLOSER = 256  # With more variables and no budget, unused ones are not worth building the circuit to find.
_MAX_MOVES = 1 << 24
_SLICE = 0.002  # Nominal seconds.
_THREADS_FROM = 1e6  # Points.


def points(problem: Problem) -> float:
    """At most how many points an enumeration visits; infinite where it cannot run."""
    variables = problem.variables
    budget, top = variables.budget, variables.top
    if variables.real or top.sum() > _MAX_MOVES or (budget.pixels > _MAX_PIXELS if budget else len(top) > _LOOK_CLOSER):
        return math.inf
    circuit = problem.residual.circuit
    if not layered(circuit, len(variables.rung_of)):
        return math.inf
    columns = circuit.rows.columns
    used = np.flatnonzero(np.bincount(columns[columns < circuit.inputs]))
    if not budget:
        return math.prod((top[used] + 1.0).tolist())
    used = used[np.argsort(budget.pixel_of[used], kind="stable")]
    return float(subtree_sizes(top[used], budget.pixel_of[used], budget.pixels)[0, -1])


def enumeration(problem: Problem) -> Search:
    """The search on one thread. It gives up where there is no finite number of `points`."""
    if points(problem) == math.inf:
        return Answer(NAME)
    return (yield from _searches(problem)(0, 1))


def enumerate_or_search(problem: Problem, limits: Limits) -> Search | Answer:
    """On one thread it can take turns with other engines."""
    return enumeration(problem) if limits.threads == 1 else enumerate_points(problem, limits)


def enumerate_points(problem: Problem, limits: Limits) -> Answer:
    """The same on all threads."""
    if (count := points(problem)) == math.inf:
        return Answer(NAME)
    parts = limits.threads if count >= _THREADS_FROM else 1
    search = _searches(problem)
    if parts == 1:
        return finish(search(0, 1), limits, NAME)

    answers = race([search(part, parts) for part in range(parts)], limits, Event(), lambda a: a.point is not None)
    found = next((answer for answer in answers if answer.point is not None), None)
    return found or Answer(NAME, refuted=all(answer.refuted for answer in answers))


def _searches(problem: Problem) -> Callable[[int, int], Search]:
    """Build the tables once, and return the search of one part of the tree."""
    from bnnverify.solvers.enumeration.moves import plan
    from bnnverify.solvers.enumeration.walk import FOUND, RUNNING, new_path, walk
    from bnnverify.solvers.kernel.packing import Gates, pack_gates

    circuit, rungs = problem.residual.circuit, len(problem.variables.rung_of)
    moves, decode = plan(first_layer(circuit, rungs), problem.variables)
    gates = []
    for weights, thresholds in later_layers(circuit, rungs):
        needs = thresholds - np.minimum(weights, 0).sum(axis=1)
        gates.append(Gates(weights, needs, needs))
    tail = pack_gates(gates, summed=False)
    cost = 2e-8 + 2e-11 * (len(tail.masks) + len(moves.root))

    def search(part: int, parts: int) -> Search:
        path, work = new_path(moves, tail, part, parts), math.ceil(_SLICE / cost)
        while (status := walk(moves, tail, path, work)) == RUNNING:
            yield _SLICE
        if status == FOUND:
            return Answer(NAME, problem.point(decode(path.frames["move"][1 : path.depth[0] + 1])))
        return Answer(NAME, refuted=True)

    return search
