"""What the bounds leave open, as blocks of *unknowns*: variables, gates, and real values that depend on gates.

A *box* gives each unknown a whole low and high end. Boxes are the columns of two arrays.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .bounds import Intervals, Numerators, OpenGates, bend, cut
from .whole import Array, Invalid, Matrix, added, need, room, size, times, whole


class Expansion(NamedTuple):
    """A node's numerators: `constant`, plus at each of `neurons` a weight times an unknown."""

    constant: Array
    neurons: Array
    unknowns: Array
    weights: Array


class Block(NamedTuple):
    """Its `own` unknowns are a `function` of the sums `matrix × unknowns[columns] + constant`."""

    own: slice
    columns: Array
    matrix: Matrix
    constant: Array
    function: Callable[[Array, Array], Any]
    gates: Any  # Its `OpenGates`, unless it is a block of real values.


def _compare(gates: OpenGates, low: Array, high: Array) -> tuple[Array, Array]:
    return low >= gates.must[:, None], high >= gates.may[:, None]


class Remainder:
    """`names` has a row [node, neuron, threshold] for each unknown. The last is the goal, which `low` sets to 1."""

    def __init__(self, bounds: Intervals) -> None:
        self.bounds, self.region, self.tick, self.blocks = bounds, bounds.region, bounds.tick, list[Block]()
        region, self.variables = bounds.region, len(bounds.region.top)
        self.forms = {0: Expansion(region.origin, region.inputs, region.owners, region.step)}
        self.low, self.high, self.names = 0 * region.top, region.top, np.outer(region.names, [0, 1, 0])
        for place, affine in bounds.reads.items():
            self.tick()
            self.forms[place] = self._add(place, affine)
        need(len(bounds.gates[len(bounds.graph.nodes) - 1].neurons), "every point meets the goal", Invalid)
        most, self.low[-1] = max(size(self.low), size(self.high)), 1
        kind = np.int16 if most < 1 << 13 else np.int64 if most < 1 << 53 else object
        self.low, self.high = self.low.astype(kind)[:, None], self.high.astype(kind)[:, None]
        self.is_gate, self.block_of = np.zeros(len(self.low), dtype=bool), np.zeros(len(self.low), dtype=np.int64)
        for number, block in enumerate(self.blocks):
            self.is_gate[block.own], self.block_of[block.own] = block.gates is not None, number
        self.boolean = np.append((region.top == 1) & ~region.real, self.is_gate[self.variables :])
        self.inequality = lru_cache(1 << 10)(self._inequality)
        self.batch = max(1, (1 << 18) // max([len(self.low), *(len(block.constant) for block in self.blocks)]))

    def _add(self, place: int, affine: Numerators) -> Expansion:
        node, gates = self.bounds.graph.nodes[place], self.bounds.gates.get(place)
        low, high, _ = self.bounds.spans[place]
        neurons = gates.neurons if gates else np.flatnonzero(low != high)
        own, none = len(self.low) + np.arange(len(neurons)), np.zeros(len(neurons), dtype=np.int64)
        if not len(neurons):
            return Expansion(low, none, none, none)
        columns, rows, constant = self._sums(affine, node.table[neurons].ravel() if node.kind == "pool" else neurons)
        if node.kind == "sum" and (columns < self.variables).all():
            at, column = np.nonzero(rows)
            constant = added(low, neurons, constant - low[neurons])
            return Expansion(constant, neurons[at], columns[column], rows[at, column])
        function: Any = partial(_compare, gates) if gates else lambda *ends: ends
        if node.kind in ("pool", "ramp"):
            function = partial(bend, node, neurons, below=self.bounds.spans[node.terms[0].source].below)
        self.blocks.append(Block(slice(own[0], own[-1] + 1), columns, Matrix(rows), constant[:, None], function, gates))
        ends = (none, none + 1) if gates else (low[neurons], high[neurons])
        self.low, self.high = np.concatenate([self.low, ends[0]]), np.concatenate([self.high, ends[1]])
        self.names = np.vstack([self.names, np.array([none + place, neurons, gates.steps if gates else none]).T])
        base, weights = (gates.base, gates.jumps) if gates else (low * (low == high), none + 1)
        return Expansion(base, neurons, own, weights)

    def _sums(self, affine: Numerators, neurons: Array) -> tuple[Array, Array, Array]:
        """For these neurons: the unknowns that they read, their weights on those, and their constants."""
        constant, parts, unknowns = affine.constant, [], list[Array]()
        for term, factor in affine.terms:
            form, one = self.forms[term.source], self.bounds.spans[term.source].below
            constant = whole(constant + times(term.matrix.apply(term.picked(form.constant, one)).ravel(), factor))
            read, which = np.unique(form.neurons, return_inverse=True)
            room(len(neurons), len(which) + sum(part.size for part in unknowns))
            rows = term.rows(neurons, read, len(form.constant))[:, which]
            parts.append(times(rows, np.broadcast_to(factor, len(constant))[neurons, None]))
            parts[-1] = times(parts[-1], form.weights)
            unknowns.append(form.unknowns)
        rows, columns = np.hstack(parts), np.concatenate(unknowns)
        if (np.diff(columns) <= 0).any():
            columns, which = np.unique(columns, return_inverse=True)
            rows = added(np.zeros((len(columns), len(neurons)), dtype=np.int64), which, rows.T).T
        used = (rows != 0).any(axis=0)
        return columns[used], rows if used.all() else rows[:, used], constant[neurons]

    def narrow(self, low: Array, high: Array, lazy: bool = False) -> Array:
        """Tighten the boxes by one pass of interval bounds, and say which may still hold a run that meets the goal."""
        for own, columns, matrix, constant, function, _ in self.blocks:
            self.tick()
            if not lazy or own.stop == len(low) or (low[own] < high[own]).any():
                least, most, *_ = function(*(end + constant for end in matrix.bounds(low[columns], high[columns])))
                low[own], high[own] = np.maximum(low[own], least), np.minimum(high[own], most)
        return (low <= high).all(axis=0)

    def slacks(self, block: Block) -> Array:
        """[gates, 2]: how far each sum may fall below its greatest if it is on, and rise above its least if off."""
        ends = block.matrix.bounds(self.low[block.columns], self.high[block.columns])
        least, most = (end + block.constant for end in ends)
        return np.array([most[:, 0] - block.gates.may, block.gates.must - 1 - least[:, 0]]).T

    def _inequality(self, gate: int, on: bool) -> tuple[Array, Fraction, bool]:
        """What it says of the variables that a gate is on, or off: their weights, the sum's floor, and if strictly."""
        own, columns, matrix, constant, _, gates = self.blocks[self.block_of[gate]]
        need(self.is_gate[gate] and (columns < self.variables).all(), "a gate is not linear in the inputs", Invalid)
        at, sign, row = gate - own.start, 1 if on else -1, np.zeros(self.variables, matrix.entries.dtype)
        row[columns] = sign * matrix.entries[at]
        floor, strict = Fraction(int(gates.may[at] if on else gates.must[at] - 1)), False
        if self.region.real[row != 0].any():
            floor, strict = cut(*gates.data[:, at].tolist(), gates.below, -sign), bool(gates.strict[at]) == on
        return row, sign * (floor - int(constant[at, 0])), strict
