"""The threshold circuit, which is what every complete engine decides."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.budget import LoweredBudget
from bnnverify.model.rationals import INT64_ROOM, Array, ceil_div, magnitude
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

    `bands` is [2, gates]: the sums from which a gate may be 1 in a float32 run, and from which it must be. Between
    the two it is free. An engine that ignores them must not refute.
    """

    top: Array
    rows: Rows
    thresholds: Array
    blocks: Array
    budget: LoweredBudget | None = None
    bands: Array | None = None

    @property
    def inputs(self) -> int:
        return len(self.top)

    @property
    def gates(self) -> int:
        return len(self.thresholds)

    @property
    def cuts(self) -> Array:
        """The thresholds, and below them any bands, as `Builder.add` takes them."""
        return self.thresholds[None] if self.bands is None else np.vstack([self.thresholds, self.bands])

    @cached_property
    def logic(self) -> "Logic":
        """A gate is a junction only if its terms are bits, it can go either way, and it has no band."""
        rows, sizes = self.rows, np.abs(self.rows.weights)
        need, total = self.thresholds - rows.fold(np.add, np.minimum(rows.weights, 0)), rows.fold(np.add, sizes)
        plain = (need > 0) & (need <= total) & (self.cuts == self.thresholds).all(axis=0)
        if self.top.max(initial=1) > 1:
            plain &= rows.fold(np.maximum, np.append(self.top, 1).take(rows.columns, mode="clip")) == 1
        lightest = rows.fold(np.minimum, sizes)
        return Logic(plain & (need > total - lightest), plain & (need <= lightest), (need <= 0) | (need > total))

    def evaluate(self, values: Array) -> Array:
        """[..., inputs] → [..., inputs + gates]: the value of every node, in exact arithmetic."""
        nodes = np.zeros((*values.shape[:-1], self.inputs + self.gates), dtype=np.int64)
        nodes[..., : self.inputs] = values
        for start, end in zip(self.blocks[:-1], self.blocks[1:], strict=True):
            sums = self.rows.take(np.arange(start, end)).dot(nodes)
            nodes[..., self.inputs + start : self.inputs + end] = sums >= self.thresholds[start:end]
        return nodes


class Logic(NamedTuple):
    """Per gate. A term is a node, or under a negative weight its negation. A gate of one term is both AND and OR."""

    is_and: Array
    is_or: Array
    is_constant: Array  # Among gates over bits.


