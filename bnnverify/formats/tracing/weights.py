"""Filters as whole numbers times one unit each, which is how a quantiser made them."""

import math

import numpy as np

from bnnverify.formats.tracing.ladder import SLACK
from bnnverify.model.linear import Linear, Sparse, is_even, largest_sizes, per_weight, with_weights
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import UNIT

MAX_MULTIPLE = 255
_SAMPLE = 16
_TELLING = 8  # Fewer weights than this can be near multiples by chance, so they must be exact ones.


def factored(linear: Linear) -> tuple[Linear, Array, int]:
    """The weights in their filters' units; those units; and by how many roundings the file's weights differ."""
    unit = largest_sizes(linear)
    even = is_even(linear, unit)
    if even.all() or isinstance(linear, Sparse):
        unit = np.where(even, unit, 1.0)
        return with_weights(linear, linear.weights / per_weight(linear, unit)) if (unit != 1).any() else linear, unit, 0
    rows = linear.weights.reshape(len(unit), -1).copy()
    slack, worst = np.where(np.count_nonzero(rows, axis=1) < _TELLING, 0.0, SLACK), 0.0
    least = np.min(np.abs(rows), axis=1, where=rows != 0, initial=np.inf)
    left, found = np.flatnonzero(least * (MAX_MULTIPLE + 1) > unit), np.ones(len(unit))
    sample = np.hstack([np.minimum(least, unit)[:, None], rows[:, :: -(-rows.shape[1] // _SAMPLE)]])
    for multiple in range(1, MAX_MULTIPLE + 1):
        if not len(left):
            break
        step = unit[:, None] / multiple
        tried = left[_error(sample[left], step[left]) <= slack[left]]
        errors = _error(rows[tried], step[tried])
        fits = errors <= slack[tried]
        done, worst = tried[fits], max(worst, errors[fits].max(initial=0))
        rows[done], found[done] = np.rint(rows[done] / step[done]), step[done, 0]
        left = np.setdiff1d(left, done, assume_unique=True)
    return with_weights(linear, rows.reshape(linear.weights.shape)), found, math.ceil(worst / UNIT)


def _error(rows: Array, step: Array) -> Array:
    """Per row, the largest distance of a weight from a multiple of the step, relative to the weight."""
    return np.max(np.abs(np.rint(rows / step) * step / rows - 1), axis=1, where=rows != 0, initial=0)
