"""Interval bounds through a Boolean threshold circuit, kept up to date as inputs are set and taken back.

Literal `2i` says that node i is 1, and `2i + 1` that it is 0. Each literal of a gate has a slack: how much more
weight can go its way before it is certain. Setting a node costs one subtraction per gate that reads it.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.solvers.jit import kernel
from bnnverify.solvers.kernel.simd import lean

OPEN = -1


class Gates(NamedTuple):
    """Node i at 1 takes `sizes[e]` off the slack of `targets[e]`, for e in `starts[i]..starts[i + 1]`.

    At 0 it does so for the opposite literals. `state` is the low bit of each node's literal, or `OPEN`. The
    first `length[0]` entries of `trail` are the literals that hold. `influence` and `lean` estimate how much
    each node matters to the output, and which way.
    """

    starts: Array
    targets: Array
    sizes: Array
    slack: Array
    state: Array
    trail: Array
    length: Array
    influence: Array
    lean: Array

    @classmethod
    def of(cls, circuit: Circuit) -> "Gates":
        nodes, edges = circuit.inputs + circuit.gates, len(circuit.rows.columns)
        gates = cls(
            np.zeros(nodes + 2, dtype=np.int64),
            np.empty(edges, dtype=np.uint32),
            np.empty(edges, dtype=np.int64),
            np.zeros(2 * nodes, dtype=np.int64),
            np.full(nodes, OPEN, dtype=np.int8),
            np.empty(nodes, dtype=np.int64),
            np.zeros(1, dtype=np.int64),
            np.zeros(nodes),
            np.zeros(nodes),
        )
        _wire(gates, circuit.rows, circuit.thresholds)
        return gates


@kernel
def _wire(gates: Gates, rows: Rows, thresholds: Array) -> None:
    """Transpose the rows by counting, pass the estimates backwards, and set the gates that are constant."""
    nodes = len(gates.state)
    inputs = nodes - len(thresholds)
    for column in rows.columns:
        gates.starts[column + 2] += 1
    for node in range(nodes):
        gates.starts[node + 2] += gates.starts[node + 1]
    gates.influence[-1] = gates.lean[-1] = 1.0
    for node in range(nodes - 1, inputs - 1, -1):
        first, last = rows.starts[node - inputs], rows.starts[node - inputs + 1]
        least, most = 0, 0
        for entry in range(first, last):
            least += min(rows.weights[entry], 0)
            most += max(rows.weights[entry], 0)
        gates.slack[2 * node] = thresholds[node - inputs] - least - 1
        gates.slack[2 * node + 1] = most - thresholds[node - inputs]
        for entry in range(first, last):
            column, weight = rows.columns[entry], rows.weights[entry]
            edge = gates.starts[column + 1]
            gates.starts[column + 1] += 1
            gates.targets[edge], gates.sizes[edge] = 2 * node + (weight < 0), abs(weight)
            gates.influence[column] += gates.influence[node] * abs(weight) / (most - least)
            gates.lean[column] += gates.lean[node] * weight / (most - least)
    for literal in range(2 * inputs, 2 * nodes):
        if gates.slack[literal] < 0 and gates.state[literal >> 1] == OPEN:
            assign(gates, literal)


@lean
def assign(gates: Gates, literal: int) -> int:
    """Set an open node and all that follows from it. Returns the number of edges visited."""
    slack, targets, sizes, trail = gates.slack, gates.targets, gates.sizes, gates.trail
    head, work = gates.length[0], 0
    trail[head], end = literal, head + 1
    while head < end:
        node, side = trail[head] >> 1, trail[head] & 1
        gates.state[node] = side
        head += 1
        work += gates.starts[node + 1] - gates.starts[node]
        for edge in range(np.uint64(gates.starts[node]), np.uint64(gates.starts[node + 1])):
            target = np.uint32(targets[edge] ^ side)
            before = slack[target]
            slack[target] = before - sizes[edge]
            if np.uint64(before) < np.uint64(sizes[edge]):  # It has just turned negative.
                trail[end] = target
                end += 1
    gates.length[0] = end
    return work


@lean
def retract(gates: Gates, length: int) -> None:
    """Take back all but the first `length` literals."""
    slack, targets, sizes = gates.slack, gates.targets, gates.sizes
    for index in range(length, gates.length[0]):
        node, side = gates.trail[index] >> 1, gates.trail[index] & 1
        gates.state[node] = OPEN
        for edge in range(np.uint64(gates.starts[node]), np.uint64(gates.starts[node + 1])):
            slack[np.uint32(targets[edge] ^ side)] += sizes[edge]
    gates.length[0] = length
