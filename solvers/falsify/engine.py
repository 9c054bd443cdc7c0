"""The falsifier's two searches, in the order in which they pay."""

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.solvers.falsify.descent import NAME, Descent
from bnnverify.solvers.portfolio.shape import Shape
from bnnverify.solvers.runtime.costs import CALL, STEP
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, bounded, interleaved

_HEAD_START = 0.02  # Nominal seconds for one search before the next joins in.


def falsifier(problem: Problem, limits: Limits) -> Search:
    """The search in slices. It ends only with a point."""
    variables, shape, seed = problem.variables, Shape(problem), limits.options.seed
    shares: list[tuple[Search, float]] = []
    affordable = 2 * shape.circuit.bytes <= limits.memory and shape.circuit.in_time(limits)
    if not (variables.real or variables.budget) and shape.quick and affordable:
        shares.append((_climbing(problem, seed), 1))
        if (answer := (yield from bounded(shares[0][0], _HEAD_START))).decided:
            return answer
    return (yield from interleaved([*shares, (Descent(problem, np.random.default_rng(seed)).search(), 1)]))


def _climbing(problem: Problem, seed: int) -> Search:
    from bnnverify.solvers.falsify.climb import STEPS, climb

    circuit, number = problem.residual.circuit, 0
    while not (nodes := climb(circuit, number, seed << 24))[-1]:
        number += 1
        yield 20 * CALL + STEPS * 3 * STEP * (len(circuit.rows.columns) + 4 * (circuit.inputs + circuit.gates))
    return Answer(NAME, problem.point(nodes[: circuit.inputs]))
