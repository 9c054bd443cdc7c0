"""A network in the one form that all engines work on: integer weights, exact thresholds, two-valued signs.

Scales, padding and the rule for sign(0) are all folded away here, exactly, once per network.
"""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap, whole_filters
from bnnverify.model.chain import Layer
from bnnverify.model.linear import (
    NO_CONSTANTS,
    Conv,
    Dense,
    Linear,
    Sparse,
    filter_count,
    per_neuron,
    per_weight,
    with_weights,
)
from bnnverify.model.network import Network, per_network
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, compact
from bnnverify.model.rows import Rows

# With s(z) = +1 for z ≥ 0 and else -1, each rule for sign(0) is the mean of d × s(d × z) over these d.
_DIRECTIONS = {1: (1,), -1: (-1,), 0: (1, -1)}
_CUTS_KEPT = 8


@dataclass(frozen=True, eq=False)
class Step:
    """Neuron j gives +1 if its sum is at least `thresholds[which[j]]`, else -1. Then comes the pool.

    The first step sums features, the others the ±1 outputs of the step before. Convolutions pad with zeros.
    """

    weights: IntegerMap
    thresholds: list[Fraction]
    which: Array
    pool: Pool | None = None
    _cuts: dict[int, Array] = field(default_factory=dict, repr=False)

    def cuts(self, denominator: int = 1) -> Array:
        """Per neuron, the least integer sum that fires it when its inputs are multiplied by `denominator`."""
        cuts = self._cuts.get(denominator)
        if cuts is None:
            distinct = [-(-value.numerator * denominator // value.denominator) for value in self.thresholds]
            cuts = compact(np.array(distinct, dtype=object))[self.which]
            if len(self._cuts) >= _CUTS_KEPT:
                self._cuts.clear()
            self._cuts[denominator] = cuts
        return cuts

    def pooled(self, signs: Array) -> Array:
        """The step's outputs for one vector of signs, in which 0 may stand for an unknown one."""
        return self.pool.apply(signs[None])[0] if self.pool else signs


class Affine(NamedTuple):
    """Neuron j is `scale × sum + shift`, where `(scale, shift)` is `kinds[which[j]]`."""

    weights: IntegerMap
    kinds: list[tuple[Fraction, Fraction]]
    which: Array


class Lowered(NamedTuple):
    """The hidden layers, and the scores."""

    steps: list[Step]
    head: Affine


@per_network
def lower(network: Network) -> Lowered:
    """The same function as the network after its input stage."""
    steps = []
    directions = _DIRECTIONS[1]
    for index, layer in enumerate(network.layers[:-1]):
        affine = _affine(layer, directions)
        avoids_zero = index and all(
            (shift / scale).denominator > 1 if scale else shift for scale, shift in affine.kinds
        )
        directions = _DIRECTIONS[1 if avoids_zero else layer.zero]
        steps.append(_step(affine, layer.pool, directions))
    return Lowered(steps, _affine(network.layers[-1], directions))


def _affine(layer: Layer, directions: tuple[int, ...]) -> Affine:
    """A layer over the step before it, which holds one copy of its neurons per direction."""
    linear, units = whole_filters(layer.linear)
    padding = np.zeros(1, dtype=np.int64)
    if isinstance(linear, Conv) and linear.constants.any():
        padding = linear.apply(np.zeros((1, linear.inputs), dtype=linear.weights.dtype))[0]
        linear = replace(linear, constants=NO_CONSTANTS)
    parts = [per_neuron(linear, part) for part in (units, layer.scale, layer.shift, padding)]
    firsts, which = _distinct(parts)
    kinds = []
    for unit, scale, shift, pad in zip(*(part[firsts].tolist() for part in parts), strict=True):
        factor = Fraction(unit) * Fraction(scale)
        kinds.append((factor / len(directions), Fraction(shift) + factor * pad))
    return Affine(IntegerMap(_read_copies(linear, directions)), kinds, which)


def _distinct(parts: list[Array]) -> tuple[Array, Array]:
    """One index for each distinct tuple of entries, and the tuple that each index has."""
    firsts, which = np.zeros(1, dtype=np.int64), np.zeros(len(parts[0]), dtype=np.int64)
    for part in parts:
        if (part != part[0]).any():
            keys = which * len(part) + np.unique(part, return_inverse=True)[1]
            _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, which


def _as_sparse(linear: Linear) -> Sparse:
    return Sparse(IntegerMap(linear).rows(np.arange(linear.outputs)), linear.inputs)


def _read_copies(linear: Linear, directions: tuple[int, ...]) -> Linear:
    """The map applied to the sum of each copy of its input times that copy's direction."""
    if directions == (1,):
        return linear
    if isinstance(linear, Dense):
        return Dense(np.concatenate([linear.weights * d for d in directions], axis=1))
    if isinstance(linear, Conv) and linear.groups == 1 and not linear.channels_last:
        channels, height, width = linear.sliding.shape
        sliding = replace(linear.sliding, shape=(channels * len(directions), height, width))
        return Conv(np.concatenate([linear.weights * d for d in directions], axis=1), sliding)
    rows, copies = _as_sparse(linear).filters, len(directions)
    columns = rows.columns[:, None] + np.arange(copies) * linear.inputs
    weights = rows.weights[:, None] * np.array(directions)
    return Sparse(Rows(rows.starts * copies, columns.ravel(), weights.ravel()), linear.inputs * copies)


def _step(affine: Affine, pool: Pool | None, directions: tuple[int, ...]) -> Step:
    """`d × (scale × sum + shift) ≥ 0` is `d × sign(scale) × sum ≥ -d × shift / |scale|`."""
    linear, kinds, which = affine.weights.linear, affine.kinds, affine.which
    signs = np.array([(scale > 0) - (scale < 0) for scale, _ in kinds])[which]
    by_filter = signs.reshape(filter_count(linear), -1)
    if isinstance(linear, Conv) and (
        (by_filter != by_filter[:, :1]).any() or (len(directions) > 1 and linear.groups > 1)
    ):
        linear, by_filter = _as_sparse(linear), signs[:, None]
    if directions != (1,) or (signs != 1).any():
        flips = per_weight(linear, by_filter[:, 0])
        linear = _stack([with_weights(linear, linear.weights * (flips * d)) for d in directions])
    thresholds = [-d * shift / (abs(scale) or 1) for d in directions for scale, shift in kinds]
    which = np.concatenate([which + copy * len(kinds) for copy in range(len(directions))])
    if pool:
        channels, *area = pool.sliding.shape
        sliding = replace(pool.sliding, shape=(channels * len(directions), area[0], area[1]))
        pool = Pool(sliding, np.concatenate([pool.minimum ^ (d < 0) for d in directions]))
    return Step(IntegerMap(linear), thresholds, which, pool)


def _stack(parts: list[Linear]) -> Linear:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Sparse):
        return Sparse(Rows.stack([part.filters for part in parts]), first.inputs)
    return replace(first, weights=np.concatenate([part.weights for part in parts]))
