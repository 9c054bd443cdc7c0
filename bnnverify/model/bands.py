"""Bands: how near a value may be to a threshold, or a score to another, before float32 runs can differ on it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.model import rounding
from bnnverify.model.ends import Ends
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.goals import Formula, Goal
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region
from bnnverify.model.rounding import Spread


def exact_grain(values: Rationals) -> Array | float:
    """Along the last axis, which stays: the largest power of two that divides all values, or 0."""
    numerators, twos = values.numerators, values.denominator & -values.denominator
    odd = values.denominator // twos
    if twos > 1 << 60 or odd > 1 << 60 or not numerators.size:
        return 0.0
    dyadic = odd == 1 or ~(numerators % odd).any(axis=-1, keepdims=True)
    if not np.any(dyadic):
        return 0.0
    bits = np.bitwise_or.reduce(numerators, axis=-1, keepdims=True) | 1 << 60
    return (bits & -bits).astype(np.float64) / twos * dyadic


class Sizes(NamedTuple):
    """Bounds on the inputs' sizes, [..., inputs], and a power of two that divides all inputs, or 0.

    At most `moved` inputs may instead take any size up to `reach`, as under a window at any position.
    """

    values: Array
    grain: Array | float = 0.0
    moved: int = 0
    reach: float = 0.0

    @classmethod
    def of_points(cls, points: Rationals) -> "Sizes":
        return cls(_above(points), exact_grain(points))

    @classmethod
    def of_region(cls, region: Region) -> "Sizes":
        values, ends = _above(region.base), np.maximum(_above(region.low), _above(region.high))
        grain: Array | float = 0.0
        if region.step is not None or not (region.high - region.low).numerators.any():
            grain = exact_grain(region.point(region.low))
            if region.step is not None:
                grain = np.minimum(grain, exact_grain(region.step))
        if (budget := region.budget) and not budget.power and len(ends):
            moved, reach = int(budget.limit) * int(np.bincount(budget.pixel_of).max()), float(ends.max())
            if moved * reach < (ends - values[region.inputs]).sum():
                return cls(values, grain, moved, reach)
        values[region.inputs] = ends[region.variable_of]
        return cls(values, grain)


def _above(values: Rationals) -> Array:
    """The values' sizes. One that is too small for float64 must still not count as 0."""
    sizes = np.abs(values.floats)
    return sizes if values.denominator < 1 << 900 else np.maximum(sizes, rounding.UNDERFLOW * (values.numerators != 0))


class _Fixed(NamedTuple):
    """What does not depend on the inputs' sizes. The other nodes' places hold a stand-in."""

    varies: list[bool]
    spreads: list[Spread]
    bands: dict[int, Array]
    ends: Ends | None
    finite: bool


_UNKNOWN = Spread(np.full(1, math.inf), np.full(1, math.inf), 0.0)


def _known(spread: Spread) -> Spread:
    """NaN comes of infinite sizes."""
    if spread.error.max() < math.inf:
        return spread
    return spread._replace(size=np.fmin(spread.size, math.inf), error=np.fmin(spread.error, math.inf))


def _band(network: Network, place: int, spreads: list[Spread]) -> Array:
    node = network.nodes[place]
    assert isinstance(node, Steps)
    band = rounding.band(network, node, spreads[node.source])
    return band if band.shape[-1] == node.size else np.broadcast_to(band, (*band.shape[:-1], node.size))


@per_network
def _fixed(network: Network) -> _Fixed:
    varies, spreads, bands = [True], [_UNKNOWN], {}
    for place, node in enumerate(network.nodes[1:], 1):
        reads = any(varies[source] for source in node.sources)
        if isinstance(node, Steps):
            if node.source == 0 or not reads:
                bands[place] = _band(network, place, spreads)
            uneven = node.source == 0 and bool(np.ptp(np.abs(node.values), axis=1).any())
            reads = uneven or (reads and bool(node.rounding and node.rounding.bypass[0]))
        varies.append(reads)
        spreads.append(_UNKNOWN if reads else _known(rounding.spread(network, place, spreads)))
    finite = all(spread.error.max() < math.inf for spread in spreads if spread is not _UNKNOWN)
    return _Fixed(varies, spreads, bands, None if varies[-1] else Ends.of(network, spreads[-1]), finite)


def power_above(size: float) -> float:
    """The first power of two from 1 on that is at least so large, or infinity where float32 may overflow."""
    mantissa, exponent = math.frexp(max(size, 1.0))
    return math.ldexp(1, exponent - (mantissa == 0.5)) if size < rounding.OVERFLOW else math.inf


