"""Which plane splits a cell: one that cuts deep on both sides, and whose sign a pool will pass on."""

import numpy as np

from bnnverify.solvers.cells.planes import ABOVE, BELOW, MERIT, Hyperplanes, swap
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import popcount
from bnnverify.solvers.runtime.jit import lean
from bnnverify.solvers.sweep.downstream import Downstream, has_cone


@lean
def choose(back: Downstream, planes: Hyperplanes, start: int, end: int) -> tuple[int, int]:
    """The best of these planes or -1, and where they start once some that no longer matter are moved to their front.

    The choice does not depend on their order, so that a bookmark leads to the same cell again.
    """
    table, best, most = planes.table, -1, np.float32(-1)
    for plane in range(start, end):
        at = np.uint64(plane)
        score = table[ABOVE, at] * table[BELOW, at] * table[MERIT, at]
        if score < most:
            continue
        if has_cone(back):
            rivals = _rivals(back, planes.bits[at])
            if not rivals:
                swap(planes, start, plane)
                best = plane if best == start else best
                start += 1
                continue
            score /= np.float32(rivals * rivals)
        if score > most or (score == most and planes.bits[at] < planes.bits[best]):
            best, most = plane, score
    return best, start


@lean
def _rivals(back: Downstream, bit: int) -> int:
    """The fewest unknown signs in any undecided pool of this one, or 0 if all its pools are decided."""
    cone, state, fewest = back.cone, back.cone_state, 0
    word, shift = np.uint64(bit >> 6), np.uint64(bit & 63)
    for entry in range(np.uint64(cone.pool_starts[word]), np.uint64(cone.pool_starts[word + ONE])):
        pool, unknown = np.uint64(cone.pools[entry]), 0
        if (state.outputs[pool, 0] ^ state.outputs[pool, 1]) >> shift & ONE:
            for member in range(np.uint64(cone.member_starts[pool]), np.uint64(cone.member_starts[pool + ONE])):
                sign = np.uint64(cone.members[member])
                unknown += popcount((state.signs[sign, 0] ^ state.signs[sign, 1]) & ONE << shift)
            fewest = min(fewest, unknown) if fewest else unknown
    return fewest
