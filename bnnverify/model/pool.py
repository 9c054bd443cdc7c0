"""Max-pooling and min-pooling."""

import math
from dataclasses import dataclass

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding


@dataclass(frozen=True, eq=False)
class Pool:
    """The largest value in each window, or the smallest in the channels that `minimum` marks.

    A sign is monotone, so a max-pool before it equals a max-pool after it, or a min-pool where a negative
    scale stands between the two. Padding never wins. Both sides are flat in (channel, row, column) order.
    """

    sliding: Sliding
    minimum: Array

    def __post_init__(self) -> None:
        if self.minimum.shape != (self.sliding.shape[0],):
            raise InputError(f"a pool needs one `minimum` flag for each of {self.sliding.shape[0]} channels")
        if any(pad >= self.sliding.extent[side % 2] for side, pad in enumerate(self.sliding.padding)) or (
            any(self.sliding.padding) and (self.sliding.taps < 0).all(axis=1).any()
        ):
            raise InputError("a pooling window lies wholly in the padding")

    @property
    def inputs(self) -> int:
        return math.prod(self.sliding.shape)

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return (self.sliding.shape[0], *self.sliding.output)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs], in any signed type."""
        flip = np.where(self.minimum, -1, 1).astype(values.dtype)[:, None, None]
        images = values.reshape(-1, *self.sliding.shape) * flip
        patches = self.sliding.patches(images, images.min() if any(self.sliding.padding) else 0)
        best = patches[..., 0, 0]
        for row, column in np.ndindex(self.sliding.size):
            best = np.maximum(best, patches[..., row, column])
        return (best * flip).reshape(len(values), -1)

    def needs(self, outputs: Array, bits: Array) -> Array:
        """How many of so many bits must be set for each output to be: one, or under a minimum all."""
        return np.where(self.minimum[outputs // self.sliding.places], bits, 1)

    def rows(self, outputs: Array) -> Rows:
        """The inputs under each of these outputs, with weight 1."""
        channels, places = np.divmod(outputs, self.sliding.places)
        pixels = self.sliding.taps[places]
        columns = channels[:, None] * (self.inputs // self.sliding.shape[0]) + pixels
        return Rows.from_table(columns, (pixels >= 0).astype(np.int64))
