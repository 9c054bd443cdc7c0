"""The verdicts of many cells at the price of one.

A flip is cheap, but the popcount layers behind it are not. So each cell only notes their input, and a run of
notes goes through them once, with the bits that differ within the run as unknown. If those bounds do not show
the run to be safe, a shorter run is tried, down to a single cell, whose verdict is exact.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.kernel.tail import State, Tail, entry_word, propagate, put

SAFE, UNSURE, FAILS = -1, 0, 1  # As the tail's verdicts on the goal of breaking the label.

_ROOM = 256
_GROWTH, _CUTBACK = 1.25, 0.5


class Notes(NamedTuple):
    """`words[1 : count + 1]` await a verdict. `stride` is the length of run to try next."""

    words: Array
    status: Array


def new_notes(tail: Tail) -> Notes:
    status = np.array([(0, 8.0)], dtype=[("count", np.int64), ("stride", np.float64)])
    return Notes(np.empty((_ROOM + 1, tail.layers["words"][0]), dtype=np.uint64), status)


@lean
def note(state: State, notes: Notes) -> bool:
    """Note the present cell, unless it equals the last one noted. Returns whether it is time to judge."""
    status = notes.status[0]
    count, changed = np.uint64(status.count), NONE
    for index in range(notes.words.shape[1]):
        word = entry_word(state, index)
        notes.words[count + np.uint64(1), index] = word
        changed |= word ^ notes.words[count, index]
    status.count += (changed != NONE) | (status.count == 0)
    return status.count >= min(4 * status.stride, _ROOM)


@lean
def judge(tail: Tail, state: State, notes: Notes) -> int:
    """SAFE if all noted cells are, or else the verdict of the first that is not. The notes are dropped."""
    status = notes.status[0]
    start, end = 1, status.count + 1
    status.count = 0
    while start < end:
        runs = np.int64((end - start) / status.stride + 0.5)
        run = (end - start) // max(runs, 1)
        changed = NONE
        for index in range(notes.words.shape[1]):
            low, high = ~NONE, NONE
            for row in range(np.uint64(start), np.uint64(start + run)):
                low &= notes.words[row, index]
                high |= notes.words[row, index]
            changed |= put(state, index, low, high)
        verdict = propagate(tail, state, changed)
        if verdict == SAFE:
            start += run
            status.stride = min(status.stride * _GROWTH, _ROOM)
        elif verdict == FAILS or run == 1:
            return verdict
        else:
            status.stride = max(run * _CUTBACK, 1.0)
    return SAFE
