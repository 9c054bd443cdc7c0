"""A circuit cut in two: the gates that read only inputs, and strict layers of the rest for the bit-packed kernel.

A node that is read further on is handed through the layers between, and an input as one bit for each of its levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows, offsets, spans

MAX_BLOCKS = 4096


class Layer(NamedTuple):
    """Gate g may be 1 if its row's sum is at least `possible[g]`, and must be from `sure[g]` on."""

    rows: Rows
    possible: Array
    sure: Array


@dataclass(eq=False)
class Layers:
    """The circuit's first `rungs` gates count as inputs. Its last block, the outputs, is the last layer."""

    circuit: Circuit
    rungs: int

    def __post_init__(self) -> None:
        circuit, self.sources = self.circuit, self.circuit.inputs + self.rungs
        starts, columns = circuit.rows.starts, circuit.rows.columns
        blocks = circuit.blocks[1:].tolist() if self.rungs else circuit.blocks.tolist()
        self.depth = np.full(circuit.inputs + circuit.gates, -1)  # Of each node's layer.
        self.last_read = np.full(len(self.depth), -1)
        for start, end in pairwise(blocks):
            read = np.flatnonzero(np.bincount(columns[starts[start] : starts[end]]))
            depth = max(self.depth.max(), 0) + 1 if end == circuit.gates else self.depth[read].max(initial=-1) + 1
            self.depth[circuit.inputs + start : circuit.inputs + end] = depth
            self.last_read[read] = np.maximum(self.last_read[read], depth)
        self.count = int(self.depth[-1]) + 1
        self.handed = np.flatnonzero(self.last_read[: self.sources] > 0)
        self.bits = np.ones(len(self.depth), dtype=np.int64)
        self.bits[: circuit.inputs] = circuit.top

    def _members(self, depth: int) -> tuple[Array, Array]:
        """A layer's own gates, and the nodes that it hands on."""
        return np.flatnonzero(self.depth == depth), np.flatnonzero((self.depth < depth) & (self.last_read > depth))

    @cached_property
    def widths(self) -> Array:
        return np.array([len(own) + self.bits[kept].sum() for own, kept in map(self._members, range(self.count))])

    def _gates(self, nodes: Array) -> Layer:
        circuit, gates = self.circuit, nodes - self.circuit.inputs
        cuts = [circuit.thresholds[gates]] * 2 if circuit.bands is None else circuit.bands[:, gates]
        return Layer(circuit.rows.take(gates), *cuts)

    @cached_property
    def first(self) -> Layer:
        """Its rows are over the inputs and then the rungs."""
        own, bits = self._gates(self._members(0)[0]), self.bits[self.handed]
        levels = spans(np.ones_like(bits), bits)
        return _with_copies(own, np.repeat(self.handed, bits), levels)

    def later(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each further layer's weights as a matrix over the bits of the layer before, and its two cuts."""
        nodes, place = np.concatenate(self._members(0)), np.zeros_like(self.depth)
        for depth in range(1, self.count):
            place[nodes] = offsets(self.bits[nodes])[:-1]
            gates, kept = self._members(depth)
            own = self._gates(gates)
            rows = own.rows._replace(columns=place[own.rows.columns])
            if len(self.handed):
                bits = self.bits[own.rows.columns]
                rows = Rows(offsets(bits)[rows.starts], spans(rows.columns, bits), np.repeat(rows.weights, bits))
            copied = spans(place[kept], self.bits[kept])
            rows, possible, sure = _with_copies(own._replace(rows=rows), copied, np.ones_like(copied))
            small = rows.weights.astype(np.int8) if magnitude(rows.weights) < 128 else rows.weights
            yield rows._replace(weights=small).to_dense(max(int(self.widths[depth - 1]), 1)), possible, sure
            nodes = np.concatenate([gates, kept])


def _with_copies(layer: Layer, columns: Array, levels: Array) -> Layer:
    """The layer with more gates, each of which says whether a column has reached a level."""
    if not len(columns):
        return layer
    ones = np.ones_like(columns)
    rows = Rows.stack([layer.rows, Rows(offsets(ones), columns, ones)])
    return Layer(rows, np.concatenate([layer.possible, levels]), np.concatenate([layer.sure, levels]))
