"""The end of a trace: the scores, what the file does with them, and the shape of the input."""

import math
from typing import NamedTuple

import numpy as np

from bnnverify.formats.tracing.joining import settled
from bnnverify.formats.tracing.merging import merged, needed
from bnnverify.formats.tracing.signal import Signal
from bnnverify.formats.tracing.staircase import Staircase
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.linear import Conv, Diagonal, identity
from bnnverify.model.network import Network, Output
from bnnverify.model.nodes import Node, Steps, Sum, Term


class Head(NamedTuple):
    """Scores, and the operator after them, which keeps their order. An argmax compares the outputs `argmax_of`."""

    scores: Signal
    output: Output = "scores"
    argmax_of: Output = "scores"


def ranked(value: Signal | Head, output: Output, axis: int | None) -> Head:
    """Apply a softmax or the like along an axis, or to each score if there is none."""
    scores, before, _ = value if isinstance(value, Head) else Head(value)
    count = scores.index.size
    if axis is not None and (scores.index.shape[axis] != count or count == 1):
        raise UnsupportedError("it must run over all the scores, of which there must be several")
    if before == "argmax":
        raise UnsupportedError("it takes a class number")
    if before == "softmax" and output == "log_softmax" and axis is None:
        return Head(scores, output)
    if before != "scores" and output != "argmax":
        raise UnsupportedError(f"it follows a {before}")
    return Head(scores, output, before)


def finish(head: Head, shape: tuple[int, ...], channels_last: bool | None = None, unquantized: bool = False) -> Network:
    """The network from an input of this shape, without its batch axis, to these scores.

    Only with `unquantized` may it be one that cannot be a quantised classifier.
    """
    source = settled(head.scores).source
    trace = source.trace
    if not isinstance(source.node, Sum):
        source = trace.add(Sum((Term(source.place, identity(source.size), np.ones(1)),), np.zeros(1)))
    nodes = merged(trace.nodes, source.place)
    if not unquantized:
        layers = [trace.layers[place] for place in needed(trace.nodes, source.place) if place in trace.layers]
        _check_classifier(head.scores, nodes, layers)
    shape, channels_last = _image_shape(shape, nodes, channels_last)
    return Network(shape, nodes, channels_last, None, head.output, "float32", head.argmax_of, trace.integers)


def _check_classifier(scores: Signal, nodes: tuple[Node, ...], layers: list[str]) -> None:
    if not layers:
        raise UnsupportedError("the network has no layer of weights")
    if len(layers) > 1 and not any(isinstance(node, Steps) for node in nodes):
        raise UnsupportedError(
            f"no sign lies between {layers[0]} and {layers[1]}, nor anywhere else, so the network is not binarized "
            "(an export can lose its Sign nodes)"
        )
    if scores.index.size == 1 and isinstance(scores.curves, Staircase):
        values = scores.curves.values[scores.kinds.item()].astype(np.float64)
        if not values.min() < 0 <= values.max():
            raise UnsupportedError("a single output's class is its sign, which here never changes; end on the score")


def _image_shape(
    shape: tuple[int, ...], nodes: tuple[Node, ...], channels_last: bool | None
) -> tuple[tuple[int, ...], bool]:
    """The first convolution knows where the channels are. Failing that, a short last axis holds them."""
    while len(shape) > 3 and 1 in shape:
        shape = (*shape[: shape.index(1)], *shape[shape.index(1) + 1 :])
    if len(shape) > 3:
        shape = (math.prod(shape),)
    linears = (term.linear for node in nodes if isinstance(node, Sum) for term in node.terms)
    conv = next((linear for linear in linears if not isinstance(linear, Diagonal)), None)
    if isinstance(conv, Conv) and conv.inputs == nodes[0].size:
        channels, height, width = conv.sliding.shape
        if len(shape) == 1 and height > 1:
            return ((height, width, channels) if conv.channels_last else conv.sliding.shape), conv.channels_last
        if shape == conv.sliding.shape and not conv.channels_last:
            return shape, False
        if shape == (height, width, channels):
            return shape, True
    if len(shape) < 3:
        return shape, False
    return shape, shape[2] < min(shape[0], 5) if channels_last is None else channels_last
