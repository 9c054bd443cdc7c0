"""Turn what a signal has been through since its source into a layer of signs, or into the input stage."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bnnverify.formats.tracing.curves import Ramp, Steps
from bnnverify.formats.tracing.signal import PADDING, Signal, Source, Sums
from bnnverify.model.chain import Layer
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.linear import filter_count
from bnnverify.model.network import Normalizer
from bnnverify.model.nodes import Steps as Quantizer
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array


class Features(NamedTuple):
    """Element e of a signal is `gain[e] × x[columns[e]] + offset[e]`, where x is what the next layer sees.

    `before` holds the finished part of the network. Padding has no gain. If all elements are whole numbers,
    `largest` bounds their size.
    """

    before: Source
    columns: Array
    gain: Array
    offset: Array
    largest: float | None


def close(signal: Signal) -> Features:
    """Finish the layer or the input stage that a signal has been building."""
    source, curves, rows = signal.source, signal.curves, signal.by_source()
    gain, offset = np.ones(source.size), np.zeros(source.size)
    if isinstance(curves, Ramp):
        before = Source(source.size, _normalizer(source, curves, rows))
    elif source.sums is None:
        before = Source(source.size, _quantizer(curves, rows))
    else:
        layer, gain, offset = _sign_layer(source.sums, source.pool, _neurons(curves).take(rows))
        before = Source(source.size, source.front, (*source.layers, layer))
    present = signal.index != PADDING
    fill = np.zeros(1) if signal.fill is None else np.where(present, 0.0, signal.fill)
    largest = None
    if isinstance(curves, Steps) and is_whole(curves.values) and is_whole(fill):
        largest = max(float(np.abs(curves.values.astype(np.float64)).max()), float(np.abs(fill).max()))
    offset = np.where(present, offset[signal.index], fill)
    return Features(before, signal.index, gain[signal.index] * present, offset, largest)


def is_whole(values: Array) -> bool:
    """Whether all values are whole numbers."""
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def shortened(values: Array, channels: int) -> Array:
    """One value per channel, if the neurons of each agree."""
    table = values.reshape(channels, -1)
    return table[:, 0].copy() if (table == table[:, :1]).all() else values


def check_straight(ramp: Ramp) -> None:
    """Refuse values that were clipped and then used without a sign."""
    if ramp.bend:
        raise UnsupportedError(f"it takes the result of {ramp.bend} without a sign, so the network is not binarized")


def _normalizer(source: Source, ramp: Ramp, rows: Array) -> Normalizer | None:
    check_straight(ramp)
    if source.sums:
        raise UnsupportedError(
            f"no sign lies between {source.origin} and it, so the network is not binarized "
            "(an export can lose its Sign nodes)"
        )
    scale, shift = (part[rows] for part in ramp.line.affine())
    return Normalizer(scale, shift) if (scale != 1).any() or shift.any() else None


def _quantizer(steps: Steps, rows: Array) -> Quantizer:
    """A threshold lies midway between two float32s, so that a real input gets the level of its nearest one."""
    steps = steps.tidied()
    keys, (low, high) = steps.keys, steps.domain
    if low > high:
        raise UnsupportedError("the rounding before it has no steps near 0")
    cuts = np.minimum(steps.cuts, keys.last)
    middles = (keys.floats(cuts - 1).astype(np.float64) + keys.floats(cuts)) / 2
    thresholds = np.where(steps.cuts > keys.last, np.inf, middles)
    used, rows = np.unique(rows, return_inverse=True)
    tables = np.hstack([thresholds, steps.values.astype(np.float64)])[used] + 0.0
    # As bytes a table is one item, where `axis=0` would make a structured type with a field per step.
    _, firsts, table = np.unique(tables.view(f"V{tables[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    ends = [float(keys.floats(np.array(end))) if abs(end) < keys.last else np.inf * end for end in (low, high)]
    thresholds, values = (part.copy() for part in np.hsplit(tables[firsts], [cuts.shape[1]]))
    return Quantizer(0, table[rows], thresholds, values, (ends[0], ends[1]))


class _Neurons(NamedTuple):
    """Activations `gain × σ + offset`, where σ is the sign of `scale × sum + shift`, and `zero` where that is 0.

    `zero` is NaN where that cannot happen.
    """

    gain: Array
    offset: Array
    scale: Array
    shift: Array
    zero: Array

    def take(self, rows: Array) -> "_Neurons":
        return _Neurons(*(part[rows] for part in self))

    def flipped(self, mask: Array) -> "_Neurons":
        """The same activations, with σ negated where the mask says."""
        flip = np.where(mask, -1.0, 1.0)
        return _Neurons(self.gain * flip, self.offset, self.scale * flip, self.shift * flip, self.zero * flip)


def _neurons(steps: Steps) -> _Neurons:
    """Read each row as a sign between the extreme values of the whole layer, or failing that between its own."""
    steps = steps.tidied()
    values = steps.values.astype(np.float64)
    direction = np.where(steps.falling(), -1.0, 1.0)
    low, high = np.full(len(steps), values.min()), np.full(len(steps), values.max())
    _, fits = _as_signs(steps, direction, low, high)
    low, high = np.where(fits, low, values.min(axis=1)), np.where(fits, high, values.max(axis=1))
    neurons, fits = _as_signs(steps, direction, low, high)
    if not fits.all():
        levels = np.unique(values[np.argmin(fits)]).tolist()
        raise UnsupportedError(f"the activation before it, with the values {levels!s:.60}, is not a sign")
    return neurons


def _as_signs(steps: Steps, direction: Array, low: Array, high: Array) -> tuple[_Neurons, Array]:
    """The rows as signs from `low` to `high`, and which of them really are."""
    last = steps.keys.last
    gain, offset = (high - low) / 2, (high + low) / 2
    signs = np.where(gain[:, None] == 0, 1.0, (steps.values - offset[:, None]) / gain[:, None])
    rising = signs * direction[:, None]
    starts = np.hstack([np.full((len(steps), 1), -last), steps.cuts])
    reach, leave = (np.where(part, starts, last + 1).min(axis=1) for part in (rising >= 0, rising > 0))
    fixed = (signs == signs[:, :1]).all(axis=1)
    middle = (reach + leave - 1) / 2  # Between two keys, or on the one key that gives 0.
    single = leave - reach <= 1
    if steps.fold is None:
        scale, shift, zero = direction, -direction * middle, np.where(leave > reach, 0, np.nan)
    else:
        scale, shift, zero = direction * steps.fold[:, 0], direction * steps.fold[:, 1], -direction * np.sign(middle)
        single &= np.abs(middle) < 1
    level = signs[:, 0]
    scale, shift = np.where(fixed, 0.0, scale), np.where(fixed, level, shift)
    zero = np.where(fixed, np.where(level == 0, 0, np.nan), zero)
    return _Neurons(gain, offset, scale, shift, zero), np.isin(signs, (-1, 0, 1)).all(axis=1) & (fixed | single)


def _sign_layer(sums: Sums, pool: Pool | None, neurons: _Neurons) -> tuple[Layer, Array, Array]:
    """The layer, and the gain and offset of each of its outputs."""
    if (neurons.zero == 1).any():
        neurons = neurons.flipped(neurons.zero == -1)
    scale, shift = neurons.scale, neurons.shift
    if pool:
        # Sums were pooled, but a layer pools signs: the largest sum has the smallest sign if that falls.
        channels = len(pool.minimum)
        falls = np.sign(scale).reshape(channels, -1).sum(axis=1) < 0
        neurons = neurons.flipped(np.repeat(np.where(falls, -1, 1), len(scale) // channels) * scale < 0)
        scale, shift = (_under_pool(pool, part) for part in (neurons.scale, neurons.shift))
        pool = replace(pool, minimum=pool.minimum != falls)
    zeros: list[Any] = np.unique(neurons.zero[~np.isnan(neurons.zero)]).astype(int).tolist() or [1]
    if len(zeros) > 1:
        raise UnsupportedError("the neurons before it would need different signs of 0")
    return affine_layer(sums, scale, shift, zeros[0], pool), neurons.gain, neurons.offset


def _under_pool(pool: Pool, values: Array) -> Array:
    """Hand each window's value down to the neurons in it."""
    channels = len(pool.minimum)
    spread = np.repeat(values.reshape(channels, -1)[:, 0], pool.inputs // channels)
    if len(shortened(values, channels)) > channels:
        cells = pool.rows(np.arange(pool.outputs))
        spread[cells.columns] = values[cells.owners]
        if (spread[cells.columns] != values[cells.owners]).any():
            raise UnsupportedError("the pooling windows before it overlap, and each has a threshold of its own")
    return spread


def affine_layer(sums: Sums, scale: Array, shift: Array, zero: Any = 1, pool: Pool | None = None) -> Layer:
    """The layer of `scale × sum + shift`, given per neuron."""
    channels = filter_count(sums.linear)
    scale, shift = scale * sums.unit, shift + scale * sums.offset
    return Layer(sums.linear, shortened(scale, channels), shortened(shift, channels), zero, pool)
