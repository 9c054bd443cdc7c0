"""The geometry of a window that slides over an image, shared by convolution and pooling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array


@dataclass(frozen=True)
class Sliding:
    """A window over (channels, height, width). One-dimensional data has height 1."""

    shape: tuple[int, int, int]
    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    dilation: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        if min(*self.shape, *self.size, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise InputError("sizes, strides and dilations must be positive, and padding not negative")
        if min(self.output) < 1:
            raise InputError(f"a window of {self.extent} does not fit an input of {self.shape[1:]}")

    @property
    def extent(self) -> tuple[int, int]:
        """The height and width that the dilated window covers."""
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    @property
    def padded(self) -> tuple[int, int]:
        """The height and width of the input with its padding."""
        top, left, bottom, right = self.padding
        return self.shape[1] + top + bottom, self.shape[2] + left + right

    @cached_property
    def output(self) -> tuple[int, int]:
        """How many places the window takes down and across."""
        down, across = ((self.padded[i] - self.extent[i]) // self.stride[i] + 1 for i in (0, 1))
        return down, across

    @property
    def places(self) -> int:
        """How many places the window takes."""
        return self.output[0] * self.output[1]

    def patches(self, images: Array, fill: Array | int) -> Array:
        """View [N, C, H, W] as [N, C, down, across, rows, columns], padded with `fill` per channel."""
        if any(self.padding):
            top, left = self.padding[:2]
            padded = np.empty((*images.shape[:2], *self.padded), dtype=images.dtype)
            padded[:] = np.reshape(fill, (-1, 1, 1))
            padded[:, :, top : top + self.shape[1], left : left + self.shape[2]] = images
            images = padded
        assert images.shape[2:] == self.padded  # `as_strided` checks nothing.
        (*outer, down, across), stride, dilation = images.strides, self.stride, self.dilation
        strides = (*outer, down * stride[0], across * stride[1], down * dilation[0], across * dilation[1])
        return as_strided(images, (*images.shape[:2], *self.output, *self.size), strides, writeable=False)

    @cached_property
    def taps(self) -> Array:
        """[places, window cells]: the pixel (row × width + column) under each cell, or -1 in padding."""
        pixels = np.arange(self.shape[1] * self.shape[2]).reshape(1, 1, *self.shape[1:])
        return self.patches(pixels, -1).reshape(self.places, -1)
