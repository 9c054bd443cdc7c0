"""The tail of a network, from one layer's sign bits to a goal's verdict, kept up to date as bits flip.

The first layer keeps its sums: a flip adds one column, and one comparison packs 64 signs into a word. Deeper
layers are XOR and popcount, and stop as soon as a layer's bits are what they were the time before.

All layers compute in three values, as a pair of words: `low` has the bits that are surely set, `high` those
that may be. So one pass can also decide a whole set of inputs, by interval bounds, and a neuron may have a band of
sums in which either sign is allowed.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, whole_words
from bnnverify.solvers.kernel.simd import convert, lean, load, lowest_bit, popcount, splat, store
from bnnverify.solvers.runtime.jit import outlined

NARROW = 16  # Neurons in a block, in a layer with planes.
MOST_SPLITS = 64  # Nested ones.
MOST_CASES = 1 << 10  # Of one question, after which it stays open.
NO_GAPS = np.zeros(0, dtype=np.int16)

# A popcount layer reads `words` words from `bits` on, and the next layer's words follow those. It has blocks of
# neurons, one to a lane. From `masks` on, each block has its negative weights as [word][lane], and then the
# members of each plane likewise. From `numbers` on, it has `Gates.sure`, `Gates.possible` and each plane's
# factors. With no planes, all weights are ±1 and a block is a whole word. Unless `banded`, `possible` is `sure`.
LAYER = np.dtype([(name, np.int64) for name in ("words", "outputs", "planes", "bits", "masks", "numbers", "banded")])


class Tail(NamedTuple):
    """Tables that threads may share. A first layer too wide for int16 has no columns, and is in `layers`.

    Unless `exact`, some neuron has a band, or weights rounded to fit int64, and a verdict may be 0 for a single input.
    """

    columns: Array  # int8 [inputs, sums]
    floor: Array  # int16 [sums]: the sums when all bits are clear.
    layers: Array
    masks: Array
    numbers: Array
    exact: bool
    gaps: Array = NO_GAPS  # int16 [sums]: how far below 0 a sum may still fire its neuron. Empty if none may.
    two_valued: bool = True  # As in `Gates`, for all layers.


class Activations(NamedTuple):
    """One thread's view of a tail. `low` and `high` hold the input of each popcount layer, and then the verdict."""

    bits: Array  # The inputs that are surely set,
    unknown: Array  # and those that may be either.
    sums: Array  # Over `bits` and less their thresholds, so that a neuron fires from 0 on.
    spread: Array
    low: Array
    high: Array
    splits: Array


def new_activations(tail: Tail) -> Activations:
    """The state in which all input bits are clear."""
    words = int(tail.layers["words"].sum()) + 1
    # No input has a low above its high, so the first pass finds every layer changed.
    low, high = np.full(words, ONE), np.full(words, NONE)
    bits = np.zeros(whole_words(len(tail.columns)), dtype=np.uint64)
    spread, splits = new_spread(tail.floor, tail.gaps), np.zeros(MOST_SPLITS, dtype=np.int64)
    return Activations(*map(aligned, (bits, bits, tail.floor, spread, low, high, splits)))


