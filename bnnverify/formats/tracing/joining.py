"""Operators that join signals: addition and concatenation. Both give a `Sum` with a term for each."""

import math
from collections.abc import Sequence

import numpy as np

from bnnverify.formats.tracing.closing import Features, close
from bnnverify.formats.tracing.curves import Curve
from bnnverify.formats.tracing.keys import Keys
from bnnverify.formats.tracing.signal import MAX_SIGNAL, MAX_UNROLLED, PADDING, Signal, Value, check_size, mixes_samples
from bnnverify.formats.tracing.tables import runs
from bnnverify.model.errors import InputError
from bnnverify.model.linear import Linear, Sparse, identity
from bnnverify.model.nodes import Rounding, Sum, Term
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import grain
from bnnverify.model.rows import Rows


def _joined(like: Signal, parts: list[Features], index: Array, largest: float | None, additions: int) -> Signal:
    """The elementwise sum of some features. Element e becomes value `index[e]` of the new node."""
    check_size((len(parts), index.size), MAX_UNROLLED)
    order = np.empty(index.size, dtype=np.int64)
    order[index.ravel()] = np.arange(index.size)
    terms = []
    for part in parts:
        columns, gain = part.columns.ravel()[order], part.gain.ravel()[order]
        linear: Linear = identity(index.size)
        if not np.array_equal(columns, np.arange(part.source.size)):
            linear = Sparse(Rows.from_table(columns[:, None], 1.0 * (columns != PADDING)[:, None]), part.source.size)
        terms.append(Term(part.source.place, linear, np.where(columns == PADDING, 1.0, gain)))
    offsets = np.array([part.offset.ravel()[order] for part in parts])
    worn = max(part.operations for part in parts)
    constants = runs(np.abs(offsets).sum(axis=0) + sum(part.slack for part in parts))
    rounding = Rounding(additions + worn, constants, 0.0 if worn else grain(offsets))
    source = like.source.trace.add(Sum(tuple(terms), offsets.sum(axis=0), rounding))
    curve = Curve.identity(Keys.up_to(largest), like.dtype)
    return Signal(source, index, np.zeros(index.shape, dtype=np.int64), curve, batch=like.batch)


def _in_order(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def settled(signal: Signal) -> Signal:
    """The same values as a node of their own, in row-major order."""
    part, index = close(signal), _in_order(signal.index.shape)
    plain = (part.gain == 1).all() and not part.offset.any() and not part.operations
    if plain and part.source.size == index.size and np.array_equal(part.columns, index):
        return Signal.of(part.source, Curve.identity(Keys.up_to(part.largest), signal.dtype), index.shape, signal.batch)
    return _joined(signal, [part], index, part.largest, 0)


def add(left: Signal, right: Signal) -> Signal:
    """The sum keeps the layout of a source that it takes whole, so that a shortcut is a diagonal term."""
    shape = np.broadcast_shapes(left.index.shape, right.index.shape)
    parts = [close(left.spread(shape)), close(right.spread(shape))]
    whole = [part for part in parts if part.source.size == part.columns.size and (part.columns != PADDING).all()]
    index = max(whole, key=lambda part: part.source.place).columns if whole else _in_order(shape)
    sizes = [part.largest for part in parts if part.largest is not None]
    return _joined(left, parts, index, sum(sizes) if len(sizes) == 2 else None, 1)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """Join constants and signals along an axis."""
    signals = [value for value in values if isinstance(value, Signal)]
    check_size([sum(math.prod(value.shape) for value in values)], MAX_UNROLLED if signals else 4 * MAX_UNROLLED)
    if not signals:
        return np.concatenate([value for value in values if isinstance(value, np.ndarray)], axis)
    like, axis = signals[0], range(signals[0].ndim)[axis]
    if like.batch > 1 and axis == 0:
        raise mixes_samples()
    if len({(*value.shape[:axis], value.ndim, *value.shape[axis + 1 :]) for value in values}) > 1:
        raise InputError(f"the shapes {[list(value.shape) for value in values]!s:.100} differ off the axis {axis}")
    pieces = [value if isinstance(value, Signal) else like.for_one_sample(value) for value in values]
    fixed = np.concatenate([np.zeros(x.index.shape) if isinstance(x, Signal) else x for x in pieces], axis)
    check_size(fixed.shape, MAX_SIGNAL)
    check_size((len(signals), fixed.size), MAX_UNROLLED)
    ranks: list[Array] = []
    parts, before, ordered = [], 0, True
    for piece in pieces:
        own = _in_order(piece.index.shape if isinstance(piece, Signal) else piece.shape)
        widths = [(0, 0)] * like.ndim
        widths[axis] = before, fixed.shape[axis] - before - own.shape[axis]
        before += own.shape[axis]
        if isinstance(piece, Signal) and own.size:
            parts.append(close(piece.padded(widths, np.zeros((), piece.dtype))))
            own = np.argsort(np.argsort(piece.index, axis=None, kind="stable")).reshape(own.shape)
            ordered &= np.array_equal(own, _in_order(own.shape))
        ranks.append(own + sum(rank.size for rank in ranks))
    parts[0] = parts[0]._replace(offset=parts[0].offset + fixed)
    sizes = [part.largest for part in parts if part.largest is not None]
    largest = max(sizes) if len(sizes) == len(parts) and not fixed.any() else None
    # Channels that come last in the file come first in their sources, and a convolution needs them to stay so.
    return _joined(like, parts, _in_order(fixed.shape) if ordered else np.concatenate(ranks, axis), largest, 0)
