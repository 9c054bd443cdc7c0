"""The outputs for patterns of signs that have been seen.

Nearby points mostly give the same signs a layer or two in: within one window, some 5% of the second layer's
patterns are distinct. So most passes through the tail end at a look-up.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE
from bnnverify.solvers.kernel.simd import popcount
from bnnverify.solvers.kernel.tail import Activations, Tail, refine, run_layer
from bnnverify.solvers.runtime.jit import lean

_MIX = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 12
_SHIFT = np.uint64(64 - _SLOT_BITS)


class Memo(NamedTuple):
    """A direct-mapped table per layer, each slot holding the outputs and then a whole pattern.

    Empty slots hold the all-clear pattern, whose own slot is 0. So slot 0 never counts.
    """

    slots: Array
    missed: Array  # Per layer: the slot that waits for the outputs of this pass.


def new_memo(tail: Tail) -> Memo:
    words = int(tail.layers["words"].sum()) + len(tail.layers)
    return Memo(np.zeros(words << _SLOT_BITS, dtype=np.uint64), np.zeros(len(tail.layers), dtype=np.int64))


@lean
def _seen(memo: Memo, bits: Array, layer: np.record, index: int) -> bool:
    """Whether the layer's input is in its slot, which it is afterwards."""
    code = NONE
    for word in range(layer.words):
        code = (code ^ bits[layer.bits + word]) * _MIX
    slot = np.int64(code >> _SHIFT)
    at, differs = ((layer.bits + index) << _SLOT_BITS) + slot * (layer.words + 1), NONE
    for word in range(layer.words):
        differs |= memo.slots[at + 1 + word] ^ bits[layer.bits + word]
        memo.slots[at + 1 + word] = bits[layer.bits + word]
    memo.missed[index] = at
    return differs == NONE and slot != 0


@lean
def outputs(tail: Tail, state: Activations, memo: Memo, banded: bool, single: bool) -> np.uint64:
    """The outputs that may be 1 at the point that was `put`. A `single` one that intervals leave open is split on."""
    done, word = len(tail.layers), NONE
    for index in range(len(tail.layers)):
        layer, unknown = tail.layers[index], 0
        for at in range(layer.bits, layer.bits + layer.words * banded):
            unknown += popcount(state.low[at] ^ state.high[at])
        memo.missed[index] = 0
        if not unknown and _seen(memo, state.low, layer, index):
            done, word = index, memo.slots[memo.missed[index]]
            break
        run_layer(tail, state, layer, unknown)
    if done == len(tail.layers):
        word = state.high[len(state.high) - 1]
        if banded and single and word != state.low[len(state.low) - 1] and refine(tail, state) < 0:
            word = NONE
    for index in range(done):
        memo.slots[memo.missed[index]] = word
    return word
