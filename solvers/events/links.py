"""A linear map as blocks of weights between the places of two nodes."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.linear import Conv, Diagonal, Linear
from bnnverify.model.rationals import Array
from bnnverify.solvers.events.tables import LANES
from bnnverify.solvers.kernel.bits import padded
from bnnverify.solvers.sweep.shapes import covered, ungrouped

_MAX_WEIGHTS = 1 << 25  # In the blocks of one map.


class Extent(NamedTuple):
    """A node's flat values, as channels and places."""

    channels: int
    places: int
    channels_last: bool = False

    @property
    def width(self) -> int:
        return self.channels + -self.channels % LANES

    def split(self, flat: Array) -> tuple[Array, Array]:
        """The places and the channels of some values."""
        return np.divmod(flat, self.channels) if self.channels_last else np.divmod(flat, self.places)[::-1]

    def arranged(self, values: Array | float) -> Array:
        """One number per value, as the walk holds them."""
        table = np.broadcast_to(values, self.channels * self.places).reshape(self.channels, self.places)
        return padded(table.T, LANES, 0).ravel()


class Links(NamedTuple):
    """Place `targets[k]` reads `sources[k]` through block `which[k]`: [source channels, channels], or a diagonal."""

    sources: Array
    targets: Array
    which: Array
    blocks: Array


def links(linear: Linear, source: Extent, target: Extent) -> Links | None:
    """None if the blocks would be too large."""
    if isinstance(linear, Diagonal) and source == target and len(linear.weights) in (1, target.channels):
        places = np.arange(target.places)
        return Links(places, places, 0 * places, np.broadcast_to(linear.weights.T, (1, target.channels)))
    if isinstance(linear, Conv) and target.places == linear.sliding.places:
        channels, height, width = linear.sliding.shape
        if source == Extent(channels, height * width, linear.channels_last):
            targets, taps, sources = covered(linear.sliding)
            if linear.groups == channels == target.channels > 1:
                return Links(sources, targets, taps, linear.weights.reshape(channels, -1).T)
            if linear.weights[0].size * linear.groups * target.width <= _MAX_WEIGHTS:
                return Links(sources, targets, taps, ungrouped(linear))
    if isinstance(linear, Conv) and linear.weights[0].size * linear.outputs > _MAX_WEIGHTS:
        return None
    rows = linear.rows(np.arange(linear.outputs))
    rows = rows.keep(rows.columns < linear.inputs)
    (sources, inner), (targets, outer) = source.split(rows.columns), target.split(rows.owners)
    pairs, which = np.unique(targets * source.places + sources, return_inverse=True)
    diagonal = source.channels == target.channels and (inner == outer).all()
    if len(pairs) * target.width * (1 if diagonal else source.channels) > _MAX_WEIGHTS:
        return None
    blocks = np.zeros((len(pairs), *([] if diagonal else [source.channels]), target.channels))
    blocks[(which, outer) if diagonal else (which, inner, outer)] = rows.weights
    return Links(pairs % source.places, pairs // source.places, np.arange(len(pairs)), blocks)
