"""The verdicts of many cells at the price of one.

A flip is cheap, but the popcount layers behind it are not. So each cell only records their input, and a run of
such rows goes through them once, with the bits that differ within the run as unknown. If those bounds do not show
the run to be safe, a shorter run is tried, down to a single cell. A small tail takes the cells themselves, a batch
at a time.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.batch import BATCH, holding, new_batch
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, padded
from bnnverify.solvers.kernel.simd import lean, load, lowest_bit, splat, store
from bnnverify.solvers.kernel.tail import Activations, Tail, entry_word, flip, propagate, put, refine, signed_column

SAFE, UNSURE, FAILS = -1, 0, 1  # As the tail's verdicts on the goal of breaking the label.

_LANES = 4  # Words.
ROOM = _LANES * WORD
_GROWTH = 1.15
_STATUS = np.dtype([("count", np.int64), ("stride", np.float64)])


class Pending(NamedTuple):
    """The first `count` rows of `words` await a verdict. `stride` is the length of run to try next.

    The two rows after the last possible cell hold a run's low and high bits. A cell's own high bits lie `highs` rows
    after its low ones, which is 0 unless the tail has gaps. A `doubtful` cell may not occur, so it cannot surely fail.
    """

    words: Array
    highs: int
    doubtful: Array
    status: Array
    batch: Array


def new_pending(tail: Tail) -> Pending:
    highs = ROOM + 2 if len(tail.gaps) else 0
    words = padded(np.zeros((highs + ROOM + 2, tail.layers["words"][0]), dtype=np.uint64), _LANES)
    doubtful, status = np.zeros(_LANES, dtype=np.uint64), np.array([(0, 8.0)], dtype=_STATUS)
    return Pending(aligned(words), highs, aligned(doubtful), aligned(status), new_batch(tail))


@lean
def room(pending: Pending) -> int:
    """How many more cells to defer before deciding. Few, so that a failure ends the walk soon."""
    return min(int(8 * pending.status[0].stride), ROOM) - pending.status[0].count


@lean
def doubt(pending: Pending, row: int, doubtful: bool) -> None:
    pending.doubtful[np.uint64(row >> 6)] |= np.uint64(doubtful) << np.uint64(row & 63)


@lean
def undoubt(pending: Pending) -> None:
    store(pending.doubtful, 0, splat(NONE, _LANES))


@lean
def defer(tail: Tail, state: Activations, pending: Pending) -> None:
    """Record a cell. No input of the tail may be unknown."""
    row = pending.status[0].count
    for index in range(np.uint64(tail.layers[0].words)):
        low, high = entry_word(state, int(np.int64(index)))
        pending.words[np.uint64(row), index] = low
        if pending.highs:
            pending.words[np.uint64(row + pending.highs), index] = high
    pending.status[0].count += 1


@lean
def defer_flips(
    tail: Tail, state: Activations, pending: Pending, flips: Array, code: int, silent: int, count: int
) -> None:
    """Make `silent` flips and defer that cell; then defer one after each further flip, up to `count` flips in all.

    Of a flip, the bits in `code` are twice the input, plus 1 if it rises. The caller must then set `state.bits`, as
    the sums stay in registers.
    """
    width, zero = len(state.sums), splat(np.int16(0), WORD)
    for at in range(0, width, WORD):
        sums, gaps, index = load(state.sums, at, WORD), load(state.spread, 2 * at + WORD, WORD), np.uint64(at >> 6)
        pending.words[np.uint64(pending.highs), index] = sums + gaps >= zero
        pending.words[0, index] = sums >= zero
        for k in range(count):
            flipped, row = flips[np.uint64(k)] & code, max(k + 1 - silent, 0)
            sums += signed_column(tail.columns, (flipped >> 1) * width + at, flipped & 1)
            pending.words[np.uint64(row), index] = sums >= zero
            if pending.highs:
                pending.words[np.uint64(row + pending.highs), index] = sums + gaps >= zero
        store(state.sums, at, sums)
    for k in range(0 if width else count + 1):
        if k:
            flip(tail, state, (flips[k - 1] & code) >> 1)
        if k >= silent:
            defer(tail, state, pending)
    pending.status[0].count = count - silent + 1


@lean
def _doubtful(pending: Pending, row: int) -> np.uint64:
    """The flags from this row to the end of its word."""
    return pending.doubtful[np.uint64(row >> 6)] >> np.uint64(row & 63)


@lean
def _decide_each(tail: Tail, pending: Pending, count: int) -> tuple[int, int]:
    """The verdict, and the first row that may fail."""
    verdict, first = SAFE, count
    for start in range(0, count, BATCH):
        for index in range(np.uint64(tail.layers[0].words)):
            for lane in range(np.uint64(BATCH)):
                pending.batch[index, lane] = pending.words[np.uint64(start) + lane, index]
        failing = holding(tail, pending.batch) & (ONE << np.uint64(min(count - start, BATCH))) - ONE
        if failing:
            verdict, first = UNSURE, min(first, start + lowest_bit(failing))
            if failing & ~_doubtful(pending, start):
                return FAILS, first
    return verdict, first


@lean
def _put_run(tail: Tail, state: Activations, pending: Pending, start: int, end: int) -> np.uint64:
    words, width, changed = pending.words, pending.words.shape[1], NONE
    highs = pending.highs * width
    for at in range(0, width, _LANES):
        low, high = load(words, start * width + at, _LANES), load(words, highs + start * width + at, _LANES)
        for row in range(start + 1, end):
            low &= load(words, row * width + at, _LANES)
            high |= load(words, highs + row * width + at, _LANES)
        store(words, ROOM * width + at, low)
        store(words, (ROOM + 1) * width + at, high)
    for index in range(np.uint64(tail.layers[0].words)):
        changed |= put(state, index, words[ROOM, index], words[ROOM + 1, index])
    return changed


@lean
def _decide_runs(tail: Tail, state: Activations, pending: Pending, start: int, end: int) -> int:
    status, worst = pending.status[0], SAFE
    while start < end:
        run = end - start if end - start < 1.5 * status.stride else int(status.stride + 0.5)
        verdict = propagate(tail, state, _put_run(tail, state, pending, start, start + run))
        if verdict == SAFE:
            start += run
            status.stride = min(status.stride * _GROWTH, ROOM)
        elif verdict == FAILS and not _doubtful(pending, start) & ONE:
            return FAILS
        elif run > 1:
            status.stride = run / 2  # So the next run is shorter.
        else:
            worst = refine(tail, state) if verdict == UNSURE and worst == SAFE else UNSURE
            start += 1
    return worst


@lean
def decide_pending(tail: Tail, state: Activations, pending: Pending) -> int:
    """FAILS if a pending cell surely does, SAFE if all surely are, and else UNSURE. The cells are dropped.

    After a single cell, `state` holds its bits in every layer.
    """
    count, pending.status[0].count = pending.status[0].count, 0
    each = len(pending.batch) > 0 and count > 1
    verdict, start = _decide_each(tail, pending, count) if each else (UNSURE, 0)
    if not each or (verdict != SAFE and not tail.exact):
        verdict = _decide_runs(tail, state, pending, start, count)
    undoubt(pending)
    return verdict
