"""Interval bounds, in exact integers: which neurons keep one sign over the whole region."""

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.steps import Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.linear import Dense, Linear
from bnnverify.model.rationals import FLOAT32_EXACT, INT64_ROOM, Array, magnitude
from bnnverify.model.rows import Rows

_CHUNK = 4096  # Neurons whose gains are sorted at once.


def interval_signs(steps: list[Step], variables: Variables) -> list[Array]:
    """Per step and neuron, before the pool: +1 or -1 where that is its sign everywhere, else 0."""
    return propagate(steps, [_first_signs(steps[0], variables)])


def propagate(steps: list[Step], known: list[Array]) -> list[Array]:
    """Extend the signs of the first few steps to all of them."""
    signs = list(known)
    for before, step in zip(steps[len(known) - 1 :], steps[len(known) :], strict=False):
        signs.append(_signs(*_interval(step.weights, before.pooled(signs[-1])[None]), step.cuts()))
    return signs


def _interval(weights: IntegerMap, given: Array) -> tuple[Array, Array]:
    """The least and the greatest sums over signs, of which 0 is an unknown one. Small sums are exact as float32."""
    maps: tuple[Linear, Linear] | tuple[IntegerMap, IntegerMap] = weights, weights.absolute
    if weights.size < FLOAT32_EXACT:
        maps, given = (weights.float32, weights.absolute.float32), given.astype(np.float32)
    middle = maps[0].apply(given)[0]
    if given.all():
        return middle, middle
    spread = maps[1].apply(1 - given * given)[0]
    return middle - spread, middle + spread


def _signs(low: Array, high: Array, cuts: Array) -> Array:
    return (low >= cuts).view(np.int8) - (high < cuts).view(np.int8)


def _first_signs(step: Step, variables: Variables) -> Array:
    """The ends of a sum's interval are whole even over the reals, so rounded thresholds decide them."""
    twice_middle = step.weights.apply((variables.low + variables.high)[None])[0]
    twice_spread = step.weights.absolute.apply((variables.high - variables.low)[None])[0]
    cuts = step.cuts(variables.denominator)
    signs = _signs((twice_middle - twice_spread) // 2, (twice_middle + twice_spread) // 2, cuts)
    if variables.allowance:
        sums = step.weights.apply(variables.allowance.features[None])[0]
        undecided = np.flatnonzero(signs == 0)
        for start in range(0, len(undecided), _CHUNK):
            neurons = undecided[start : start + _CHUNK]
            fall, rise = _reach(step, neurons, variables)
            signs[neurons] = _signs(sums[neurons] - fall, sums[neurons] + rise, cuts[neurons])
    return signs


def _reach(step: Step, neurons: Array, variables: Variables) -> tuple[Array, Array]:
    """How far each sum can fall and rise from the base when only so many pixels change."""
    allowance = variables.allowance
    assert allowance
    down, up = variables.low - allowance.features, variables.high - allowance.features
    linear, bound = step.weights.linear, step.weights.size * magnitude(up - down)
    shared = np.bincount(allowance.pixel_of_input[down != up]).max(initial=0) > 1
    if isinstance(linear, Dense) and 0 < bound < FLOAT32_EXACT and not shared:
        matrix = step.weights.float32.weights[neurons]
        ends = matrix * down.astype(np.float32), matrix * up.astype(np.float32)
        fall, rise = (_largest(gain, allowance.pixels) for gain in (-np.minimum(*ends), np.maximum(*ends)))
        return fall.astype(np.int64), rise.astype(np.int64)
    rows = step.weights.rows(neurons)
    rows = rows.keep((down != up)[rows.columns])
    if bound >= INT64_ROOM:
        down, up = down.astype(object), up.astype(object)
    ends = rows.weights * down[rows.columns], rows.weights * up[rows.columns]
    by_pixel = rows._replace(columns=allowance.pixel_of_input[rows.columns])
    gains = [by_pixel._replace(weights=gain) for gain in (-np.minimum(*ends), np.maximum(*ends))]
    fall, rise = (_largest(_table(part.merged() if shared else part), allowance.pixels) for part in gains)
    return fall, rise


def _table(gains: Rows) -> Array:
    """The weights of each row, filled up with zeros."""
    lengths = gains.lengths
    table = np.zeros((gains.height, int(lengths.max())), dtype=gains.weights.dtype)
    table[np.arange(table.shape[1]) < lengths[:, None]] = gains.weights
    return table


def _largest(table: Array, count: int) -> Array:
    """The sum of the `count` largest entries of each row, none of which is negative."""
    return np.sort(table)[:, ::-1][:, :count].sum(axis=1)
