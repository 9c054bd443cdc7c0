"""How far a float32 run can stray from each node's exact value, given the levels that its staircases took.

A run may add a row in any order, fuse multiplications with additions, and fold the scales and constants behind a sum
into its weights and its first addend, unless those come `late`. Every operation errs by at most `UNIT` times its
result.

**A row.** Take n nonzero terms of size at most m and total size T, whose sum has size at most D. A partial sum of j
of them is at most `j m`, at most `D + (n - j) m`, and at most `P = (T + D) / 2`. So at most `n + 2 - (2 y - D) / m` of
the partial sums of any tree exceed y, and integrating that up to P bounds their total by `P (n + 2 - (T - D) / 2m)`.
The first of the three limits alone gives `T (n + 1 - T / 2m)`. A sum that only staircases read matters only near their
thresholds, which bounds D. A constant may sit in every partial sum.

**No error.** If all terms and constants are multiples of one power of two, the *grain*, and their total size is at most
2²⁴ grains, float32 holds every partial sum exactly.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from bnnverify.model.evaluate import ramp_floats
from bnnverify.model.linear import (
    NO_CONSTANTS,
    Conv,
    Dense,
    Diagonal,
    Linear,
    fold_filters,
    per_neuron,
    with_weights,
)
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Extreme, Node, Ramp, Steps, Sum, Term
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import FLOAT32_EXACT, Array

UNIT = 2.0**-24 * (1 + 2.0**-10)  # The spare part covers the float64 in which bands are made and compared.
UNDERFLOW = 2.0**-100  # More than all that a row can lose below the least normal float32.
OVERFLOW = 2.0**100  # Of a value. This leaves room for a sum before its scale.
_COARSEST = 2.0**40
_OWN_OPERATIONS = 5  # The rounding of an input and of a weight, their product, the scale and the shift.
_SHORT = 32  # Up to so many terms, the plain bound n P is as good.


def grain(values: Array) -> float:
    """The largest power of two that divides all these floats. It is 0 if float32 could not count in it."""
    mantissas, exponents = np.frexp(values[values != 0].astype(np.float64))
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    found = float(np.ldexp((whole & -whole).astype(np.float64), exponents - 53).min(initial=_COARSEST))
    return found if found > UNDERFLOW else 0.0


class Spread(NamedTuple):
    """Bounds on a node's values in every run. An array's last axis is per value, or of length 1 for them all.

    At most `moved` values may be larger than their `size`, by at most `reach`. `error` holds for those too.
    """

    size: Array
    error: Array
    grain: Array | float  # Divides every value. It is positive only where there is no error.
    moved: int = 0
    reach: Array | float = 0.0

    @property
    def most(self) -> Array:
        """A bound on every value."""
        return self.size + self.reach if self.moved else self.size


class _Folded(NamedTuple):
    """A node's `Rounding`, per neuron. Operations count twice, as import may move a threshold by their error."""

    operations: int
    constants: Array
    grain: float

    def joined(self, other: "_Folded") -> "_Folded":
        """Either of the two."""
        most = np.maximum(self.constants, other.constants)
        return _Folded(max(self.operations, other.operations), most, min(self.grain, other.grain))


_NOTHING = _Folded(0, np.zeros(1), _COARSEST)


