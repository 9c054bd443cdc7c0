"""The tables of the first layer, which reads the image."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import DTypeLike

from bnnverify.encoders.binary_chain import first_step
from bnnverify.encoders.graph import Step
from bnnverify.model.linear import Conv, Dense, Linear
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import Array, magnitude
from bnnverify.solvers.kernel.bits import aligned, padded
from bnnverify.solvers.sweep.numbers import LARGEST, residues
from bnnverify.solvers.sweep.shapes import MAX_ENTRIES, SignGrid, covered, grouped, ungrouped
from bnnverify.solvers.sweep.window import LANES, FirstLayer


@per_network
def first_layer(network: Network) -> FirstLayer | None:
    step = first_step(network)
    linear, shape, inputs = step.weights.linear, SignGrid.of(step), np.arange(network.inputs)
    width = shape.channels + -shape.channels % LANES
    rows = linear.weights[0].size * linear.groups if isinstance(linear, Conv) else linear.inputs
    if max(rows, shape.places) * width > MAX_ENTRIES or rows * shape.places > 4 * MAX_ENTRIES:
        return None
    if step.weights.size >= LARGEST:
        return None
    if isinstance(linear, Conv):
        channels, fields = linear.sliding.shape[0], linear.sliding.taps
        pixels = inputs.reshape(-1, channels) if linear.channels_last else inputs.reshape(channels, -1).T
        places, taps, under = covered(linear.sliding)
        starts, links = grouped(under, len(pixels), places, taps * channels)
        weights = ungrouped(linear).reshape(rows, -1)
    else:  # One place that sees one pixel, whose channels are the inputs.
        fields, pixels = np.zeros((1, 1)), inputs[None]
        starts, links = np.arange(2), np.zeros((1, 2), dtype=np.int32)
        weights = _matrix(linear, np.int8 if step.weights.largest < 128 else linear.weights.dtype).T
    pixel, channel = np.divmod(np.argsort(pixels, axis=None), pixels.shape[1])
    families, weights = _families(step, weights), padded(weights, LANES)
    small, wide = (weights, weights[:0]) if magnitude(weights) < 128 else (weights[:0], weights)
    return FirstLayer(
        np.array(network.grid, order="C"),
        np.stack([starts[pixel], starts[pixel + 1], channel], axis=1),
        links,
        aligned(small, np.int8),
        aligned(wide, np.float64),
        aligned(residues(wide)),
        aligned(np.tile(np.abs(weights).sum(axis=0).astype(np.float64), shape.places)),
        aligned(shape.arranged(step.which, LANES, len(step.thresholds)).ravel(), np.int32),
        aligned(shape.arranged(families, LANES, -1).ravel()),
        aligned(fields, np.int32),
        aligned(pixels),
    )


def _matrix(linear: Linear, kind: DTypeLike) -> Array:
    if isinstance(linear, Dense):
        return linear.weights.astype(kind, copy=False)
    rows = linear.rows(np.arange(linear.outputs))
    return rows._replace(weights=rows.weights.astype(kind)).to_dense(linear.inputs)


def _families(step: Step, weights: Array) -> Array:
    """Number the neurons by their weights ([rows, channels]) and threshold, with the first weight made positive."""
    negated = weights[np.argmax(weights != 0, axis=0), np.arange(weights.shape[1])] < 0
    filters = np.where(negated, -weights, weights).T
    by_filter = _numbered([tuple(row) if row.dtype == object else row.tobytes() for row in filters])
    by_threshold = _numbered([sign * value for value in step.thresholds for sign in (1, -1)])
    which = 2 * step.which.reshape(len(filters), -1) + negated[:, None]
    return (by_filter[:, None] * len(by_threshold) + by_threshold[which]).ravel()


def _numbered(values: list[Hashable]) -> Array:
    """Equal values get equal numbers, which are below the list's length."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])
