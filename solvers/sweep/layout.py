"""Split a network into the sweep's three parts and lay out their tables: first layer, cone and tail.

In the first two, the channels of one place lie side by side, and a vector covers many of them at once.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.comparisons import comparisons
from bnnverify.encoders.steps import Step, lower
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.network import Network, per_network
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, ceil_div, magnitude
from bnnverify.model.rows import offsets
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.kernel.bits import WORD, aligned, pack, padded, whole_words
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS, Gates, pack_gates, stage_gates, stages_of, tree_gates
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.sweep.cone import Cone
from bnnverify.solvers.sweep.numbers import LARGEST, residues
from bnnverify.solvers.sweep.window import LANES, First

_MAX_ENTRIES = 1 << 24  # Of the first layer's weights, of its neurons, and of any layer's links.


class Shape(NamedTuple):
    """Signs that are flat in (channel, place) order, held as [place][word]."""

    channels: int
    places: int

    @classmethod
    def of(cls, step: Step) -> "Shape":
        linear = step.weights.linear
        return cls(len(linear.weights), linear.sliding.places) if isinstance(linear, Conv) else cls(linear.outputs, 1)

    @property
    def words(self) -> int:
        """Per place."""
        return whole_words(self.channels)

    def arranged(self, values: Array, multiple: int, fill: int) -> Array:
        """One value per sign, as [place][channel] with the channels padded."""
        return padded(values.reshape(self).T, multiple, fill)

    def feeds(self, sliding: Sliding) -> bool:
        """Whether a window slides over just these channels and places, and has few enough links."""
        channels, height, width = sliding.shape
        links = sliding.places * sliding.size[0] * sliding.size[1] * self.words
        return (channels, height * width) == self and links <= _MAX_ENTRIES


@dataclass(frozen=True, eq=False)
class Layout:
    """`hidden` are the tail's layers before the scores. The tail's inputs have the shape `exit`."""

    first: First
    cone: Cone
    hidden: list[Gates]
    exit: Shape


@per_network
def layout_of(network: Network) -> Layout | None:
    """None if the network has no hidden layer, or is too large to be written out."""
    steps = lower(network).steps
    first = _first(network, steps[0]) if steps else None
    if first is None:
        return None
    builder = _ConeBuilder(Shape.of(steps[0]))
    rest = stages_of(steps)[1:]
    if isinstance(steps[0].weights.linear, Conv):
        rest = builder.take(rest)
    hidden = stage_gates(rest)
    if hidden is None or (hidden := _reading(hidden, builder.shape)) is None:
        return None
    return Layout(first, builder.finish(), hidden, builder.shape)


@per_network
def tail_of(network: Network, goal: ClassGoal) -> Tail | None:
    """The tail that follows the network's cone."""
    # As a formula, the comparisons are not kept. Over a wide layer they are far larger than the tail.
    layout, (last, tree) = layout_of(network), comparisons(network, goal.formula(network.scores))
    if layout is None or (compared := stage_gates([last])) is None:
        return None
    if not layout.hidden and (compared := _reading(compared, layout.exit)) is None:
        return None
    return pack_gates([*layout.hidden, *compared, *tree_gates([tree], len(last.which))])


def bit_of(shape: Shape) -> Array:
    """Where each sign lies in the words."""
    return (np.arange(shape.channels)[:, None] + np.arange(shape.places) * shape.words * WORD).ravel()


def _reading(layers: list[Gates], shape: Shape) -> list[Gates] | None:
    """The layers, with the first one reading words of this shape."""
    if not layers or shape.places == 1:
        return layers
    inputs = shape.places * shape.words * WORD
    if inputs * max(len(layers[0].weights), WORD) > 4 * MAX_WEIGHTS:
        return None
    return [layers[0].spread(bit_of(shape), inputs), *layers[1:]]


def _ungrouped(conv: Conv) -> Array:
    """The weights as [tap, input channel, filter], with zeros between groups."""
    filters, depth = conv.weights.shape[:2]
    weights = np.zeros((filters, conv.groups, depth, conv.weights[0, 0].size), dtype=conv.weights.dtype)
    weights[np.arange(filters), np.arange(filters) // (filters // conv.groups)] = conv.weights.reshape(
        filters, depth, -1
    )
    return weights.reshape(filters, conv.groups * depth, -1).T


def _grouped(keys: Array, count: int, *values: Array) -> tuple[Array, Array]:
    """For each key below `count`, the list of its values: as where each list starts, and [entries, values]."""
    keys, *columns = (part.ravel() for part in np.broadcast_arrays(keys, *values))
    entries = np.stack(columns, axis=1).astype(np.int32)[np.argsort(keys, kind="stable")]
    return offsets(np.bincount(keys, minlength=count)), entries


def _covered(sliding: Sliding) -> tuple[Array, Array, Array]:
    """All (place, tap, pixel under it) outside the padding."""
    places, taps = np.nonzero(sliding.taps >= 0)
    return places, taps, sliding.taps[places, taps]