def _spread(values: Array, size: int) -> Array:
    return values if len(values) in (1, size) else np.repeat(values, size // len(values))


def _alike(values: Array) -> Array:
    """One number, if it serves for all."""
    return values[:1] if (values == values[0]).all() else values


def _folded(node: Sum | Steps | Ramp) -> _Folded:
    if (rounding := node.rounding) is None:
        return _NOTHING
    return _Folded(2 * rounding.operations, _spread(rounding.constants, node.size), min(rounding.grain, _COARSEST))


def _underflow(size: Array) -> Array:
    return UNDERFLOW * (size > 0)


def _rounded(size: Array, grain: Array | float, error: Array) -> tuple[Array, Array | float]:
    """The error of values whose parts have this total size and grain, and the grain of the results."""
    if not size.max() < OVERFLOW:
        error = np.where(size < OVERFLOW, error, math.inf)
    if isinstance(grain, float) and not grain:
        return error, 0.0
    exact = (size <= FLOAT32_EXACT * grain) & (grain > UNDERFLOW)
    grains = np.minimum(grain, _COARSEST) * exact.all(axis=-1, keepdims=True)
    return np.where(exact, 0.0, error), grains if grains.any() else 0.0


def given(size: Array, grain: Array | float, moved: int, reach: float) -> Spread:
    """The input, which a run rounds to float32."""
    most = size + reach if moved else size
    return Spread(size, *_rounded(most, grain, UNIT * most + _underflow(most)), moved, reach)


class Absolute:
    """A term with the sizes of its weights in their place. Arrays are per neuron."""

    def __init__(self, term: Term) -> None:
        self.term, self.source, linear = term, term.source, term.linear
        self.scale, sizes = np.abs(per_neuron(linear, term.scale)), np.abs(linear.weights)
        self.gain = per_neuron(linear, fold_filters(linear, np.add, sizes)) * self.scale
        self.largest = per_neuron(linear, fold_filters(linear, np.maximum, sizes)) * self.scale
        self.count = _alike(per_neuron(linear, fold_filters(linear, np.add, np.sign(sizes))))
        self._largest = _alike(self.largest)
        self.padded = bool(linear.constants.any())
        self._even = isinstance(linear, Dense) and bool((sizes == sizes[:, :1]).all())

    @cached_property
    def _linear(self) -> Linear:
        linear = with_weights(self.term.linear, np.abs(self.term.linear.weights))
        return replace(linear, constants=NO_CONSTANTS) if isinstance(linear, Conv) else linear

    @cached_property
    def _grain(self) -> float:
        weights = self.term.linear.weights
        return (1.0 if (weights == np.rint(weights)).all() else grain(weights)) * grain(self.term.scale)

    def grain(self, source: Spread) -> Array | float:
        """The grain of a row's terms."""
        return self._grain * (np.minimum(source.grain, 1.0) if self.padded else source.grain)

    def apply(self, sizes: Array) -> Array:
        """How far the term can move if each input moves by its size."""
        if sizes.shape[-1] == 1:
            return sizes * self.gain
        if self._even:
            return sizes.sum(axis=-1, keepdims=True) * self.largest
        return self._linear.apply(sizes.reshape(-1, sizes.shape[-1])).reshape(*sizes.shape[:-1], -1) * self.scale

    def terms(self, source: Spread, dense: bool) -> tuple[Array, Array, Array]:
        """The total size of a row's terms, the largest one's, and how many are not zero, which if `dense` none is."""
        total, most = self.apply(source.size), source.size.max(axis=-1, keepdims=True)
        count = self.count
        if source.moved:
            total = total + np.minimum(source.moved * self.largest, self.gain) * source.reach
            most = most + source.reach
        if self.padded:
            most = np.maximum(most, 1.0)
            total = np.minimum(total + self._padding, self.gain * most)
        elif not dense and source.size.shape[-1] > 1:
            count = np.minimum(count, (source.size != 0).sum(axis=-1, keepdims=True) + source.moved)
        return total, self._largest * most, count

    @cached_property
    def _padding(self) -> Array:
        linear = self._linear
        assert isinstance(linear, Conv)
        filled = replace(linear, constants=np.abs(self.term.linear.constants))
        return filled.apply(np.zeros((1, linear.inputs)))[0] * self.scale


@dataclass(frozen=True)
class _Row:
    """A Sum, with what a run may fold into it. Its error matters only within `near` of its shift."""

    terms: tuple[Absolute, ...]
    folded: _Folded
    near: Array
    offset: bool
    late: bool
    underflow: float

    def spread(self, spreads: list[Spread]) -> Spread:
        operations, constants, fineness = self.folded
        sources = [spreads[term.source] for term in self.terms]
        parts, singles, carried = [], [], []
        for term, source in zip(self.terms, sources, strict=True):
            if isinstance(term.term.linear, Diagonal):
                singles.append(term.gain * source.most)
            else:
                parts.append(term.terms(source, self.offset))
            # The rounding of an input is one of the operations, unless it overflows.
            if source.error.max() > (0 if term.source else OVERFLOW):
                carried.append(term.apply(source.error))
        totals, largest, counts = zip(*parts or [(np.zeros(1),) * 3], strict=True)
        total, count, rest = reduce(add, totals), reduce(add, counts), reduce(add, singles, constants)
        near = np.minimum(reduce(add, singles + carried, self.near), total)
        if count.max() <= _SHORT:
            partial = (total + near) * (count / 2)
        else:
            width = 2 * reduce(np.maximum, largest) + UNDERFLOW**2
            partial = (total + near) / 2 * (count + 2 - (total - near) / width)
            partial = np.minimum(partial, total * (count + 1 - total / width))
        size, room = total + rest, 1 - (float(count.max()) + operations) * 4 * UNIT
        if self.late:
            bare = self.terms[0].grain(sources[0])
            lost = np.where(total <= FLOAT32_EXACT * bare, operations * (near + rest), partial + operations * size)
        else:
            lost = partial + count * rest + operations * size
        error = lost * (UNIT / room if room > 0 else math.inf)
        error += self.underflow * (size > 0)
        grains: Array | float = 0.0
        if fineness and all(np.any(source.grain) for source in sources):
            grains = fineness
            for term, source in zip(self.terms, sources, strict=True):
                grains = np.minimum(grains, term.grain(source))
        error, grains = _rounded(size, grains, error)
        error = reduce(add, carried, error)
        first, source = self.terms[0], sources[0]
        if source.moved and len(sources) == 1 and isinstance(first.term.linear, Diagonal):
            reach = (first.gain.max() * source.reach + error.max(axis=-1, keepdims=True)) * (1 + 2.0**-20)
            return Spread(first.gain * source.size + constants + error, error, grains, source.moved, reach)
        return Spread(size + error, error, grains)


def _steps(node: Steps, source: Spread) -> Spread:
    sizes = np.abs(node.values)
    if node.source == 0:  # A rounding of the input has thousands of levels, of which few are reached.
        tables, most = np.arange(len(sizes)), np.full(len(sizes), min(source.most.max() * (1 + 2 * UNIT), OVERFLOW))
        low, high = (node.count(tables, end)[:, None] for end in (-most, most))
        levels = np.arange(sizes.shape[1])
        sizes = sizes if most[0] == OVERFLOW else np.where((low <= levels) & (levels <= high), sizes, 0)
    size = _alike(sizes.max(axis=1))
    size = size if len(size) == 1 else size[node.table]
    error, grains = _rounded(
        size, grain(node.values), UNIT * size * (node.values != node.values.astype(np.float32)).any()
    )
    if node.rounding and any(node.rounding.bypass):
        gain, constant = node.rounding.bypass
        beside = gain * (source.most + _folded(node).constants) if gain else 0
        error, grains = error + 4 * UNIT * (beside + constant + size), 0.0
    return Spread(size + error, error, grains)


def _ramp(node: Ramp, source: Spread) -> Spread:
    operations, constants, fineness = _folded(node)
    steepest = np.abs(node.slopes).max(axis=1)[node.table]
    most = np.broadcast_to(source.most, (*source.most.shape[:-1], node.size))
    corners = np.abs(ramp_floats(node, node.kinks.T[:, node.table])).max(axis=0)
    size = np.maximum(np.maximum(np.abs(ramp_floats(node, most)), np.abs(ramp_floats(node, -most))), corners)
    parts = steepest * (most + constants + np.abs(node.kinks).max(axis=1)[node.table]) + corners
    grains = np.minimum(
        np.minimum(source.grain, min(fineness, grain(node.kinks))) * grain(node.slopes), grain(node.start)
    )
    own = UNIT * (operations + 3 * node.slopes.shape[1]) * parts + _underflow(parts)
    error, grains = _rounded(parts, grains, own)
    error = error + steepest * source.error
    return Spread(size + error, error, grains)


def _largest(pool: Pool, values: Array) -> Array:
    if values.shape[-1] == 1:
        return values
    highest = replace(pool, minimum=np.zeros_like(pool.minimum)) if pool.minimum.any() else pool
    return highest.apply(values.reshape(-1, pool.inputs)).reshape(*values.shape[:-1], -1)


def _before_pool(pool: Pool, values: Array, pick: np.ufunc) -> Array:
    """For each input of a pool, the extreme of its channel's values."""
    channels = len(pool.minimum)
    return values if len(values) == 1 else _spread(pick.reduce(values.reshape(channels, -1), axis=1), pool.inputs)


class _Readers(NamedTuple):
    """What the staircases and ramps behind a node have folded, and between which values its error matters."""

    folded: _Folded
    low: Array
    high: Array


_ANYWHERE = _Readers(_NOTHING, np.full(1, -math.inf), np.full(1, math.inf))


def _reading(node: Node, readers: _Readers) -> _Readers:
    """How a node, which has these readers, reads its sources."""
    if isinstance(node, Extreme):
        folded = readers.folded._replace(constants=_before_pool(node.pool, readers.folded.constants, np.maximum))
        ends = _before_pool(node.pool, readers.low, np.minimum), _before_pool(node.pool, readers.high, np.maximum)
        return _Readers(folded, *ends)
    if isinstance(node, Steps) and not (node.rounding and node.rounding.bypass[0]):
        low = np.min(node.thresholds, axis=1, initial=OVERFLOW)
        high = np.max(node.thresholds, axis=1, where=np.isfinite(node.thresholds), initial=-OVERFLOW)
        return _Readers(_folded(node), _alike(low[node.table]), _alike(high[node.table]))
    return _ANYWHERE._replace(folded=_folded(node)) if isinstance(node, Steps | Ramp) else _ANYWHERE


def _row(node: Sum, readers: _Readers) -> _Row:
    own, behind = _folded(node), readers.folded
    shift = _spread(node.shift, node.size)
    folded = _Folded(
        own.operations + behind.operations + _OWN_OPERATIONS + len(node.terms),
        np.maximum(own.constants, np.abs(shift)) + behind.constants,
        min(own.grain, behind.grain, grain(node.shift)),
    )
    near = np.maximum(np.maximum(readers.high - shift, shift - readers.low), 0)
    terms, offset = tuple(map(Absolute, node.terms)), bool(node.rounding and node.rounding.offset)
    late = bool(node.rounding and node.rounding.late and len(terms) == 1)
    return _Row(terms, folded, near, offset, late, UNDERFLOW * (1 + sum(float(term.gain.max()) for term in terms)))


@per_network
def rows(network: Network) -> dict[int, _Row]:
    """The Sums, by their place."""
    readers, found = {len(network.nodes) - 1: _ANYWHERE}, {}
    for place in range(len(network.nodes) - 1, 0, -1):
        node, mine = network.nodes[place], readers.get(place, _ANYWHERE)
        if isinstance(node, Sum):
            found[place] = _row(node, mine)
        reading = _reading(node, mine)
        for source in node.sources:
            folded, low, high = readers.get(source, reading)
            readers[source] = _Readers(
                folded.joined(reading.folded), np.minimum(low, reading.low), np.maximum(high, reading.high)
            )
    return found


def spread(network: Network, place: int, spreads: list[Spread]) -> Spread:
    """A node's bounds, given those of its sources."""
    node = network.nodes[place]
    if isinstance(node, Sum):
        return rows(network)[place].spread(spreads)
    source = spreads[node.sources[0]]
    if isinstance(node, Steps):
        return _steps(node, source)
    if isinstance(node, Ramp):
        return _ramp(node, source)
    assert isinstance(node, Extreme)
    return Spread(source.most.max(axis=-1, keepdims=True), _largest(node.pool, source.error), source.grain)


def band(network: Network, node: Steps, source: Spread) -> Array:
    """How near to a threshold of a staircase a value must lie for runs to differ on it."""
    if node.source == 0:
        return np.zeros(1)
    origin = network.nodes[node.source]
    while isinstance(origin, Extreme):
        origin = network.nodes[origin.source]
    if isinstance(origin, Sum) or node.rounding is None:
        return source.error
    operations, constants, fineness = _folded(node)  # A Sum's error has these in it already.
    size = source.most + constants
    own = UNIT * operations * size + _underflow(size)
    return source.error + _rounded(size, np.minimum(source.grain, fineness), own)[0]
