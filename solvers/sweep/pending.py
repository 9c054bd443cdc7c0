"""The verdicts of many cells at the price of one.

A flip is cheap, but the popcount layers behind it are not. So each cell only records their input, and a run of
such rows goes through them once, with the bits that differ within the run as unknown. If those bounds do not set_input
the run to be safe, a shorter run is tried, down to a single cell, whose verdict is exact. A small tail takes
the cells themselves, a batch at a time.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.batch import BATCH, holding, new_batch
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, padded
from bnnverify.solvers.kernel.simd import lean, load, splat, store
from bnnverify.solvers.kernel.tail import Activations, Tail, entry_word, flip, propagate, put, signed_column

SAFE, UNSURE, FAILS = -1, 0, 1  # As the tail's verdicts on the goal of breaking the label.

ROOM = 256
_LANES = 4  # Words.
_GROWTH = 1.15
_STATUS = np.dtype([("count", np.int64), ("stride", np.float64)])


class Pending(NamedTuple):
    """The first `count` rows of `words` await a verdict. `stride` is the length of run to try next.

    The two rows after the last possible cell hold a run's low and high bits.
    """

    words: Array
    status: Array
    batch: Array


def new_pending(tail: Tail) -> Pending:
    words = padded(np.zeros((ROOM + 2, tail.layers["words"][0]), dtype=np.uint64), _LANES)
    return Pending(aligned(words), aligned(np.array([(0, 8.0)], dtype=_STATUS)), new_batch(tail))


@lean
def room(pending: Pending) -> int:
    """How many more cells to defer before deciding. Few, so that a failure ends the walk soon."""
    return min(int(8 * pending.status[0].stride), ROOM) - pending.status[0].count


@lean
def defer(tail: Tail, state: Activations, pending: Pending) -> None:
    count = np.uint64(pending.status[0].count)
    for index in range(tail.layers[0].words):
        pending.words[count, index] = entry_word(state, index)
    pending.status[0].count += 1


@lean
def defer_flips(
    tail: Tail, state: Activations, pending: Pending, flips: Array, code: int, silent: int, count: int
) -> None:
    """Make `silent` flips and defer that cell; then defer one after each further flip, up to `count` flips in all.

    Of a flip, the bits in `code` are twice the input, plus 1 if it rises. The caller must then set `state.bits`, as
    the sums stay in registers.
    """
    width = len(state.sums)
    for at in range(0, width, WORD):
        sums, index = load(state.sums, at, WORD), np.uint64(at >> 6)
        pending.words[0, index] = sums >= splat(np.int16(0), WORD)
        for k in range(count):
            flipped = flips[np.uint64(k)] & code
            sums += signed_column(tail.columns, (flipped >> 1) * width + at, flipped & 1)
            pending.words[np.uint64(max(k + 1 - silent, 0)), index] = sums >= splat(np.int16(0), WORD)
        store(state.sums, at, sums)
    for k in range(0 if width else count + 1):
        if k:
            flip(tail, state, (flips[k - 1] & code) >> 1)
        if k >= silent:
            defer(tail, state, pending)
    pending.status[0].count = count - silent + 1


@lean
def _decide_each(tail: Tail, pending: Pending, count: int) -> int:
    for start in range(0, count, BATCH):
        for index in range(np.uint64(tail.layers[0].words)):
            for lane in range(np.uint64(BATCH)):
                pending.batch[index, lane] = pending.words[np.uint64(start) + lane, index]
        if holding(tail, pending.batch) & (ONE << np.uint64(min(count - start, BATCH))) - ONE:
            return FAILS
    return SAFE


@lean
def _put_run(tail: Tail, state: Activations, words: Array, start: int, end: int) -> np.uint64:
    width, changed = words.shape[1], NONE
    for at in range(0, width, _LANES):
        low = high = load(words, start * width + at, _LANES)
        for row in range(start + 1, end):
            cell = load(words, row * width + at, _LANES)
            low, high = low & cell, high | cell
        store(words, ROOM * width + at, low)
        store(words, (ROOM + 1) * width + at, high)
    for index in range(np.uint64(tail.layers[0].words)):
        changed |= put(state, index, words[ROOM, index], words[ROOM + 1, index])
    return changed


@lean
def decide_pending(tail: Tail, state: Activations, pending: Pending) -> int:
    """SAFE if all pending cells are, or else the verdict of the first run that is not. The cells are dropped.

    After a single cell, `state` holds its bits in every layer.
    """
    status = pending.status[0]
    start, end = 0, status.count
    status.count = 0
    if len(pending.batch) and end > 1:
        return _decide_each(tail, pending, end)
    while start < end:
        run = end - start if end - start < 1.5 * status.stride else int(status.stride + 0.5)
        verdict = propagate(tail, state, _put_run(tail, state, pending.words, start, start + run))
        if verdict == SAFE:
            start += run
            status.stride = min(status.stride * _GROWTH, ROOM)
        elif verdict == FAILS or run == 1:
            return verdict
        else:
            status.stride = run / 2  # So the next run is shorter.
    return SAFE