class Builder:
    """Collects gates block by block, and brings each into the form that `Circuit` promises."""

    def __init__(self, top: Array) -> None:
        self._top = top
        self._node_top = np.append(top, 1)  # Every gate shares the last entry.
        self._highest = int(self._node_top.max())
        self._blocks: list[tuple[Rows, Array]] = []
        self._nodes = len(top)

    def add(self, rows: Rows, cuts: Array, split: bool = True) -> Array:
        """Add gates with no repeated column, and return their nodes. Wide ones are `split` into narrow ones.

        `cuts` is their thresholds, or those and their bands as [3, gates].
        """
        sizes, cuts = np.abs(rows.weights), np.atleast_2d(cuts)
        if (largest := int(sizes.max(initial=0))) > 1 and sizes.min() == largest:
            rows, cuts, largest = rows._replace(weights=np.sign(rows.weights)), ceil_div(cuts, largest), 1
        elif largest > 1:
            rows, divisors = rows.reduced()
            cuts = ceil_div(cuts, divisors)
        least, most = self.extent(rows, largest)
        cuts = np.minimum(np.maximum(cuts, least), most + 1)
        if not (split and (wide := most - least >= NARROW).any()):
            return self._append(rows, cuts)
        nodes = np.empty(rows.height, dtype=np.int64)
        narrow = np.flatnonzero(~wide)
        nodes[narrow] = self._append(rows.take(narrow), cuts[:, narrow])
        wide = np.flatnonzero(wide)
        rows, cuts = rows.take(wide), np.broadcast_to(cuts[:, wide], (3, len(wide)))
        nodes[wide] = exact = self._add_wide(rows, cuts[0])
        if len(
            free := np.flatnonzero(cuts[1] != cuts[2])
        ):  # Such a gate counts how many of its three cuts are reached.
            ends = self._add_wide(rows.take(np.tile(free, 2)), cuts[1:, free].ravel()).reshape(2, -1)
            columns = np.vstack([exact[free], ends]).T
            counters = Rows.from_table(columns, np.ones_like(columns))
            nodes[wide[free]] = self._append(counters, np.repeat([[2], [1], [3]], len(free), axis=1))
        return nodes

    def tops(self, nodes: Array) -> Array:
        return self._node_top.take(nodes, mode="clip")

    def extent(self, rows: Rows, largest: int | None = None) -> Array:
        """[2, rows]: the least and the greatest sum of each row. No weight's size is above `largest`."""
        bound = (magnitude(rows.weights) if largest is None else largest) * self._highest * len(rows.columns)
        reaches = rows.weights.astype(object) if bound >= INT64_ROOM else rows.weights
        if self._highest > 1:
            reaches = reaches * self.tops(rows.columns)
        return rows.fold(np.add, np.array([np.minimum(reaches, 0), np.maximum(reaches, 0)]))

    def add_one(self, columns: Array | list[int], weights: Array | list[int], threshold: int) -> int:
        """Add one narrow gate, whose columns may repeat and whose weights may be zero. Returns its node."""
        row = Rows(np.array([0, len(columns)]), np.asarray(columns, dtype=np.int64), np.asarray(weights, np.int64))
        if not row.weights.all() or (row.columns[1:] <= row.columns[:-1]).any():
            row = row.merged()
        return int(self.add(row, np.array([threshold]), split=False)[0])

    def finish(self, budget: LoweredBudget | None = None) -> Circuit:
        """The circuit whose output is the gate added last."""
        thresholds, bands = np.concatenate([cuts[0] for _, cuts in self._blocks]), None
        if any((cuts[1:] != cuts[0]).any() for _, cuts in self._blocks if len(cuts) > 1):
            bands = np.hstack([cuts[[1, 2] if len(cuts) > 1 else [0, 0]] for _, cuts in self._blocks])
        blocks = offsets(np.array([rows.height for rows, _ in self._blocks]))
        return Circuit(self._top, Rows.stack([rows for rows, _ in self._blocks]), thresholds, blocks, budget, bands)

    def _append(self, rows: Rows, cuts: Array) -> Array:
        if rows.height:
            weights = rows.weights.astype(np.int64, copy=False)
            self._blocks.append((rows._replace(weights=weights), cuts.astype(np.int64, copy=False)))
        self._nodes += rows.height
        return np.arange(self._nodes - rows.height, self._nodes)

    def _add_wide(self, rows: Rows, thresholds: Array) -> Array:
        """Compute `Σ weights × nodes - threshold ≥ 0` exactly, by long addition in base B.

        Each column of digits, with the carry from the one before, is a small sum s ≥ 0. Its carry ⌊s / B⌋ is at
        most the total of the nodes, and its bits are threshold gates, from the highest down. The whole is
        not negative just when the last column, which keeps the signs, is not.
        """
        bits = int(rows.fold(np.add, self.tops(rows.columns)).max()).bit_length()
        base, weights, constants = 1 << max(2, 28 - bits), rows.weights.astype(object), -thresholds.astype(object)
        ones = np.ones(rows.height, dtype=np.int64)
        carry = none = Rows(offsets(0 * ones), ones[:0], ones[:0])

        def column(digits: Array) -> Rows:
            return rows._replace(weights=digits.astype(np.int64)).keep(digits != 0).beside(carry)

        while magnitude(weights) > base:
            sums, carry = column(weights % base), none
            for bit in reversed(range(bits)):
                less = sums.beside(carry._replace(weights=carry.weights * -base))
                nodes = self.add(less, (base << bit) - constants % base, split=False)
                carry = carry.beside(Rows(offsets(ones), nodes, ones << bit))
            weights, constants = weights // base, constants // base
        return self.add(column(weights), -constants, split=False)
