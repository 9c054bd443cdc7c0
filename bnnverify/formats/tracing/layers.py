"""Operators that sum or pool a signal. Its layout and its levels are absorbed into the weights."""

import math
from dataclasses import replace

import numpy as np

from bnnverify.formats.geometry import bounded
from bnnverify.formats.tracing.closing import Features, close, is_whole
from bnnverify.formats.tracing.curves import Curve
from bnnverify.formats.tracing.joining import settled
from bnnverify.formats.tracing.keys import Keys
from bnnverify.formats.tracing.signal import (
    MAX_SIGNAL,
    MAX_UNROLLED,
    PADDING,
    Signal,
    check_size,
    limits_of,
    mixes_samples,
)
from bnnverify.formats.tracing.tables import runs
from bnnverify.formats.tracing.weights import factored
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.linear import Conv, Dense, Linear, Sparse, fold_filters, per_neuron, with_weights
from bnnverify.model.nodes import Extreme, Rounding, Sum, Term
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import FLOAT32_EXACT, Array
from bnnverify.model.rounding import grain
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding


def matmul(signal: Signal, weights: Array, place: str) -> Signal:
    """`signal @ weights`, for weights [inputs, outputs]."""
    if weights.ndim != 2 or signal.shape[-1:] != weights.shape[:1]:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit an input of {list(signal.shape)}")
    if signal.batch > 1 and signal.ndim < 2:
        raise mixes_samples()
    features, shape = close(signal), (*signal.index.shape[:-1], weights.shape[1])
    check_size(shape, MAX_SIGNAL)
    curve = _sums(signal, features, weights.T)
    own: Linear = Dense(np.ascontiguousarray(weights.T, dtype=np.float64))
    if (copies := signal.index.size // own.inputs) == 1:
        linear: Linear = _dense(own, features)
    else:
        check_size((copies, *weights.shape), MAX_UNROLLED)
        rows = own.rows(np.tile(np.arange(own.outputs), copies))
        rows = rows._replace(columns=rows.columns + rows.owners // own.outputs * own.inputs)
        own, linear = Sparse(rows, signal.index.size), _sparse(rows, features)
    return _opened(signal, _node(own, linear, features), curve, shape, place)


def convolve(signal: Signal, weights: Array, sliding: Sliding, place: str, fill: float = 0) -> Signal:
    """Convolve a signal [1, channels, height, width], padded with `fill`, with [filters, depth, rows, columns]."""
    top, left, bottom, right = bounded(sliding).padding
    check_size((len(weights), sliding.places), MAX_SIGNAL)
    check_size((sliding.shape[0], *sliding.padded), MAX_SIGNAL)
    features = close(signal)
    index, gain, offset = (
        np.pad(part[0], ((0, 0), (top, bottom), (left, right)), constant_values=value)
        for part, value in ((features.columns, PADDING), (features.gain, 0), (features.offset, fill))
    )
    largest = max(features.largest, abs(fill)) if features.largest is not None and fill == round(fill) else None
    features = features._replace(columns=index, gain=gain, offset=offset, largest=largest)
    curve = _sums(signal, features, weights)
    own = Conv(weights.astype(np.float64), replace(sliding, shape=index.shape, padding=(0, 0, 0, 0)))
    if kept := _conv(own, features):
        node = _node(own, *kept)
    else:
        check_size((own.outputs, weights[0].size), MAX_UNROLLED)
        node = _node(own, _sparse(own.rows(np.arange(own.outputs)), features), features)
    return _opened(signal, node, curve, (1, *own.output_shape), place)


def _sums(signal: Signal, features: Features, weights: Array) -> Curve:
    """Whole numbers times whole weights, one filter a row, have whole sums within a known bound."""
    limits = limits_of(signal.dtype)
    if odd := {signal.dtype, weights.dtype} - {signal.dtype if limits else np.dtype(np.float32)}:
        raise UnsupportedError(f"it computes in {odd.pop()}; export the network in float32")
    if not (weights.size and np.isfinite(weights).all()):
        raise InputError("its weights are empty, NaN or infinite")
    bound = None
    if features.largest is not None and is_whole(weights):
        bound = features.largest * np.abs(weights.reshape(len(weights), -1), dtype=np.float64).sum(axis=1).max()
    if limits and (bound is None or bound > min(limits[1], FLOAT32_EXACT)):
        raise UnsupportedError(f"its sums in {signal.dtype} may overflow, or pass 2²⁴")
    return Curve.identity(Keys.up_to(bound), signal.dtype)


def _node(own: Linear, linear: Linear, features: Features) -> Sum:
    """`own` is the file's map on the signal's elements, and `linear` what it does to the source."""
    linear, unit, operations = factored(linear)
    operations += features.operations
    offset, shift, constants = features.offset.reshape(1, -1), np.zeros(1), np.zeros(1)
    fineness = 0.0 if operations else math.inf
    if offset.any():
        shift, constants = own.apply(offset)[0], with_weights(own, np.abs(own.weights)).apply(np.abs(offset))[0]
        fineness = min(fineness, grain(offset) * grain(own.weights))
        # Padding has left the rows, but a run still adds it up.
        padding = 1.0 * ((features.gain == 0) & (features.offset != 0)).reshape(1, -1)
        operations += int(with_weights(own, 1.0 * (own.weights != 0)).apply(padding).max()) if padding.any() else 0
    if features.slack:
        constants = constants + features.slack * per_neuron(own, fold_filters(own, np.add, np.abs(own.weights)))
    rounding = Rounding(operations, runs(constants), fineness, bool(offset.any()))
    return Sum((Term(features.source.place, linear, unit),), shift, rounding)


def _opened(signal: Signal, node: Sum, curve: Curve, shape: tuple[int, ...], place: str) -> Signal:
    source = signal.source.trace.add(node)
    if place:
        source.trace.layers[source.place] = place
    return Signal.of(source, curve, shape, signal.batch)


def _dense(dense: Linear, features: Features) -> Dense:
    index, gain, size = features.columns.ravel(), features.gain.ravel(), features.source.size
    weights = dense.weights if (gain == 1).all() else dense.weights * gain
    if not np.array_equal(index, np.arange(size)):
        check_size((dense.outputs, size))
        element_of = np.full(size, -1)
        element_of[index[index != PADDING]] = np.flatnonzero(index != PADDING)
        weights = np.take(weights, element_of, axis=1)
        weights[:, element_of < 0] = 0
    return Dense(weights)


def _sparse(rows: Rows, features: Features) -> Sparse:
    """For rows whose columns are the signal's elements."""
    index, gain = features.columns.ravel()[rows.columns], features.gain.ravel()[rows.columns]
    return Sparse(Rows(rows.starts, index, rows.weights * gain).keep(gain != 0), features.source.size)


def _channels(index: Array, size: int) -> tuple[Array, bool] | None:
    """If [channels, pixels] are whole channels of a source: which ones, and whether its channels come last."""
    pixels = np.arange(index.shape[1])
    count, firsts = size // len(pixels), index[:, :1]
    if size % len(pixels) or firsts.min() < 0:
        return None
    if (index == firsts // len(pixels) * len(pixels) + pixels).all():
        return firsts[:, 0] // len(pixels), False
    return (firsts[:, 0], True) if firsts.max() < count and (index == pixels * count + firsts).all() else None


def _conv(conv: Conv, features: Features) -> tuple[Conv, Features] | None:
    """Keep an unpadded convolution one, if it reads whole channels of its source with a border around them."""
    present = features.columns != PADDING
    (top, bottom), (left, right) = (np.flatnonzero(present.any(axis=(0, axis)))[[0, -1]] for axis in (2, 1))
    inner = np.s_[:, top : bottom + 1, left : right + 1]
    index, gain = features.columns[inner], features.gain[inner]
    layout = _channels(index.reshape(len(index), -1), features.source.size)
    if layout is None or (gain != gain[:, :1, :1]).any():
        return None
    # The layer pads with the sign that gives the border's value. What no sign gives goes into the offsets.
    gain, offset = gain[:, :1, :1], features.offset
    border = offset[:, ~present[0]][:, :1, None] if not present.all() else offset[inner][:, :1, :1]
    constants = (border - offset[inner][:, :1, :1]) / gain
    constants = np.where(np.abs(constants) == 1, constants, 0)
    offset = offset - np.where(present, 0, constants * gain)
    _, height, width = present.shape
    padding = (int(top), int(left), height - 1 - int(bottom), width - 1 - int(right))
    filters, depth = conv.weights.shape[:2]
    reads = np.repeat(np.arange(len(index)).reshape(conv.groups, depth), filters // conv.groups, axis=0)
    weights, (channels, last), count = conv.weights * gain[reads], layout, features.source.size // index[0].size
    fills = np.zeros(count)
    fills[channels] = constants.ravel()
    if not np.array_equal(channels, np.arange(count)):  # After a split or a shuffle.
        check_size(shape := (filters, count, *conv.sliding.size), MAX_UNROLLED)
        given, weights = weights, np.zeros(shape)
        weights[np.arange(filters)[:, None], channels[reads]] = given
    sliding = replace(conv.sliding, shape=(count, *index.shape[1:]), padding=padding)
    return Conv(weights, sliding, last, fills), features._replace(offset=offset)


def max_pool(signal: Signal, sliding: Sliding) -> Signal:
    """Max-pool a signal [1, channels, height, width].

    If each channel is a monotone function of its source, its largest value comes from the largest or least there.
    """
    kinds, directions = signal.kinds.reshape(sliding.shape[0], -1), signal.curves.directions()
    in_order = np.array_equal(signal.index.ravel(), np.arange(signal.source.size))
    if directions is None or not in_order or (kinds != kinds[:, :1]).any():
        return max_pool(settled(signal), sliding)
    pool = Pool(bounded(sliding), directions[kinds[:, 0]] < 0)
    source, shape = signal.source.trace.share(Extreme(signal.source.place, pool)), (1, *pool.output_shape)
    kinds = np.repeat(kinds[:, 0], sliding.places).reshape(shape)
    curves = signal.curves.pooled() if isinstance(signal.curves, Curve) else signal.curves
    return Signal(source, np.arange(pool.outputs).reshape(shape), kinds, curves, batch=signal.batch)
