"""The totalizer (Bailleux and Boufkhad, CP 2003): a balanced tree of unary counts. At most about n² clauses."""

import numpy as np

from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.unary import Counts, triangle
from bnnverify.model.rationals import Array
from bnnverify.model.rows import spans


def count(clauses: Clauses, literals: Array, counts: Counts) -> Array:
    """One level of all the trees, after the levels below it. A single literal is its own count."""
    inner = counts.sizes > 1
    if not inner.any():
        return literals
    nodes = counts.take(inner)
    halves = _halves(nodes)
    below = count(clauses, literals[np.repeat(inner, counts.sizes)], halves)
    node, value = nodes.digits()
    digits = clauses.fresh(len(value))

    # i on the left and j - i on the right make j. At most i and at most j - 1 - i do not.
    for sign, total, shift in ((1, value, 0), (-1, value - 1, 1)):
        least = np.maximum(total - halves.sizes[2 * node + 1], 0)
        ways = np.minimum(total, halves.sizes[2 * node]) - least + 1
        digit, share = np.repeat(np.arange(len(value)), ways), spans(least, ways)
        left = halves.at_least(below, 2 * node[digit], share + shift)
        right = halves.at_least(below, 2 * node[digit] + 1, total[digit] - share + shift)
        clauses.add(-sign * left, -sign * right, sign * digits[digit])

    result = np.empty(counts.widths.sum(), dtype=np.int64)
    merged = np.repeat(inner, counts.widths)
    result[merged], result[~merged] = digits, literals[np.repeat(~inner, counts.sizes)]
    return result


def _halves(nodes: Counts) -> Counts:
    sizes = np.stack([nodes.sizes // 2, (nodes.sizes + 1) // 2], axis=1).ravel()
    return nodes.take(np.arange(len(sizes)) // 2).part(sizes)


def size(counts: Counts) -> Array:
    """Clauses and variables per count. The nodes of one level have at most two sizes, which differ by one."""
    total = np.zeros((2, len(counts.sizes)))
    for level in range(int(counts.sizes.max(initial=1) - 1).bit_length()):
        small, larger = counts.sizes >> level, counts.sizes % (1 << level)
        for sizes, copies in ((small, (1 << level) - larger), (small + 1, larger)):
            node = counts.part(sizes)
            pairs = sum(_pairs(sizes, node.high - shift) - _pairs(sizes, node.low - 1 - shift) for shift in (0, 1))
            total += np.stack([pairs, node.widths]) * copies * (sizes > 1)
    return total


def _pairs(sizes: Array, most: Array) -> Array:
    """The pairs of values of a node's halves that add up to at most `most`, which is at most its size."""
    return triangle(most + 1) - triangle(most - sizes // 2) - triangle(most - (sizes + 1) // 2)
