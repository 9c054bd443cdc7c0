"""Interval bounds, in exact integers: which neurons keep one sign over the whole region."""

import numpy as np

from bnnverify.encoders.steps import Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.rationals import INT64_ROOM, Array, magnitude
from bnnverify.model.rows import Rows

_CHUNK = 4096  # Neurons whose gains are sorted at once.


def interval_signs(steps: list[Step], variables: Variables) -> list[Array]:
    """Per step and neuron, before the pool: +1 or -1 where that is its sign everywhere, else 0."""
    return propagate(steps, [_first_signs(steps[0], variables)])


def propagate(steps: list[Step], known: list[Array]) -> list[Array]:
    """Extend the signs of the first few steps to all of them."""
    signs = list(known)
    for before, step in zip(steps[len(known) - 1 :], steps[len(known) :], strict=False):
        given = before.pooled(signs[-1])[None]
        middle, spread = step.weights.apply(given)[0], step.weights.absolute.apply(1 - given * given)[0]
        signs.append(_signs(middle - spread, middle + spread, step.cuts()))
    return signs


def _signs(low: Array, high: Array, cuts: Array) -> Array:
    return (low >= cuts).astype(np.int8) - (high < cuts).astype(np.int8)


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
    rows = step.weights.rows(neurons)
    rows = rows.keep((down != up)[rows.columns])
    if step.weights.size * magnitude(up - down) >= INT64_ROOM:
        down, up = down.astype(object), up.astype(object)
    ends = rows.weights * down[rows.columns], rows.weights * up[rows.columns]
    by_pixel = rows._replace(columns=allowance.pixel_of_input[rows.columns])
    shared = len(np.unique(allowance.pixel_of)) < len(variables.top)
    gains = [by_pixel._replace(weights=gain) for gain in (-np.minimum(*ends), np.maximum(*ends))]
    fall, rise = (_largest(part.merged() if shared else part, allowance.pixels) for part in gains)
    return fall, rise


def _largest(gains: Rows, count: int) -> Array:
    """The sum of the `count` largest weights of each row, none of which is negative."""
    lengths = gains.lengths
    table = np.zeros((gains.height, int(lengths.max())), dtype=gains.weights.dtype)
    table[np.arange(table.shape[1]) < lengths[:, None]] = gains.weights
    return np.sort(table)[:, ::-1][:, :count].sum(axis=1)
