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


class GateLayer(NamedTuple):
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
        circuit = self.circuit
        blocks = circuit.blocks[1:].tolist() if self.rungs else circuit.blocks.tolist()
        self.blocks: list[list[tuple[int, int]]] = [[]]  # Per layer.
        depths, last_read = np.full((2, circuit.inputs + circuit.gates), -1)
        for start, end in pairwise(blocks):
            read = np.bincount(self._rows(start, end).columns, minlength=len(depths)) > 0
            depth = len(self.blocks) if end == circuit.gates else int(depths.max(initial=-1, where=read)) + 1
            self.blocks += [[]] * (depth == len(self.blocks))
            self.blocks[depth].append((start, end))
            depths[circuit.inputs + start : circuit.inputs + end] = depth
            np.maximum(last_read, depth, out=last_read, where=read)
        self.bits = np.ones(len(depths), dtype=np.int64)
        self.bits[: circuit.inputs] = circuit.top
        far = np.flatnonzero(last_read > depths + 1)
        self.kept = [far[(depths[far] < depth) & (last_read[far] > depth)] for depth in range(len(self.blocks))]
        own = [sum(end - start for start, end in blocks) for blocks in self.blocks]
        self.widths = np.array([self.bits[kept].sum() if len(kept) else 0 for kept in self.kept]) + own

    def _rows(self, start: int, end: int) -> Rows:
        starts, columns, weights = self.circuit.rows
        entries = slice(starts[start], starts[end])
        return Rows(starts[start : end + 1] - entries.start, columns[entries], weights[entries])

    def _own(self, depth: int) -> tuple[Array, GateLayer]:
        """The nodes of a layer's own gates, and those gates."""
        circuit, blocks = self.circuit, self.blocks[depth] or [(0, 0)]
        gates = np.concatenate([np.arange(*block) for block in blocks])
        rows = Rows.stack([self._rows(*block) for block in blocks]) if blocks[1:] else self._rows(*blocks[0])
        cuts = [circuit.thresholds[gates]] * 2 if circuit.bands is None else circuit.bands[:, gates]
        return circuit.inputs + gates, GateLayer(rows, *cuts)

    @cached_property
    def first(self) -> GateLayer:
        """Its rows are over the inputs and then the rungs."""
        handed = self.kept[0]
        bits = self.bits[handed]
        return _with_copies(self._own(0)[1], np.repeat(handed, bits), spans(np.ones_like(bits), bits))

    def later(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each further layer's weights as a matrix over the bits of the layer before, and its two cuts."""
        nodes, place = np.concatenate([self._own(0)[0], self.kept[0]]), np.zeros_like(self.bits)
        for depth, kept in enumerate(self.kept[1:], 1):
            place[nodes] = offsets(self.bits[nodes])[:-1]
            gates, layer = self._own(depth)
            rows = layer.rows._replace(columns=place[layer.rows.columns])
            if self.widths[depth - 1] > len(nodes):
                bits = self.bits[layer.rows.columns]
                rows = Rows(offsets(bits)[rows.starts], spans(rows.columns, bits), np.repeat(rows.weights, bits))
            if len(kept):
                copied = spans(place[kept], self.bits[kept])
                layer = _with_copies(layer._replace(rows=rows), copied, np.ones_like(copied))
                rows = layer.rows
            small = rows.weights.astype(np.int8) if magnitude(rows.weights) < 128 else rows.weights
            yield rows._replace(weights=small).to_dense(max(int(self.widths[depth - 1]), 1)), *layer[1:]
            nodes = np.concatenate([gates, kept])


def _with_copies(layer: GateLayer, columns: Array, levels: Array) -> GateLayer:
    """The layer with more gates, each of which says whether a column has reached a level."""
    if not len(columns):
        return layer
    ones = np.ones_like(columns)
    rows = Rows.stack([layer.rows, Rows(offsets(ones), columns, ones)])
    return GateLayer(rows, np.concatenate([layer.possible, levels]), np.concatenate([layer.sure, levels]))
