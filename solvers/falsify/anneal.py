"""Simulated annealing on the residual circuit, one input at a time.

A move updates only the gates that it reaches, and a rejected move is undone by its opposite. What is maximised
is the margin of the goal's comparisons, with a minimum for AND and a maximum for OR.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.falsify.adjoint import by_column
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.runtime.jit import kernel


class Landscape(NamedTuple):
    """`uses` is the circuit by column. `junctions` has the rows of the ANDs and ORs that the circuit ends in.

    Row p of `pixels` lists the inputs of pixel p. At most `allowed` pixels differ from `center`.
    """

    top: Array
    uses: Rows
    junctions: Rows
    every: Array
    units: Array  # Per node: one over the norm of its weights.
    pixels: Rows
    center: Array
    allowed: int

    @classmethod
    def of(cls, circuit: Circuit) -> "Landscape":
        rows, inputs, budget = circuit.rows, circuit.inputs, circuit.budget
        uses = by_column(rows, inputs + circuit.gates)
        uses = uses._replace(columns=(uses.columns + inputs).astype(np.uint32))
        every: list[bool] = []
        for gate in range(circuit.gates - 1, -1, -1):
            weights = rows.weights[rows.starts[gate] : rows.starts[gate + 1]]
            need = circuit.thresholds[gate] + np.count_nonzero(weights < 0)
            alone = circuit.blocks[-2 - len(every)] == gate
            if not (alone and len(weights) and (np.abs(weights) == 1).all() and need in (1, len(weights))):
                break
            every.insert(0, need > 1)
        junctions = rows.take(np.arange(circuit.gates - len(every), circuit.gates))
        units = np.append(np.ones(inputs), np.maximum(rows.fold(np.add, rows.weights**2.0), 1) ** -0.5)
        used = np.flatnonzero(uses.lengths[:inputs])
        pixel_of = budget.pixel_of[used] if budget else used
        pixels = Rows(offsets(np.unique(pixel_of, return_counts=True)[1]), used[np.argsort(pixel_of)], used)
        center = budget.center.numerators if budget else np.zeros(inputs, dtype=np.int64)
        allowed = budget.pixels if budget else inputs + 1
        return cls(circuit.top, uses, junctions, np.array(every, dtype=bool), units, pixels, center, allowed)


class Walker(NamedTuple):
    """Per node. `margins` are sums less thresholds, or inputs less 1. `moved` lists pixels that may be off center."""

    values: Array
    margins: Array
    nearness: Array
    queue: Array
    queued: Array
    moved: Array
    undo: Array
    scale: Array  # One number: the typical loss of a bad move, which is the unit of the temperature.

    @classmethod
    def at(cls, circuit: Circuit, land: Landscape, start: Array) -> "Walker":
        """`start` must be within the budget. Inputs that no gate reads go back to the center, at no cost."""
        start = np.where(land.uses.lengths[: circuit.inputs] > 0, start, land.center)
        values = circuit.evaluate(start)
        nodes = len(values)
        margins = np.append(start - 1, circuit.rows.dot(values) - circuit.thresholds)
        off = land.pixels.fold(np.add, (start != land.center)[land.pixels.columns].astype(np.int64))
        moved = np.argsort(off == 0, kind="stable")[: land.allowed if circuit.budget else 0]
        queue, undo = np.zeros(2 << nodes.bit_length(), dtype=np.uint32), np.zeros((nodes, 2), dtype=np.int64)
        return cls(values, margins, np.zeros(nodes), queue, np.zeros(nodes, dtype=bool), moved, undo, np.zeros(1))


@lean
def _set(land: Landscape, walker: Walker, node: int, value: int) -> int:
    """Give an input a value and bring all gates up to date. Returns the work done."""
    head, tail, mask, work = 0, 0, len(walker.queue) - 1, 0
    while True:
        change = value - walker.values[node]
        if change:
            walker.values[node] = value
            for use in range(np.uint64(land.uses.starts[node]), np.uint64(land.uses.starts[node + 1])):
                gate = land.uses.columns[use]
                before = walker.margins[gate]
                after = walker.margins[gate] = before + change * land.uses.weights[use]
                if before ^ after < 0 and not walker.queued[gate]:
                    walker.queue[tail & mask], walker.queued[gate] = gate, True
                    tail += 1
            work += 10 + land.uses.starts[node + 1] - land.uses.starts[node]
        if head == tail:
            return work
        node = walker.queue[head & mask]
        walker.queued[node], value = False, 1 if walker.margins[node] >= 0 else 0
        head += 1


@lean
def _nearness(land: Landscape, walker: Walker) -> float:
    last, first = len(walker.values) - 1, len(walker.values) - len(land.every)
    for index in range(len(land.every)):
        direction = -1.0 if land.every[index] else 1.0
        best = -np.inf
        for entry in range(land.junctions.starts[index], land.junctions.starts[index + 1]):
            node = land.junctions.columns[entry]
            near = walker.nearness[node] if node >= first else (walker.margins[node] + 0.5) * land.units[node]
            best = max(best, near * direction * land.junctions.weights[entry])
        walker.nearness[first + index] = best * direction
    return walker.nearness[last] if len(land.every) else walker.margins[last] * land.units[last]


@lean
def _below(count: int) -> int:
    return int(np.random.random() * count)


@lean
def _proposal(land: Landscape, walker: Walker, node: int, anew: bool) -> int:
    """Mostly an end of the range, where witnesses tend to lie, and else a value nearby."""
    top, value = land.top[node], walker.values[node]
    if top == 1 and not anew:
        return 1 - value
    if anew or np.random.random() < 0.5:
        return top * _below(2) if 0 < value < top or anew else top - value
    reach = max(1, top >> _below(6))
    return min(max(value + (1 + _below(reach)) * (2 * _below(2) - 1), 0), top)


@lean
def _propose(land: Landscape, walker: Walker, pixel: int, leaving: int) -> int:
    """List a move in `undo` as (input, value), and return its length. `leaving` goes back to the center, if not -1."""
    pixels, size = land.pixels, 0
    first, count = pixels.starts[pixel], pixels.starts[pixel + 1] - pixels.starts[pixel]
    if leaving < 0:
        node = pixels.columns[first + _below(count)]
        walker.undo[0, 0], walker.undo[0, 1] = node, _proposal(land, walker, node, False)
        return 1
    for entry in range(pixels.starts[leaving], pixels.starts[leaving + 1]):
        walker.undo[size, 0], walker.undo[size, 1] = pixels.columns[entry], land.center[pixels.columns[entry]]
        size += 1
    for entry in range(first, first + count):
        node = pixels.columns[entry]
        walker.undo[size, 0], walker.undo[size, 1] = node, _proposal(land, walker, node, count > 1)
        size += 1
    return size


@lean
def _exchange(land: Landscape, walker: Walker, size: int) -> int:
    """Make the move in `undo`, and leave its opposite there."""
    work = 0
    for k in range(size):
        node, value = walker.undo[k, 0], walker.undo[k, 1]
        walker.undo[k, 1], walker.margins[node] = walker.values[node], value - 1
        work += _set(land, walker, node, value)
    return work


@kernel
def anneal(land: Landscape, walker: Walker, heat: float, work: int, seed: int) -> bool:
    """Make moves for about so much work, and stop early once the circuit accepts.

    Under a budget each slot of `moved` holds one pixel. A move on any other pixel takes over a slot.
    """
    np.random.seed(seed)
    count, slots = len(land.pixels.starts) - 1, len(walker.moved)
    nearness = _nearness(land, walker)
    while work > 0 and count and not walker.values[-1]:
        pixel, slot, leaving = _below(count), _below(slots), -1
        if slots:
            leaving = walker.moved[slot]
            for other in walker.moved:
                leaving = -1 if other == pixel else leaving
        size = _propose(land, walker, pixel, leaving)
        work -= 50 + slots + len(land.junctions.columns) + _exchange(land, walker, size)
        loss = nearness - _nearness(land, walker)
        if loss > 0:
            walker.scale[0] += (loss - walker.scale[0]) / 64
        if walker.values[-1] or loss <= 0 or loss < -heat * walker.scale[0] * np.log(np.random.random()):
            nearness -= loss
            if leaving >= 0:
                walker.moved[slot] = pixel
        else:
            work -= _exchange(land, walker, size)
    return walker.values[-1] > 0
