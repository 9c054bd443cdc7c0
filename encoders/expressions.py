"""Real values as exact linear expressions of a circuit's nodes, and the gates that ramps and pools over them need."""

import math
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Builder
from bnnverify.model.nodes import Ramp
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals, ceil_div
from bnnverify.model.rows import Rows, offsets, spans

_UNARY = 256  # A value with no more steps than this gets a gate for each, which propagates best.


class Expressions(NamedTuple):
    """Value k is `(row k's sum + constants[k]) / denominator`. No row names a column twice."""

    rows: Rows
    constants: Array
    denominator: int = 1

    def take(self, which: Array) -> "Expressions":
        return Expressions(self.rows.take(which), self.constants[which], self.denominator)

    def spread(self, which: Array, size: int) -> "Expressions":
        """These values at the ascending places `which` among `size`, and 0 at the others."""
        lengths, constants = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=self.constants.dtype)
        lengths[which], constants[which] = self.rows.lengths, self.constants
        return Expressions(self.rows._replace(starts=offsets(lengths)), constants, self.denominator)

    def times(self, factors: Rationals) -> "Expressions":
        whole = np.broadcast_to(factors.numerators.astype(object), self.constants.shape)
        rows = self.rows._replace(weights=self.rows.weights * np.repeat(whole, self.rows.lengths))
        return Expressions(rows.keep(rows.weights != 0), self.constants * whole, self.denominator * factors.denominator)

    def shifted(self, values: Rationals) -> "Expressions":
        own = self._over(math.lcm(self.denominator, values.denominator))
        return own._replace(constants=own.constants + values.over(own.denominator).astype(object))

    def plus(self, other: "Expressions") -> "Expressions":
        mine, theirs = (part._over(math.lcm(self.denominator, other.denominator)) for part in (self, other))
        rows = mine.rows.beside(theirs.rows)
        return Expressions(
            rows.merged() if len(rows.columns) else rows, mine.constants + theirs.constants, mine.denominator
        )

    def _over(self, denominator: int) -> "Expressions":
        factor = denominator // self.denominator
        return self.times(Rationals(np.array([factor], dtype=object), factor))


def ramped(builder: Builder, ramp: Ramp, neurons: Array, given: Expressions, low: Array, high: Array) -> Expressions:
    """Some neurons of a ramp, whose sources are `given` and lie from `low` to `high`."""
    tables = ramp.table[neurons]
    kinks, slopes = ramp.kinks[tables], Rationals.from_floats(ramp.slopes[tables])
    result = given.shifted(Rationals.from_floats(-kinks[:, 0])).times(slopes[:, 0])
    for index, kink in enumerate(kinks.T):
        beyond, bend = given.shifted(Rationals.from_floats(-kink)), slopes[:, index + 1] - slopes[:, index]
        crossing = np.flatnonzero((low < kink) & (kink < high) & (bend.numerators != 0))
        positive = _positive(builder, beyond.take(crossing)).spread(crossing, len(neurons))
        result = result.plus(beyond.times(Rationals((low >= kink).astype(np.int64))).plus(positive).times(bend))
    return result.shifted(Rationals.from_floats(ramp.start[tables]))


def pooled(builder: Builder, pool: Pool, outputs: Array, given: Expressions) -> Expressions:
    """Some outputs of a pool over all that is `given`. The larger of a and b is `a + max(b - a, 0)`."""
    members = pool.rows(outputs)
    direction = Rationals(np.where(pool.minimum[outputs // pool.sliding.places], -1, 1))
    best = given.take(members.columns[members.starts[:-1]])
    for index in range(1, int(members.lengths.max(initial=0))):
        other = given.take(members.columns[members.starts[:-1] + np.minimum(index, members.lengths - 1)])
        lead = other.times(direction).plus(best.times(-direction))
        best = best.plus(_positive(builder, lead).times(direction))
    return best


def _positive(builder: Builder, values: Expressions) -> Expressions:
    """`max(value, 0)`, on a gate that says whether the value is not negative.

    A narrow sum gets a further gate for each step above 0. A wide one gets that gate's product with each term.
    """
    rows, units = values.rows.reduced()
    units, constants = units.astype(object), values.constants.astype(object)
    first = ceil_div(-constants, units)
    span = np.maximum(builder.extent(rows)[1] - first, -1)
    wide = span > _UNARY
    lengths = np.where(wide, 1, span + 1).astype(np.int64)
    owners, steps = np.repeat(np.arange(rows.height), lengths), spans(np.zeros_like(lengths), lengths)
    gates = builder.add(rows.take(owners), first[owners] + steps)
    at_first = np.where(wide, constants, units * first + constants)
    unary = Rows(offsets(lengths), gates, np.where(steps, units[owners], at_first[owners]))

    # A node times a bit is the number of k from 1 to its top for which `node + top × bit ≥ k + top`.
    terms = values.rows.keep(np.repeat(wide, rows.lengths))
    tops = builder.tops(terms.columns)
    entries, ones = np.repeat(np.arange(len(tops)), tops), np.ones(int(tops.sum()), dtype=np.int64)
    nodes = Rows(offsets(ones), terms.columns[entries], ones)
    bits = Rows(nodes.starts, gates[unary.starts[terms.owners[entries]]], tops[entries])
    products = builder.add(nodes.beside(bits), spans(tops + 1, tops))
    rows = unary.beside(Rows(offsets(tops)[terms.starts], products, terms.weights[entries]))
    return Expressions(rows.keep(rows.weights != 0), np.zeros(rows.height, dtype=object), values.denominator)
