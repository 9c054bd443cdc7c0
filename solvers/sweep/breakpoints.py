"""The colours at which first-layer neurons flip, in their exact order.

A rising neuron flips on reaching its breakpoint and a falling one on leaving it, so events are ordered by
(breakpoint, falling), and equal ones open one cell together. On a grid, an event's key is the number of the
first grid value at which the neuron has flipped.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean, load, popcount, splat, store
from bnnverify.solvers.sweep.window import (
    OFFSET,
    SLOPE,
    SMALL,
    FirstLayer,
    ScaledImage,
    WindowSums,
    error,
    fires,
    residue_of,
)

# The breakpoint lies within `radius` of `key`.
EVENT = np.dtype(
    [("key", np.float64), ("radius", np.float64), ("neuron", np.int64), ("bit", np.int64), ("falling", np.int64)]
)

_ROUNDING = 2.0**-50  # Eight roundoffs.
_UNDERFLOW = 2.0**-1000
_IDENTIFIED = 2.0**115  # Below this, no two integers share both their nearest float and their residue.
BLOCK = 32
_MOST_RANKED = 2048  # Ranking takes n² / BLOCK steps.
_GAPS = (1035711, 406123, 159251, 62447, 24487, 9601, 3767, 1477, 579, 227, 89, 35, 13, 4)


class ScaledAxis(NamedTuple):
    """The colour axis. It runs from `low`, which is 0 or -∞, to `high`; a grid has the values 0 .. `top` × `step`."""

    low: float
    high: float
    step: float
    step_residue: np.uint64  # `high` is a whole number of steps, also where there is no grid.
    top: int
    grid: bool
    shrink: float  # Brings the usual colour near 1.


class Events(NamedTuple):
    """One thread's events. Cell c is opened by `found[order[k]]` for k from `ends[c - 1]` to `ends[c]`."""

    found: Array
    order: Array
    ends: Array
    digests: Array  # int32 keys for a first, rough sort.


def new_events(first: FirstLayer) -> Events:
    room = len(first.sizes) + BLOCK
    return Events(np.empty(room, dtype=EVENT), *(np.empty(room, dtype=np.int32) for _ in range(3)))


