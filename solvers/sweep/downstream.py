"""All that follows the first layer's signs, which may be unknown: a cone if there is one, and the tail."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD
from bnnverify.solvers.kernel.simd import lean, lowest_bit, popcount
from bnnverify.solvers.kernel.tail import (
    MOST_CASES,
    MOST_SPLITS,
    Activations,
    Tail,
    entry_word,
    flip,
    new_activations,
    propagate,
    put,
    refine,
    set_between,
    with_bits,
)
from bnnverify.solvers.runtime.jit import outlined
from bnnverify.solvers.sweep.cone import Cone, ConeState, set_outputs, set_signs, update_cone
from bnnverify.solvers.sweep.pending import (
    FAILS,
    SAFE,
    UNSURE,
    Pending,
    decide_pending,
    defer,
    doubt,
    new_pending,
    room,
)

UNLIMITED = 1 << 62
LOW, HIGH, BOTH = 1, 2, 3  # A *toggle* is four times a sign's bit, plus which of its two words change.


class Downstream(NamedTuple):
    """One thread's. Those of several goals may share a cone's state, if `reconnect` is called on changing over."""

    cone: Cone
    tail: Tail
    cone_state: ConeState
    state: Activations
    pending: Pending
    splits: Array
    credit: Array  # How many more splits `decide_by_cases` may make in all, and how many in one call.


def new_downstream(cone: Cone, cone_state: ConeState, tail: Tail) -> Downstream:
    splits, credit = np.zeros(MOST_SPLITS, dtype=np.int64), np.array([UNLIMITED, MOST_CASES])
    return Downstream(cone, tail, cone_state, new_activations(tail), new_pending(tail), splits, credit)


@lean
def has_cone(back: Downstream) -> bool:
    return len(back.cone_state.outputs) > 0


@lean
def reconnect(back: Downstream) -> None:
    """Give the tail the cone's outputs, which may have changed under another tail."""
    outputs, unknown = back.cone_state.outputs, 0
    for index in range(back.cone.exit, len(outputs)):
        set_between(back.tail, back.state, index - back.cone.exit, outputs[index, 0], outputs[index, 1])
    if not has_cone(back):
        for index in range(len(back.state.unknown)):
            unknown += popcount(back.state.unknown[index])
        back.cone_state.unknown[0] = unknown


@lean
def set_first(back: Downstream, index: int, low: np.uint64, high: np.uint64) -> None:
    """Set a word of the first layer's signs."""
    if has_cone(back):
        set_signs(back.cone, back.cone_state, index, low, high)
    else:
        back.cone_state.unknown[0] += popcount(low ^ high) - popcount(back.state.unknown[index])
        set_between(back.tail, back.state, index, low, high)


@lean
def make_known(back: Downstream) -> None:
    """Clear the unknown signs of a dense first layer."""
    for index in range(len(back.state.bits) if back.cone_state.unknown[0] else 0):
        set_first(back, index, back.state.bits[index], back.state.bits[index])


@lean
def toggle(back: Downstream, code: int) -> None:
    """Flip a sign of the first layer, make it unknown, or make it known again. To do so twice changes nothing."""
    index, shift = np.uint64(code >> 8), np.uint64(code >> 2 & 63)
    if has_cone(back):
        low, high = back.cone_state.signs[index, 0], back.cone_state.signs[index, 1]
    elif code & BOTH == BOTH:
        flip(back.tail, back.state, code >> 2)
        return
    else:
        low, high = back.state.bits[index], back.state.bits[index] | back.state.unknown[index]
    set_first(back, code >> 8, low ^ np.uint64(code & 1) << shift, high ^ np.uint64(code >> 1 & 1) << shift)


@lean
def update(back: Downstream) -> None:
    """Carry the signs that were set as far as the tail's sums."""
    update_cone(back.cone, back.cone_state, back.tail, back.state)


@lean
def bound(back: Downstream) -> int:
    """The verdict by interval bounds, after `update`."""
    changed = NONE
    for index in range(back.tail.layers[0].words):
        low, high = entry_word(back.state, index)
        changed |= put(back.state, index, low, high)
    return propagate(back.tail, back.state, changed)


@lean
def visit(back: Downstream, doubtful: bool, last: bool, worst: int) -> int:
    """Take in the cell that the signs now make. Returns the verdict of all that are decided by that, or else SAFE.

    None stays pending after the `last`. `worst` is the verdict so far. Unless it is SAFE, only a failure matters.
    """
    update(back)
    if not back.cone_state.unknown[0]:
        doubt(back.pending, back.pending.status[0].count, doubtful)
        defer(back.tail, back.state, back.pending)
        if not last and room(back.pending) > 0:
            return SAFE
    return _decide(back, doubtful, worst)


@outlined
def _decide(back: Downstream, doubtful: bool, worst: int) -> int:
    verdict = decide_pending(back.tail, back.state, back.pending)
    if verdict == FAILS or not back.cone_state.unknown[0]:
        return verdict
    own = decide_by_cases(back) if max(verdict, worst) == SAFE else bound(back)
    return max(verdict, min(own, UNSURE) if doubtful else own)


@outlined
def decide_by_cases(back: Downstream) -> int:
    """The verdict by bounds, or SAFE if every case of the unknown neurons is. The state is left as it was.

    It splits on a cone's outputs and not on its signs, as a pool hides most of those. Splits are as in `refine`.
    """
    depth, cases, ending, splits = 0, 0, False, back.splits
    while True:
        update(back)
        if cases and not depth:
            return UNSURE if ending else SAFE
        verdict = bound(back)
        if verdict == UNSURE and not back.cone_state.unknown[0]:
            verdict = refine(back.tail, back.state)
        elif verdict == UNSURE and depth < MOST_SPLITS and cases < back.credit[1] and back.credit[0] > 0:
            splits[depth] = 2 * _first_unknown(back, splits[depth - 1] >> 7 if depth else 0)
            if splits[depth] >> 7 < back.cone.two_valued:
                _force(back, splits[depth], False, False)
                depth, cases, back.credit[0] = depth + 1, cases + 1, back.credit[0] - 1
                continue
        if not depth:
            return verdict
        ending = verdict != SAFE
        while depth and (ending or splits[depth - 1] & 1):
            depth -= 1
            _force(back, splits[depth], False, True)
        if depth:
            splits[depth - 1] += 1
            _force(back, splits[depth - 1], True, True)


@lean
def _words(back: Downstream, index: int) -> tuple[np.uint64, np.uint64]:
    if has_cone(back):
        return back.cone_state.outputs[index, 0], back.cone_state.outputs[index, 1]
    return back.state.bits[index], back.state.bits[index] | back.state.unknown[index]


@lean
def _first_unknown(back: Downstream, index: int) -> int:
    while True:
        low, high = _words(back, index)
        if low != high:
            return index * WORD + lowest_bit(low ^ high)
        index += 1


@lean
def _force(back: Downstream, split: int, low: bool, high: bool) -> None:
    index, mask = split >> 7, ONE << np.uint64(split >> 1 & 63)
    lows, highs = _words(back, index)
    lows, highs = with_bits(lows, mask, low), with_bits(highs, mask, high)
    if has_cone(back):
        set_outputs(back.cone, back.cone_state, back.tail, back.state, index, lows, highs)
    else:
        set_first(back, index, lows, highs)
