"""One inequality that stands for all the literals chosen so far, and rules out further ones cheaply.

A mean of valid inequalities `v·u ≥ β` is valid, and no point of the cube meets it if `‖v‖₁ < β`. Any weights
will do. Those used here are the best for a ball in place of the cube, which come in closed form from the rows' inner
products, and are close to the best for the cube when rows are long. Only where the ball is nearly missed is the
1-norm worked out, in one pass over a row in float32.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import aligned, padded
from bnnverify.solvers.kernel.simd import absolute, load, splat, store, total
from bnnverify.solvers.real.system import Planes
from bnnverify.solvers.runtime.jit import lean

_ROUNDOFF = 2.0**-24
_MAX_ENTRIES = 1 << 22  # Also keeps every 1-norm below 1.01, which the error bounds assume.
_MAX_ROWS = 1 << 11
_MAX_WIDTH = 1 << 16
_LANES = 32
_FEWEST = 6
_NEAR = 0.55  # For its length, a mean of long rows seldom has less than the root of this of one row's 1-norm.


class Surrogate(NamedTuple):
    """Every point at level k of the search meets `vectors[k]·u ≥ bounds[k]`, exactly as stored.

    The rest only steers. `lengths[k]` is that vector's product with itself, `overlaps[k]` with each row, and
    `products` are those among the rows. `strain[k, j]` grows as a literal of halfspace j nears the impossible.
    With only the `fewest` halfspaces open, trying their literals costs less than ruling them out.
    """

    matrix: Array
    products: Array
    vectors: Array
    bounds: Array
    lengths: Array
    overlaps: Array
    strain: Array
    fewest: int

    @classmethod
    def of(cls, planes: Planes, width: int) -> "Surrogate":
        """It is empty unless the rows overlap enough for it to pay."""
        count = len(planes.starts) - 1
        fits = count <= _MAX_ROWS and width <= _MAX_WIDTH and count * width <= _MAX_ENTRIES
        matrix = np.zeros((0, 0), dtype=np.float32)
        if fits and 8 * len(planes.weights) >= count * width:
            matrix = aligned(padded(planes.rows.to_dense(width).astype(np.float32), _LANES))
        levels = len(matrix) + 1
        vectors = aligned(np.zeros((levels, matrix.shape[1]), dtype=np.float32))
        bounds, lengths = np.zeros((2, levels))
        overlaps, strain = np.zeros((2, levels, len(matrix)), dtype=np.float32)
        return cls(matrix, matrix @ matrix.T, vectors, bounds, lengths, overlaps, strain, _FEWEST * (width > _LANES))


@lean
def _weights(s: Surrogate, level: int, literal: int, demand: float) -> tuple[float, float, float]:
    """The weights of a level's inequality and of a literal, up to a factor, and the squared length of that sum.

    They are the multipliers of the shortest u that meets both. If the literal adds nothing, its weight is not positive.
    """
    at, halfspace = np.uint64(level), np.uint64(literal >> 1)
    bound, length, own = s.bounds[at], s.lengths[at], s.products[halfspace, halfspace]
    overlap = (1 - 2 * (literal & 1)) * s.overlaps[at, halfspace]
    p, q = max(bound * own - demand * overlap, 0.0), demand * length - bound * overlap
    if bound <= 0:
        p, q = 0.0, demand
    return p, q, abs(p * p * length + 2 * p * q * overlap + q * q * own)


@lean
def _mean(s: Surrogate, level: int, p: np.float32, literal: int, q: np.float32, kept: int) -> float:
    """The 1-norm of a sum of a level's vector and a literal's row. The sum is `kept` as that level's, unless 0."""
    width = s.matrix.shape[1]
    old, new, sizes = splat(p, _LANES), splat(-q if literal & 1 else q, _LANES), splat(np.float32(0), _LANES)
    for at in range(0, width, _LANES):
        mean = old * load(s.vectors, level * width + at, _LANES)
        mean += new * load(s.matrix, (literal >> 1) * width + at, _LANES)
        sizes += absolute(mean)
        if kept:
            store(s.vectors, kept * width + at, mean)
    return float(total(sizes))


@lean
def absorb(s: Surrogate, planes: Planes, before: int, level: int, literal: int) -> bool:
    """Make a level's inequality from an earlier one and a literal, unless that adds nothing.

    Rounding moves the new vector by less than 8 roundoffs in the 1-norm, so the bound gives up as many.
    """
    demand = planes.demands[np.uint64(literal)]
    old, new, length = _weights(s, before, literal, demand)
    if not new > 0:
        return False
    share = new / (old + new)
    p, q, given, made = np.float32(1 - share), np.float32(share), np.uint64(before), np.uint64(level)
    _mean(s, before, p, literal, q, level)
    s.bounds[made], s.lengths[made] = p * s.bounds[given] + q * demand - 8 * _ROUNDOFF, length / (old + new) ** 2
    signed = -q if literal & 1 else q
    for row in range(len(s.matrix)):
        s.overlaps[made, row] = p * s.overlaps[given, row] + signed * s.products[np.uint64(literal >> 1), row]
    return True


@lean
def probe(s: Surrogate, planes: Planes, level: int, halfspace: int) -> int:
    """A literal of the halfspace that cannot hold at this level, or -1. Also sets its strain.

    A 1-norm of n terms is computed to within n + 8 roundoffs, and the test allows for twice that.
    """
    at, row, width = np.uint64(level), np.uint64(halfspace), s.matrix.shape[1]
    s.strain[at, row] = 0.0
    for literal in range(2 * halfspace, 2 * halfspace + 2):
        demand = planes.demands[np.uint64(literal)]
        old, new, length = _weights(s, level, literal, demand)
        if new > 0:
            strain = s.strain[at, row] = (old * s.bounds[at] + new * demand) ** 2 * s.products[row, row] / length
            if not strain < _NEAR or width == _LANES:
                share = new / (old + new)
                p, q = np.float32(1 - share), np.float32(share)
                if p * s.bounds[at] + q * demand > _mean(s, level, p, literal, q, 0) + 2 * (width + 8) * _ROUNDOFF:
                    return literal
    return -1