@lean
def _locate(
    first: FirstLayer, image: ScaledImage, window: WindowSums, axis: ScaledAxis, events: Events, count: int
) -> None:
    """Fill in the keys, radii and digests of neurons whose signs differ at the two ends of the axis.

    A loop over the digests alone would be vectorised with gathers, which are slower than all the rest.
    """
    drift, slope_drift = error(window, image.drift), error(window, image.slope_drift)
    for index in range(np.uint64(count)):
        event = events.found[index]
        neuron = np.uint64(event.neuron)
        threshold, slope = image.thresholds[np.uint64(first.kinds[neuron])].near, window.near[SLOPE, neuron]
        slack = first.sizes[neuron] * drift + _ROUNDING * abs(threshold)
        slope_slack, inverse = first.sizes[neuron] * slope_drift, 1 / slope
        key = (threshold - window.near[OFFSET, neuron]) * inverse
        radius = 2 * (slack + abs(key) * slope_slack) * abs(inverse) + _ROUNDING * abs(key) + _UNDERFLOW
        known = (abs(slope) > 2 * slope_slack) & (radius < np.inf)  # Then the true slope is at least half the float.
        event.key, event.radius = (key, radius) if known else (0.0, np.inf)
        if axis.grid:
            event.key, event.radius, event.falling = _first_flipped(first, image, window, axis, event), 0.0, 0
        bits = np.float32(event.key * axis.shrink).view(np.int32)
        events.digests[index] = (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~1 | event.falling
        events.ends[index] = 0


@lean
def _first_flipped(
    first: FirstLayer, image: ScaledImage, window: WindowSums, axis: ScaledAxis, event: np.record
) -> int:
    before, after = 0, axis.top
    guess = int(min(max(event.key / axis.step, 0.0), float(after))) + 1
    while after - before > 1:
        probe = min(max(guess, before + 1), after - 1)
        color, residue = probe * axis.step, np.uint64(probe) * axis.step_residue
        if fires(first, image, window, event.neuron, color, residue) == bool(event.falling):
            before = probe
        else:
            after = probe
    return after


@lean
def _line(
    image: ScaledImage, window: WindowSums, threshold: np.record, event: np.record
) -> tuple[np.uint64, np.uint64, float, int]:
    """The breakpoint is `(whole + rest) / slope` with a positive slope. Returns whole, slope, rest and its tag."""
    sign = 1 - 2 * event.falling
    whole = threshold.whole - residue_of(image, window, OFFSET, event.neuron)
    slope = residue_of(image, window, SLOPE, event.neuron)
    return whole * np.uint64(sign), slope * np.uint64(sign), threshold.rest * sign, threshold.tag * sign


@lean
def _exact_difference(first: FirstLayer, image: ScaledImage, window: WindowSums, a: np.record, b: np.record) -> float:
    """A number with the sign of breakpoint a less breakpoint b, for two whose floats overlap."""
    whole_a, slope_a, rest_a, tag_a = _line(image, window, image.thresholds[first.kinds[a.neuron]], a)
    whole_b, slope_b, rest_b, tag_b = _line(image, window, image.thresholds[first.kinds[b.neuron]], b)
    near_a, near_b = abs(window.near[SLOPE, a.neuron]), abs(window.near[SLOPE, b.neuron])
    slack = (first.sizes[a.neuron] + first.sizes[b.neuron]) * error(window, image.slope_drift)
    most_a, most_b, apart = near_a + slack, near_b + slack, 2 * (a.radius + b.radius)
    same_slope = slope_a == slope_b and abs(near_a - near_b) + slack < SMALL
    if same_slope and tag_a == tag_b and apart * most_a < SMALL:
        return np.float64(np.int64(whole_a - whole_b))
    # Cross-multiplied, the difference is `whole + rest_a × slope_b - rest_b × slope_a`.
    whole = np.float64(np.int64(whole_a * slope_b - whole_b * slope_a))
    rests = most_a + most_b if tag_a or tag_b else 0.0
    difference = whole + rest_a * near_b - rest_b * near_a
    settled = not rests or abs(difference) > _ROUNDING * (abs(whole) + rests) + 2 * slack
    if settled and apart * most_a * most_b + rests < SMALL:
        return difference
    window.status[0].unsure |= not _twins(first, window, a.neuron, b.neuron)
    return 0.0


@lean
def _twins(first: FirstLayer, window: WindowSums, a: int, b: int) -> bool:
    """Whether two neurons of one family see the same values, so that they share a breakpoint however wide it is.

    That is the rule under the window of a convolution, and for the two halves of a three-valued sign.
    """
    if first.families[a] != first.families[b]:
        return False
    place_a, place_b = a // first.small.shape[1], b // first.small.shape[1]
    for tap in range(first.fields.shape[1]):
        pixel_a, pixel_b = first.fields[place_a, tap], first.fields[place_b, tap]
        if pixel_a != pixel_b and min(pixel_a, pixel_b) < 0:
            return False
        for channel in range(first.pixels.shape[1] if pixel_a != pixel_b else 0):
            for part in range(2):
                x, y = (
                    window.inputs[part, first.pixels[pixel_a, channel]],
                    window.inputs[part, first.pixels[pixel_b, channel]],
                )
                if x.near != y.near or x.residue != y.residue or abs(x.near) >= _IDENTIFIED:
                    return False
    return True


@lean
def _compare(first: FirstLayer, image: ScaledImage, window: WindowSums, a: np.record, b: np.record) -> float:
    """Negative, zero or positive as event a comes before b, with it, or after it."""
    difference, reach = a.key - b.key, a.radius + b.radius
    if reach and not abs(difference) > reach:
        difference = _exact_difference(first, image, window, a, b)
    return difference if difference else np.float64(a.falling - b.falling)


@lean
def seal(digests: Array, count: int) -> None:
    """End a list of digests for `rank_of`."""
    store(digests, count, splat(np.int32(0x7FFFFFFF), BLOCK))


@lean
def rank_of(digests: Array, count: int, digest: np.int32) -> int:
    """How many digests are smaller. To sort by this branches on no data."""
    mine = splat(digest, BLOCK)
    rank = popcount(mine > load(digests, 0, BLOCK))
    for at in range(BLOCK, count, BLOCK):
        rank += popcount(mine > load(digests, at, BLOCK))
    return int(rank)


@lean
def _rank(events: Events, count: int) -> None:
    """Sort by digests, which may be equal. `ends` must be 0."""
    digests, taken = events.digests, events.ends
    seal(digests, count)
    for index in range(np.uint64(count)):
        rank = rank_of(digests, count, digests[index])
        events.order[np.uint64(rank + taken[np.uint64(rank)])] = index
        taken[np.uint64(rank)] += 1


@lean
def _shell_sort(events: Events, count: int) -> None:
    """Sort roughly, in place of `_rank`, where there are too many events for that."""
    found, order = events.found, events.order
    for index in range(count):
        order[index] = index
    for gap in _GAPS:
        for index in range(gap, count):
            moved, at = order[index], index
            key = (found[moved].key, found[moved].falling)
            while at >= gap and (found[order[at - gap]].key, found[order[at - gap]].falling) > key:
                order[at] = order[at - gap]
                at -= gap
            order[at] = moved


@lean
def arrange(
    first: FirstLayer, image: ScaledImage, window: WindowSums, axis: ScaledAxis, events: Events, count: int
) -> int:
    """Order the events and group them. Returns the number of cells, the first of which has no event.

    The rough sort is only for speed: an insertion sort by exact comparisons follows, and nearly always makes
    one comparison per event. It pending for each event whether it differs from the one before.
    """
    _locate(first, image, window, axis, events, count)
    if count <= _MOST_RANKED:
        _rank(events, count)
    else:
        _shell_sort(events, count)
    found, order, opens = events.found, events.order, events.digests
    for index in range(count):
        moved, at, sign = order[index], index, -1.0
        while at:
            sign = _compare(first, image, window, found[np.uint64(order[at - 1])], found[np.uint64(moved)])
            if sign <= 0:
                break
            order[at], opens[at] = order[at - 1], opens[at - 1]
            at -= 1
        order[at], opens[at] = moved, sign != 0
    cells = 0
    for index in range(count):
        events.ends[np.uint64(cells)] = index
        cells += opens[index]
    events.ends[cells] = count
    return cells + 1
