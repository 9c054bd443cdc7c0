"""A few gradient steps on the residual circuit, in one kernel.

Where the bounds leave only some thousands of weights, a step here takes microseconds, which is less than a
single NumPy call on the whole network. Most witnesses of such circuits turn up within three steps.
"""

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.solvers.jit import kernel

_STEPS = 8  # In one round.
_HOT, _COLD = 2.0, 0.4
_STRIDE = 0.4


def climb(circuit: Circuit, rounds: int, seed: int) -> tuple[Array, bool]:
    """Inputs that came near to being accepted, and whether they are. The circuit has no allowance."""
    nodes, found = _climb(circuit.top, *circuit.rows, circuit.thresholds, rounds, seed)
    return nodes[: circuit.inputs], found


@kernel
def _climb(
    top: Array, starts: Array, columns: Array, weights: Array, thresholds: Array, rounds: int, seed: int
) -> tuple[Array, bool]:
    """Each gate is softened to `(1 + z / √(1 + z²)) / 2`, where z is its margin over its spread and the temperature.

    The same pass evaluates the rounded inputs exactly.
    """
    inputs, nodes = len(top), len(top) + len(thresholds)
    hard = np.zeros(nodes, dtype=np.int64)
    soft, gain, slope, gradient = np.empty(nodes), np.empty(nodes), np.empty(nodes), np.empty(nodes)
    mean, square = np.empty(inputs), np.empty(inputs)
    for node in range(nodes):
        soft[node] = (top[node] / 2) ** 2 if node < inputs else 0.25  # The variance, for the loop below.
    for gate in range(len(thresholds)):
        variance = 0.1
        for entry in range(np.uint64(starts[gate]), np.uint64(starts[gate + 1])):
            variance += float(weights[entry]) ** 2 * soft[np.uint64(columns[entry])]
        gain[inputs + gate] = 1 / np.sqrt(variance)

    for step in range(rounds * _STEPS):
        for node in range(inputs):
            if step % _STEPS == 0:
                seed = seed * 6364136223846793005 + 1442695040888963407
                soft[node] = top[node] * (0.5 + (seed >> 40) * 2.0**-24 * (0.7 if step else 0.01))
                mean[node] = square[node] = 0
            else:
                mean[node] += (gradient[node] - mean[node]) / 2
                square[node] += (gradient[node] ** 2 - square[node]) / (step % _STEPS)
                move = _STRIDE * (mean[node] + gradient[node]) / (1.5 * np.sqrt(square[node]) + 1e-300)
                soft[node] = min(max(soft[node] + top[node] * move, 0.0), top[node])
            hard[node] = int(soft[node] + 0.5)
        temperature = _HOT * (_COLD / _HOT) ** (step % _STEPS / (_STEPS - 1))
        for gate in range(len(thresholds)):
            node, margin, exact = inputs + gate, 0.5 - thresholds[gate], 0
            for entry in range(np.uint64(starts[gate]), np.uint64(starts[gate + 1])):
                margin += weights[entry] * soft[np.uint64(columns[entry])]
                exact += weights[entry] * hard[np.uint64(columns[entry])]
            z = margin * gain[node] / temperature
            root = 1 / np.sqrt(1 + z * z)
            soft[node], slope[node] = (1 + z * root) / 2, gain[node] * root**3
            hard[node] = exact >= thresholds[gate]
        if hard[-1]:
            return hard, True
        for node in range(nodes):
            gradient[node] = node == nodes - 1
        for gate in range(len(thresholds) - 1, -1, -1):
            by_sum = gradient[inputs + gate] * slope[inputs + gate]
            for entry in range(np.uint64(starts[gate]), np.uint64(starts[gate + 1])):
                gradient[np.uint64(columns[entry])] += by_sum * weights[entry]
    return hard, False
