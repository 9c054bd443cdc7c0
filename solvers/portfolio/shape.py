"""What the choice of engines goes by. Nothing here builds the residual circuit, except `is_clausal`."""

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.linear import Sparse, filter_count
from bnnverify.model.nodes import Steps

WEIGHT_BYTES = 64  # The peak, per weight left, while the residual circuit is built.
WEIGHT_SECONDS = 3e-8  # The time for that.

_THIN = 40  # Weights per gate.
_QUICK = 1 << 16  # Weights left.
_FEW_BITS = 22
_FEW_SIGNS = 200
_FEW_REALS, _FEW_GRIDS = 6, 4  # Variables.
_FINE = 15  # Steps.


def weights_left(problem: Problem) -> int:
    """About how many weights the neurons have that the bounds leave open."""
    total = 0
    for step, signs in zip(problem.steps, problem.signs, strict=True):
        open_neurons = len(signs) - int(np.count_nonzero(signs))
        total += open_neurons * step.weights.nonzeros // filter_count(step.weights.linear)
    return total


def is_quick(problem: Problem, weights: int) -> bool:
    """Whether the residual circuit costs less to build than a few steps of the falsifier on the whole network."""
    return weights <= _QUICK or all(isinstance(layer.linear, Sparse) for layer in problem.network.layers)


def is_thin(circuit: Circuit) -> bool:
    """Whether gates read few nodes. Their reasons are then short, which is when learnt clauses are of use."""
    return len(circuit.rows.columns) <= _THIN * circuit.gates


def is_small_cube(problem: Problem) -> bool:
    """Whether there are only a few variables, each real or nearly so, as in one colour. Bisection decides those."""
    variables = problem.variables
    if variables.real:
        return len(variables.top) <= _FEW_REALS
    few = len(variables.top) <= _FEW_GRIDS and not variables.budget
    return few and has_levels(problem) and variables.top.max() >= _FINE


def has_few_points(problem: Problem) -> bool:
    """Whether a complete engine will be through before a falsifier could pay for its set-up."""
    variables = problem.variables
    if variables.real:
        return False
    bits, budget = np.log2(variables.top + 1.0), variables.budget
    if budget:
        return budget.pixels * np.logaddexp2.reduce(np.bincount(budget.pixel_of, bits)) <= _FEW_BITS
    return bits.sum() <= _FEW_BITS


def has_few_halfspaces(problem: Problem) -> bool:
    """Whether branching on the first layer's open signs mostly ends sooner than a turn of the falsifier."""
    return (problem.variables.real or has_levels(problem)) and int((problem.signs[0] == 0).sum()) <= _FEW_SIGNS


def has_levels(problem: Problem) -> bool:
    """Whether the variables are grids over a real first layer, so that linear programs describe them well."""
    variables = problem.variables
    return not isinstance(problem.network.front, Steps) and variables.top.max(initial=1) > 1


def point_seconds(circuit: Circuit) -> float:
    """About what enumeration spends on one point. Its tables are dense."""
    return 4e-8 + 3e-13 * circuit.gates**2


def is_clausal(problem: Problem) -> bool:
    """Whether the network is in effect a formula: most of it is open, and all of that is ORs and ANDs of bits.

    The little that bounds leave of a trained network may be so too, but that is not worth a child process.
    """
    circuit = problem.residual.circuit
    if circuit.budget or circuit.top.max(initial=1) > 1 or 2 * circuit.gates < sum(map(len, problem.signs)):
        return False
    rows = circuit.rows
    totals = rows.fold(np.add, np.abs(rows.weights))
    needs = circuit.thresholds + (totals - rows.fold(np.add, rows.weights)) // 2
    return bool(((needs <= 1) | (needs >= totals)).all())