def new_spread(floor: Array, gaps: Array) -> Array:
    """[words, 2, 64]: the least and the most that unknown inputs add to each sum. The most includes its gap."""
    spread = np.zeros((floor.size // WORD, 2, WORD), dtype=np.int16)
    if len(gaps):
        spread[:, 1] = gaps.reshape(-1, WORD)
    return spread


@lean
def signed_column(columns: Array, start: int, rising: bool) -> Array:
    """What a flip adds to 64 sums, as a vector."""
    return splat(np.int16(2 * rising - 1), WORD) * convert(load(columns, start, WORD), np.int16)


@lean
def add_column(sums: Array, at: int, columns: Array, start: int, rising: bool) -> None:
    """Add 64 weights to as many sums, or subtract them."""
    store(sums, at, load(sums, at, WORD) + signed_column(columns, start, rising))


@lean
def spread_column(spread: Array, at: int, columns: Array, start: int, unknown: bool) -> None:
    """An input with these 64 weights has become unknown, or is so no longer."""
    weights, sign = convert(load(columns, start, WORD), np.int16), splat(np.int16(2 * unknown - 1), WORD)
    negative = weights & weights >> splat(np.int16(15), WORD)
    store(spread, 2 * at, load(spread, 2 * at, WORD) + sign * negative)
    store(spread, 2 * at + WORD, load(spread, 2 * at + WORD, WORD) + sign * (weights - negative))


@lean
def fired_between(sums: Array, spread: Array, at: int) -> tuple[np.uint64, np.uint64]:
    """Which of 64 neurons surely fire, and which may."""
    middle, zero = load(sums, at, WORD), splat(np.int16(0), WORD)
    return middle + load(spread, 2 * at, WORD) >= zero, middle + load(spread, 2 * at + WORD, WORD) >= zero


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
def set_between(tail: Tail, state: Activations, index: int, low: np.uint64, high: np.uint64) -> None:
    """`set_word` in three values."""
    set_word(tail, state, index, low)
    set_unknown(tail, state, index, low ^ high)


@lean
def set_unknown(tail: Tail, state: Activations, index: int, word: np.uint64) -> None:
    """Say which of 64 inputs, all clear in `bits`, may be set."""
    changed, state.unknown[index] = state.unknown[index] ^ word, word
    while changed:
        bit = lowest_bit(changed)
        changed &= changed - ONE
        start, unknown = (index * WORD + bit) * len(state.sums), word >> np.uint64(bit) & ONE != NONE
        for at in range(0, len(state.sums), WORD):
            spread_column(state.spread, at, tail.columns, start + at, unknown)


@lean
def entry_word(state: Activations, index: int) -> tuple[np.uint64, np.uint64]:
    """The low and the high word of the first popcount layer's input."""
    if len(state.sums):
        return fired_between(state.sums, state.spread, index * WORD)
    return state.bits[index], state.bits[index] | state.unknown[index]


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
        changed = run_layer(tail, state, tail.layers[index], _unknown_inputs(state, tail.layers[index]))
    return _verdict(state)


@lean
def _unknown_inputs(state: Activations, layer: np.record) -> int:
    unknown = 0
    for word in range(layer.bits, layer.bits + layer.words):
        unknown += popcount(state.low[word] ^ state.high[word])
    return unknown


@lean
def _verdict(state: Activations) -> int:
    last = len(state.low) - 1
    return int(np.int64(state.low[last] + state.high[last])) - 1


@outlined
def refine(tail: Tail, state: Activations) -> int:
    """After `propagate` gave 0: split on the unknown neurons, earliest first, and leave the state as it was.

    The result is -1 if that is the verdict of every case, and 0 if one has another or there are too many.
    A split is twice its bit, plus 1 once it has gone on from the clear case to the set one.
    """
    if not tail.two_valued:
        return 0
    depth, cases, verdict, word = 0, 0, 0, 0
    while True:
        if verdict == 0:
            while state.low[word] == state.high[word]:
                word += 1
        cases += 1
        stuck = verdict > 0 or (verdict == 0 and (word == len(state.low) - 1 or depth == MOST_SPLITS))
        ending = stuck or cases >= MOST_CASES
        if verdict == 0 and not ending:
            state.splits[depth] = 2 * (word * WORD + lowest_bit(state.low[word] ^ state.high[word]))
            _force(state, state.splits[depth], False, False)
            depth += 1
        else:
            while depth and (ending or state.splits[depth - 1] & 1):
                depth -= 1
                _force(state, state.splits[depth], False, True)
            if depth:
                state.splits[depth - 1] += 1
                _force(state, state.splits[depth - 1], True, True)
        word = state.splits[depth - 1] >> 7 if depth else 0
        for index in range(len(tail.layers)):
            layer = tail.layers[index]
            if layer.bits + layer.words > word:
                run_layer(tail, state, layer, _unknown_inputs(state, layer))
        if not depth:
            return 0 if ending else -1
        verdict = _verdict(state)


@lean
def _force(state: Activations, split: int, low: bool, high: bool) -> None:
    index, mask = split >> 7, ONE << np.uint64(split >> 1 & 63)
    put(state, index, with_bits(state.low[index], mask, low), with_bits(state.high[index], mask, high))


@lean
def with_bits(word: np.uint64, mask: np.uint64, value: bool) -> np.uint64:
    return word | mask if value else word & ~mask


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
        low = agreeing >= need
        if layer.banded:
            need = load(tail.numbers, layer.numbers + (block * 2 + 1) * WORD, WORD)
        changed |= put(state, layer.bits + layer.words + block, low, agreeing + splat(unknown, WORD) >= need)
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
