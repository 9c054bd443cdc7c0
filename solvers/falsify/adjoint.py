"""Gradients through a layer's weights and through its pool."""

from collections.abc import Callable

import numpy as np

from bnnverify.model.linear import Conv, Dense, Diagonal, Linear, Sparse
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets
from bnnverify.model.sliding import Sliding


def by_column(rows: Rows, width: int) -> Rows:
    """The transposed matrix."""
    order = np.argsort(rows.columns, kind="stable")
    return Rows(offsets(np.bincount(rows.columns, minlength=width)), rows.owners[order], rows.weights[order])


def transposed(linear: Linear) -> Callable[[Array], Array]:
    """The map from [N, outputs] to [N, inputs] with the same weights."""
    if isinstance(linear, Dense):
        return lambda gradient: gradient @ linear.weights
    if isinstance(linear, Diagonal):
        return linear.apply
    if isinstance(linear, Sparse):
        return by_column(linear.filters, linear.inputs).dot
    return lambda gradient: _through_conv(linear, gradient)


def _through_conv(conv: Conv, gradient: Array) -> Array:
    sliding, count = conv.sliding, len(gradient)
    kernels = conv.weights.reshape(conv.groups, -1, conv.weights[0].size).transpose(0, 2, 1)
    cells = kernels @ gradient.reshape(count, conv.groups, -1, sliding.places)
    cells = cells.reshape(count, -1, *sliding.size, *sliding.output)
    images = _gathered(sliding, count, lambda row, column: cells[:, :, row, column])
    return (images.transpose(0, 2, 3, 1) if conv.channels_last else images).reshape(count, -1)


def _gathered(sliding: Sliding, count: int, cell: Callable[[int, int], Array]) -> Array:
    """[N, C, H, W]: the total that each pixel gets, where `cell(row, column)` is [N, C, down, across]."""
    channels, height, width = sliding.shape
    padded = np.zeros((count, channels, *sliding.padded), dtype=np.float32)
    (down, across), (top, left) = sliding.output, sliding.padding[:2]
    for row, column in np.ndindex(sliding.size):
        corner = padded[:, :, row * sliding.dilation[0] :, column * sliding.dilation[1] :]
        corner[:, :, :: sliding.stride[0], :: sliding.stride[1]][:, :, :down, :across] += cell(row, column)
    return padded[:, :, top : top + height, left : left + width]


def through_pool(pool: Pool, given: Array, pooled: Array, gradient: Array) -> Array:
    """The gradient of each window goes to the inputs that won it."""
    sliding, count = pool.sliding, len(given)
    patches = sliding.patches(given.reshape(count, *sliding.shape), np.array(np.nan))
    pooled, gradient = (part.reshape(count, *pool.output_shape) for part in (pooled, gradient))
    spread = _gathered(sliding, count, lambda row, column: gradient * (patches[..., row, column] == pooled))
    return spread.reshape(count, -1)
