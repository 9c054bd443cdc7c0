"""Batcher's odd-even merge sort, cut down to what the wanted digits depend on. At most 1.5·n·log²n clauses."""

from collections.abc import Iterator

import numpy as np

from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.unary import Counts
from bnnverify.model.rationals import Array
from bnnverify.model.rows import offsets, spans


def count(clauses: Clauses, literals: Array, counts: Counts) -> Array:
    """Sort the true literals to the front, so that wire j - 1 ends as digit j."""
    wires, wanted = literals.copy(), _wanted(counts)
    for distance, larger, smaller in reversed(list(_stages(counts))):
        ors = clauses.either(wires[larger], wires[larger + distance])
        wires[smaller + distance] = clauses.both(wires[smaller], wires[smaller + distance])
        wires[larger] = ors
    return wires[wanted]


def _wanted(counts: Counts) -> Array:
    return spans(offsets(counts.sizes)[:-1] + counts.low - 1, counts.widths)


def _stages(counts: Counts) -> Iterator[tuple[int, Array, Array]]:
    """From the last stage to the first: its distance, and the comparators whose OR and whose AND are needed.

    A comparator is named by its first wire. Sorted runs of length `run` merge in stages of halving distance.
    Where a size is no power of two, the missing wires would be false and stay at the end, so they are left out.
    """
    places, sizes = spans(np.zeros_like(counts.sizes), counts.sizes), np.repeat(counts.sizes, counts.sizes)
    needed = np.zeros(len(places), dtype=bool)
    needed[_wanted(counts)] = True
    for level in reversed(range(int(counts.sizes.max(initial=1) - 1).bit_length())):
        run = 1 << level
        room = np.where(run < sizes, np.minimum(2 * run - places % (2 * run), sizes - places), 0)
        for distance in (1 << power for power in range(level + 1)):
            firsts = np.flatnonzero((distance < room) & ((places & distance == 0) == (distance == run)))
            larger, smaller = needed[firsts], needed[firsts + distance]
            needed[firsts] = needed[firsts + distance] = larger | smaller
            yield distance, firsts[larger], firsts[smaller]


def size(counts: Counts) -> Array:
    """At least the clauses and variables per count, from the size of the whole network."""
    depth = np.ceil(np.log2(counts.sizes))
    halves = counts.sizes * (depth * (depth - 1) / 2 + 2) - 2
    return np.stack([3 * halves, halves])
