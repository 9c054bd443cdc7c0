"""The colour axis, the image and the first layer's thresholds, all scaled to integers by one denominator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.binary_chain import first_step
from bnnverify.model.evaluate import EPSILON, TINY
from bnnverify.model.network import Network, Normalizer, per_network
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Array, Rationals, compact, magnitude, to_float
from bnnverify.model.rows import Rows, offsets, spans
from bnnverify.solvers.kernel.bits import aligned
from bnnverify.solvers.sweep.breakpoints import ScaledAxis
from bnnverify.solvers.sweep.cells import FLOAT32_MAX, Cut, quantizer_cuts
from bnnverify.solvers.sweep.first_layer import first_layer
from bnnverify.solvers.sweep.levels import END, QuantizerSteps
from bnnverify.solvers.sweep.numbers import LARGEST, MODULUS, numbers
from bnnverify.solvers.sweep.window import THRESHOLD, FirstLayer, ScaledImage

_EXACT = 1 << 51  # Sums below this are exact as floats, and so are their changes and their distances from a half.
_WHOLE_THRESHOLDS = 1 << 72  # A denominator up to this may also clear those of the thresholds.
_KEPT = 16
_NOTHING = np.zeros(0, dtype=np.int64)
_NO_LEVELS = QuantizerSteps(numbers(_NOTHING), _NOTHING, _NOTHING, numbers(_NOTHING), np.zeros(0))


class ScaledTables(NamedTuple):
    """What depends on the denominator but not on the image. `peak` bounds the features under the window."""

    denominator: int
    offsets: Array
    slopes: Array
    thresholds: Array
    edges: Array
    axis: ScaledAxis
    levels: QuantizerSteps
    peak: int
    span: int  # Bounds slope × scaled colour.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Under the window, feature i is `offsets[i] + slopes[i] × rate × (colour - origin)`, with coprime whole slopes.

    A *scaled colour* is `rate × (colour - origin)` times the denominator. Behind a quantiser, `cuts` are its steps, and
    `rises` holds for each table the (step, feature's numerator) that follow `offsets`.
    """

    network: Network
    first: FirstLayer
    axis: Axis
    origin: Fraction
    offsets: Rationals
    slopes: Array
    rate: Fraction = Fraction(0)
    cuts: list[Cut] = field(default_factory=list)
    rises: Rows | None = None

    @cached_property
    def _step(self) -> Fraction:
        """The features' way from one grid value to the next, or else over the whole of a bounded axis."""
        low, high, step = self.axis.low, self.axis.high, self.axis.step
        return self.rate * (0 if low is None or high is None else step or high - low)

    @cached_property
    def _steepest(self) -> int:
        return magnitude(self.slopes)

    @cached_property
    def _denominator(self) -> Callable[[int], int]:
        """The denominator for an image's features that have the given one."""
        own = math.lcm(self.offsets.denominator, self._step.denominator)
        clearing = 1
        for threshold in first_step(self.network).thresholds if self.rate else ():
            if (clearing := math.lcm(clearing, threshold.denominator)) > _WHOLE_THRESHOLDS:
                break

        def choose(given: int) -> int:
            cleared = math.lcm(own, given, clearing)
            return cleared if cleared <= _WHOLE_THRESHOLDS else math.lcm(own, given)

        return choose

    def scale_images(self, images: Rationals) -> tuple[ScaledImage, ScaledTables] | None:
        """None if the numbers are too wide for floats."""
        features = self.network.features(images)
        denominator = self._denominator(features.denominator)
        scaled, numerators = self._scaled(denominator), features.over(denominator)
        if scaled is None:
            return None
        size = max(first_step(self.network).weights.size, 1)
        peak, steepest = max(magnitude(numerators), scaled.peak) + scaled.span, self._steepest
        if size * peak >= LARGEST:
            return None
        # An update rounds the change, its product with a weight, and the sum: 5 roundoffs of size × peak in all.
        drifts = (3 * EPSILON * bound if size * bound >= _EXACT else 0.0 for bound in (peak, steepest))
        return ScaledImage(
            numbers(numerators), scaled.offsets, scaled.slopes, scaled.thresholds, scaled.edges, *drifts
        ), scaled

    @property
    def is_whole(self) -> bool:
        """Whether every scaled sum under the window is a whole number."""
        return self.axis.step is not None or not self.rate

    def color_between(self, low: float, high: float, denominator: int) -> Fraction | None:
        """A colour near the middle of a traced cell: a grid's value, or a float32 that is clear of both ends.

        Floats may not be able to tell one. It has few bits, which keeps sums of whole pixels exact.
        """
        if self.axis.step is not None or self._is_fixed:
            return self.color_near(low, high, denominator)
        origin, scale = self.units(denominator)
        if not 1 / LARGEST < scale < LARGEST or not abs(middle := origin + (low + high) / 2 / scale) < FLOAT32_MAX:
            return None
        if (width := (high - low) / scale) > 1 / LARGEST:
            grain = math.ldexp(0.25, math.frexp(width)[1])  # At most half the width.
            middle = round(middle / grain) * grain
        color = float(np.float32(middle))
        scaled, slack = (color - origin) * scale, 8 * EPSILON * (abs(color) + abs(origin)) * scale + TINY
        return Fraction(color) if low + slack < scaled < high - slack else None

    def color_near(self, low: float, high: float, denominator: int) -> Fraction:
        """A colour of the axis at about the middle of a traced cell, which may be empty."""
        axis, (origin, scale) = self.axis, self.units(denominator)
        if self._is_fixed:
            return self.origin
        if axis.step is not None:
            color = self.origin + int((low + high) // 2) * axis.step
        else:
            with np.errstate(all="ignore"):
                color = Fraction(float(np.nan_to_num(np.float32(origin + np.float64(low + high) / 2 / scale))))
        if axis.low is not None and color < axis.low:
            return axis.low
        return color if axis.high is None else min(color, axis.high)

    @cached_property
    def _is_fixed(self) -> bool:
        return not self.rate and self.rises is None

    def units(self, denominator: int) -> tuple[float, float]:
        """The origin and the scale of a trace's colours."""
        return (0.0, 1.0) if self.rises else (self._floats[0], self._floats[1] * denominator)

    @cached_property
    def _floats(self) -> tuple[float, float]:
        return to_float(self.origin), to_float(self.rate)

    @cached_property
    def _scaled(self) -> Callable[[int], ScaledTables | None]:
        return lru_cache(_KEPT)(self._scale)

    def _scale(self, denominator: int) -> ScaledTables | None:
        axis, covered, step = self.axis, self.offsets.over(denominator), int(self._step * denominator)
        top = (
            int((axis.high - axis.low) / axis.step)
            if axis.step and axis.low is not None and axis.high is not None
            else 1
        )
        risen = self.rises.weights if self.rises else _NOTHING
        peak = max(magnitude(covered), magnitude(risen))
        span = self._steepest * max(step * top, 2 * peak if self.rises else 1)
        if max(peak, span, step * top, denominator) >= LARGEST:
            return None
        low = -math.inf if self.rate and axis.low is None else 0.0
        high = math.inf if self.rate and axis.high is None else float(step * top)
        shrink = 1 / (step * top or denominator) if axis.step is None else 1.0
        scaled = ScaledAxis(low, high, float(step), np.uint64(step % MODULUS), top, axis.step is not None, shrink)
        thresholds, edges = _thresholds(first_step(self.network).thresholds, denominator)
        records = numbers(covered), numbers(np.append(self.slopes, 0)), thresholds, aligned(edges[self.first.kinds])
        return ScaledTables(denominator, *records, scaled, self._levels(), peak, span)

    def _levels(self) -> QuantizerSteps:
        if self.rises is None:
            return _NO_LEVELS
        axis, (starts, steps, values) = self.axis, self.rises
        if axis.step is None or axis.high is None:
            ends = [
                -math.inf if axis.low is None else to_float(axis.low),
                math.inf if axis.high is None else to_float(axis.high),
            ]
            borders = np.array([ends[0], *(float(cut.color) for cut in self.cuts), ends[1]])
        else:
            colors = [self.origin, *(cut.color for cut in self.cuts), axis.high + axis.step]
            borders = np.array([float((color - self.origin) / axis.step) for color in colors]) - 0.5
        if self.slopes.any():
            last = np.flatnonzero(np.diff(steps))  # Of several levels that one step passes, the last counts.
            return _NO_LEVELS._replace(
                colors=numbers(np.append(0, values[last] - self.offsets.numerators[0])), borders=borders
            )
        assert isinstance(self.network.front, Steps)
        zero = numbers(np.zeros(1, dtype=np.int64))
        return QuantizerSteps(zero, starts[self.network.front.table], steps, numbers(values), borders)


def _thresholds(thresholds: list[Fraction], denominator: int) -> tuple[Array, Array]:
    """THRESHOLD records and edges, with one more at the end that no sum reaches, for the padding."""
    records, edges = [], []
    tags: dict[tuple[int, int], int] = {}
    for threshold in thresholds:
        scaled = threshold * denominator
        whole, cut = math.trunc(scaled), math.ceil(scaled)
        rest = scaled - whole
        tag = tags.setdefault(abs(rest).as_integer_ratio(), len(tags) + 1) * ((rest > 0) - (rest < 0))
        records.append((to_float(scaled), whole % MODULUS, cut % MODULUS, float(rest), tag))
        edges.append(to_float(Fraction(2 * cut - 1, 2)))
    return np.array([*records, (math.inf, 0, 0, 0, 0)], dtype=THRESHOLD), np.array([*edges, math.inf])


def scaling_of(network: Network, axes: tuple[Axis, ...]) -> Scaling:
    return _scalings(network)(axes)


@per_network
def _scalings(network: Network) -> Callable[[tuple[Axis, ...]], Scaling]:
    return lru_cache(_KEPT)(partial(_scaling, network))


def _scaling(network: Network, axes: tuple[Axis, ...]) -> Scaling:
    first = first_layer(network)
    assert first
    axis, front = axes[0], network.front
    origins = [next(end for end in (axis.low, axis.high, Fraction(0)) if end is not None) for axis in axes]
    colors = Rationals.from_fractions(origins)[network.channel_of % len(axes)]
    flat = Scaling(network, first, axis, origins[0], network.features(colors), np.zeros(network.inputs, np.int64))
    if axis.low is not None and axis.low == axis.high:
        return flat
    if isinstance(front, Steps):
        return _stepped(flat, front)
    slopes = front.exact_scale if isinstance(front, Normalizer) else Rationals(np.ones(network.inputs, np.int64))
    divisor = math.gcd(*slopes.numerators.tolist()) or 1
    return replace(flat, slopes=compact(slopes.numerators // divisor), rate=Fraction(divisor, slopes.denominator))


def _stepped(flat: Scaling, front: Steps) -> Scaling:
    axis, tables = flat.axis, np.arange(len(front.thresholds))
    lowest, highest = 0 * tables, np.isfinite(front.thresholds).sum(axis=1)
    if axis.low is not None:
        lowest = front.levels(tables, Rationals.from_fractions([axis.low])[0 * tables])
    if axis.high is not None:
        highest = front.levels(tables, Rationals.from_fractions([axis.high])[0 * tables])
    owners, levels = np.repeat(tables, highest - lowest), spans(lowest, highest - lowest)
    edges, cuts = quantizer_cuts(front, axis)
    steps, ends = np.searchsorted(edges, front.thresholds[owners, levels]), offsets(highest - lowest)
    values = front.exact_values.numerators[owners, levels + 1]
    rises = Rows(ends + np.arange(len(ends)), np.insert(steps, ends[1:], END), np.insert(values, ends[1:], 0))
    return replace(
        flat,
        offsets=front.exact_values[front.table, lowest[front.table]],
        slopes=flat.slopes + (len(tables) == 1),
        cuts=cuts,
        rises=rises,
    )
