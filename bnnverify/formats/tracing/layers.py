"""Operators that sum or pool a signal. Its layout and its levels are absorbed into the weights."""

import math
from dataclasses import replace

import numpy as np

from bnnverify.formats.geometry import bounded
from bnnverify.formats.tracing.closing import Features, close, is_whole
from bnnverify.formats.tracing.curves import REAL_KEYS, Keys
from bnnverify.formats.tracing.signal import MAX_SIGNAL, MAX_UNROLLED, PADDING, Signal, Sums, check_size, mixes_samples
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.linear import (
    Conv,
    Dense,
    Linear,
    Sparse,
    is_even,
    largest_sizes,
    per_neuron,
    per_weight,
    with_weights,
)
from bnnverify.model.network import MAX_LAYERS
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding

MAX_WHOLE_SUM = 1 << 30


def matmul(signal: Signal, weights: Array, place: str) -> Signal:
    """`signal @ weights`, for weights [inputs, outputs]."""
    if weights.ndim != 2 or signal.shape[-1:] != weights.shape[:1]:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit an input of {list(signal.shape)}")
    if signal.batch > 1 and signal.ndim < 2:
        raise mixes_samples()
    features = close(signal)
    keys = _keys(features, weights.T)
    dense = Dense(np.ascontiguousarray(weights.T, dtype=np.float64))
    copies = signal.index.size // dense.inputs
    if copies == 1:
        sums = _dense_sums(dense, features)
    else:
        check_size((copies, *weights.shape), MAX_UNROLLED)
        rows = dense.rows(np.tile(np.arange(dense.outputs), copies))
        sums = _sparse_sums(rows._replace(columns=rows.columns + rows.owners // dense.outputs * dense.inputs), features)
    return _opened(signal, features, sums, keys, (*signal.index.shape[:-1], dense.outputs), place)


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
    whole = features.largest is not None and fill == round(fill)
    features = Features(features.before, index, gain, offset, max(features.largest or 0, abs(fill)) if whole else None)
    keys = _keys(features, weights)
    conv = Conv(weights.astype(np.float64), replace(sliding, shape=index.shape, padding=(0, 0, 0, 0)))
    sums = _conv_sums(conv, features)
    if sums is None:
        check_size((conv.outputs, weights[0].size), MAX_UNROLLED)
        sums = _sparse_sums(conv.rows(np.arange(conv.outputs)), features)
    return _opened(signal, features, sums, keys, (1, *conv.output_shape), place)


def _keys(features: Features, weights: Array) -> Keys:
    """Whole numbers times whole weights, one filter a row, have whole sums within a known bound."""
    if not (weights.size and np.isfinite(weights).all()):
        raise InputError("its weights are empty, NaN or infinite")
    if features.largest is None or not is_whole(weights):
        return REAL_KEYS
    bound = features.largest * np.abs(weights).reshape(len(weights), -1).sum(axis=1, dtype=np.float64).max()
    return Keys("whole", int(bound) + 1) if bound < MAX_WHOLE_SUM else REAL_KEYS


def _opened(signal: Signal, features: Features, sums: Sums, keys: Keys, shape: tuple[int, ...], place: str) -> Signal:
    if len(features.before.layers) >= MAX_LAYERS:
        raise LimitError(f"the network has more layers than the limit of {MAX_LAYERS}")
    source = replace(features.before, size=math.prod(shape), sums=sums, origin=place)
    return Signal.of(source, keys, shape, signal.batch)


def _sums(linear: Linear, offset: Array) -> Sums:
    """A filter whose weights are all ±α or 0 keeps only their signs, and α becomes its unit."""
    unit = largest_sizes(linear)
    if (unit != 1).any():
        unit = np.where(is_even(linear, unit), unit, 1.0)
        linear = with_weights(linear, linear.weights / per_weight(linear, unit))
    return Sums(linear, per_neuron(linear, unit), offset)


def _dense_sums(dense: Dense, features: Features) -> Sums:
    index, gain, offset = features.columns.ravel(), features.gain.ravel(), features.offset.ravel()
    size = features.before.size
    constant = (dense.weights * offset).sum(axis=1) if offset.any() else np.zeros(dense.outputs)
    weights = dense.weights if (gain == 1).all() else dense.weights * gain
    if not np.array_equal(index, np.arange(size)):
        check_size((dense.outputs, size))
        element_of = np.full(size, -1)
        element_of[index[index != PADDING]] = np.flatnonzero(index != PADDING)
        weights = np.take(weights, element_of, axis=1)
        weights[:, element_of < 0] = 0
    return _sums(Dense(weights), constant)


def _sparse_sums(rows: Rows, features: Features) -> Sums:
    """The sums of rows whose columns are the signal's elements."""
    index, gain = features.columns.ravel()[rows.columns], features.gain.ravel()[rows.columns]
    moved = Rows(rows.starts, index, rows.weights * gain).keep(gain != 0)
    return _sums(Sparse(moved, features.before.size), rows.dot(features.offset.ravel()))


def _conv_sums(conv: Conv, features: Features) -> Sums | None:
    """Keep an unpadded convolution one, if its input is the layer before in either layout with a border around it."""
    present = features.columns != PADDING
    (top, bottom), (left, right) = (np.flatnonzero(present.any(axis=(0, axis)))[[0, -1]] for axis in (2, 1))
    inner = np.s_[:, top : bottom + 1, left : right + 1]
    index, gain = features.columns[inner], features.gain[inner]
    order = np.arange(features.before.size)
    channels_last = not np.array_equal(index.ravel(), order)
    if channels_last and not np.array_equal(index.transpose(1, 2, 0).ravel(), order):
        return None
    if (gain != gain[:, :1, :1]).any():
        return None
    # The layer pads with the sign that gives the border's value. What no sign gives goes into the offsets.
    gain, offset = gain[:, :1, :1], features.offset
    border = offset[:, ~present[0]][:, :1, None] if not present.all() else offset[inner][:, :1, :1]
    constants = (border - offset[inner][:, :1, :1]) / gain
    constants = np.where(np.abs(constants) == 1, constants, 0)
    offset = offset - np.where(present, 0, constants * gain)
    constant = conv.apply(offset.reshape(1, -1))[0] if offset.any() else np.zeros(conv.outputs)
    _, height, width = present.shape
    padding = (int(top), int(left), height - 1 - int(bottom), width - 1 - int(right))
    gains = np.repeat(gain.reshape(conv.groups, -1, 1, 1), len(conv.weights) // conv.groups, axis=0)
    sliding = replace(conv.sliding, shape=index.shape, padding=padding)
    return _sums(Conv(conv.weights * gains, sliding, channels_last, constants.ravel()), constant)


def max_pool(signal: Signal, sliding: Sliding) -> Signal:
    """Max-pool a signal [1, channels, height, width].

    Each channel is a monotone function of its sums, so its largest value comes from its largest or smallest sum.
    """
    source, kinds = signal.source, signal.kinds[0].reshape(sliding.shape[0], -1)
    if source.sums is None:
        raise UnsupportedError("it pools the input, but only the neurons of a layer can be pooled")
    if source.pool:
        raise UnsupportedError("it is the second pool of one layer")
    if not np.array_equal(signal.index.ravel(), np.arange(source.size)):
        raise UnsupportedError("its input is padded or reordered, but a layer is pooled as its neurons lie")
    if (kinds != kinds[:, :1]).any():
        raise UnsupportedError("the values in one of its channels have been scaled or shifted differently")
    pool = Pool(bounded(sliding), signal.curves.falling()[kinds[:, 0]])
    shape = (1, *pool.output_shape)
    return Signal(
        replace(source, size=pool.outputs, pool=pool),
        np.arange(pool.outputs).reshape(shape),
        np.repeat(kinds[:, 0], sliding.places).reshape(shape),
        signal.curves,
        batch=signal.batch,
    )
