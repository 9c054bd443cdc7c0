"""How signs and convolutions lie in the sweep's tables: the channels of one place side by side, for vectors."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import Step
from bnnverify.model.linear import Conv
from bnnverify.model.rationals import Array
from bnnverify.model.rows import offsets
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.kernel.bits import WORD, padded, whole_words

MAX_ENTRIES = 1 << 24  # Of the first layer's weights, of its neurons, and of any layer's links.


class SignGrid(NamedTuple):
    """Signs that are flat in (channel, place) order, held as [place][word]."""

    channels: int
    places: int

    @classmethod
    def of(cls, step: Step) -> "SignGrid":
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
        return (channels, height * width) == self and links <= MAX_ENTRIES


def bit_of(shape: SignGrid) -> Array:
    """Where each sign lies in the words."""
    return (np.arange(shape.channels)[:, None] + np.arange(shape.places) * shape.words * WORD).ravel()


def ungrouped(conv: Conv) -> Array:
    """The weights as [tap, input channel, filter], with zeros between groups."""
    filters, depth = conv.weights.shape[:2]
    weights = np.zeros((filters, conv.groups, depth, conv.weights[0, 0].size), dtype=conv.weights.dtype)
    weights[np.arange(filters), np.arange(filters) // (filters // conv.groups)] = conv.weights.reshape(
        filters, depth, -1
    )
    return weights.reshape(filters, conv.groups * depth, -1).T


def grouped(keys: Array, count: int, *values: Array) -> tuple[Array, Array]:
    """For each key below `count`, the list of its values: as where each list starts, and [entries, values]."""
    keys, *columns = (part.ravel() for part in np.broadcast_arrays(keys, *values))
    entries = np.stack(columns, axis=1).astype(np.int32)[np.argsort(keys, kind="stable")]
    return offsets(np.bincount(keys, minlength=count)), entries


def covered(sliding: Sliding) -> tuple[Array, Array, Array]:
    """All (place, tap, pixel under it) outside the padding."""
    places, taps = np.nonzero(sliding.taps >= 0)
    return places, taps, sliding.taps[places, taps]
