"""The plain exact evaluator, on the network as loaded. Every witness is replayed here.

Each layer runs in float64 with a proven error bound. A value that the bound does not settle is computed
again in integers. This module shares nothing with the encoders, so that it checks them.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.chain import Layer
from bnnverify.model.linear import Linear, Sparse, cast, fold_filters, per_neuron
from bnnverify.model.network import Network, Output, per_network
from bnnverify.model.rationals import FLOAT32_EXACT, Array, Rationals, multiply

EPSILON = 2.0**-52  # Twice the unit roundoff, which absorbs all second-order terms.
TINY = 2.0**-1000  # More than all underflow in one sum.
_BATCH_VALUES = 1 << 16  # In the widest layer.


class _Prepared(NamedTuple):
    """Per neuron. With inputs of size at most m, a value is within `slope × m + floor` of its float."""

    scale: Array
    shift: Array
    slope: Array
    floor: Array
    gain: Array  # How far the value can move when each input moves by 1.
    whole: Linear | None  # The weights as float32, if they are integers whose sums over signs that holds exactly.


@per_network
def _prepare(network: Network) -> list[_Prepared]:
    """A sum of k terms, in any order, errs by at most k roundoffs of the sum of their sizes.

    The inputs' own rounding, the scale and the shift add one roundoff each.
    """
    prepared: list[_Prepared] = []
    for layer in network.layers:
        linear = layer.linear
        scale, shift = per_neuron(linear, layer.scale), per_neuron(linear, layer.shift)
        sizes = per_neuron(linear, fold_filters(linear, np.add, np.abs(linear.weights)))
        terms = linear.filters.lengths if isinstance(linear, Sparse) else np.array(linear.weights[0].size)
        slope = np.abs(scale) * (sizes * ((terms + 4) * EPSILON) + TINY) + TINY
        floor = np.abs(scale) * (TINY * (1 + sizes)) + EPSILON * np.abs(shift) + TINY
        whole = None
        if prepared and sizes.max() < FLOAT32_EXACT and (linear.weights == np.rint(linear.weights)).all():
            whole = cast(linear, np.float32)
        prepared.append(_Prepared(scale, shift, slope, floor, np.abs(scale) * sizes, whole))
    return prepared


@dataclass(frozen=True)
class _Values:
    """One layer's values before the sign, for a batch: as floats with their errors, and exactly on demand."""

    layer: Layer
    prepared: _Prepared
    given: Rationals | Array  # Features, or the signs of the layer before.
    sums: Array
    floats: Array
    errors: Array
    size: float  # Of the largest input.

    @classmethod
    def compute(cls, layer: Layer, prepared: _Prepared, given: Rationals | Array) -> "_Values":
        inputs, size = given, 1.0
        if isinstance(inputs, Rationals):
            inputs = inputs.floats
            size = max(np.abs(inputs).max(), float(layer.linear.constants.any()))
        sums = prepared.whole.apply(inputs.astype(np.float32)) if prepared.whole else layer.linear.apply(inputs)
        floats = sums * prepared.scale + prepared.shift
        return cls(layer, prepared, given, sums, floats, prepared.slope * size + prepared.floor, size)

    def exact(self, point: int, neurons: Array) -> Rationals:
        scale, shift = self.prepared.scale[neurons], self.prepared.shift[neurons]
        return self._exact_sums(point, neurons) * Rationals.from_floats(scale) + Rationals.from_floats(shift)

    def _exact_sums(self, point: int, neurons: Array) -> Rationals:
        inputs = self.given[point]
        if not isinstance(inputs, Rationals):
            if self.prepared.whole:
                return Rationals(self.sums[point, neurons].astype(np.int64))
            inputs = Rationals(inputs.astype(np.int64))
        linear = self.layer.linear
        rows = linear.rows(neurons)
        extended = np.concatenate([inputs.numerators, multiply(linear.constants, inputs.denominator)])
        terms = Rationals.from_floats(rows.weights) * Rationals(extended[rows.columns], inputs.denominator)
        return Rationals(rows.fold(np.add, terms.numerators.astype(object)), terms.denominator)

    def signs(self) -> Array:
        signs = np.sign(self.floats)
        sizes = np.abs(self.floats)
        settled = (sizes > self.errors) & (sizes < np.inf)
        if np.count_nonzero(settled) < settled.size:
            for point in np.flatnonzero(~settled.all(axis=1)).tolist():
                neurons = np.flatnonzero(~settled[point])
                exact = self.exact(point, neurons).numerators
                signs[point, neurons] = np.where(exact == 0, self.layer.zero, np.where(exact > 0, 1, -1))
        return self.layer.pool.apply(signs) if self.layer.pool else signs


class Outcome(NamedTuple):
    """The network's scores on one point."""

    values: _Values
    point: int
    first: _Values | None  # The first hidden layer, where it sees the inputs as they are.

    def steady_in_float32(self) -> bool:
        """Whether rounding the point to float32 is too little to change a sign. False if that is not evident."""
        if (first := self.first) is None:
            return False
        with np.errstate(all="ignore"):
            reach = first.errors + first.prepared.gain * (first.size * 2.0**-23 + 2.0**-149)
        return bool((np.abs(first.floats[self.point]) > reach).all())

    def scores(self) -> list[Fraction]:
        """The exact scores."""
        return self.values.exact(self.point, np.arange(len(self.values.errors))).fractions()

    def leaders(self) -> list[int]:
        """The classes that share the lead, the predicted one first. One score of 0 ties +1 with -1."""
        floats, errors = self.values.floats[self.point].tolist(), self.values.errors.tolist()
        if len(floats) == 1:
            score = self.scores()[0]
            return [label for label in (1, -1) if label * score >= 0]
        lead, slack = max(floats), 4 * max(errors)
        if math.isfinite(sum(floats) + sum(errors)) and lead - sorted(floats)[-2] > slack:
            return [floats.index(lead)]
        scores = self.scores()
        top = max(scores)
        return [index for index, score in enumerate(scores) if score == top]

    def outputs(self, output: Output) -> list[float]:
        """What the network's file gives, in float64: the scores, or its last operator applied to them."""
        scores = np.nan_to_num(self.values.floats[self.point])
        logs = scores - np.logaddexp.reduce(scores)
        return {
            "scores": scores,
            "log_softmax": logs,
            "softmax": np.exp(logs),
            "sigmoid": (1 + np.tanh(scores / 2)) / 2,
            "argmax": np.array([self.label], dtype=float),
        }[output].tolist()

    @property
    def label(self) -> int:
        """The predicted class."""
        return self.leaders()[0]


def batch_size(network: Network) -> int:
    """How many points are best evaluated at once."""
    return max(1, _BATCH_VALUES // max(network.inputs, *(layer.linear.outputs for layer in network.layers)))


def evaluate_batch(network: Network, points: Rationals) -> list[Outcome]:
    """Evaluate [N, inputs] points."""
    with np.errstate(all="ignore"):  # Overflow and NaN leave a value unsettled.
        prepared = _prepare(network)
        first = values = _Values.compute(network.layers[0], prepared[0], network.features(points))
        for layer, constants in zip(network.layers[1:], prepared[1:], strict=True):
            values = _Values.compute(layer, constants, values.signs())
    plain = network.front is None and values is not first
    return [Outcome(values, point, first if plain else None) for point in range(len(points))]


def evaluate(network: Network, point: Rationals) -> Outcome:
    """Evaluate one flat point."""
    return evaluate_batch(network, point[None])[0]
