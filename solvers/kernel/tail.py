"""The tail of a network, from one layer's sign bits to a goal's verdict, kept up to date as bits flip.

The first layer keeps its sums: a flip adds one column, and one comparison packs 64 signs into a word. Deeper
layers are XOR and popcount, and stop as soon as a layer's bits are what they were the time before.

Those layers compute in three values, as a pair of words: `low` has the bits that are surely set, `high` those
that may be. So one pass can also decide a whole set of inputs, by interval bounds.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, whole_words
from bnnverify.solvers.kernel.simd import convert, lean, load, lowest_bit, popcount, splat, store

NARROW = 16  # Neurons in a block, in a layer with planes.

# A popcount layer reads `words` words from `bits` on, and the next layer's words follow those. It has blocks of
# neurons, one to a lane. From `masks` on, each block has its negative weights as [word][lane], and then the
# members of each plane likewise. From `numbers` on, it has `Gates.sure`, `Gates.possible` and each plane's
# factors. With no planes, all weights are ±1 and a block is a whole word.
LAYER = np.dtype([(name, np.int64) for name in ("words", "outputs", "planes", "bits", "masks", "numbers")])


class Tail(NamedTuple):
    """Tables that threads may share. A first layer too wide for int16 has no columns, and is in `layers`.

    Unless `exact`, some weights were rounded to fit int64, and a verdict may be 0 even for a single input.
    """

    columns: Array  # int8 [inputs, sums]
    floor: Array  # int16 [sums]: the sums when all bits are clear.
    layers: Array
    masks: Array
    numbers: Array
    exact: bool


class Activations(NamedTuple):
    """One thread's view of a tail. `low` and `high` hold the input of each popcount layer, and then the verdict."""

    bits: Array
    sums: Array  # Less their thresholds, so that a neuron fires from 0 on.
    low: Array
    high: Array


def new_activations(tail: Tail) -> Activations:
    """The state in which all input bits are clear."""
    words = int(tail.layers["words"].sum()) + 1
    # No input has a low above its high, so the first pass finds every layer changed.
    low, high = np.full(words, ONE), np.full(words, NONE)
    bits = np.zeros(whole_words(len(tail.columns)), dtype=np.uint64)
    return Activations(*map(aligned, (bits, tail.floor, low, high)))


@lean
def signed_column(columns: Array, start: int, rising: bool) -> Array:
    """What a flip adds to 64 sums, as a vector."""
    return splat(np.int16(2 * rising - 1), WORD) * convert(load(columns, start, WORD), np.int16)


@lean
def add_column(sums: Array, at: int, columns: Array, start: int, rising: bool) -> None:
    """Add 64 weights to as many sums, or subtract them."""
    store(sums, at, load(sums, at, WORD) + signed_column(columns, start, rising))


@lean
def fired(sums: Array, at: int) -> np.uint64:
    """The signs of 64 sums."""
    return load(sums, at, WORD) >= splat(np.int16(0), WORD)


@lean
def flip(tail: Tail, state: Activations, bit: int) -> None:
    """Flip one input."""
    mask = ONE << np.uint64(bit & 63)
    word = state.bits[bit >> 6] ^ mask
    state.bits[bit >> 6] = word
    for at in range(0, len(state.sums), WORD):
        add_column(state.sums, at, tail.columns, bit * len(state.sums) + at, word & mask != NONE)


@lean
def set_word(tail: Tail, state: Activations, index: int, word: np.uint64) -> None:
    """Set 64 inputs, at the cost of one flip for each that changes. Bits past the last input must be clear."""
    changed = state.bits[index] ^ word
    while changed:
        flip(tail, state, index * WORD + lowest_bit(changed))
        changed &= changed - ONE


@lean
def entry_word(state: Activations, index: int) -> np.uint64:
    """A word of the first popcount layer's input."""
    return fired(state.sums, index * WORD) if len(state.sums) else state.bits[index]


