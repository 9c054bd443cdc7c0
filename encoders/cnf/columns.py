"""Weighted sums by long addition in base 2 (Eén and Sörensson, JSAT 2006), for every technique.

Column b holds the literals whose weight has bit b, and the carries from the column before. A *tare* is added to
both sides to make the bound a multiple of 2^p, for the row's last column p. Only carries matter then: the sum
reaches the bound just when the last column counts to `bound / 2^p`. That column takes a literal `weight >> p`
times, so with p = 0 this is a plain count.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows


class Column(NamedTuple):
    """One column of every sum. Sum r has `sizes[r]` literals in it, and if that is not its `last`, a `tare` bit.

    `copies` says how often each entry of the rows is among them. `carries` is how many go on to the next column:
    carry c says that the literals and the tare add up to at least 2c. `bounds` is what a last column must reach.
    """

    copies: Array
    sizes: Array
    tare: Array
    carries: Array
    last: Array
    bounds: Array


def columns(rows: Rows, bounds: Array, last: Array) -> Iterator[Column]:
    """The columns from the lowest up, given the index of each sum's last one. They need no literals."""
    tare = -bounds % (1 << last)
    entry_last = np.repeat(last, rows.lengths)
    carries = np.zeros(rows.height, dtype=np.int64)
    for bit in range(int(last.max()) + 1):
        copies = np.where(bit < entry_last, rows.weights >> bit & 1, (rows.weights >> bit) * (bit == entry_last))
        sizes = rows.fold(np.add, copies) + carries
        carries = np.where(bit < last, (sizes + (tare >> bit & 1)) // 2, 0)
        yield Column(copies, sizes, tare >> bit & 1, carries, last == bit, (bounds + tare) >> last)


def add_up(rows: Rows, bounds: Array, last: Array, step: Callable[[Column, Array], tuple[Array, Array]]) -> Array:
    """A literal for each comparison.

    `step` takes a column and its literals, sum by sum. It gives the carries, sum by sum, and the result of each
    sum that ends there.
    """
    results = np.empty(rows.height, dtype=np.int64)
    owners = rows.owners
    carry_owners = carries = np.zeros(0, dtype=np.int64)
    for column in columns(rows, bounds, last):
        order = np.argsort(np.concatenate([np.repeat(owners, column.copies), carry_owners]), kind="stable")
        carries, results[column.last] = step(
            column, np.concatenate([np.repeat(rows.columns, column.copies), carries])[order]
        )
        carry_owners = np.repeat(np.arange(rows.height), column.carries)
    return results
