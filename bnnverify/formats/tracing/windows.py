"""Convolution and pooling as files describe them: in one or two dimensions, with several ways to pad."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from bnnverify.formats.geometry import bounded
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import layers
from bnnverify.formats.tracing.signal import Signal, Value, mixes_samples
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array
from bnnverify.model.sliding import Sliding

Reduction = Literal["sum", "mean", "max", "min", "prod"]


class Window(NamedTuple):
    """One entry per spatial axis. `padding` is "same", "same_lower", or all beginnings and then all ends.

    With `ceil`, a last window may stick out, if it starts within the input or the padding before it.
    """

    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int] | str
    ceil: bool = False

    def _pads(self, axis: int, side: int) -> tuple[int, int]:
        step, extent = self.stride[axis], (self.size[axis] - 1) * self.dilation[axis] + 1
        if isinstance(self.padding, str):
            total = max(0, (-(-side // step) - 1) * step + extent - side)
            before = (total + (self.padding == "same_lower")) // 2
            return before, total - before
        before, after = self.padding[axis], self.padding[axis + len(self.size)]
        missing = -(side + before + after - extent) % step
        return before, after + (missing if self.ceil and after + missing < extent else 0)

    def over(self, shape: tuple[int, ...]) -> Sliding:
        """The window over [1, channels, *sides]."""
        rank = len(shape) - 2
        if rank not in (1, 2):
            raise UnsupportedError(f"it slides over {max(rank, 0)} axes, but only one or two are supported")
        if shape[0] != 1:
            raise UnsupportedError(f"it takes {shape[0]} images at once; export the network with a batch size of 1")
        pads = 2 * rank if isinstance(self.padding, str) else len(self.padding)
        if {len(self.size), len(self.stride), len(self.dilation), pads / 2} != {rank} or min(self.stride) < 1:
            raise InputError(f"its kernel, strides, dilations or pads do not fit an input of {list(shape)}")
        (top, bottom), (left, right) = [(0, 0), *map(self._pads, range(rank), shape[2:])][-2:]
        sides, size, stride, dilation = (
            (part[0] if rank == 2 else 1, part[-1]) for part in (shape[2:], self.size, self.stride, self.dilation)
        )
        return Sliding((shape[1], *sides), size, stride, (top, left, bottom, right), dilation)


def _in_plane(signal: Signal, operator: Callable[[Signal], Signal]) -> Signal:
    """One-dimensional data is an image of height 1."""
    if signal.ndim == 4:
        return operator(signal)
    return operator(signal.rearranged(lambda values: values[:, :, None])).rearranged(lambda values: values[:, :, 0])


def convolve(signal: Signal, weights: Array, window: Window, place: str, fill: float = 0) -> Signal:
    """Convolve [1, channels, *sides] with [filters, channels / groups, *size]."""
    sliding = window.over(signal.index.shape)
    kernel = weights.reshape(*weights.shape[:2], *sliding.size)
    return _in_plane(signal, lambda image: layers.convolve(image, kernel, sliding, place, fill))


def max_pool(signal: Signal, window: Window) -> Signal:
    """Max-pool [1, channels, *sides]."""
    sliding = window.over(signal.index.shape)
    return _in_plane(signal, lambda image: layers.max_pool(image, sliding))


def average_pool(signal: Signal, window: Window, count_padding: bool = False) -> Value:
    """Average [1, channels, *sides]. What sticks out past the padding is never counted."""
    sliding = bounded(window.over(signal.index.shape))
    sums = convolve(signal, np.ones((sliding.shape[0], 1, *window.size), signal.dtype), window, "")
    if count_padding:
        inner = window._replace(ceil=False).over(signal.index.shape)
        beyond = sliding.padding[2] - inner.padding[2], sliding.padding[3] - inner.padding[3]
        sliding = replace(sliding, shape=(1, *inner.padded), padding=(0, 0, *beyond))
    return ops.combine(np.divide, sums, ops.constant((sliding.taps >= 0).sum(axis=1).reshape(sums.shape[2:])))


def reduce(value: Value, kind: Reduction, axes: Sequence[int]) -> Value:
    """Reduce along some axes, which stay with a size of 1."""
    axes = sorted({range(value.ndim)[axis] for axis in axes})
    if not isinstance(value, Signal):
        return np.asarray(getattr(value, kind)(tuple(axes), keepdims=True)).astype(value.dtype)
    if kind == "prod":
        raise UnsupportedError("a product of values that depend on the input is not piecewise linear")
    if value.batch > 1 and 0 in axes:
        raise mixes_samples()
    if kind == "min":
        return ops.negate(reduce(ops.negate(value), "max", axes))
    sizes, one = value.index.shape, replace(value, batch=1)
    sides = [sizes[axis] for axis in axes] if len(axes) == 2 else [1, math.prod(sizes[axis] for axis in axes)]
    image = one.rearranged(lambda x: np.moveaxis(x, axes, range(-len(axes), 0)).reshape(1, -1, *sides))
    window = Window(sides, [1, 1], [1, 1], [0] * 4)
    if kind == "max":
        result = max_pool(image, window)
    else:
        result = convolve(image, np.ones((image.shape[1], 1, *sides), value.dtype), window, "")
    result = result.rearranged(lambda x: x.reshape([1 if axis in axes else size for axis, size in enumerate(sizes)]))
    result = replace(result, batch=value.batch)
    return ops.combine(np.divide, result, ops.constant(math.prod(sides))) if kind == "mean" else result
