"""Convolution and pooling as files describe them: in one or two dimensions, with several ways to pad."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bnnverify.formats.tracing import layers
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array
from bnnverify.model.sliding import Sliding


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
