"""The lowered graph as the walk's nodes, each with its terms and its extent."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import Affine, Reader, RealSum, Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.lowering import Body, lower
from bnnverify.model.linear import Conv, Diagonal, fold_filters, per_neuron
from bnnverify.model.network import Network
from bnnverify.model.nodes import Extreme, Ramp
from bnnverify.model.rationals import Array
from bnnverify.solvers.events.links import Extent, Links, links
from bnnverify.solvers.events.tables import FEATURES, LANES, LEVELS, POOL, RAMP, SAME, STAIRCASE, SUM, VALUES
from bnnverify.solvers.sweep.shapes import covered

_UNDERFLOW = 2.0**-1000  # A factor below this has an absolute error, not a relative one.


class Summand(NamedTuple):
    """Per neuron, its factor, and its `gain`: how far it moves when each value of the source moves by 1."""

    kind: int
    source: int
    links: Links
    weights: IntegerMap | None
    factors: Array
    gains: Array


class Stage(NamedTuple):
    """One node of the walk."""

    kind: int
    node: Step | Ramp | Extreme | None
    extent: Extent
    terms: list[Summand]
    shifts: Array


class StagePlan(NamedTuple):
    """Stages by place. The last one gives the scores."""

    body: Body
    inputs: Extent
    stages: dict[int, Stage]


def plan_of(network: Network) -> StagePlan | None:
    """None for what is rare, such as a pool over the features, and for weights that are too many to write out."""
    body = lower(network)
    nodes = body.nodes | {len(network.nodes): RealSum((body.head,))}
    uses = Counter(source for node in nodes.values() for source in node.sources)
    sums = {place: node for place, node in nodes.items() if isinstance(node, RealSum)}
    fused = {
        node.source
        for node in nodes.values()
        if isinstance(node, Ramp) and node.source in sums and uses[node.source] == 1
    }
    wanted = _wanted_extents(nodes)
    extents = {body.features: wanted.get(body.features, Extent(network.inputs, 1))}
    stages: dict[int, Stage] = {}
    for place, node in nodes.items():
        if place in fused:
            continue
        if isinstance(node, Extreme):
            stage = _pool(body, node, extents)
        else:
            readers = (
                sums[node.source].terms if isinstance(node, Ramp) and node.source in fused else _readers(body, node)
            )
            extent = (
                Extent(node.size, 1) if place == len(network.nodes) else _extent(readers, wanted.get(place), extents)
            )
            stage = _summing(body, node, readers, extent, extents)
        if stage is None:
            return None
        stages[place], extents[place] = stage, stage.extent
    return StagePlan(body, extents[body.features], stages)


def _readers(body: Body, node: Step | RealSum | Ramp) -> tuple[Reader, ...]:
    if isinstance(node, Ramp):
        return (body.itself(node.source, node.size),)
    return node.terms if isinstance(node, RealSum) else (node,)


def _wanted_extents(nodes: dict) -> dict[int, Extent]:
    """The extents in which convolutions and pools read their sources, handed back through elementwise nodes."""
    wanted: dict[int, Extent] = {}
    for place, node in reversed(nodes.items()):
        for reader in node.terms if isinstance(node, RealSum) else [node]:
            form = reader.weights.linear if isinstance(reader, Reader) else getattr(reader, "pool", None)
            if sliding := getattr(form, "sliding", None):
                channels, height, width = sliding.shape
                wanted[reader.source] = Extent(channels, height * width, getattr(form, "channels_last", False))
            elif (form is None or isinstance(form, Diagonal)) and place in wanted:
                wanted.setdefault(reader.source, wanted[place])
    return wanted


def _extent(readers: tuple[Reader, ...], wanted: Extent | None, extents: dict[int, Extent]) -> Extent:
    for reader in readers:
        if isinstance(linear := reader.weights.linear, Conv):
            return Extent(len(linear.weights), linear.sliding.places)
    kept = (extents[reader.source] for reader in readers if isinstance(reader.weights.linear, Diagonal))
    size = channels = readers[0].size
    if all(reader.reads == "features" for reader in readers):  # An event on these lines then needs only a short slot.
        channels = next((count for count in (LANES, *range(2 * LANES, LANES // 2, -1)) if not size % count), size)
    return next((one for one in (*kept, wanted) if one and not one.channels_last), Extent(channels, size // channels))


def _summing(
    body: Body, node: Step | RealSum | Ramp, readers: tuple[Reader, ...], extent: Extent, extents: dict[int, Extent]
) -> Stage | None:
    terms, shifts = [], np.zeros(node.size)
    for reader in readers:
        weights, factors = reader.weights, np.ones(node.size)
        if (found := links(weights.float64, extents[reader.source], extent)) is None:
            return None
        if isinstance(reader, Affine):
            factors, shifts = reader.factor.floats[reader.which], shifts + reader.shift.floats[reader.which]
        kind = FEATURES if reader.reads == "features" else VALUES
        if weights.largest < 1 << 15 and weights.size * _largest_whole(body, reader.source) < 1 << 28:
            kind = LEVELS
        elif kind == VALUES and found.blocks.shape == (1, extent.channels) and (found.blocks == 1).all():
            same = extents[reader.source] == extent and np.array_equal(found.targets, np.arange(extent.places))
            kind = SAME if same and (found.sources == found.targets).all() else VALUES
        sizes = weights.absolute.float64
        gains = (np.abs(factors) + _UNDERFLOW) * per_neuron(sizes, fold_filters(sizes, np.add, sizes.weights))
        terms.append(Summand(kind, reader.source, found, weights, factors, gains))
    if isinstance(node, RealSum):
        return Stage(SUM, None, extent, terms, shifts)
    return Stage(STAIRCASE if isinstance(node, Step) else RAMP, node, extent, terms, shifts)


def _largest_whole(body: Body, place: int) -> float:
    """A bound on what the walk keeps of a node if that is whole: its levels, or a staircase's uneven values."""
    if coding := body.codings.get(place):
        return coding.top
    node = body.nodes.get(place)
    if isinstance(node, Step) and node.steps and (node.steps.values == np.rint(node.steps.values)).all():
        return max(np.abs(node.steps.values).max(), 1)
    return np.inf


def _pool(body: Body, node: Extreme, extents: dict[int, Extent]) -> Stage | None:
    sliding, ones = node.pool.sliding, np.ones(node.size)
    channels, height, width = sliding.shape
    if node.source == body.features or extents[node.source] != Extent(channels, height * width):
        return None
    targets, taps, sources = covered(sliding)
    found = Links(sources, targets, 0 * taps, np.ones((1, channels)))
    term = Summand(LEVELS if node.source in body.codings else VALUES, node.source, found, None, ones, ones)
    directions = np.repeat(np.where(node.pool.minimum, -1.0, 1.0), sliding.places)
    return Stage(POOL, node, Extent(channels, sliding.places), [term], directions)
