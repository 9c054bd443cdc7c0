"""Interval bounds on every node over a region, in whole numbers, and the *gates* that they leave open.

A gate is one threshold of one neuron. A staircase's value is a constant plus the jumps of its gates that are on.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import bands
from .claim import Domain
from .goal import GoalGraph
from .network import TappedTerm, Vertex
from .whole import Array, Invalid, added, common, exact, need, room, times, whole


class Span(NamedTuple):
    """The least and the greatest numerators, and their denominator."""

    low: Array
    high: Array
    below: int


class Numerators(NamedTuple):
    """A numerator: `constant`, plus for each term its whole sum times a factor."""

    terms: list[tuple[TappedTerm, Array]]
    constant: Array


class OpenGates(NamedTuple):
    """A gate may be on from the sum `may` on, and must be from `must`. `data` is [4, gates], for `cut`."""

    neurons: Array
    steps: Array
    may: Array
    must: Array
    strict: Array
    data: Array
    below: int
    jumps: Array
    base: Array  # The node's numerators with all these gates off.


@lru_cache(maxsize=1 << 14)
def cut(threshold: float, band: float, shift: float, gain: float, below: int, side: int) -> Fraction:
    """The sum s at which `gain × s / below + shift` is a band before or past the threshold."""
    return (Fraction(threshold) + side * Fraction(band) - Fraction(shift)) * below / Fraction(gain)


def _whole_cuts(data: Array, below: int, side: int, strict: Array) -> Array:
    """The first whole sum that reaches each cut. Floats settle those that are far from a whole number."""
    threshold, band, shift, gain = data
    guess = (threshold + side * band - shift) * float(below) / gain
    doubt = abs(guess - np.rint(guess)) <= 2.0**-45 * (abs(threshold) + band + abs(shift)) * float(below) / gain
    cuts = zip((cut(*row, below, side) for row in data.T[doubt].tolist()), strict[doubt].tolist(), strict=True)
    found = whole([math.floor(value) + 1 if above else math.ceil(value) for value, above in cuts])
    return added(np.where(doubt, 0, np.ceil(guess)).astype(np.int64), np.flatnonzero(doubt), found)


def _count(node: Vertex, values: Array) -> Array:
    """How many of its thresholds lie at or below each value."""
    table, counts = node.spec["thresholds"], np.zeros(values.shape, dtype=np.int64)
    for bit in reversed(range(table.shape[1].bit_length())):
        further = np.minimum(counts + (1 << bit), table.shape[1])
        counts = np.where(table[node.table, further - 1] <= values, further, counts)
    return counts


def _gates(node: Vertex, sums: Span, gain: Array, shift: Array, band: Array) -> tuple[OpenGates, Span]:
    low, high = (end.astype(float) / sums.below * gain for end in sums[:2])
    reach = band + 2.0**-40 * (abs(low) + abs(high) + abs(shift) + band) + bands.TINY
    first, last = _count(node, np.array([low + shift - reach, high + shift + reach]))
    room(4, (lengths := last - first).sum())
    neurons = np.repeat(np.arange(node.size), lengths)
    tables, steps = node.table[neurons], np.arange(len(neurons)) - (np.cumsum(lengths) - last)[neurons]
    data = np.array([node.spec["thresholds"][tables, steps], band[neurons], shift[neurons], gain[neurons]])
    strict, (values, below) = node.spec["strict"][tables, steps], node.spec["exact"]
    may, must = (_whole_cuts(data, sums.below, side, strict) for side in (-1, 1))
    jumps, on = values[tables, steps + 1] - values[tables, steps], sums.low[neurons] >= must
    base, left = added(values[node.table, first], neurons[on], jumps[on]), ~on & (sums.high[neurons] >= may)
    parts: Any = [part[..., left] for part in (neurons, steps, may, must, strict, data)]
    gates = OpenGates(*[*parts, sums.below, jumps[left], base])
    least, most = (added(base, gates.neurons, pick(gates.jumps, 0)) for pick in (np.minimum, np.maximum))
    return gates, Span(least, most, below)


def bend(node: Vertex, neurons: Array, low: Array, high: Array, below: int) -> Span:
    """Bounds [neurons, boxes] on a ramp from those on the same neurons, or on a pool from those on its windows."""
    if node.kind == "pool":
        signs = node.spec["signs"][neurons, None, None]
        windows = (end.reshape(len(neurons), node.table.shape[1], -1) for end in (low, high))
        least, most = ((window * signs).max(axis=1) * signs[:, 0] for window in windows)
        return Span(least, most, below)
    (kinks, first), (slopes, second), (start, third) = (exact(node.spec[key]) for key in ("kinks", "slopes", "start"))
    low, high, tables = times(low, first), times(high, first), node.table[neurons]
    kinks, slopes = times(kinks[tables], below).T[:, :, None], times(slopes[tables], third).T[:, :, None]
    least = most = times(start[tables, None], below * first * second)
    pieces = zip([np.minimum(low, kinks[0]), *kinks], [*kinks, np.maximum(high, kinks[-1])], strict=True)
    for slope, origin, (left, right) in zip(slopes, [kinks[0], *kinks], pieces, strict=True):
        ends = [times(np.minimum(np.maximum(end, left), right) - origin, slope) for end in (low, high)]
        least, most = whole(least + np.minimum(*ends)), whole(most + np.maximum(*ends))
    return Span(least, most, common(below * first * second * third))


class Intervals:
    """`reads` has what each node reads, or for a sum what it is. Sums that only staircases read have no span."""

    def __init__(self, graph: GoalGraph, region: Domain, behind: Any, tick: Callable[[], None]) -> None:
        self.graph, self.region, self.tick, nodes = graph, region, tick, graph.nodes
        high = added(region.origin, region.inputs, times(region.step, region.top[region.owners]))
        self.spans, self.reads, self.gates = {0: Span(region.origin, high, region.below)}, dict[int, Numerators](), {}
        spreads = [bands.of_input(region)] if graph.float32 else []
        valued = {term.source for node in nodes if node.kind != "steps" for term in node.terms}
        for place, node in enumerate(nodes[1:], 1):
            tick()
            if node.kind == "steps":
                band = bands.band(graph, place, spreads) if graph.float32 else 0
                self.gates[place], self.spans[place] = self._steps(place, node, np.broadcast_to(band, node.size))
            elif node.kind != "sum":
                self.reads[place] = Numerators([(node.terms[0], np.array(1))], np.array(0))
                (low, high, below), each = self.spans[node.terms[0].source], np.arange(node.size)
                taps = node.table.ravel() if node.kind == "pool" else each
                low, high, below = bend(node, each, low[taps, None], high[taps, None], below)
                self.spans[place] = Span(low[:, 0], high[:, 0], below)
            elif place in valued or len(node.terms) > 1:
                self.spans[place] = self._sum(place, node)
            if graph.float32 and place <= graph.ends[-1]:
                span = self.spans.get(place)
                sizes = span and np.maximum(abs(span.low), abs(span.high)).astype(float) / span.below
                spreads.append(bands.of_node(node, spreads, behind[place], sizes))
                need(max(spreads[-1].size.max(), spreads[0].size.max()) < bands.HUGE, "float32 may overflow", Invalid)

    @property
    def closed(self) -> bool:
        """Whether the bounds alone rule out the goal."""
        return not self.spans[len(self.graph.nodes) - 1].high[0]

    def _sum(self, place: int, node: Vertex) -> Span:
        (bias, bias_below), scales = exact(node.bias), [exact(term.scale) for term in node.terms]
        belows = [term.below * self.spans[term.source].below for term in node.terms]
        belows = [below * own for below, (_, own) in zip(belows, scales, strict=True)]
        below = common(bias_below, *belows)
        factors = [times(scale, below // own) for (scale, _), own in zip(scales, belows, strict=True)]
        self.reads[place] = Numerators(list(zip(node.terms, factors, strict=True)), times(bias, below // bias_below))
        return self._interval(self.reads[place], below)

    def _steps(self, place: int, node: Vertex, band: Array) -> tuple[OpenGates, Span]:
        """A sum of one term is read before its scale and bias, which keeps the numbers short."""
        term, shift = node.terms[0], np.zeros(node.size)
        if term.source not in self.spans:
            (term,), shift = self.graph.nodes[term.source].terms, self.graph.nodes[term.source].bias
        span, (least, most) = self.spans[term.source], node.spec.get("domain", (np.inf, np.inf))
        need(least == np.inf or Fraction(int(span.low.min()), span.below) >= least, "inputs leave the domain", Invalid)
        need(most == np.inf or Fraction(int(span.high.max()), span.below) <= most, "inputs leave the domain", Invalid)
        self.reads[place] = Numerators([(term, np.sign(term.scale).astype(np.int64))], np.array(0))
        sums = self._interval(self.reads[place], term.below * span.below)
        return _gates(node, sums, np.where(term.scale, abs(term.scale), 1.0), shift, band)

    def _interval(self, affine: Numerators, below: int) -> Span:
        least = most = affine.constant
        for term, factor in affine.terms:
            *span, one = self.spans[term.source]
            if term.source == 0 and len(self.region.top) == 1:  # On a line the extremes are at its two ends.
                ends = [term.matrix.apply(term.picked(end, one)) for end in span]
            else:
                ends = list(term.matrix.bounds(*(term.picked(end, one) for end in span)))
            ends = [times(end.ravel(), factor) for end in ends]
            least, most = whole(least + np.minimum(*ends)), whole(most + np.maximum(*ends))
        return Span(least, most, below)
