"""Interval bounds through a Boolean threshold circuit, kept up to date as inputs are set and taken back.

Literal `2i` says that node i is 1, and `2i + 1` that it is 0. Each literal of a gate has a slack: how much more
weight can go its way before it is certain. Setting a node costs two vector subtractions for each group of
`LANES` gates that reads it. Gates are renumbered so that those with the same inputs share a group.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import intrinsic

from bnnverify.encoders.circuit import NARROW, Circuit
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.kernel.bits import ONE, aligned
from bnnverify.solvers.kernel.simd import lean, load, lowest_bit, splat, store
from bnnverify.solvers.runtime.jit import kernel

OPEN = -1
LANES = 16


class Slacks(NamedTuple):
    """For e in `starts[i]..starts[i + 1]`, the nodes from `groups[e]` on read node i with `weights[e]`.

    `rise` and `fall` are the slacks of each node's two literals. `state` is the low bit of its literal, or `OPEN`.
    The first `length[0]` entries of `trail` are the literals that hold. `influence` and `leaning` estimate how
    much each input matters to the output, and which way.
    """

    starts: Array
    groups: Array
    weights: Array
    rise: Array
    fall: Array
    state: Array
    trail: Array
    length: Array
    influence: Array
    leaning: Array

    @classmethod
    def of(cls, circuit: Circuit, memory: int) -> "Slacks | None":
        """None if the weights would take more than half the memory, or the slacks more than 32 bits."""
        rows, inputs, nodes = circuit.rows, circuit.inputs, circuit.inputs + circuit.gates
        spans = rows.fold(np.add, np.abs(rows.weights))
        keys = [rows.fold(end, rows.columns) for end in (np.maximum, np.minimum)]
        order = np.lexsort((*keys, np.arange(circuit.gates) == circuit.gates - 1))
        number = np.concatenate([np.arange(inputs), inputs + np.argsort(order)])
        starts = offsets(_count_groups(rows, order, number))
        if magnitude(spans) >= NARROW or 8 * LANES * starts[-1] > memory:
            return None
        rise = circuit.thresholds - rows.fold(np.add, np.minimum(rows.weights, 0)) - 1
        slacks = np.zeros((2, nodes + LANES), dtype=np.int32)
        slacks[:, inputs:nodes] = rise[order], (spans - 1 - rise)[order]
        gates = cls(
            starts,
            np.empty(starts[-1], dtype=np.int64),
            aligned(np.zeros((starts[-1], LANES), dtype=np.int32)),
            aligned(slacks[0]),
            aligned(slacks[1]),
            np.full(nodes, OPEN, dtype=np.int8),
            np.empty(nodes, dtype=np.int64),
            np.zeros(1, dtype=np.int64),
            *_estimates(rows, spans, inputs),
        )
        _wire(gates, rows, order, number, starts[:-1].copy())
        return gates


@kernel
def _count_groups(rows: Rows, order: Array, number: Array) -> Array:
    """How many groups read each node. `order` lists the gates in their new order, and `number` is its inverse."""
    counts, latest = np.zeros(len(number), dtype=np.int64), np.zeros(len(number), dtype=np.int64)
    for gate in order:
        mark = number[len(number) - len(order) + gate] // LANES + 1
        for entry in range(rows.starts[gate], rows.starts[gate + 1]):
            node = number[rows.columns[entry]]
            counts[node] += latest[node] != mark
            latest[node] = mark
    return counts


@kernel
def _estimates(rows: Rows, spans: Array, inputs: int) -> tuple[Array, Array]:
    """Each gate passes its own estimates back to its inputs, in proportion to their weights."""
    influence, leaning = np.zeros(inputs + len(spans)), np.zeros(inputs + len(spans))
    influence[-1] = leaning[-1] = 1.0
    for gate in range(len(spans) - 1, -1, -1):
        for entry in range(rows.starts[gate], rows.starts[gate + 1]):
            share = rows.weights[entry] / spans[gate]
            influence[rows.columns[entry]] += influence[inputs + gate] * abs(share)
            leaning[rows.columns[entry]] += leaning[inputs + gate] * share
    return influence[:inputs], leaning[:inputs]


@kernel
def _wire(gates: Slacks, rows: Rows, order: Array, number: Array, ends: Array) -> None:
    """Fill in each node's groups up to `ends`, and set the gates that are constant."""
    inputs = len(number) - len(order)
    for gate in order:
        reader = number[inputs + gate]
        for entry in range(rows.starts[gate], rows.starts[gate + 1]):
            node, group = number[rows.columns[entry]], reader - reader % LANES
            if ends[node] == gates.starts[node] or gates.groups[ends[node] - 1] != group:
                gates.groups[ends[node]] = group
                ends[node] += 1
            gates.weights[ends[node] - 1, reader % LANES] = rows.weights[entry]
    for node in range(inputs, len(number)):
        if gates.state[node] == OPEN and (gates.rise[node] < 0 or gates.fall[node] < 0):
            assign(gates, 2 * node + (gates.fall[node] < 0))


