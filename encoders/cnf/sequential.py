"""The sequential counter (Sinz, CP 2005): a unary count after each literal. About 4·k·(n - k) clauses."""

import numpy as np

from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.unary import Counts, triangle
from bnnverify.encoders.constraints import TRUE
from bnnverify.model.rationals import Array
from bnnverify.model.rows import offsets, spans


def count(clauses: Clauses, literals: Array, counts: Counts) -> Array:
    """At least j of the first i hold if j of the first i - 1 do, or j - 1 of them and literal i."""
    owners = np.repeat(np.arange(len(counts.sizes)), counts.sizes)
    prefixes = counts.take(owners).part(spans(np.ones_like(counts.sizes), counts.sizes))
    prefix, value = prefixes.digits()
    digits, last = clauses.fresh(len(value)), literals[prefix]
    first = prefixes.sizes[prefix] == 1
    enough = np.where(first, -TRUE, prefixes.at_least(digits, prefix - 1, value))
    one_short = prefixes.at_least(digits, prefix - 1, value - 1)
    clauses.add(-enough, digits)
    clauses.add(-one_short, -last, digits)
    clauses.add(-digits, one_short)
    clauses.add(-digits, enough, last)
    whole, value = counts.digits()
    return prefixes.at_least(digits, offsets(counts.sizes)[whole + 1] - 1, value)


def size(counts: Counts) -> Array:
    """Clauses and variables per count. The digits fill a triangle with two corners cut off."""
    digits = triangle(counts.sizes) - triangle(counts.sizes - counts.high) - triangle(counts.low - 1)
    return np.stack([4 * digits, digits])
