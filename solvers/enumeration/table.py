"""A tiny circuit's whole truth table, in NumPy. That takes less time than importing numba, or than any set-up."""

import math

import numpy as np

from bnnverify.encoders.boolean import without_bands
from bnnverify.encoders.problem import Problem
from bnnverify.solvers.runtime.limits import Answer, Limits

NAME = "enumeration"

_MOST = 1 << 16  # Rows times weights.


def tabulate(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region if it is tiny, and else leave it undecided."""
    circuit, inputs = without_bands(problem.residual.circuit), len(problem.variables.top)
    columns = circuit.rows.columns
    size = len(columns) + circuit.inputs + circuit.gates
    used = np.flatnonzero(np.bincount(columns, minlength=circuit.inputs)[: circuit.inputs])
    if len(used) > _MOST.bit_length() or (count := math.prod((circuit.top[used] + 1).tolist())) * size > _MOST:
        return Answer(NAME)
    budget = circuit.budget
    values = np.zeros((count, circuit.inputs), dtype=np.int64)
    values[:, :inputs] = budget.center.numerators if budget else 0
    values[:, used] = np.indices((circuit.top[used] + 1).tolist()).reshape(len(used), count).T
    accepted = values[circuit.evaluate(values)[:, -1] > 0, :inputs]
    if budget:
        accepted = accepted[budget.fits(accepted)]
    return Answer(NAME, problem.point(accepted[0])) if len(accepted) else Answer(NAME, refuted=True)
