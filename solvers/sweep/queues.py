"""A work list of small integers that holds each at most once."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean

# The items are entries 1 to n, and entry 0 has n.
_ENTRY = np.dtype([("item", np.int64), ("queued", np.int64)])


def new_queue(count: int) -> Array:
    """A queue that starts with all of 0 .. count - 1."""
    queue = np.zeros(count + 2, dtype=_ENTRY)
    queue["item"][: count + 1] = np.append(count, np.arange(count))
    queue["queued"] = 1
    return queue


@lean
def capacity(queue: Array) -> int:
    return len(queue) - 2


@lean
def length(queue: Array) -> int:
    return queue[0].item


@lean
def item(queue: Array, index: int) -> int:
    return queue[np.uint64(index + 1)].item


@lean
def push(queue: Array, value: int) -> None:
    """Add a value unless it is there. This has no branch, as none could be predicted."""
    count = length(queue)
    queue[np.uint64(count + 1)].item = value
    queue[0].item = count + 1 - queue[np.uint64(value)].queued
    queue[np.uint64(value)].queued = 1


@lean
def clear(queue: Array) -> None:
    for index in range(length(queue)):
        queue[item(queue, index)].queued = 0
    queue[0].item = 0