def _first(network: Network, step: Step) -> First | None:
    linear, shape, inputs = step.weights.linear, Shape.of(step), np.arange(network.inputs)
    width = shape.channels + -shape.channels % LANES
    rows = linear.weights[0].size * linear.groups if isinstance(linear, Conv) else linear.inputs
    if max(rows, shape.places) * width > _MAX_ENTRIES or rows * shape.places > 4 * _MAX_ENTRIES:
        return None
    if step.weights.size >= LARGEST:
        return None
    if isinstance(linear, Conv):
        channels, pixels = linear.sliding.shape[0], linear.inputs // linear.sliding.shape[0]
        pixel, channel = np.divmod(inputs, channels) if linear.channels_last else np.divmod(inputs, pixels)[::-1]
        places, taps, under = _covered(linear.sliding)
        starts, links = _grouped(under, pixels, places, taps * channels)
        reach = np.stack([starts[pixel], starts[pixel + 1], channel], axis=1)
        weights = _ungrouped(linear).reshape(rows, -1)
    else:
        reach, links = np.stack([0 * inputs, 0 * inputs + 1, inputs], axis=1), np.zeros((1, 2), dtype=np.int32)
        weights = (
            linear.weights.T if isinstance(linear, Dense) else np.zeros((rows, shape.channels), linear.weights.dtype)
        )
        if not isinstance(linear, Dense):
            weights[linear.filters.columns, linear.filters.owners] = linear.filters.weights
    weights = padded(weights, LANES)
    small, wide = (weights, weights[:0]) if magnitude(weights) < 128 else (weights[:0], weights)
    return First(
        np.array(network.grid, order="C"),
        reach,
        links,
        aligned(small, np.int8),
        aligned(wide, np.float64),
        aligned(residues(wide)),
        aligned(np.tile(np.abs(weights).sum(axis=0).astype(np.float64), shape.places)),
        shape.arranged(step.which, LANES, len(step.thresholds)).ravel().astype(np.int32),
    )


def _none(*shape: int, dtype: type = np.int64) -> list[Array]:
    return [np.zeros((0, *shape), dtype=dtype)]


@dataclass
class _ConeBuilder:
    """Collects a cone layer by layer. `shape` is that of the layer added last."""

    shape: Shape
    floors: list[Array] = field(default_factory=lambda: _none(WORD))
    minimum: list[Array] = field(default_factory=lambda: _none(dtype=np.uint64))
    columns: list[Array] = field(default_factory=lambda: _none(WORD, dtype=np.int8))
    pooled: list[Array] = field(default_factory=lambda: _none(2))  # (word of outputs, word of signs)
    links: list[Array] = field(default_factory=lambda: _none(3))  # (word of outputs, word of signs, column)

    def take(self, stages: list[Step | Pool]) -> list[Step | Pool]:
        """Take the pools and convolutions that follow the first layer, and return the other stages."""
        self.floors.append(np.zeros((self.shape.places * self.shape.words, WORD), dtype=np.int64))
        while True:
            if stages and isinstance(stages[0], Pool) and self.shape.feeds(stages[0].sliding):
                self._pool(stages[0])
                stages = stages[1:]
            else:
                channels, places = self.shape
                self._pool(Pool(Sliding((channels, 1, places), (1, 1)), np.zeros(channels, dtype=bool)))
            if not (stages and isinstance(stages[0], Step) and self._convolve(stages[0])):
                return stages
            stages = stages[1:]

    def _pool(self, pool: Pool) -> None:
        places, _, under = _covered(pool.sliding)
        words, offset = self.shape.words, np.arange(self.shape.words)[:, None]
        outputs, signs = sum(map(len, self.minimum)), sum(map(len, self.floors[:-1]))
        pairs = outputs + places * words + offset, signs + under * words + offset
        self.pooled.append(np.stack(pairs, axis=-1).reshape(-1, 2))
        self.minimum.append(np.tile(pack(pool.minimum), pool.sliding.places))
        self.shape = Shape(self.shape.channels, pool.sliding.places)

    def _convolve(self, step: Step) -> bool:
        """Add the step if it is a convolution over the last layer whose numbers fit int8 and int16."""
        conv, size = step.weights.linear, step.weights.size
        if not isinstance(conv, Conv) or conv.channels_last or not self.shape.feeds(conv.sliding):
            return False
        before, after = self.shape, Shape.of(step)
        blocks = conv.weights[0, 0].size * before.words * after.words
        if size >= 1 << 14 or magnitude(conv.weights) >= 128 or blocks * WORD * WORD > 4 * MAX_WEIGHTS:
            return False
        places, taps, under = _covered(conv.sliding)
        source, target = np.arange(before.words)[:, None, None], np.arange(after.words)[:, None]
        triples = np.broadcast_arrays(
            sum(map(len, self.minimum[:-1])) + under * before.words + source,
            sum(map(len, self.floors)) + places * after.words + target,
            sum(map(len, self.columns)) + ((taps * after.words + target) * before.words + source) * WORD,
        )
        self.links.append(np.stack(triples, axis=-1).reshape(-1, 3))
        weights = padded(padded(_ungrouped(conv).astype(np.int8)).swapaxes(1, 2))  # [tap, filter, input channel]
        self.columns.append(weights.reshape(-1, WORD, before.words * WORD).swapaxes(1, 2).reshape(-1, WORD))
        totals = step.weights.apply(np.ones((1, conv.inputs), dtype=np.int64))[0]
        needs = np.clip(ceil_div(step.cuts() + totals, 2), -size, size + 1).astype(np.int64)
        self.floors.append(after.arranged(-needs, WORD, -1).reshape(-1, WORD))
        self.shape = after
        return True

    def finish(self) -> Cone:
        floor, minimum, pooled, links = map(np.concatenate, (self.floors, self.minimum, self.pooled, self.links))
        pool_starts, pools = _grouped(pooled[:, 1], len(floor), pooled[:, 0])
        member_starts, members = _grouped(pooled[:, 0], len(minimum), pooled[:, 1])
        return Cone(
            pool_starts,
            pools.ravel(),
            member_starts,
            members.ravel(),
            *_grouped(links[:, 0], len(minimum), links[:, 1], links[:, 2]),
            minimum,
            aligned(np.concatenate(self.columns)),
            floor.astype(np.int16),
            sum(map(len, self.floors[:2])),
            sum(map(len, self.minimum[:-1])),
        )
