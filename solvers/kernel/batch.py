"""A small tail on many inputs at once, with one input to a lane where `tail.py` has one neuron to a lane.

It reads the same tables. Nothing branches on the data, which on a small tail gains more than bounds on runs do.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import WORD, aligned
from bnnverify.solvers.kernel.simd import lean, load, popcount, splat, store
from bnnverify.solvers.kernel.tail import NARROW, Tail

BATCH = 32
_MOST_MASKS = 256


def new_batch(tail: Tail) -> Array:
    """[word][input]: each popcount layer's input, and then the verdict. It is empty if the tail does not suit."""
    suits = not (len(tail.gaps) or tail.layers["banded"][:-1].any()) and tail.masks.size <= _MOST_MASKS
    return aligned(np.zeros((int(tail.layers["words"].sum()) + 1 if suits else 0, BATCH), dtype=np.int64))


@lean
def holding(tail: Tail, batch: Array) -> np.uint64:
    """A bit for each input in the first rows of `batch`, set where the verdict is +1, or unless `exact`, may be."""
    for index in range(len(tail.layers)):
        layer = tail.layers[index]
        for first in range(0, layer.outputs, WORD):
            word = splat(0, BATCH)
            for neuron in range(first, min(first + WORD, layer.outputs)):
                word |= _shortfall(tail, batch, layer, neuron) >> splat(63, BATCH) & splat(1 << (neuron & 63), BATCH)
            store(batch, (layer.bits + layer.words + (first >> 6)) * BATCH, word)
    return load(batch, (len(batch) - 1) * BATCH, BATCH) > splat(0, BATCH)


@lean
def _shortfall(tail: Tail, batch: Array, layer: np.record, neuron: int) -> Array:
    """A vector that is negative where the neuron may fire."""
    lanes = NARROW if layer.planes else WORD
    lane = neuron & (lanes - 1)
    negative = layer.masks + (neuron - lane) * layer.words * (1 + layer.planes) + lane
    numbers = layer.numbers + (neuron - lane) * (2 + layer.planes) + lane
    short = splat(tail.numbers[np.uint64(numbers + lanes)] - 1, BATCH)
    for word in range(layer.words):
        agreeing = load(batch, (layer.bits + word) * BATCH, BATCH) ^ _mask(tail, negative + word * lanes)
        if not layer.planes:
            short -= popcount(agreeing)
        for plane in range(layer.planes):
            members = _mask(tail, negative + ((1 + plane) * layer.words + word) * NARROW)
            short -= popcount(agreeing & members) * splat(
                tail.numbers[np.uint64(numbers + (2 + plane) * NARROW)], BATCH
            )
    return short


@lean
def _mask(tail: Tail, index: int) -> Array:
    return splat(np.int64(tail.masks[np.uint64(index)]), BATCH)
