"""One inequality that stands for all the literals chosen so far, and rules out further ones cheaply.

A mean of valid inequalities `v·u ≥ β` is valid, and no point of the cube meets it if `‖v‖₁ < β`. Any weights
will do. Those used here are the best for a ball in place of the cube, which come in closed form and are close to
the best for the cube when rows are long. A test costs two passes over one row, in float32.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.real.system import Planes
from bnnverify.solvers.runtime.jit import lean, reordered

_ROUNDOFF = 2.0**-24
_MAX_ENTRIES = 1 << 22  # Also keeps every 1-norm below 1.01, which the error bounds assume.
_MAX_ROWS = 1 << 11
_MAX_WIDTH = 1 << 16


class Surrogate(NamedTuple):
    """Every point at level k of the search meets `vectors[k]·u ≥ bounds[k]`, exactly as stored.

    `strain[k, j]` is how close to impossible the harder literal of halfspace j is there, from 0 to 1.
    """

    matrix: Array
    squares: Array
    vectors: Array
    bounds: Array
    strain: Array

    @classmethod
    def of(cls, planes: Planes, width: int) -> "Surrogate":
        """It is empty unless the rows overlap enough for it to pay."""
        count = len(planes.starts) - 1
        fits = count <= _MAX_ROWS and width <= _MAX_WIDTH and count * width <= _MAX_ENTRIES
        matrix = np.zeros((0, 0), dtype=np.float32)
        if fits and 8 * len(planes.weights) >= count * width:
            matrix = planes.rows.to_dense(width).astype(np.float32)
        levels = len(matrix) + 1
        return cls(
            matrix,
            np.square(matrix).sum(axis=1, dtype=np.float64),
            np.zeros((levels, matrix.shape[1]), dtype=np.float32),
            np.zeros(levels),
            np.zeros((levels, len(matrix)), dtype=np.float32),
        )


@reordered
def _dot(first: Array, second: Array) -> float:
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return float(total)


@reordered
def _reach(first: Array, p: np.float32, second: Array, q: np.float32) -> float:
    total = np.float32(0)
    for index in range(len(first)):
        total += abs(p * first[index] + q * second[index])
    return float(total)


@lean
def square(surrogate: Surrogate, level: int) -> float:
    """The squared length of a level's vector, which `probe` needs."""
    return _dot(surrogate.vectors[level], surrogate.vectors[level])


@lean
def _share(bound: float, length: float, demand: float, row_length: float, overlap: float) -> float:
    """The weight of a literal in the mean, from the multipliers of the shortest u that meets both."""
    old, new = bound * row_length - demand * overlap, demand * length - bound * overlap
    if bound <= 0:
        return 1.0 if demand > 0 else 0.0
    if not new > 0:
        return 0.0
    return new / (new + max(old, 0.0))


@lean
def absorb(surrogate: Surrogate, planes: Planes, level: int, literal: int) -> bool:
    """Make a level's inequality from the one before and a literal. False if that adds nothing.

    Rounding moves the new vector by less than 8 roundoffs in the 1-norm, so the bound gives up as many.
    """
    before, after, row = surrogate.vectors[level - 1], surrogate.vectors[level], surrogate.matrix[literal >> 1]
    sign, bound, demand = 1 - 2 * (literal & 1), surrogate.bounds[level - 1], planes.demands[literal]
    overlap = sign * _dot(before, row)
    share = _share(bound, square(surrogate, level - 1), demand, surrogate.squares[literal >> 1], overlap)
    p, q = np.float32(1 - share), np.float32(share)
    signed = np.float32(sign * q)
    for index in range(len(row)):
        after[index] = p * before[index] + signed * row[index]
    surrogate.bounds[level] = p * bound + q * demand - 8 * _ROUNDOFF if share else bound
    return share > 0


@lean
def probe(surrogate: Surrogate, planes: Planes, level: int, length: float, halfspace: int) -> int:
    """A literal of the halfspace that cannot hold at this level, or -1. Also sets its strain.

    The reach of n terms is computed to within n + 8 roundoffs, and the test allows for twice that.
    """
    vector, row, bound = surrogate.vectors[level], surrogate.matrix[halfspace], surrogate.bounds[level]
    overlap = _dot(vector, row)
    surrogate.strain[level, halfspace] = 0.0
    for literal in range(2 * halfspace, 2 * halfspace + 2):
        sign, demand = 1 - 2 * (literal & 1), planes.demands[literal]
        share = _share(bound, length, demand, surrogate.squares[halfspace], sign * overlap)
        if share:
            p, q = np.float32(1 - share), np.float32(share)
            reach = _reach(vector, p, row, np.float32(sign * q)) + 2 * (len(row) + 8) * _ROUNDOFF
            if p * bound + q * demand > reach:
                return literal
            surrogate.strain[level, halfspace] = max((p * bound + q * demand) / reach, 0.0)
    return -1
