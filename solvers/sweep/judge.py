"""The verdicts of many cells at the price of one.

A flip is cheap, but the popcount layers behind it are not. So each cell only notes their input, and a run of
notes goes through them once, with the bits that differ within the run as unknown. If those bounds do not show
the run to be safe, a shorter run is tried, down to a single cell, whose verdict is exact.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, aligned, padded
from bnnverify.solvers.kernel.simd import lean, load, store
from bnnverify.solvers.kernel.tail import State, Tail, entry_word, propagate, put

SAFE, UNSURE, FAILS = -1, 0, 1  # As the tail's verdicts on the goal of breaking the label.

_ROOM = 256
_LANES = 4  # Words.
_GROWTH = 1.15
_STATUS = np.dtype([("count", np.int64), ("stride", np.float64)])


class Notes(NamedTuple):
    """The first `count` rows of `words` await a verdict. `stride` is the length of run to try next.

    The two rows after the last possible note hold a run's low and high bits.
    """

    words: Array
    status: Array


def new_notes(tail: Tail) -> Notes:
    words = padded(np.zeros((_ROOM + 2, tail.layers["words"][0]), dtype=np.uint64), _LANES)
    return Notes(aligned(words), np.array([(0, 8.0)], dtype=_STATUS))


@lean
def room(notes: Notes) -> int:
    """How many more notes to take before judging. Few, so that a failure ends the walk soon."""
    return min(int(8 * notes.status[0].stride), _ROOM) - notes.status[0].count


@lean
def note(tail: Tail, state: State, notes: Notes) -> None:
    count = np.uint64(notes.status[0].count)
    for index in range(tail.layers[0].words):
        notes.words[count, index] = entry_word(state, index)
    notes.status[0].count += 1


@lean
def _put_run(tail: Tail, state: State, words: Array, start: int, end: int) -> np.uint64:
    width, changed = words.shape[1], NONE
    for at in range(0, width, _LANES):
        low = high = load(words, start * width + at, _LANES)
        for row in range(start + 1, end):
            noted = load(words, row * width + at, _LANES)
            low, high = low & noted, high | noted
        store(words, _ROOM * width + at, low)
        store(words, (_ROOM + 1) * width + at, high)
    for index in range(np.uint64(tail.layers[0].words)):
        changed |= put(state, index, words[_ROOM, index], words[_ROOM + 1, index])
    return changed


@lean
def judge(tail: Tail, state: State, notes: Notes) -> int:
    """SAFE if all noted cells are, or else the verdict of the first run that is not. The notes are dropped."""
    status = notes.status[0]
    start, end = 0, status.count
    status.count = 0
    while start < end:
        run = end - start if end - start < 1.5 * status.stride else int(status.stride + 0.5)
        verdict = propagate(tail, state, _put_run(tail, state, notes.words, start, start + run))
        if verdict == SAFE:
            start += run
            status.stride = min(status.stride * _GROWTH, _ROOM)
        elif verdict == FAILS or run == 1:
            return verdict
        else:
            status.stride = run / 2  # So the next run is shorter.
    return SAFE