@cast(Any, intrinsic)
def _positive(_: Any, vector: Any) -> Any:
    """The lanes above zero, and zero in place of the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = arguments[0].type(None)
        return builder.select(builder.icmp_signed(">", arguments[0], zero), arguments[0], zero)

    return vector(vector), build


@lean
def assign(gates: Slacks, literal: int) -> int:
    """Set an open node and all that follows from it. Returns the work done, with that of taking it back."""
    trail, zero = gates.trail, splat(np.int32(0), LANES)
    head, work = gates.length[0], 0
    trail[head], end = literal, head + 1
    while head < end:
        node, side = trail[head] >> 1, trail[head] & 1
        gates.state[node] = side
        head += 1
        # At 1, a positive weight helps a gate to rise and a negative one to fall. At 0 it is the other way round.
        first, second = (gates.fall, gates.rise) if side else (gates.rise, gates.fall)
        work += 10 + 3 * (gates.starts[node + 1] - gates.starts[node])
        for edge in range(np.uint64(gates.starts[node]), np.uint64(gates.starts[node + 1])):
            group, weights = gates.groups[edge], load(gates.weights, edge * np.uint64(LANES), LANES)
            up = _positive(weights)
            old_first, old_second = load(first, group, LANES), load(second, group, LANES)
            new_first, new_second = old_first - up, old_second - up + weights
            store(first, group, new_first)
            store(second, group, new_second)
            by_second = (old_second >= zero) ^ (new_second >= zero)
            certain = ((old_first >= zero) ^ (new_first >= zero)) | by_second
            while certain:
                lane = lowest_bit(certain)
                trail[end] = 2 * (group + lane) + (side ^ (np.int64(by_second) >> lane & 1))
                end += 1
                certain &= certain - ONE
    gates.length[0] = end
    return work


@lean
def retract(gates: Slacks, length: int) -> None:
    """Take back all but the first `length` literals."""
    for index in range(length, gates.length[0]):
        node, side = gates.trail[index] >> 1, gates.trail[index] & 1
        gates.state[node] = OPEN
        first, second = (gates.fall, gates.rise) if side else (gates.rise, gates.fall)
        for edge in range(np.uint64(gates.starts[node]), np.uint64(gates.starts[node + 1])):
            group, weights = gates.groups[edge], load(gates.weights, edge * np.uint64(LANES), LANES)
            up = _positive(weights)
            store(first, group, load(first, group, LANES) + up)
            store(second, group, load(second, group, LANES) + up - weights)
    gates.length[0] = length


@lean
def matters(gates: Slacks, node: int) -> bool:
    """Whether an open gate reads the node. An input of a pool does not matter once another has decided it."""
    zero = splat(np.int32(0), LANES)
    for edge in range(gates.starts[node], gates.starts[node + 1]):
        group, weights = gates.groups[edge], load(gates.weights, edge * LANES, LANES)
        undecided = (load(gates.rise, group, LANES) >= zero) & (load(gates.fall, group, LANES) >= zero)
        if undecided & ((weights > zero) | (zero > weights)):
            return True
    return False
