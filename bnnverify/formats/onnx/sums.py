"""The standard operators that sum or pool."""

from typing import Literal

import numpy as np

from bnnverify.formats.onnx.node import Node, Operator, Patches, Result
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import layers, windows
from bnnverify.formats.tracing.signal import Signal, Value, rearrange
from bnnverify.model.errors import InputError, UnsupportedError


def _swapped(value: Value) -> Value:
    return rearrange(value, lambda x: x.swapaxes(-1, -2) if x.ndim > 1 else x)


def product(node: Node, left: Value | Patches, right: Value) -> Value:
    """The product of matrices, of which one is constant."""
    if isinstance(left, np.ndarray) and isinstance(right, Signal):
        result = product(node, _swapped(right), _swapped(left))
        return _swapped(result) if left.ndim > 1 and right.ndim > 1 else result
    if isinstance(right, Signal):
        raise UnsupportedError("on two values that depend on the input it is neither piecewise linear nor a staircase")
    if isinstance(left, np.ndarray):
        raise UnsupportedError("both its factors are constants; export the network with constants folded")
    if isinstance(left, Patches):
        if right.shape != (np.prod(left.window.size) * left.image.shape[1], right.shape[-1]):
            raise InputError(f"weights of shape {list(right.shape)} do not fit the windows of {node.origins[0]}")
        filters = right.reshape(*left.window.size, -1, right.shape[1]).transpose(3, 2, 0, 1)
        sums = windows.convolve(left.image, filters, left.window, node.place, left.fill)
        return sums.rearranged(lambda x: x.transpose(0, 2, 3, 1))
    if right.ndim == 1:
        return layers.matmul(left, right[:, None], node.place).rearranged(lambda x: x[..., 0])
    return layers.matmul(left, right, node.place)


def matmul(node: Node) -> Result:
    return product(node, node.inputs[0] if isinstance(node.inputs[0], Patches) else node.value(0), node.value(1))


def gemm(node: Node) -> Result:
    left, right = (_swapped(node.value(i)) if node.get(f"trans{'AB'[i]}") else node.value(i) for i in (0, 1))
    if left.ndim != 2 or right.ndim != 2:
        raise InputError(f"it takes two matrices, not {list(left.shape)} and {list(right.shape)}")
    result = ops.combine(np.multiply, product(node, left, right), ops.constant(node.get("alpha", 1)))
    if not node.given(2):
        return result
    return ops.combine(np.add, result, ops.combine(np.multiply, node.value(2), ops.constant(node.get("beta", 1))))


def window(node: Node, signal: Signal, size: list[int]) -> windows.Window:
    """The window that a node's attributes describe."""
    ones, mode = [1] * len(size), node.get("auto_pad") or "NOTSET"
    zeros, stride = [0, 0] * len(size), node.get("strides", ones)
    paddings = {"NOTSET": node.get("pads", zeros), "VALID": zeros, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
    if mode not in paddings or (mode != "NOTSET" and any(node.get("pads", ()))):
        raise InputError(f"auto_pad cannot be {mode!r:.20}, or not together with pads")
    dilation, ceil = node.get("dilations", ones), bool(node.get("ceil_mode"))
    if (mode.startswith("SAME") and dilation != ones) or (mode == "VALID" and ceil):
        raise UnsupportedError("runtimes disagree on auto_pad with dilations or ceil_mode; give explicit pads")
    if mode.startswith("SAME") and min(stride) > 0:
        # Where the windows end short of the input, onnxruntime centres them and the standard does not.
        spare = max(
            (side - 1) % step + 1 - extent for side, step, extent in zip(signal.shape[2:], stride, size, strict=True)
        )
        if spare > 1 + (mode == "SAME_LOWER"):
            raise UnsupportedError("runtimes disagree on auto_pad with a stride beyond the kernel; give explicit pads")
    return windows.Window(size, stride, dilation, paddings[mode], ceil)


def conv(node: Node) -> Result:
    signal, weights = node.signal(), node.floats(1)
    size = list(weights.shape[2:])
    if weights.shape[1] * node.get("group", 1) != signal.shape[1] or node.get("kernel_shape", size) != size:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit an input of {list(signal.shape)}")
    result = windows.convolve(signal, weights, window(node, signal, size), node.place)
    return (
        ops.combine(np.add, result, node.floats(2).reshape(len(weights), *[1] * len(size))) if node.given(2) else result
    )


def max_pool(node: Node) -> Result:
    return windows.max_pool(signal := node.signal(), window(node, signal, node.get("kernel_shape")))


def average_pool(node: Node) -> Result:
    signal, count_padding = node.signal(), bool(node.get("count_include_pad"))
    return windows.average_pool(signal, window(node, signal, node.get("kernel_shape")), count_padding)


def global_pool(kind: Literal["mean", "max"]) -> Operator:
    return lambda node: windows.reduce(value := node.value(), kind, range(2, value.ndim))


def reduction(kind: windows.Reduction) -> Operator:
    def operator(node: Node) -> Result:
        value, axes = node.value(), node.integers("axes", 1)
        if not axes and node.get("noop_with_empty_axes"):
            return value
        axes = axes or list(range(value.ndim))
        result = windows.reduce(value, kind, axes)
        return result if node.get("keepdims", 1) else rearrange(result, lambda x: x.squeeze(tuple(axes)))

    return operator
