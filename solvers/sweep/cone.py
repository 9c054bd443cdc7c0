"""Convolutions and pools, updated only where a change reaches.

The unit is a word: up to 64 channels at one place. Words of *signs* are pooled into words of *outputs*, and each
changed output bit adds one column to the sums of every word of signs that it is linked to. A layer without a
pool has one of size 1. The last layer's outputs are the tail's inputs. All is in three values, as in the tail.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned
from bnnverify.solvers.kernel.simd import lean, lowest_bit, popcount
from bnnverify.solvers.kernel.tail import (
    Activations,
    Tail,
    add_column,
    fired,
    fired_between,
    new_spread,
    set_unknown,
    set_word,
    spread_column,
)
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
    gaps: Array  # As a tail's, for `floor` made flat.
    two_valued: int  # The words of outputs before this one are, as in `Gates`.


class ConeState(NamedTuple):
    """One thread's state of a cone, with the words that are out of date. Signs and outputs are [words, (low, high)]."""

    signs: Array
    outputs: Array
    sums: Array
    spread: Array
    stale_signs: Array
    stale_outputs: Array
    unknown: Array  # One number: how many outputs are unknown, or in a dense network, how many signs.


def new_cone_state(cone: Cone) -> ConeState:
    signs, outputs = (np.zeros((len(words), 2), dtype=np.uint64) for words in (cone.floor, cone.minimum))
    sums, spread = aligned(cone.floor), aligned(new_spread(cone.floor, cone.gaps))
    unknown = aligned(np.zeros(1, dtype=np.int64))
    return ConeState(signs, outputs, sums, spread, new_queue(len(signs)), new_queue(len(outputs)), unknown)


@lean
def set_signs(cone: Cone, state: ConeState, index: int, low: np.uint64, high: np.uint64) -> None:
    """Set a word of signs. `update_cone` carries the change on."""
    at = np.uint64(index)
    if state.signs[at, 0] ^ low | state.signs[at, 1] ^ high:
        state.signs[at, 0], state.signs[at, 1] = low, high
        for entry in range(np.uint64(cone.pool_starts[at]), np.uint64(cone.pool_starts[at + ONE])):
            push(state.stale_outputs, cone.pools[entry])


@lean
def update_cone(cone: Cone, state: ConeState, tail: Tail, activations: Activations) -> None:
    """Bring all up to date, a layer at a time, so that flips that cancel go no further."""
    while length(state.stale_outputs) | length(state.stale_signs):
        for entry in range(length(state.stale_outputs)):
            index = np.uint64(item(state.stale_outputs, entry))
            low, high, minimum = NONE, NONE, cone.minimum[index]
            for member in range(np.uint64(cone.member_starts[index]), np.uint64(cone.member_starts[index + ONE])):
                low |= state.signs[np.uint64(cone.members[member]), 0] ^ minimum
                high |= state.signs[np.uint64(cone.members[member]), 1] ^ minimum
            set_outputs(cone, state, tail, activations, item(state.stale_outputs, entry), low ^ minimum, high ^ minimum)
        clear(state.stale_outputs)
        for entry in range(length(state.stale_signs)):
            word = item(state.stale_signs, entry)
            if word < cone.first_words:
                continue
            if state.unknown[0] | len(cone.gaps):
                low, high = fired_between(state.sums, state.spread, word * WORD)
            else:
                low = high = fired(state.sums, word * WORD)
            set_signs(cone, state, word, low, high)
        clear(state.stale_signs)


@lean
def set_outputs(
    cone: Cone, state: ConeState, tail: Tail, activations: Activations, index: int, low: np.uint64, high: np.uint64
) -> None:
    """Set a word of outputs, and bring it into the sums that read it."""
    at = np.uint64(index)
    flipped, was_unknown = state.outputs[at, 0] ^ low, state.outputs[at, 0] ^ state.outputs[at, 1]
    doubted = was_unknown ^ low ^ high
    if not flipped | doubted:
        return
    state.outputs[at, 0], state.outputs[at, 1] = low, high
    if doubted:
        state.unknown[0] += popcount(low ^ high) - popcount(was_unknown)
    if index >= cone.exit:
        set_word(tail, activations, index - cone.exit, low)
        if doubted:
            set_unknown(tail, activations, index - cone.exit, low ^ high)
        return
    links, start, end = cone.links, np.uint64(cone.link_starts[at]), np.uint64(cone.link_starts[at + ONE])
    while flipped:
        bit = lowest_bit(flipped)
        flipped &= flipped - ONE
        rising = low >> np.uint64(bit) & ONE != NONE
        for link in range(start, end):
            add_column(state.sums, links[link, 0] * WORD, cone.columns, (links[link, 1] + bit) * WORD, rising)
    while doubted:
        bit = lowest_bit(doubted)
        doubted &= doubted - ONE
        unknown = was_unknown >> np.uint64(bit) & ONE == NONE
        for link in range(start, end):
            spread_column(state.spread, links[link, 0] * WORD, cone.columns, (links[link, 1] + bit) * WORD, unknown)
    for link in range(start, end):
        push(state.stale_signs, links[link, 0])
