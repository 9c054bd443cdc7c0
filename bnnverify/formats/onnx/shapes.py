"""Operators that move elements or make constants."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnnverify.formats.onnx.node import Node, Result
from bnnverify.formats.tracing.joining import concatenate
from bnnverify.formats.tracing.outputs import Head
from bnnverify.formats.tracing.signal import Signal, check_size, rearrange
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array


def _moved(node: Node, move: Callable[[Array], Array]) -> Result:
    match first := node.inputs[0]:
        case Head(output="argmax"):
            return first
        case Head() if _keeps_order(first, move):
            return first._replace(scores=first.scores.rearranged(move))
    return rearrange(node.value(), move)


def _keeps_order(head: Head, move: Callable[[Array], Array]) -> bool:
    return np.array_equal(head.scores.rearranged(move).index.ravel(), head.scores.index.ravel())


def identity(node: Node) -> Result:
    return node.value() if node.inputs[0] is None else node.inputs[0]


def dropout(node: Node) -> Result:
    if node.given(2) and node.constant(2).any():
        raise UnsupportedError("it is in training mode; export the network in evaluation mode")
    return identity(node)


def constant(node: Node) -> Result:
    ((name, value),) = node.attributes.items()
    return value if name == "value" else np.array(value, np.float32 if name.startswith("value_float") else np.int64)


def constant_of_shape(node: Node) -> Result:
    check_size(sizes := node.constant(0).tolist())
    return np.full(sizes, node.get("value", np.zeros(1, np.float32)).reshape(()))


def shape(node: Node) -> Result:
    value = head.scores if isinstance(head := node.inputs[0], Head) and head.output != "argmax" else node.value()
    return np.array(value.shape[node.get("start") : node.get("end")], dtype=np.int64)


def reshape(node: Node) -> Result:
    sizes = node.constant(1).tolist()
    if min(sizes, default=0) < -1:
        raise InputError(f"it asks for the shape {sizes!s:.100}")
    keep = not node.get("allowzero")
    return _moved(
        node, lambda x: x.reshape([x.shape[i] if keep and not size else size for i, size in enumerate(sizes)])
    )


def flatten(node: Node) -> Result:
    return _moved(node, lambda x: x.reshape(int(np.prod(x.shape[: node.get("axis", 1)])), -1))


def transpose(node: Node) -> Result:
    return _moved(node, lambda x: x.transpose(node.get("perm")))


def squeeze(node: Node) -> Result:
    axes = node.integers("axes", 1)
    return _moved(node, lambda x: x.squeeze(tuple(axes) if axes else None))


def unsqueeze(node: Node) -> Result:
    return _moved(node, lambda x: np.expand_dims(x, node.integers("axes", 1) or ()))


def gather(node: Node) -> Result:
    indices, axis = node.constant(1), node.get("axis", 0)
    sizes = list(node.value().shape)
    sizes[axis] = indices.size
    check_size(sizes)
    return rearrange(node.value(), lambda x: np.take(x, indices, axis))


def slice_(node: Node) -> Result:
    starts, ends = node.integers("starts", 1) or [], node.integers("ends", 2) or []
    axes, steps = node.integers("axes", 3) or range(len(starts)), node.integers("steps", 4) or [1] * len(starts)
    value = node.value()
    parts = [slice(None)] * value.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        parts[axis] = slice(max(start, -value.shape[axis]), end, step)
    return rearrange(value, lambda x: x[tuple(parts)])


def expand(node: Node) -> Result:
    check_size(sizes := np.broadcast_shapes(node.value().shape, tuple(node.constant(1).tolist())))
    return rearrange(node.value(), lambda x: np.broadcast_to(x, sizes))


def tile(node: Node) -> Result:
    value, repeats = node.value(), node.constant(1).tolist()
    check_size([size * count for size, count in zip(value.shape, repeats, strict=True)])
    return rearrange(value, lambda x: np.tile(x, repeats))


def concat(node: Node) -> Result:
    return identity(node) if len(node.inputs) == 1 else concatenate(node.values(), node.get("axis"))


def split(node: Node) -> list[Result | None]:
    value, axis, count = node.value(), node.get("axis", 0), node.outputs
    total, even = value.shape[axis], -(-value.shape[axis] // count)
    sizes = node.integers("split", 1) or [*[even] * (count - 1), total - even * (count - 1)]
    if len(sizes) != count or node.get("num_outputs", count) != count or sum(sizes) != total or min(sizes) < 0:
        raise InputError(f"it cannot split {total} values into these {count} parts")
    parts = np.split(np.arange(total), np.cumsum(sizes)[:-1])
    return [rearrange(value, partial(np.take, indices=part, axis=axis)) for part in parts]


def pad(node: Node) -> Result:
    value, pads = node.value(), node.integers("pads", 1) or []
    axes = node.integers("axes", 3) or range(value.ndim)
    if node.get("mode", "constant") != "constant" or min(pads, default=0) < 0:
        raise UnsupportedError("only padding with a constant is supported, and no cropping")
    if len(pads) != 2 * len(axes):
        raise InputError(f"it has {len(pads)} pads for {len(axes)} axes")
    widths = [(0, 0)] * value.ndim
    for position, axis in enumerate(axes):
        widths[axis] = (pads[position], pads[position + len(axes)])
    fill = node.constant(2).reshape(()) if node.given(2) else np.array(node.get("value", 0), value.dtype)
    if isinstance(value, Signal):
        return value.padded(widths, fill)
    check_size([size + sum(pair) for size, pair in zip(value.shape, widths, strict=True)])
    return np.pad(value, widths, constant_values=fill)
