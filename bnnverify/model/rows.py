"""Compressed sparse rows whose entries may be floats, int64 or Python ints.

SciPy's arrays cannot hold Python ints, which exact sums need.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array


def offsets(lengths: Array) -> Array:
    """Where each of consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges `start .. start + length`, one after another."""
    ends = offsets(lengths)
    return np.repeat(starts - ends[:-1], lengths) + np.arange(ends[-1])


class Rows(NamedTuple):
    """Row r has the entries `starts[r] .. starts[r + 1]` of `columns` and `weights`."""

    starts: Array
    columns: Array
    weights: Array

    @classmethod
    def from_dense(cls, matrix: Array) -> "Rows":
        """The nonzero entries of a matrix."""
        present = matrix != 0
        columns = np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape)[present]
        return cls(offsets(np.count_nonzero(present, axis=1)), columns, matrix[present])

    @classmethod
    def from_table(cls, columns: Array, weights: Array) -> "Rows":
        """Rows of equal length, given as two matrices, without their zeros."""
        present = weights != 0
        return cls(offsets(np.count_nonzero(present, axis=1)), columns[present], weights[present])

    @classmethod
    def stack(cls, parts: "list[Rows]") -> "Rows":
        """The rows of one or more parts, in order."""
        return cls(
            offsets(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        """The number of entries in each row."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.height), self.lengths)

    def take(self, which: Array) -> "Rows":
        """The rows with these indices."""
        if len(which) == 1 or (len(which) == self.height > 0 and (which == np.arange(self.height)).all()):
            starts = self.starts[which[0] : which[-1] + 2]
            entries = slice(starts[0], starts[-1])
            return Rows(starts - starts[0], self.columns[entries].copy(), self.weights[entries].copy())
        starts = self.starts[which]
        lengths = self.starts[which + 1] - starts
        picked = spans(starts, lengths)
        return Rows(offsets(lengths), self.columns[picked], self.weights[picked])

    def beside(self, other: "Rows") -> "Rows":
        """Each row followed by the entries of the same row of `other`."""
        both = Rows.stack([self, other]).take(np.arange(2 * self.height).reshape(2, -1).T.ravel())
        return both._replace(starts=both.starts[::2])

    def keep(self, mask: Array) -> "Rows":
        """The same rows with only the entries that `mask` marks."""
        entries = np.flatnonzero(mask)
        return Rows(np.searchsorted(entries, self.starts), self.columns[entries], self.weights[entries])

    def fold(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce per-entry values (the last axis) within each row. An empty row gives 0."""
        firsts = self.starts[:-1]
        filled = self.starts[1:] > firsts
        if len(firsts) and filled[filled.argmin()]:
            return operation.reduceat(values, firsts, axis=-1, dtype=values.dtype)
        folded = np.zeros((*values.shape[:-1], self.height), dtype=values.dtype)
        folded[..., filled] = operation.reduceat(values, firsts[filled], axis=-1)
        return folded

    def reduced(self) -> "tuple[Rows, Array]":
        """Whole rows with coprime weights, and the positive number by which each was divided."""
        divisors = np.maximum(self.fold(np.gcd, np.abs(self.weights)), 1)
        return self._replace(weights=self.weights // np.repeat(divisors, self.lengths)), divisors

    def dot(self, values: Array) -> Array:
        """Each row's product with the last axis of `values`. The caller rules out overflow."""
        return self.fold(np.add, self.weights * values.take(self.columns, axis=-1))

    def substituted(self, terms: "Rows") -> "Rows":
        """Each column c replaced by row c of `terms`: the matrix product, with repeated columns left apart."""
        lengths = terms.lengths
        if lengths.max(initial=0) == 1 and (lengths.all() or lengths.astype(bool)[self.columns].all()):
            entries = np.minimum(terms.starts[:-1], len(terms.columns) - 1)
            weights = (
                self.weights if (terms.weights == 1).all() else self.weights * terms.weights[entries][self.columns]
            )
            return Rows(self.starts, terms.columns[entries][self.columns], weights)
        expanded = terms.take(self.columns)
        weights = np.repeat(self.weights, expanded.lengths) * expanded.weights
        return Rows(expanded.starts[self.starts], expanded.columns, weights)

    def merged(self) -> "Rows":
        """The same rows with repeated columns added up, sorted by column and without zeros."""
        keys = self.owners * (int(self.columns.max(initial=0)) + 1) + self.columns
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        weights = np.add.reduceat(self.weights[order], firsts)
        rows = Rows(np.searchsorted(firsts, self.starts), self.columns[order[firsts]], weights)
        return rows.keep(weights != 0)

    def to_dense(self, width: int) -> Array:
        """The matrix, for rows without repeated columns."""
        matrix = np.zeros((self.height, width), dtype=self.weights.dtype)
        matrix[self.owners, self.columns] = self.weights
        return matrix
