"""Patterns of signs that are known to fail the goal.

Nearby points mostly give the same signs a layer or two in: within one window, some 5% of the second layer's
patterns are distinct. So most passes through the tail end at a look-up.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.kernel.tail import Activations, Tail, run_layer

_MIX = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 12
_SHIFT = np.uint64(64 - _SLOT_BITS)


def new_memo(state: Activations) -> Array:
    """A direct-mapped table per layer, each slot holding a whole pattern."""
    return np.zeros(len(state.low) << _SLOT_BITS, dtype=np.uint64)


@lean
def _seen(memo: Array, bits: Array, first: int, words: int) -> bool:
    """Whether the pattern is in the table, which it is afterwards.

    Empty slots hold the all-clear pattern, whose own slot is 0. So slot 0 never counts.
    """
    code = NONE
    for word in range(words):
        code = (code ^ bits[first + word]) * _MIX
    slot = np.int64(code >> _SHIFT)
    at, differs = (first << _SLOT_BITS) + slot * words, NONE
    for word in range(words):
        differs |= memo[at + word] ^ bits[first + word]
        memo[at + word] = bits[first + word]
    return differs == NONE and slot != 0


@lean
def meets_goal(tail: Tail, state: Activations, memo: Array) -> bool:
    """Judge the point that was `put`. The memo holds only until this first returns true."""
    for index in range(len(tail.layers)):
        layer = tail.layers[index]
        if _seen(memo, state.low, layer.bits, layer.words):
            return False
        run_layer(tail, state, layer, 0)
    return state.low[len(state.low) - 1] != NONE
