"""Lay out two-valued steps and pools as the tables of a `Tail`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bnnverify.encoders.graph import Step
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import INT64_ROOM, Array, ceil_div, magnitude, multiply
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.kernel.bits import WORD, aligned, pack, padded, whole_words
from bnnverify.solvers.kernel.tail import LAYER, NARROW, NO_GAPS, Tail

MAX_WEIGHTS = 1 << 25  # In one layer, written out as a matrix.
_ROUNDED_BITS = 24  # What is kept of weights that are too wide for int64.
_FEW_SIZES = 4  # A difference of two scaled ternary rows has no more sizes of weight than this.


@dataclass(frozen=True, eq=False)
class Gates:
    """A layer over bits. A bit *agrees* with a positive weight if it is set, and with a negative one if it is clear.

    Neuron j fires if the sizes of its agreeing weights add up to `sure[j]`, and does not if they stay below
    `possible[j]`. The two differ where it has a band, or where the weights had to be rounded. Unless `two_valued`,
    a bit stands for two thresholds, and within its band a run may give the level between: no case split covers that.
    """

    weights: Array
    sure: Array
    possible: Array
    two_valued: bool = True

    @classmethod
    def of(cls, rows: Rows, inputs: int, cuts: Array, lower_cuts: Array | None = None) -> "Gates":
        """Neuron j fires if its row's product with the bits is at least `cuts[j]`, and may from `lower_cuts[j]` on."""
        sizes = np.abs(rows.weights)
        totals = rows.fold(np.add, sizes)
        needs, units = (
            cuts - rows.fold(np.add, np.minimum(rows.weights, 0)),
            np.maximum(rows.fold(np.maximum, sizes), 1),
        )
        if (totals == multiply(units, rows.lengths)).all():  # One size of weight in each row, as is usual.
            kept, kept_totals = np.ones(len(sizes), dtype=np.int8), rows.lengths
        else:
            divisors = rows.reduced()[1]
            units = np.where(totals // divisors >= INT64_ROOM >> 1, units >> _ROUNDED_BITS, divisors)
            kept = sizes // np.repeat(units, rows.lengths)
            kept_totals = rows.fold(np.add, kept)
        bounds = needs, (needs if lower_cuts is None else needs - cuts + lower_cuts) - (totals - kept_totals * units)
        sure, possible = (np.clip(ceil_div(bound, units), 0, kept_totals + 1).astype(np.int64) for bound in bounds)
        weights = np.zeros((rows.height, inputs), dtype=np.int8 if magnitude(kept) < 128 else np.int64)
        weights[rows.owners, rows.columns] = np.where(rows.weights < 0, -kept, kept)
        return cls(weights, sure, possible)

    @property
    def exact(self) -> bool:
        return bool((self.sure == self.possible).all())

    def spread(self, columns: Array, inputs: int) -> "Gates":
        """The same layer over `inputs` bits, of which it reads those at `columns`."""
        weights = np.zeros((len(self.weights), inputs), dtype=self.weights.dtype)
        weights[:, columns] = self.weights
        return replace(self, weights=weights)

    @cached_property
    def as_sums(self) -> tuple[Array, Array, Array] | None:
        """A tail's columns, floor and gaps, if int8 holds the weights and int16 each sum less its threshold."""
        if self.weights.dtype != np.int8:
            return None
        if np.abs(self.weights).sum(axis=1).max() >= np.iinfo(np.int16).max:
            return None
        floor = -np.minimum(self.weights, 0).sum(axis=1) - self.sure
        gaps = NO_GAPS if self.exact else padded(self.sure - self.possible).astype(np.int16)
        return aligned(padded(self.weights.T)), aligned(padded(floor, fill=-1), np.int16), gaps

    @cached_property
    def as_masks(self) -> tuple[int, Array, Array]:
        """A popcount layer's number of planes, its masks and its numbers, as `tail.py` reads them."""
        sizes = np.abs(self.weights)
        full = len(sizes) > 2 * NARROW and bool((sizes == 1).all())
        lanes = WORD if full else NARROW

        def blocks(values: Array, fill: int = 0) -> Array:
            """[..., neurons] → [blocks, ..., lanes]."""
            return np.moveaxis(padded(values, lanes, fill).reshape(*values.shape[:-1], -1, lanes), -2, 0)

        limits = blocks(np.stack([self.sure, self.possible]), fill=INT64_ROOM)
        negative = pack(self.weights < 0).T
        if full:
            return 0, blocks(negative), limits
        factors, members = zip(*_planes(sizes), strict=True)
        masks = np.stack([negative, *(pack(member).T for member in members)])
        return len(factors), blocks(masks), np.concatenate([limits, blocks(np.array(factors, dtype=np.int64))], axis=1)


def stage_gates(stages: list[Step | Pool]) -> list[Gates] | None:
    """A layer for each stage, or None if one would have more than `MAX_WEIGHTS`."""
    layers = []
    for stage in stages:
        shape = stage if isinstance(stage, Pool) else stage.weights.linear
        if shape.inputs * shape.outputs > MAX_WEIGHTS:
            return None
        if isinstance(stage, Pool):
            rows = stage.rows(np.arange(shape.outputs))
            layers.append(Gates.of(rows, shape.inputs, stage.needs(np.arange(shape.outputs), rows.lengths)))
        else:
            gates = Gates.of(stage.weights.rows(np.arange(shape.outputs)), shape.inputs, *stage.band_cuts()[::-1])
            layers.append(replace(gates, two_valued=is_two_valued(stage)))
    return layers


def is_two_valued(step: Step) -> bool:
    """False if the step has a band, and fewer bits than its staircase has thresholds."""
    return step.band is None or step.steps is None or step.size >= step.steps.size * step.steps.thresholds.shape[1]


def pack_gates(layers: list[Gates], summed: bool = True) -> Tail:
    """The tail whose verdict is the one neuron of the last layer. If not `summed`, all are popcount layers."""
    sums = layers[0].as_sums if summed and len(layers) > 1 else None
    columns, floor, gaps = sums or (np.zeros((layers[0].weights.shape[1], 0), dtype=np.int8), NO_GAPS, NO_GAPS)
    exact, two_valued = all(gates.exact for gates in layers), all(gates.two_valued for gates in layers)
    layers = layers[1:] if sums else layers
    words = [whole_words(gates.weights.shape[1]) for gates in layers]
    planes, masks, numbers = zip(*(gates.as_masks for gates in layers), strict=True)
    table = np.zeros(len(layers), dtype=LAYER)
    table["words"], table["planes"], table["outputs"] = words, planes, [len(gates.sure) for gates in layers]
    table["banded"] = [not gates.exact for gates in layers]
    for name, sizes in (("bits", words), ("masks", [m.size for m in masks]), ("numbers", [n.size for n in numbers])):
        table[name] = offsets(np.array(sizes))[:-1]
    return Tail(
        columns,
        floor,
        table,
        aligned(np.concatenate(masks, axis=None)),
        aligned(np.concatenate(numbers, axis=None)),
        exact,
        gaps,
        two_valued,
    )


def _planes(sizes: Array) -> list[tuple[Array, Array]]:
    """Write the sizes as a sum of planes, each a factor per neuron times a matrix of 0 and 1."""
    planes, rest = [], sizes
    for _ in range(_FEW_SIZES):
        largest = rest.max(axis=1)
        members = (rest == largest[:, None]) & (rest > 0)
        planes.append((largest, members))
        rest = np.where(members, 0, rest)
        if not rest.any():
            return planes
    return [(np.full(len(sizes), 1 << bit), sizes >> bit & 1 > 0) for bit in range(magnitude(sizes).bit_length())]
