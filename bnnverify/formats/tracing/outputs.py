"""The end of a trace: the last layer, and the shape of the input."""

import math
from typing import NamedTuple

import numpy as np

from bnnverify.formats.tracing.closing import affine_layer, check_straight, close
from bnnverify.formats.tracing.curves import Ramp
from bnnverify.formats.tracing.signal import MAX_UNROLLED, Signal, Source, Sums, check_size
from bnnverify.model.chain import Layer, chain
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.linear import Conv, Sparse
from bnnverify.model.network import Network, Output
from bnnverify.model.rows import Rows


class Head(NamedTuple):
    """Scores, and the operator after them, which keeps their order."""

    scores: Signal
    output: Output = "scores"


def ranked(value: Signal | Head, output: Output, axis: int | None) -> Head:
    """Apply a softmax or the like along an axis, or to each score if there is none."""
    scores, before = value if isinstance(value, Head) else Head(value)
    count = scores.index.size
    if axis is not None and (scores.index.shape[axis] != count or count == 1):
        raise UnsupportedError("it must run over all the scores, of which there must be several")
    if before == "argmax":
        raise UnsupportedError("it takes a class number")
    if before == "softmax" and output == "log_softmax" and axis is None:
        return Head(scores, output)
    if before != "scores" and output != "argmax":
        raise UnsupportedError(f"it follows a {before}")
    return Head(scores, output)


def finish(head: Head, shape: tuple[int, ...], channels_last: bool | None = None) -> Network:
    """The network from an input of this shape, without its batch axis, to these scores."""
    signal = head.scores
    if signal.source.sums and isinstance(signal.curves, Ramp):
        before, last = signal.source, _score_layer(signal, signal.source.sums, signal.curves)
    else:
        before, last = _passing_layer(signal)
    layers = (*before.layers, last)
    shape, channels_last = _image_shape(shape, layers[0], channels_last)
    return chain(shape, layers, before.front, channels_last, None, head.output)


def _score_layer(signal: Signal, sums: Sums, ramp: Ramp) -> Layer:
    check_straight(ramp)
    if signal.source.pool or signal.fill is not None:
        raise UnsupportedError("the scores are pooled or padded, but only signs can be")
    index, linear = signal.index.ravel(), sums.linear
    if not np.array_equal(index, np.arange(linear.outputs)):
        check_size((len(index), int(linear.filters.lengths.max())), MAX_UNROLLED)
        rows = linear.rows(index)
        offset = sums.offset[index] + sums.unit[index] * rows.dot(np.r_[np.zeros(linear.inputs), linear.constants])
        sums = Sums(Sparse(rows.keep(rows.columns < linear.inputs), linear.inputs), sums.unit[index], offset)
    scale, shift = (part[signal.kinds.ravel()] for part in ramp.line.affine())
    return affine_layer(sums, scale, shift)


def _passing_layer(signal: Signal) -> tuple[Source, Layer]:
    """A layer that hands on the signs with which a file ends."""
    if signal.source.sums is None:
        raise UnsupportedError("the network has no layer of weights")
    before, index, gain, offset, _ = close(signal)
    if gain.size == 1 and not (offset - np.abs(gain) < 0 <= offset + np.abs(gain)).all():
        raise UnsupportedError("a single output's class is its sign, which here never changes; end on the score")
    rows = Rows.from_table(index.reshape(-1, 1), np.sign(gain).reshape(-1, 1))
    return before, Layer(Sparse(rows, before.size), np.abs(gain).ravel(), offset.ravel())


def _image_shape(shape: tuple[int, ...], first: Layer, channels_last: bool | None) -> tuple[tuple[int, ...], bool]:
    """The first convolution knows where the channels are. Failing that, a short last axis holds them."""
    while len(shape) > 3 and 1 in shape:
        shape = (*shape[: shape.index(1)], *shape[shape.index(1) + 1 :])
    if len(shape) > 3:
        shape = (math.prod(shape),)
    if isinstance(conv := first.linear, Conv):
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
