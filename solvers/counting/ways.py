"""How many points a grid has, in Python's integers."""

import math
from collections import Counter

import numpy as np

from bnnverify.encoders.variables import Variables
from bnnverify.model.rationals import Array

MAX_LIMIT = 1024  # Of a budget whose points are counted.


def ways(grid: Variables, chosen: Array | None = None) -> list[int]:
    """For each amount up to the budget, the ways to set some variables, or all, at no more than that cost.

    They must make up whole pixels. A box has a budget of 1 that nothing uses.
    """
    budget, top = grid.budget, grid.top
    chosen = np.arange(len(top)) if chosen is None else chosen
    if budget is None:
        return [math.prod((size + 1) ** count for size, count in Counter(top[chosen].tolist()).items())] * 2
    kinds: Counter[tuple[int, ...]] = Counter()  # A pixel's ways by their cost.
    if budget.power:
        for variable in chosen.tolist():
            costs = budget.costs(np.full(top[variable] + 1, variable), np.arange(top[variable] + 1))
            kinds[tuple(np.bincount(costs[costs <= budget.limit].astype(np.int64)).tolist())] += 1
    else:
        sizes = np.ones(len(top), dtype=object)
        np.multiply.at(sizes, budget.pixel_of[chosen], top[chosen].astype(object) + 1)
        kinds.update((1, size - 1) for size in sizes.tolist() if size > 1)
    total = np.array([1] + [0] * budget.limit, dtype=object)
    for kind, count in kinds.items():
        factor = np.array(kind, dtype=object)
        for bit in range(count.bit_length()):
            factor = np.convolve(factor, factor)[: len(total)] if bit else factor
            total = np.convolve(total, factor)[: len(total)] if count >> bit & 1 else total
    return list(total.cumsum())
