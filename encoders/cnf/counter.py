"""Weighted comparisons from any way of counting in unary: every second digit of a column is a carry."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.columns import Column, add_up, columns
from bnnverify.encoders.cnf.unary import Counts
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows


@dataclass(frozen=True)
class Counter:
    """`count` gives the wanted digits of consecutive runs of literals, and `count_size` what that takes."""

    count: Callable[[Clauses, Array, Counts], Array]
    count_size: Callable[[Counts], Array]

    def compare(self, clauses: Clauses, rows: Rows, bounds: Array) -> Array:
        """A literal for each row that holds just when its sum reaches its bound."""

        def step(column: Column, literals: Array) -> tuple[Array, Array]:
            used, counts = _counts(column)
            digits = self.count(clauses, literals[np.repeat(used, column.sizes)], counts)
            owners, values = counts.digits()
            last = column.last[used][owners]
            return digits[~last & ((values - counts.low[owners]) % 2 == 0)], digits[last]

        return add_up(rows, bounds, _last(rows), step)

    def size(self, rows: Rows, bounds: Array) -> Array:
        """[2, rows]: at least the clauses and the variables that `compare` adds."""
        total = np.zeros((2, rows.height))
        for column in columns(rows, bounds, _last(rows)):
            used, counts = _counts(column)
            total[:, used] += self.count_size(counts)
        return total


def _last(rows: Rows) -> Array:
    """The first column in which the literals, repeated by weight, are at most twice as many.

    Repeats propagate better than carries do, but only carries keep large weights polynomial.
    """
    last = np.zeros(rows.height, dtype=np.int64)
    for bit in range(int(rows.weights.max()).bit_length()):
        last += rows.fold(np.add, rows.weights >> bit) > 2 * rows.lengths
    return last


def _counts(column: Column) -> tuple[Array, Counts]:
    used = column.last | (column.carries > 0)
    low = np.where(column.last, column.bounds, 2 - column.tare)
    high = np.where(column.last, column.bounds, 2 * column.carries - column.tare)
    return used, Counts(column.sizes, low, high).take(used)
