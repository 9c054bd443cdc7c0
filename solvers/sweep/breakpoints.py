"""The colours at which first-layer neurons flip, in their exact order.

A rising neuron flips on reaching its breakpoint and a falling one on leaving it, so events are ordered by
(breakpoint, falling), and equal ones open one cell together. On a grid, an event's key is the number of the
first grid value at which the neuron has flipped.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import ONE, WORD
from bnnverify.solvers.kernel.simd import lean, load, lowest_bit, popcount, splat, store
from bnnverify.solvers.sweep.downstream import BOTH
from bnnverify.solvers.sweep.window import (
    OFFSET,
    SLOPE,
    SMALL,
    FirstLayer,
    WindowSums,
    error,
    fires,
    residue_of,
)

# The breakpoint lies within `radius` of `key`. Only a band has an `end`.
EVENT = np.dtype(
    [(name, np.float64) for name in ("key", "radius", "end")]
    + [(name, np.int64) for name in ("neuron", "toggle", "falling")]
)
# A cell of a path is reached by the first so many toggles. It holds the colours between `low` and `high`, which on a
# grid count steps. A doubtful one has no colour outside the bands.
_CELL = np.dtype([("low", np.float64), ("high", np.float64), ("toggles", np.int32), ("doubtful", np.int32)])
MOST_TOGGLES = 7  # Of a path, per event. It has no more cells.

ROUNDING = 2.0**-50  # Eight roundoffs.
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
    black: bool = False  # As `WindowBands.black`.


class Events(NamedTuple):
    """One thread's events at a position, and the path through the cells between them."""

    found: Array
    order: Array
    digests: Array  # int32 keys for a first, rough sort.
    spare: Array
    toggles: Array
    path: Array


def new_events(first: FirstLayer) -> Events:
    room = len(first.sizes) + BLOCK
    order, digests, spare, toggles = (np.empty(each * room, dtype=np.int32) for each in (1, 1, 1, MOST_TOGGLES))
    return Events(np.empty(room, dtype=EVENT), order, digests, spare, toggles, np.empty(len(toggles), dtype=_CELL))


@lean
def list_crossings(
    window: WindowSums,
    axis: ScaledAxis,
    events: Events,
    count: int,
    start: int,
    index: int,
    low: np.uint64,
    high: np.uint64,
) -> int:
    """Add an event for each neuron whose signs differ at the two ends of the axis, and return the new count.

    Those signs are the word `index`, which begins with the neuron `start`.
    """
    drift, slope_drift = error(window, window.images.drift), error(window, window.images.slope_drift)
    first, crossing = window.first, low ^ high
    while crossing:
        lane = lowest_bit(crossing)
        crossing &= crossing - ONE
        event, neuron, count = events.found[np.uint64(count)], np.uint64(start + lane), count + 1
        event.neuron, event.toggle, event.falling = (
            neuron,
            4 * (index * WORD + lane) + BOTH,
            low >> np.uint64(lane) & ONE,
        )
        threshold, slope = window.images.thresholds[np.uint64(first.kinds[neuron])].near, window.near[SLOPE, neuron]
        slack = first.sizes[neuron] * drift + ROUNDING * abs(threshold)
        slope_slack, inverse = first.sizes[neuron] * slope_drift, 1 / slope
        key = (threshold - window.near[OFFSET, neuron]) * inverse
        radius = 2 * (slack + abs(key) * slope_slack) * abs(inverse) + ROUNDING * abs(key) + _UNDERFLOW
        known = (abs(slope) > 2 * slope_slack) & (radius < np.inf)  # Then the true slope is at least half the float.
        event.key, event.radius = (key, radius) if known else (0.0, np.inf)
        if axis.grid:
            event.key, event.radius, event.falling = _first_flipped(window, axis, event), 0.0, 0
    return count


@lean
def _first_flipped(window: WindowSums, axis: ScaledAxis, event: np.record) -> int:
    before, after = 0, axis.top
    guess = int(min(max(event.key / axis.step, 0.0), float(after))) + 1
    while after - before > 1:
        probe = min(max(guess, before + 1), after - 1)
        color, residue = probe * axis.step, np.uint64(probe) * axis.step_residue
        if fires(window, event.neuron, color, residue) == bool(event.falling):
            before = probe
        else:
            after = probe
    return after


@lean
def _line(window: WindowSums, threshold: np.record, event: np.record) -> tuple[np.uint64, np.uint64, float, int]:
    """The breakpoint is `(whole + rest) / slope` with a positive slope. Returns whole, slope, rest and its tag."""
    sign = 1 - 2 * event.falling
    whole = threshold.whole - residue_of(window, OFFSET, event.neuron)
    slope = residue_of(window, SLOPE, event.neuron)
    return whole * np.uint64(sign), slope * np.uint64(sign), threshold.rest * sign, threshold.tag * sign


