"""The network in float32, with `tanh` in place of each sign. It only suggests points, so it need not be exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.encoders.steps import Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.linear import Linear
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals, compact, to_float
from bnnverify.solvers.falsify.adjoint import through_pool, transposed

_LARGE = 1 << 30  # Weights that add up to more are scaled down, so that their squares fit float32.
_SATURATED = np.float32(1e4)


class _Layer(NamedTuple):
    """A neuron's margin is its sum plus its `bias`, and it fires if that is not negative."""

    linear: Linear
    back: Callable[[Array], Array]
    squared: Linear
    bias: Array
    known: Array  # The sign that the bounds have fixed, or 0.
    pool: Pool | None


def _layer(step: Step, known: Array, variables: Variables | None) -> _Layer:
    """`variables` are given for the first step only."""
    weights = step.weights
    unit = 1 if weights.size < _LARGE else weights.size
    if weights.largest == 1:  # The bounds have made these two already.
        linear, squared = weights.float32, weights.absolute.float32
    else:
        floats = Rationals(weights.linear.filters.weights, unit).floats.astype(np.float32)
        linear, squared = weights.linear.with_filters(floats), weights.linear.with_filters(floats * floats)
    bias = (_bias(step, unit) if variables is None else _first_bias(step, unit, variables)).astype(np.float32)
    return _Layer(linear, transposed(linear), squared, bias, known, step.pool)


def _bias(step: Step, unit: int) -> Array:
    """Sums over signs all have one parity. The threshold goes halfway between the two nearest of those."""
    cuts = step.cuts()
    parity = (cuts - step.weights.apply(np.ones((1, step.weights.linear.inputs), dtype=np.int64))[0]) % 2
    return -Rationals(cuts + parity - 1, unit).floats


def _first_bias(step: Step, unit: int, variables: Variables) -> Array:
    """The margins at position 0. Over a grid, the threshold goes halfway between two whole sums."""
    sums, denominator = step.weights.apply(variables.origin[None])[0], variables.denominator
    if variables.real:
        thresholds = np.array([to_float(value / unit) for value in step.thresholds])[step.which]
        return Rationals(sums, denominator * unit).floats - thresholds
    return Rationals(compact(2 * (sums - step.cuts(denominator)) + 1), 2 * denominator * unit).floats


class Smooth:
    """Takes `Space.shifts` to the margins of the goal's comparisons."""

    def __init__(self, problem: Problem) -> None:
        self.layers = [
            _layer(step, known, None if index else problem.variables)
            for index, (step, known) in enumerate(zip(problem.steps, problem.signs, strict=True))
        ]
        self.gains: list[Array] = []
        self._tape: list[tuple[Array, Array, Array]] = []

    def hard(self, shifts: Array) -> Array:
        """The margins with true signs."""
        values = shifts
        for layer in self.layers[:-1]:
            values = _signs(layer, values)
        return self.layers[-1].linear.apply(values) + self.layers[-1].bias

    def calibrate(self, shifts: Array) -> None:
        """Measure each neuron's margin in units of its spread, were its inputs independent and as in these samples."""
        self.gains, values = [], shifts
        for layer in self.layers:
            variance = layer.squared.apply(values.var(axis=0)[None])[0]
            floor = 1 if self.gains else 1e-30
            self.gains.append(1 / np.sqrt(variance + variance.mean() / 16 + floor))
            values = _signs(layer, values)

    def forward(self, shifts: Array, temperature: float) -> Array:
        """The margins with each sign softened. Remembers what `backward` needs."""
        self._tape, values = [], shifts
        for layer, gain in zip(self.layers[:-1], self.gains, strict=False):
            gain = gain / np.float32(temperature)
            soft = layer.linear.apply(values)
            soft *= gain
            soft += layer.bias * gain + layer.known * _SATURATED
            np.tanh(soft, out=soft)
            values = layer.pool.apply(soft) if layer.pool else soft
            self._tape.append((gain, soft, values))
        return (self.layers[-1].linear.apply(values) + self.layers[-1].bias) * self.gains[-1]

    def backward(self, by_margin: Array) -> Array:
        """A gradient by the margins of the last `forward`, as one by the features."""
        gradient = self.layers[-1].back(by_margin * self.gains[-1])
        for layer, (gain, soft, pooled) in zip(self.layers[-2::-1], self._tape[::-1], strict=True):
            gradient *= 1 - pooled * pooled
            if layer.pool:
                gradient = through_pool(layer.pool, soft, pooled, gradient)
            gradient = layer.back(gradient * gain)
        return gradient


def _signs(layer: _Layer, values: Array) -> Array:
    signs = (layer.linear.apply(values) >= -layer.bias).astype(np.float32) * 2 - 1
    return layer.pool.apply(signs) if layer.pool else signs
