"""The falsifier's three searches, in the order and proportion in which they pay."""

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.solvers.falsify.descent import NAME, Descent
from bnnverify.solvers.portfolio.shape import Needs, Shape
from bnnverify.solvers.runtime.costs import CALL, SLICE, STEP, WEIGHT
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, bounded, interleaved

_HEAD_START = 0.02  # Nominal seconds for one search before the next joins in.
_ANNEALING_SHARE = 1 / 3
_HEATS = np.geomspace(0.35, 0.05, 16).tolist()
_FIRST_WORK, _MOST_SLICES = 1 << 17, 64  # Per heat.


def falsifier(problem: Problem, limits: Limits) -> Search:
    """The search in slices. It ends only with a point."""
    variables, shape, seed = problem.variables, Shape(problem), limits.options.seed
    weights, has_circuit = shape.weights, not variables.real and 2 * shape.circuit.bytes <= limits.memory
    shares: list[tuple[Search, float]] = []
    if has_circuit and not variables.budget and shape.quick and shape.circuit.in_time(limits):
        shares.append((_climbing(problem, seed), 1))
        if (answer := (yield from bounded(shares[0][0], _HEAD_START))).decided:
            return answer
    descent = Descent(problem, np.random.default_rng(seed))
    shares.append((descent.search(), 1))
    if has_circuit and not (variables.budget and variables.budget.power):
        if (answer := (yield from bounded(shares[-1][0], _HEAD_START + 10 * weights * WEIGHT))).decided:
            return answer
        if shape.circuit.plus(Needs(seconds=2 * weights * WEIGHT)).in_time(limits):
            shares.append((_annealing(problem, descent), _ANNEALING_SHARE))
    return (yield from interleaved(shares))


def _climbing(problem: Problem, seed: int) -> Search:
    from bnnverify.solvers.falsify.climb import STEPS, climb

    circuit, number = problem.residual.circuit, 0
    while not (nodes := climb(circuit, number, seed << 24))[-1]:
        number += 1
        yield 20 * CALL + STEPS * 3 * STEP * (len(circuit.rows.columns) + 4 * (circuit.inputs + circuit.gates))
    return Answer(NAME, problem.point(nodes[: circuit.inputs]))


def _annealing(problem: Problem, descent: Descent) -> Search:
    """Ever longer rounds, each from the best point that the descent has seen by then."""
    from bnnverify.solvers.falsify.anneal import Landscape, Walker, anneal

    circuit = problem.residual.circuit
    land, work = Landscape.of(circuit), _FIRST_WORK
    while True:
        walker = Walker.at(circuit, land, np.rint(descent.best * descent.space.top).astype(np.int64))
        yield len(circuit.rows.columns) * WEIGHT
        for heat in _HEATS:
            for _ in range(max(work // SLICE, 1)):
                if anneal(land, walker, heat, min(work, SLICE), int(descent.rng.integers(1 << 31))):
                    return Answer(NAME, problem.point(walker.values[: circuit.inputs]))
                yield min(work, SLICE) * STEP
        work = min(work * 3 // 2, SLICE * _MOST_SLICES)