@lean
def _exact_difference(window: WindowSums, a: np.record, b: np.record) -> float:
    """A number with the sign of breakpoint a less breakpoint b, for two whose floats overlap."""
    whole_a, slope_a, rest_a, tag_a = _line(window, window.images.thresholds[window.first.kinds[a.neuron]], a)
    whole_b, slope_b, rest_b, tag_b = _line(window, window.images.thresholds[window.first.kinds[b.neuron]], b)
    near_a, near_b = abs(window.near[SLOPE, a.neuron]), abs(window.near[SLOPE, b.neuron])
    slack = (window.first.sizes[a.neuron] + window.first.sizes[b.neuron]) * error(window, window.images.slope_drift)
    most_a, most_b, apart = near_a + slack, near_b + slack, 2 * (a.radius + b.radius)
    same_slope = slope_a == slope_b and abs(near_a - near_b) + slack < SMALL
    if same_slope and tag_a == tag_b and apart * most_a < SMALL:
        return np.float64(np.int64(whole_a - whole_b))
    # Cross-multiplied, the difference is `whole + rest_a × slope_b - rest_b × slope_a`.
    whole = np.float64(np.int64(whole_a * slope_b - whole_b * slope_a))
    rests = most_a + most_b if tag_a or tag_b else 0.0
    difference = whole + rest_a * near_b - rest_b * near_a
    settled = not rests or abs(difference) > ROUNDING * (abs(whole) + rests) + 2 * slack
    if settled and apart * most_a * most_b + rests < SMALL:
        return difference
    window.status[0].unsure |= not _twins(window, a.neuron, b.neuron)
    return 0.0


@lean
def _twins(window: WindowSums, a: int, b: int) -> bool:
    """Whether two neurons of one family see the same values, so that they share a breakpoint however wide it is.

    That is the rule under the window of a convolution, and for the two halves of a three-valued sign.
    """
    if window.first.families[a] != window.first.families[b]:
        return False
    place_a, place_b = a // window.first.small.shape[1], b // window.first.small.shape[1]
    for tap in range(window.first.fields.shape[1]):
        pixel_a, pixel_b = window.first.fields[place_a, tap], window.first.fields[place_b, tap]
        if pixel_a != pixel_b and min(pixel_a, pixel_b) < 0:
            return False
        for channel in range(window.first.pixels.shape[1] if pixel_a != pixel_b else 0):
            for part in range(2):
                x, y = (
                    window.inputs[part, window.first.pixels[pixel_a, channel]],
                    window.inputs[part, window.first.pixels[pixel_b, channel]],
                )
                if x.near != y.near or x.residue != y.residue or abs(x.near) >= _IDENTIFIED:
                    return False
    return True


@lean
def _compare(window: WindowSums, a: np.record, b: np.record) -> float:
    """Negative, zero or positive as event a comes before b, with it, or after it."""
    difference, reach = a.key - b.key, a.radius + b.radius
    if reach and not abs(difference) > reach:
        difference = _exact_difference(window, a, b)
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
def _rank(events: Events, count: int, shrink: float) -> None:
    """Sort by digests, which may be equal."""
    digests, taken, index = events.digests, events.spare, np.uint64(0)
    while index < np.uint64(count):  # A `for` would be vectorised with gathers, which are slower than all the rest.
        bits = np.float32(events.found[index].key * shrink).view(np.int32)
        digests[index], taken[index] = (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~1 | events.found[index].falling, 0
        index += ONE
    seal(digests, count)
    for event in range(np.uint64(count)):
        rank = rank_of(digests, count, digests[event])
        events.order[np.uint64(rank + taken[np.uint64(rank)])] = event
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
def sort_events(window: WindowSums, events: Events, count: int, shrink: float) -> None:
    """Order the events, and turn each digest into whether that place's event differs from the one before.

    The rough sort is only for speed: an insertion sort by exact comparisons follows, and nearly always makes
    one comparison per event. `shrink` brings the usual key near 1.
    """
    found, order, opens = events.found, events.order, events.digests
    if count <= _MOST_RANKED:
        _rank(events, count, shrink)
    else:
        _shell_sort(events, count)
    for index in range(count):
        moved, at, sign = order[index], index, -1.0
        while at:
            sign = _compare(window, found[np.uint64(order[at - 1])], found[np.uint64(moved)])
            if sign <= 0:
                break
            order[at], opens[at] = order[at - 1], opens[at - 1]
            at -= 1
        order[at], opens[at] = moved, sign != 0


@lean
def plan_cells(axis: ScaledAxis, events: Events, count: int) -> int:
    """The path through the cells between sorted events. Returns their number."""
    path, cells, half = events.path, np.uint64(0), 0.5 * axis.grid
    path[0].low = -half if axis.grid else axis.low
    for index in range(np.uint64(count)):
        event = events.found[np.uint64(events.order[index])]
        events.toggles[index] = event.toggle
        if events.digests[index]:
            path[cells].toggles, path[cells].doubtful = index, False
            path[cells].high = event.key - 2 * event.radius - half
            cells += ONE
            path[cells].low = event.key + 2 * event.radius - half
    path[cells].toggles, path[cells].doubtful = count, False
    path[cells].high = axis.top + half if axis.grid else axis.high
    return int(np.int64(cells)) + 1