@lean
def put(state: Activations, index: int, low: np.uint64, high: np.uint64) -> np.uint64:
    """Write a word of a popcount layer's input. The result is 0 if that changed nothing."""
    changed = (state.low[index] ^ low) | (state.high[index] ^ high)
    state.low[index], state.high[index] = low, high
    return changed


@lean
def propagate(tail: Tail, state: Activations, changed: np.uint64) -> int:
    """The verdict on all inputs between the words that were `put`: +1, -1, or 0 if the bounds leave it open."""
    for index in range(len(tail.layers)):
        if not changed:
            break
        layer = tail.layers[index]
        unknown = 0
        for word in range(layer.bits, layer.bits + layer.words):
            unknown += popcount(state.low[word] ^ state.high[word])
        changed = run_layer(tail, state, layer, unknown)
    last = len(state.low) - 1
    return int(np.int64(state.low[last] + state.high[last])) - 1


@lean
def run_layer(tail: Tail, state: Activations, layer: np.record, unknown: int) -> np.uint64:
    """Compute a layer that has this many unknown inputs. The result is 0 if its output did not change."""
    return _planed(tail, state, layer, unknown) if layer.planes else _full(tail, state, layer, unknown)


@lean
def _full(tail: Tail, state: Activations, layer: np.record, unknown: int) -> np.uint64:
    changed = NONE
    for block in range((layer.outputs + WORD - 1) >> 6):
        agreeing = splat(0, WORD)
        for word in range(layer.words):
            low, high = state.low[layer.bits + word], state.high[layer.bits + word]
            negative = load(tail.masks, layer.masks + (block * layer.words + word) * WORD, WORD)
            agreeing += popcount((negative ^ splat(low, WORD)) & splat(~(low ^ high), WORD))
        need = load(tail.numbers, layer.numbers + block * 2 * WORD, WORD)
        most = agreeing + splat(unknown, WORD)
        changed |= put(state, layer.bits + layer.words + block, agreeing >= need, most >= need)
    return changed


@lean
def _planed(tail: Tail, state: Activations, layer: np.record, unknown: int) -> np.uint64:
    changed, low, high = NONE, NONE, NONE
    for first in range(0, layer.outputs, NARROW):
        sure, possible = _planed_block(tail, state, layer, first, unknown)
        low |= sure << np.uint64(first & 63)
        high |= possible << np.uint64(first & 63)
        if first & 63 == WORD - NARROW or first + NARROW >= layer.outputs:
            changed |= put(state, layer.bits + layer.words + (first >> 6), low, high)
            low, high = NONE, NONE
    return changed


@lean
def _planed_block(
    tail: Tail, state: Activations, layer: np.record, first: int, unknown: int
) -> tuple[np.uint64, np.uint64]:
    """Which neurons of the block from `first` on surely fire, and which may."""
    negative = layer.masks + first * layer.words * (1 + layer.planes)
    numbers = layer.numbers + first * (2 + layer.planes)
    least, slack = splat(0, NARROW), splat(0, NARROW)
    for plane in range(layer.planes):
        agreeing, undecided = splat(0, NARROW), splat(0, NARROW)
        for word in range(layer.words):
            low, high = state.low[layer.bits + word], state.high[layer.bits + word]
            members = load(tail.masks, negative + ((1 + plane) * layer.words + word) * NARROW, NARROW)
            if unknown:
                unsure = members & splat(low ^ high, NARROW)
                undecided += popcount(unsure)
                members ^= unsure
            agreeing += popcount((load(tail.masks, negative + word * NARROW, NARROW) ^ splat(low, NARROW)) & members)
        factors = load(tail.numbers, numbers + (2 + plane) * NARROW, NARROW)
        least += factors * agreeing
        slack += factors * undecided
    return least >= load(tail.numbers, numbers, NARROW), least + slack >= load(tail.numbers, numbers + NARROW, NARROW)
