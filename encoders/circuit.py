"""The threshold circuit, which is what every complete engine decides."""

from dataclasses import dataclass

import numpy as np

from bnnverify.encoders.budget import LoweredBudget
from bnnverify.model.rationals import INT64_ROOM, Array, ceil_div, magnitude, multiply
from bnnverify.model.rows import Rows, offsets

NARROW = 1 << 31


@dataclass(frozen=True, eq=False)
class Circuit:
    """Can the last gate be 1, within the budget?

    Nodes `0..inputs - 1` are integers in `0..top[i]`. Node `inputs + g` is gate g: 1 if row g's weighted sum of
    nodes is at least `thresholds[g]`, else 0. Gates `blocks[k]..blocks[k + 1] - 1` read only earlier blocks.

    All arrays are int64. A row has coprime nonzero weights and no repeated column, and spans less than
    `NARROW` unless the inputs alone add up to 2²⁵. A threshold lies from the least sum to one above the
    greatest, so a gate may be constant, or have no entry at all. An input may be unused.
    """

    top: Array
    rows: Rows
    thresholds: Array
    blocks: Array
    budget: LoweredBudget | None = None

    @property
    def inputs(self) -> int:
        return len(self.top)

    @property
    def gates(self) -> int:
        return len(self.thresholds)

    def evaluate(self, values: Array) -> Array:
        """[..., inputs] → [..., inputs + gates]: the value of every node."""
        nodes = np.zeros((*values.shape[:-1], self.inputs + self.gates), dtype=np.int64)
        nodes[..., : self.inputs] = values
        for start, end in zip(self.blocks[:-1], self.blocks[1:], strict=True):
            sums = self.rows.take(np.arange(start, end)).dot(nodes)
            nodes[..., self.inputs + start : self.inputs + end] = sums >= self.thresholds[start:end]
        return nodes


class Builder:
    """Collects gates block by block, and brings each into the form that `Circuit` promises."""

    def __init__(self, top: Array) -> None:
        self._top = top
        self._node_top = np.append(top, 1)  # Every gate shares the last entry.
        self._highest = int(self._node_top.max())
        self._blocks: list[tuple[Rows, Array]] = []
        self._nodes = len(top)

    def add(self, rows: Rows, thresholds: Array, split: bool = True) -> Array:
        """Add gates with no repeated column, and return their nodes. Wide ones are `split` into narrow ones."""
        sizes = np.abs(rows.weights)
        largest = int(sizes.max(initial=0))
        if largest > 1:
            divisors = np.maximum(rows.fold(np.gcd, sizes), 1)
            rows = rows._replace(weights=rows.weights // np.repeat(divisors, rows.lengths))
            thresholds = ceil_div(thresholds, divisors)
        bound = largest * self._highest * len(sizes)  # On the span of any row.
        reaches = rows.weights.astype(object) if bound >= INT64_ROOM else rows.weights
        if self._highest > 1:
            reaches = reaches * self._node_top.take(rows.columns, mode="clip")
        least, most = rows.fold(np.add, np.array([np.minimum(reaches, 0), np.maximum(reaches, 0)]))
        thresholds = np.minimum(np.maximum(thresholds, least), most + 1)
        if not (split and bound >= NARROW and (wide := most - least >= NARROW).any()):
            return self._append(rows, thresholds)
        nodes = np.empty(rows.height, dtype=np.int64)
        narrow = np.flatnonzero(~wide)
        nodes[narrow] = self._append(rows.take(narrow), thresholds[narrow])
        for gate in np.flatnonzero(wide):
            row = rows.take(np.array([gate]))
            nodes[gate] = self._add_wide(row.columns, row.weights.astype(object), int(thresholds[gate]))
        return nodes

    def add_one(self, columns: Array | list[int], weights: Array | list[int], threshold: int) -> int:
        """Add one narrow gate, whose columns may repeat and whose weights may be zero. Returns its node."""
        row = Rows(np.array([0, len(columns)]), np.asarray(columns, dtype=np.int64), np.asarray(weights, np.int64))
        if not row.weights.all() or (row.columns[1:] <= row.columns[:-1]).any():
            row = row.merged()
        return int(self.add(row, np.array([threshold]), split=False)[0])

    def finish(self, budget: LoweredBudget | None = None) -> Circuit:
        """The circuit whose output is the gate added last."""
        return Circuit(
            self._top,
            Rows.stack([rows for rows, _ in self._blocks]),
            np.concatenate([thresholds for _, thresholds in self._blocks]),
            offsets(np.array([rows.height for rows, _ in self._blocks])),
            budget,
        )

    def _append(self, rows: Rows, thresholds: Array) -> Array:
        if rows.height:
            weights = rows.weights.astype(np.int64, copy=False)
            self._blocks.append((rows._replace(weights=weights), thresholds.astype(np.int64, copy=False)))
        self._nodes += rows.height
        return np.arange(self._nodes - rows.height, self._nodes)

    def _add_wide(self, columns: Array, weights: Array, threshold: int) -> int:
        """Compute `Σ weights × nodes - threshold ≥ 0` exactly, by long addition in base B.

        Each column of digits, with the carry from the one before, is a small sum s ≥ 0. Its carry ⌊s / B⌋ is at
        most the total of the nodes, and its bits are threshold gates, from the highest down. The whole is
        not negative just when the last column, which keeps the signs, is not.
        """
        total = int(self._node_top.take(columns, mode="clip").sum())
        base = 1 << max(2, 28 - total.bit_length())
        constant = -threshold
        carry_nodes, carry_weights = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64)
        while magnitude(weights) > base:
            sum_nodes = np.concatenate([columns, carry_nodes])
            sum_weights = np.concatenate([(weights % base).astype(np.int64), carry_weights])
            carry_nodes, carry_weights = carry_nodes[:0], carry_weights[:0]
            for bit in reversed(range(total.bit_length())):
                node = self.add_one(
                    np.concatenate([sum_nodes, carry_nodes]),
                    np.concatenate([sum_weights, multiply(carry_weights, -base)]),
                    (base << bit) - constant % base,
                )
                carry_nodes, carry_weights = np.append(carry_nodes, node), np.append(carry_weights, 1 << bit)
            weights, constant = weights // base, constant // base
        return self.add_one(np.concatenate([columns, carry_nodes]), np.concatenate([weights, carry_weights]), -constant)
