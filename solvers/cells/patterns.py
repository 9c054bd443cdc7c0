"""A cell's last few planes as sets of bits: which sides each side implies, and all patterns that this allows.

That takes no arithmetic, and allows few patterns that no point has. It only ever proves a cell safe.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.bounds import earn, verdict_of, worth_trying
from bnnverify.solvers.cells.cell import Cells, implied
from bnnverify.solvers.cells.planes import Hyperplanes, set_sign
from bnnverify.solvers.kernel.bits import NONE, ONE
from bnnverify.solvers.kernel.simd import lowest_bit, popcount
from bnnverify.solvers.runtime.jit import lean
from bnnverify.solvers.sweep.downstream import Downstream
from bnnverify.solvers.sweep.pending import SAFE, UNSURE

MOST_PLANES = 32
_MOST_PATTERNS = 1 << 14
_HALF, _LOWER = np.uint64(32), np.uint64(2**32 - 1)


class Patterns(NamedTuple):
    """A *pattern* is a set of sides. Bit k says that plane k's neuron fires, and bit 32 + k that it does not."""

    implies: Array  # Per side, a pattern.
    stack: Array
    credit: Array  # By the number of unknown signs.


def new_patterns() -> Patterns:
    return Patterns(
        np.zeros(64, dtype=np.uint64), np.zeros(MOST_PLANES + 2, dtype=np.uint64), np.zeros(MOST_PLANES + 1)
    )


@lean
def all_safe(
    back: Downstream, cells: Cells, depth: int, planes: Hyperplanes, start: int, end: int, patterns: Patterns
) -> tuple[bool, int]:
    """Whether bounds close every pattern of these planes, and how many were tried. Their signs are left unknown."""
    implies, stack, listed = patterns.implies, patterns.stack, (ONE << np.uint64(end - start)) - ONE
    for plane in range(end - start):
        on_firing, on_resting = implied(cells, depth, planes.table, start + plane, start, end)
        implies[plane], implies[32 + plane] = (
            on_firing | ONE << np.uint64(plane),
            on_resting | ONE << np.uint64(32 + plane),
        )
    stack[0], height, shown, tried = NONE, 1, NONE, 0
    while height and tried < _MOST_PATTERNS:
        pattern, verdict = stack[np.uint64(height - 1)], UNSURE
        unknown = listed & ~(pattern | pattern >> _HALF)
        tried += 1
        if pattern & pattern >> _HALF:
            verdict = SAFE
        elif worth_trying(patterns.credit, popcount(unknown)):
            shown = _show(planes, start, shown, pattern)
            verdict = verdict_of(back, planes)
            earn(patterns.credit, popcount(unknown), verdict)
        if verdict == SAFE:
            height -= 1
        elif verdict == UNSURE and unknown:
            best = _best(implies, unknown)
            stack[height - 1], stack[height] = pattern | implies[best], pattern | implies[best + _HALF]
            height += 1
        else:
            break
    _show(planes, start, shown, NONE)
    return not height, tried


@lean
def _show(planes: Hyperplanes, start: int, shown: np.uint64, pattern: np.uint64) -> np.uint64:
    changed = shown ^ pattern
    changed = (changed | changed >> _HALF) & _LOWER
    while changed:
        plane = lowest_bit(changed)
        changed &= changed - ONE
        sides = pattern >> np.uint64(plane)
        set_sign(planes, start + plane, sides & ONE != NONE, sides >> _HALF & ONE == NONE)
    return pattern


@lean
def _best(implies: Array, unknown: np.uint64) -> np.uint64:
    """The plane that decides most others on both its sides."""
    best, left, sides = 0, unknown, unknown | unknown << _HALF
    while left:
        plane = np.uint64(lowest_bit(left))
        left &= left - ONE
        best = max(
            best, popcount(implies[plane] & sides) * popcount(implies[plane + _HALF] & sides) << 5 | np.int64(plane)
        )
    return np.uint64(best & 31)