def _rounded_up(value: float) -> float:
    """To three bits, so that similar inputs share their `Ends` and all that is derived from those."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.ceil(8 * mantissa), exponent - 3) if value < rounding.OVERFLOW else math.inf


@per_network
def _shared_ends(network: Network, size: float, error: float, grain: float) -> Ends:
    return Ends.of(network, Spread(np.full(1, size), np.full(1, error), grain))


def _spreads(network: Network, sizes: Sizes, assumed: Mapping[int, Array]) -> list[Spread]:
    fixed = _fixed(network)
    spreads = list(fixed.spreads)
    for place, varies in enumerate(fixed.varies):
        if varies:
            found = _known(rounding.spread(network, place, spreads) if place else rounding.given(*sizes))
            if place in assumed and not found.moved:
                found = found._replace(size=np.minimum(found.size, assumed[place] + found.error))
            spreads[place] = found
    return spreads


@per_network
def _spreads_up_to(network: Network, size: float) -> list[Spread]:
    return _spreads(network, Sizes(np.full(1, size)), {})


class Bands:
    """The bands of a network on inputs of given sizes. Without sizes, those that would need them are infinite.

    The bound on a real value that later sums read is far above what it mostly is. `assumed` gives smaller ones by
    place, and the bands then hold for as long as the exact values keep to those.
    """

    def __init__(self, network: Network, sizes: Sizes | None, assumed: Mapping[int, Array] | None = None) -> None:
        self.network, self.sizes = network, sizes
        with np.errstate(all="ignore"):
            self._fixed = _fixed(network)
            if sizes is None:
                self.spreads = self._fixed.spreads
            elif isinstance(network.front, Steps) and not assumed:  # Only the largest input matters.
                self.spreads = _spreads_up_to(network, power_above(max(float(sizes.values.max()), sizes.reach)))
            else:
                self.spreads = _spreads(network, sizes, assumed or {})

    @property
    def varies(self) -> list[bool]:
        """Per node, whether its band, or if it is no staircase its error, depends on the inputs' sizes."""
        fixed = self._fixed
        return [
            place not in fixed.bands if isinstance(node, Steps) else fixed.varies[place]
            for place, node in enumerate(self.network.nodes)
        ]

    def band(self, place: int) -> Array:
        """[..., size], for a staircase, in its source's units.

        A threshold may be reached once the exact value is this far short of it, and surely is this far past it.
        """
        fixed = self._fixed.bands.get(place)
        return _band(self.network, place, self.spreads) if fixed is None else fixed

    @cached_property
    def stairs(self) -> dict[int, Array]:
        """The band of each staircase, by its place."""
        return {place: self.band(place) for place, node in enumerate(self.network.nodes) if isinstance(node, Steps)}

    @cached_property
    def finite(self) -> bool:
        """Whether no run overflows. An input that only staircases read may."""
        nodes, fixed = self.network.nodes, self._fixed
        varying = (self.spreads[place] for place in range(1, len(nodes)) if fixed.varies[place])
        return fixed.finite and all(spread.error.max() < math.inf for spread in varying)

    @cached_property
    def ends(self) -> Ends:
        """The bands of the scores. For a batch, these are the widest of any of its points."""
        if self._fixed.ends:
            return self._fixed.ends
        scores = self.spreads[-1]
        size, error = (_rounded_up(float(part.max())) for part in (scores.most, scores.error))
        return _shared_ends(self.network, size, error, float(np.min(scores.grain)))

    @property
    def margins(self) -> Array:
        return self.ends.margins

    @property
    def saturation(self) -> float:
        return self.ends.saturation

    def possible(self, goal: Goal) -> Formula:
        return self.ends.possible(goal)


def check_input_steps(network: Network) -> None:
    """A staircase on the input has no band, so it must give an input the level of its float32, as import sees to."""
    for node in network.nodes:
        if isinstance(node, Steps) and node.source == 0 and not network.integers:
            thresholds = node.thresholds[np.abs(node.thresholds) < rounding.OVERFLOW]
            below, above = (np.nextafter(thresholds, end).astype(np.float32) for end in (-math.inf, math.inf))
            if (below == above).any():
                raise UnsupportedError(
                    "arithmetic: float32 needs each threshold on the input to lie midway between two float32s, as "
                    f"those of an imported file do, but one is {thresholds[below == above][0]}; choose exact"
                )
