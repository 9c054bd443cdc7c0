"""Whether a network gives one class to every input, as one does whose weights were all quantised to 0."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnnverify.model.evaluate import evaluate
from bnnverify.model.linear import NO_CONSTANTS, Conv, per_neuron, with_weights
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Extreme, Node, Steps, Sum
from bnnverify.model.rationals import Array, Rationals

_MAX_VALUES = 1 << 24  # In all nodes. Larger networks are not examined.
_SLACK = 2.0**-20  # Far more than float64 loses in the longest sum, relative to its terms.
_TINY = 2.0**-500  # Stands in for whatever underflows.


class _Span(NamedTuple):
    """Bounds on a node's values over all inputs, which may be infinite, and which values depend on the input."""

    low: Array
    high: Array
    moves: Array


@per_network
def constant_class(network: Network) -> int | None:
    """The class of every input, where intervals show that there is only one. None proves nothing."""
    if sum(node.size for node in network.nodes) > _MAX_VALUES:
        return None
    spans = [_unbounded(np.ones(network.inputs, dtype=bool))]
    with np.errstate(all="ignore"):
        for node in network.nodes[1:]:
            spans.append(_span(node, spans))
    low, high, moves = spans[-1]
    if not moves.any():
        domain = network.front.domain if isinstance(network.front, Steps) else (0, 0)
        return evaluate(network, Rationals.from_floats(np.full(network.inputs, np.clip(0, *domain)))).label
    if network.scores == 1:
        return 1 if low[0] >= 0 else -1 if high[0] < 0 else None
    leader = int(low.argmax())
    return leader if low[leader] > np.delete(high, leader).max() else None


def _unbounded(moves: Array) -> _Span:
    return _Span(np.full(len(moves), -math.inf), np.full(len(moves), math.inf), moves)


def _span(node: Node, spans: list[_Span]) -> _Span:
    if isinstance(node, Sum):
        return _sum(node, spans)
    low, high, moves = spans[node.sources[0]]
    if isinstance(node, Extreme):
        any_of = replace(node.pool, minimum=np.zeros_like(node.pool.minimum))
        low, high = node.pool.apply(np.stack([low, high]))
        return _Span(low, high, any_of.apply(moves[None].view(np.int8))[0] > 0)
    if not isinstance(node, Steps):
        return _unbounded(moves)
    largest = np.finfo(float).max
    first, last = (node.count(node.table, np.clip(end, -largest, largest)) for end in (low, high))
    fixed, value = first == last, node.values[node.table, first]
    least, greatest = node.values.min(axis=1)[node.table], node.values.max(axis=1)[node.table]
    return _Span(np.where(fixed, value, least), np.where(fixed, value, greatest), moves & ~fixed)


def _sum(node: Sum, spans: list[_Span]) -> _Span:
    middle = np.repeat(node.shift, node.size // len(node.shift))
    radius, moves = _SLACK * np.abs(middle) + _TINY, np.zeros(node.size, dtype=bool)
    for term in node.terms:
        given, linear, scale = spans[term.source], term.linear, per_neuron(term.linear, term.scale)
        sizes = with_weights(linear, np.abs(linear.weights))
        if isinstance(sizes, Conv):
            sizes = replace(sizes, constants=NO_CONSTANTS)
        bounded = np.isfinite(given.high - given.low)
        low, high = np.where(bounded, given.low, 0), np.where(bounded, given.high, 0)
        spread = (high - low) / 2 + _SLACK * (np.abs(low) + np.abs(high))
        reach, endless, moving = sizes.apply(np.stack([spread, ~bounded, given.moves]))
        if linear.constants.any():
            reach = reach + _SLACK * np.abs(linear.weights).sum()
        middle = middle + scale * linear.apply((low / 2 + high / 2)[None])[0]
        radius = radius + np.where(scale != 0, np.abs(scale) * np.where(endless > 0, math.inf, reach + _TINY), 0)
        moves |= (moving > 0) & (scale != 0)
    known = np.isfinite(middle) & np.isfinite(radius)
    return _Span(np.where(known, middle - radius, -math.inf), np.where(known, middle + radius, math.inf), moves)
