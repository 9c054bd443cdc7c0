"""A tiny circuit's whole truth table, in NumPy. That takes less time than importing numba, or than any set-up."""

import math
from itertools import pairwise

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime.limits import Answer, Limits

NAME = "enumeration"

_MOST = 1 << 16  # Rows times weights.


def tabulate(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region if it is tiny, and else leave it undecided."""
    circuit = problem.residual.circuit
    columns = circuit.rows.columns
    size = len(columns) + circuit.inputs + circuit.gates
    used = np.flatnonzero(np.bincount(columns, minlength=circuit.inputs)[: circuit.inputs])
    if len(used) > _MOST.bit_length() or (count := math.prod((circuit.top[used] + 1).tolist())) * size > _MOST:
        return Answer(NAME)
    budget = circuit.budget
    values = np.tile(budget.center.numerators if budget else np.zeros_like(circuit.top), (count, 1))
    values[:, used] = np.indices((circuit.top[used] + 1).tolist()).reshape(len(used), count).T
    accepted = values[(circuit.evaluate(values) if circuit.bands is None else _highest(circuit, values))[:, -1] > 0]
    if budget:
        accepted = accepted[budget.fits(accepted)]
    return Answer(NAME, problem.point(accepted[0])) if len(accepted) else Answer(NAME, refuted=True)


def _highest(circuit: Circuit, values: Array) -> Array:
    """[N, inputs] → [N, nodes]: an upper bound on every node, whichever way the gates go within their bands."""
    assert circuit.bands is not None
    low = high = values
    for start, end in pairwise(circuit.blocks):
        rows, (possible, sure) = circuit.rows.take(np.arange(start, end)), circuit.bands[:, start:end]
        middle, spread = rows.dot(low + high), rows._replace(weights=np.abs(rows.weights)).dot(high - low)
        low, high = np.hstack([low, middle - spread >= 2 * sure]), np.hstack([high, middle + spread >= 2 * possible])
    return high
