"""Adam on the residual circuit, a whole round in one kernel.

Where the bounds leave only some thousands of weights, a step here takes microseconds, which is less than a
single NumPy call on the whole network. Most witnesses of such circuits turn up within three steps. That is why
this stands beside `descent`: the family `sparse-linf` of `benchmarks.release` shows it.

Each gate is softened to `(1 + z / √(1 + z²)) / 2`, where z is its margin over its spread and the temperature.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.runtime.jit import kernel

STEPS = 16  # In one round.
_HOT, _COLD = 3.0, 0.4
_STRIDE = 0.3


class _Nodes(NamedTuple):
    """Per node. `hard` is exact, for the rounded inputs. `mean` and `square` are Adam's moments."""

    hard: Array
    soft: Array
    gain: Array
    slope: Array
    gradient: Array
    mean: Array
    square: Array


def climb(circuit: Circuit, number: int, seed: int) -> Array:
    """The value of every node where round `number` ends, which it does early once the output is 1.

    Round 0 starts in the middle and follows the output. If that is an OR, the others follow one term each.
    A budget is ignored.
    """
    rows, count = circuit.rows, circuit.inputs + circuit.gates
    nodes = _Nodes(np.empty(count, dtype=np.int64), *np.zeros((6, count)))
    target, direction = count - 1, 1.0
    if number and circuit.logic.is_or[-1]:
        term = rows.starts[-2] + number % (rows.starts[-1] - rows.starts[-2])
        target, direction = int(rows.columns[term]), float(rows.weights[term])
    _round(circuit.top, rows, circuit.thresholds, nodes, target, direction, 0.5 if number else 0.01, seed + number)
    return nodes.hard


@lean
def _entries(rows: Rows, gate: int) -> range:
    """Unsigned indices spare numba its check for negative ones."""
    return range(np.uint64(rows.starts[gate]), np.uint64(rows.starts[gate + 1]))


@lean
def _calibrate(top: Array, rows: Rows, nodes: _Nodes) -> None:
    """A gate's spread is that of its sum if every node took either end at random."""
    for node in range(len(nodes.soft)):
        nodes.soft[node] = (top[node] / 2) ** 2 if node < len(top) else 0.25
    for gate in range(len(rows.starts) - 1):
        variance = 0.1
        for entry in _entries(rows, gate):
            variance += float(rows.weights[entry]) ** 2 * nodes.soft[np.uint64(rows.columns[entry])]
        nodes.gain[len(top) + gate] = 1 / np.sqrt(variance)


@lean
def _forward(top: Array, rows: Rows, thresholds: Array, nodes: _Nodes, temperature: float) -> None:
    for node in range(len(top)):
        nodes.hard[node] = int(nodes.soft[node] + 0.5)
    for gate in range(len(thresholds)):
        node, margin, exact = len(top) + gate, 0.5 - thresholds[gate], 0
        for entry in _entries(rows, gate):
            margin += rows.weights[entry] * nodes.soft[np.uint64(rows.columns[entry])]
            exact += rows.weights[entry] * nodes.hard[np.uint64(rows.columns[entry])]
        z = margin * nodes.gain[node] / temperature
        root = 1 / np.sqrt(1 + z * z)
        nodes.soft[node], nodes.slope[node] = (1 + z * root) / 2, nodes.gain[node] * root**3
        nodes.hard[node] = exact >= thresholds[gate]


@lean
def _backward(inputs: int, rows: Rows, nodes: _Nodes, target: int, direction: float) -> None:
    for node in range(len(nodes.gradient)):
        nodes.gradient[node] = direction * (node == target)
    for gate in range(target - inputs, -1, -1):
        by_sum = nodes.gradient[inputs + gate] * nodes.slope[inputs + gate]
        for entry in _entries(rows, gate):
            nodes.gradient[np.uint64(rows.columns[entry])] += by_sum * rows.weights[entry]


@kernel
def _round(
    top: Array, rows: Rows, thresholds: Array, nodes: _Nodes, target: int, direction: float, scatter: float, seed: int
) -> None:
    """Push node `target` up or down, from a start that is scattered over that part of each input's range."""
    _calibrate(top, rows, nodes)
    for node in range(len(top)):
        seed = seed * 6364136223846793005 + 1442695040888963407
        nodes.soft[node] = top[node] * (0.5 + (seed >> 40) * 2.0**-24 * scatter)
    for step in range(1, STEPS + 1):
        _forward(top, rows, thresholds, nodes, _HOT * (_COLD / _HOT) ** (step / STEPS))
        if nodes.hard[-1]:
            return
        _backward(len(top), rows, nodes, target, direction)
        stride = _STRIDE * np.sqrt(1 - 0.9**step) / (1 - 0.5**step)
        for node in range(len(top)):
            nodes.mean[node] += (nodes.gradient[node] - nodes.mean[node]) * 0.5
            nodes.square[node] += (nodes.gradient[node] ** 2 - nodes.square[node]) * 0.1
            move = stride * nodes.mean[node] / (np.sqrt(nodes.square[node]) + 1e-100)
            nodes.soft[node] = min(max(nodes.soft[node] + top[node] * move, 0.0), top[node])
