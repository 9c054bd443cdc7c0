"""The values of a table of staircases as whole levels, which the engines need, times a gain plus an offset."""

import math
from typing import NamedTuple

import numpy as np

from bnnverify.model.errors import UnsupportedError
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import UNIT

SLACK = 2.0**-21  # How far, relative to its size, float32 may have put a multiple of a scale from the true one.


class Ladder(NamedTuple):
    """Row r has the values `gain[r] × rungs[r] + offset[r]`, but for the error of a few `operations`.

    If they are `shared`, all rows have the same rungs, which rise evenly.
    """

    rungs: Array
    gain: Array
    offset: Array
    operations: int
    shared: bool


def ladder(values: Array) -> Ladder:
    """For rows in which a value differs from the one before it, except that a shorter row repeats its last one."""
    values = values.astype(np.float64)
    if not np.isfinite(values).all():
        raise UnsupportedError("the activation before it gives a number that is not finite")
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    spacing = _spacing(values, high - low)
    falls = np.where(low == high, high > low.min(), values[:, :1] > values[:, -1:])
    start, step = np.where(falls, high, low), np.where(falls, -spacing, spacing)
    levels = np.rint((values - start) / step)
    top, widest = levels.max(), levels.max(axis=1).argmax()
    # Two levels are -1 and 1. More are the whole numbers that make the offset 0, if there are any.
    first, apart = (-1.0, 2.0) if top <= 1 else (np.clip(np.rint(start / step)[widest, 0], -top, 0), 1.0)
    gain = step / apart
    offset = start - gain * first
    offset[np.abs(offset) <= SLACK * np.abs(start)] = 0
    rungs = first + apart * levels
    errors, sizes = np.abs(gain * rungs + offset - values), np.abs(gain * rungs) + np.abs(offset)
    if not (errors <= SLACK * sizes).all():
        return Ladder(values, np.ones(len(values)), np.zeros(len(values)), 0, False)
    columns = np.arange(values.shape[1])
    shared = bool((levels == np.minimum(columns, levels[:, -1:])).all())
    if shared:
        rungs = np.tile(first + apart * columns, (len(values), 1))
    operations = math.ceil(np.max(errors / sizes, where=errors > 0, initial=0) / UNIT)
    return Ladder(rungs, gain[:, 0], offset[:, 0], operations, shared)


def _spacing(values: Array, width: Array) -> Array:
    """A column. Rows share a spacing if they can, and the file's own scale is taken where a value shows it."""

    def least(sizes: Array) -> Array:
        return np.min(sizes, axis=1, keepdims=True, where=sizes > 0, initial=np.inf)

    spacing, scale = width / np.rint(width / least(np.abs(np.diff(values)))), least(np.abs(values))
    spacing = np.where(np.abs(spacing - scale) <= SLACK * spacing, scale, spacing)
    known = np.sort(spacing[width > 0])
    usual = known[len(known) // 2] if len(known) else np.ptp(values) or 2.0
    return np.where((width == 0) | (np.abs(spacing - usual) <= SLACK / 2 * usual), usual, spacing)
