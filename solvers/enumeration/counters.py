"""What a walk that counts does with each point."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.batch import BATCH, holding
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import lowest_bit
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.runtime.jit import lean


class Counters(NamedTuple):
    """Weighted counts of points, by each of the `moduli`. A point weighs its parent's weight times its move's ratio.

    A point is counted under each output that may be 1. It waits in a slot until its outputs are known, which for a
    small tail is once the `batch` is full.
    """

    moduli: Array
    ratios: Array  # [moves, moduli], or no rows if all are 1.
    weights: Array  # [depth, moduli]
    counts: Array  # [outputs, budget left, moduli]
    slots: Array  # [BATCH + 1, moduli + 1]: weights and then the budget left. The last slot is for a lone point.
    batch: Array


def new_counters(moduli: Array, ratios: Array, depth: int, counts: Array, batch: Array) -> Counters:
    weights, slots = np.ones((depth, len(moduli)), np.uint64), np.ones((BATCH + 1, len(moduli) + 1), np.uint64)
    return Counters(moduli, ratios, weights, counts, slots, batch)


@lean
def weigh(counters: Counters, slot: int, depth: int, move: int, left: int) -> None:
    """Put the point at `depth`, to which `move` leads, into a slot."""
    lanes = len(counters.moduli)
    counters.slots[slot, lanes] = left
    for lane in range(lanes if len(counters.ratios) else 0):
        if depth:
            product = counters.weights[depth - 1, lane] * counters.ratios[move, lane]
            counters.weights[depth, lane] = product % counters.moduli[lane]
        counters.slots[slot, lane] = counters.weights[depth, lane]


@lean
def count(counters: Counters, slot: int, outputs: np.uint64) -> None:
    lanes = len(counters.moduli)
    left = counters.slots[slot, lanes]
    while outputs:
        for lane in range(lanes):
            counters.counts[np.uint64(lowest_bit(outputs)), left, lane] += counters.slots[slot, lane]
        outputs &= outputs - ONE


@lean
def count_batch(counters: Counters, tail: Tail, filled: int) -> None:
    if filled:
        holding(tail, counters.batch)
    for slot in range(filled):
        count(counters, slot, np.uint64(counters.batch[len(counters.batch) - 1, slot]))
