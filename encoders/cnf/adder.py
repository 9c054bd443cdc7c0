"""Full adders (Warners, IPL 1998): 14 clauses for each set bit of a weight. The smallest, but it propagates least."""

import itertools

import numpy as np

from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.columns import Column, add_up, columns
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets, spans


def compare(clauses: Clauses, rows: Rows, bounds: Array) -> Array:
    """A literal for each row that holds just when its sum reaches its bound."""

    def step(column: Column, literals: Array) -> tuple[Array, Array]:
        ending = np.repeat(column.last, column.sizes)
        results = clauses.fresh(int(column.last.sum()))
        clauses.define_or(results, Rows(offsets(column.sizes[column.last]), literals[ending], literals[ending]))
        return _carries(clauses, literals[~ending], np.where(column.last, 0, column.sizes), column.tare), results

    return add_up(rows, bounds, _last(bounds), step)


def _last(bounds: Array) -> Array:
    """The first column in which a single true literal reaches the bound."""
    return np.frexp(bounds - 1)[1].astype(np.int64)


def _carries(clauses: Clauses, literals: Array, sizes: Array, tare: Array) -> Array:
    """Add three literals at a time, in rounds so that the depth is logarithmic, until at most two are left."""
    carries, owners = [], []
    sums = np.arange(len(sizes))
    while (triples := sizes // 3).any():
        firsts = np.repeat(offsets(sizes)[:-1], triples) + 3 * spans(np.zeros_like(triples), triples)
        literals = literals.copy()
        literals[firsts], carry = _full_adder(clauses, literals[firsts], literals[firsts + 1], literals[firsts + 2])
        literals, sizes = np.delete(literals, np.concatenate([firsts + 1, firsts + 2])), sizes - 2 * triples
        carries.append(carry)
        owners.append(np.repeat(sums, triples))

    # With the tare, two literals carry their OR and one carries itself. Without, two carry their AND.
    firsts = offsets(sizes)[:-1]
    pairs, singles = sums[sizes == 2], sums[(sizes == 1) & (tare == 1)]
    sign = 1 - 2 * tare[pairs]
    carries += [sign * clauses.both(sign * literals[firsts[pairs]], sign * literals[firsts[pairs] + 1])]
    carries += [literals[firsts[singles]]]
    return np.concatenate(carries)[np.argsort(np.concatenate([*owners, pairs, singles]), kind="stable")]


def _full_adder(clauses: Clauses, *inputs: Array) -> tuple[Array, Array]:
    parity, majority = clauses.fresh(len(inputs[0])), clauses.fresh(len(inputs[0]))
    for a, b, c in itertools.product((1, -1), repeat=3):
        clauses.add(-a * inputs[0], -b * inputs[1], -c * inputs[2], a * b * c * parity)
    for sign, (first, second) in itertools.product((1, -1), itertools.combinations(inputs, 2)):
        clauses.add(-sign * first, -sign * second, sign * majority)
    return parity, majority


def size(rows: Rows, bounds: Array) -> Array:
    """[2, rows]: the clauses and the variables that `compare` adds."""
    total = np.zeros((2, rows.height))
    for column in columns(rows, bounds, _last(bounds)):
        full = np.maximum(column.sizes - 1, 0) // 2
        half = column.sizes - 2 * full == 2
        total[0] += np.where(column.last, column.sizes + 1, 14 * full + 3 * half)
        total[1] += np.where(column.last, 1, 2 * full + half)
    return total
