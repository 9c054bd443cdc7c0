"""Interval bounds on a cell, from the first layer's signs to the goal."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.planes import Hyperplanes, Inputs, clean_word, draw
from bnnverify.solvers.runtime.jit import lean, outlined
from bnnverify.solvers.sweep.downstream import Downstream, bound, set_first, update
from bnnverify.solvers.sweep.pending import UNSURE
from bnnverify.solvers.sweep.window import FirstLayer

# An attempt costs 1 in credit, and earns its worth if it closes the cell. Without credit there is one now and then.
_WORTH, _PATIENCE, _MOST_CREDIT = 1.7, 1 / 32, 16.0


@outlined
def move_to(
    first: FirstLayer, inputs: Inputs, back: Downstream, planes: Hyperplanes, support: Array, variable_of: Array
) -> int:
    """Show the base again where the last support was, or at first everywhere, and `draw` this one."""
    words, fresh = len(planes.low) // len(planes.slots), planes.places[0] < 0
    if fresh or len(planes.slots) > 1:
        for entry in range(len(planes.slots) if fresh else planes.places[0]):
            place = entry if fresh else planes.places[entry + 1]
            for offset in range(words):
                low, high = clean_word(first, inputs, place, offset)
                set_first(back, place * words + offset, low, high)
    return draw(first, inputs, planes, support, variable_of)


@outlined
def verdict_of(back: Downstream, planes: Hyperplanes) -> int:
    """SAFE or FAILS if that holds for all the signs that are unknown, and else UNSURE."""
    words = len(planes.low) // len(planes.slots)
    for entry in range(1, planes.places[0] + 1):
        for word in range(planes.places[entry] * words, (planes.places[entry] + 1) * words):
            set_first(back, word, planes.low[np.uint64(word)], planes.high[np.uint64(word)])
    update(back)
    return bound(back)


@lean
def worth_trying(credit: Array, unknown: int) -> bool:
    """Whether bounds have been paying on cells with so many unknown signs."""
    credit[unknown] += _PATIENCE * (credit[unknown] < 0)
    return bool(credit[unknown] >= 0) or not unknown


@lean
def earn(credit: Array, unknown: int, verdict: int) -> None:
    credit[unknown] = min(max(credit[unknown], 0.0) - 1 + _WORTH * (verdict != UNSURE), _MOST_CREDIT)
