"""A circuit cut in two: the gates that read the inputs, and strict layers of the rest for the bit-packed kernel."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows

_MAX_BLOCKS = 64
_MAX_WEIGHTS = 1 << 25  # In one layer, written out as a matrix.


class Layer(NamedTuple):
    """Gate g is 1 if row g's product with the bits of the layer before is at least `thresholds[g]`."""

    weights: Array
    thresholds: Array


def _block(circuit: Circuit, index: int) -> tuple[Rows, Array]:
    start, end = circuit.blocks[index : index + 2]
    entries = slice(circuit.rows.starts[start], circuit.rows.starts[end])
    starts = circuit.rows.starts[start : end + 1] - entries.start
    return Rows(starts, circuit.rows.columns[entries], circuit.rows.weights[entries]), circuit.thresholds[start:end]


def layered(circuit: Circuit, rungs: int) -> bool:
    """Whether only one block reads the inputs and their rungs, and the layers are of a size worth packing."""
    blocks = circuit.blocks[1:] if rungs else circuit.blocks
    widths = np.diff(blocks, prepend=blocks[0] - circuit.inputs - rungs)
    if len(blocks) > _MAX_BLOCKS or (widths[1:] * widths[:-1]).max() > _MAX_WEIGHTS:
        return False
    later = circuit.rows.columns[circuit.rows.starts[blocks[1]] :]
    return bool(later.min(initial=circuit.inputs + rungs) >= circuit.inputs + rungs)


def first_layer(circuit: Circuit, rungs: int) -> Layer:
    """The gates over the inputs and rungs of a `layered` circuit."""
    rows, thresholds = _block(circuit, 1 if rungs else 0)
    return Layer(rows.to_dense(circuit.inputs + rungs), thresholds)


def later_layers(circuit: Circuit, rungs: int) -> list[Layer]:
    """The other blocks. A gate that is read further on is handed through the layers between."""
    first = 1 if rungs else 0
    blocks = [_block(circuit, index) for index in range(first + 1, len(circuit.blocks) - 1)]
    last_use = np.full(circuit.inputs + circuit.gates, -1)
    for index, (rows, _) in enumerate(blocks):
        last_use[rows.columns] = index
    nodes = circuit.inputs + np.arange(*circuit.blocks[first : first + 2])
    place = np.zeros_like(last_use)
    layers = []
    for index, (rows, thresholds) in enumerate(blocks):
        place[nodes] = np.arange(len(nodes))
        kept = np.flatnonzero(last_use[nodes] > index)
        weights = np.zeros(
            (rows.height + len(kept), len(nodes)), np.int8 if magnitude(rows.weights) < 128 else np.int64
        )
        weights[rows.owners, place[rows.columns]] = rows.weights
        weights[rows.height + np.arange(len(kept)), kept] = 1
        layers.append(Layer(weights, np.concatenate([thresholds, np.ones_like(kept)])))
        own = circuit.inputs + np.arange(*circuit.blocks[first + index + 1 : first + index + 3])
        nodes = np.concatenate([own, nodes[kept]])
    return layers
