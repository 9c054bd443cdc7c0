"""Convolutions and pools, updated only where a change reaches.

The unit is a word: up to 64 channels at one place. Words of *signs* are pooled into words of *outputs*, and each
changed output bit adds one column to the sums of every word of signs that it is linked to. A layer without a
pool has one of size 1. The last layer's outputs are the tail's inputs.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned
from bnnverify.solvers.kernel.simd import lean, lowest_bit
from bnnverify.solvers.kernel.tail import Activations, Tail, add_column, fired, set_word
from bnnverify.solvers.sweep.queues import clear, item, length, new_queue, push


class Cone(NamedTuple):
    """Three lists of lists, each as `starts` and entries. A dense network has no outputs: its signs feed the tail."""

    pool_starts: Array  # Per word of signs, the words of outputs that pool it.
    pools: Array
    member_starts: Array  # Per word of outputs, the words of signs that it pools.
    members: Array
    link_starts: Array  # Per word of outputs, (word of signs, index of its first column).
    links: Array
    minimum: Array  # Per word of outputs, the channels that are an AND and not an OR.
    columns: Array  # int8 [columns, 64]
    floor: Array  # int16 [words of signs, 64]: the sums, less their thresholds, when all outputs are clear.
    first_words: int  # The words of signs that the window sets.
    exit: int  # The first word of outputs that the tail reads.


class ConeState(NamedTuple):
    """One thread's state of a cone, with the words that are out of date."""

    signs: Array
    outputs: Array
    sums: Array
    stale_signs: Array
    stale_outputs: Array


def new_cone_state(cone: Cone) -> ConeState:
    signs, outputs = (np.zeros(len(words), dtype=np.uint64) for words in (cone.floor, cone.minimum))
    return ConeState(signs, outputs, aligned(cone.floor), new_queue(len(signs)), new_queue(len(outputs)))


@lean
def set_signs(cone: Cone, cone_state: ConeState, index: int, word: np.uint64) -> None:
    """Set a word of signs. `update_cone` carries the change on."""
    if cone_state.signs[index] != word:
        cone_state.signs[index] = word
        for entry in range(cone.pool_starts[index], cone.pool_starts[index + 1]):
            push(cone_state.stale_outputs, cone.pools[entry])


@lean
def update_cone(cone: Cone, cone_state: ConeState, tail: Tail, state: Activations) -> None:
    """Bring all up to date, a layer at a time, so that flips that cancel go no further."""
    while length(cone_state.stale_outputs):
        for entry in range(length(cone_state.stale_outputs)):
            index = item(cone_state.stale_outputs, entry)
            word = NONE
            for member in range(cone.member_starts[index], cone.member_starts[index + 1]):
                word |= cone_state.signs[np.uint64(cone.members[member])] ^ cone.minimum[index]
            word ^= cone.minimum[index]
            if index >= cone.exit:
                set_word(tail, state, index - cone.exit, word)
            elif word != cone_state.outputs[index]:
                _spread(cone, cone_state, index, word)
            cone_state.outputs[index] = word
        clear(cone_state.stale_outputs)
        for entry in range(length(cone_state.stale_signs)):
            index = item(cone_state.stale_signs, entry)
            if index >= cone.first_words:
                set_signs(cone, cone_state, index, fired(cone_state.sums, index * WORD))
        clear(cone_state.stale_signs)


@lean
def _spread(cone: Cone, cone_state: ConeState, index: int, word: np.uint64) -> None:
    changed = word ^ cone_state.outputs[index]
    start, end = np.uint64(cone.link_starts[index]), np.uint64(cone.link_starts[index + 1])
    while changed:
        bit = lowest_bit(changed)
        changed &= changed - ONE
        rising = word >> np.uint64(bit) & ONE != NONE
        for link in range(start, end):
            add_column(
                cone_state.sums, cone.links[link, 0] * WORD, cone.columns, (cone.links[link, 1] + bit) * WORD, rising
            )
    for link in range(start, end):
        push(cone_state.stale_signs, cone.links[link, 0])
