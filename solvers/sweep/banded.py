"""The cells of the colour axis where each neuron's breakpoint is a band, within which it may have either sign.

A band alone adds nothing: the cells on its two sides have both signs. Where a few overlap, the path takes a detour
through all their other combinations. Where many do, their neurons become unknown, and interval bounds take over.

Floats are enough here, as their error is added to the bands.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD
from bnnverify.solvers.kernel.simd import lean, load, lowest_bit, splat
from bnnverify.solvers.kernel.tail import with_bits
from bnnverify.solvers.sweep.breakpoints import ROUNDING, Events, ScaledAxis
from bnnverify.solvers.sweep.downstream import BOTH, HIGH, LOW
from bnnverify.solvers.sweep.window import LANES, OFFSET, SLOPE, WindowSums, error

_JUST_ABOVE = 2.0**-900
_MOST_OVERLAPS = 2  # Of one band with earlier ones, for a detour. It has up to 2 to this power cells.


@lean
def _rough_signs(
    window: WindowSums, bands: Array, row: int, start: int, end: int, color: float
) -> tuple[np.uint64, np.uint64]:
    """The signs at a scaled colour, and the neurons for which a band may make them wrong.

    A neuron's edge is within ½ of its threshold.
    """
    word, near, neurons = NONE, NONE, len(window.first.sizes)
    colors, errors = splat(color, LANES), splat(3 * error(window, window.images.drift), LANES)
    for at in range(start, end, LANES):
        sums = load(window.near, at, LANES) + load(window.near, neurons + at, LANES) * colors
        margins = sums - load(window.images.edges, at, LANES)
        reach = load(bands, row * neurons + at, LANES) * splat(1.01, LANES) + splat(0.51, LANES)
        if window.images.drift:
            reach += load(window.first.sizes, at, LANES) * errors
        word |= (margins > splat(0.0, LANES)) << np.uint64(at - start)
        near |= (reach * reach >= margins * margins) << np.uint64(at - start)
    return word, near


@lean
def _sees_only_black(window: WindowSums, neuron: int) -> bool:
    """Whether all its inputs are 0 at the axis's low end."""
    first, place = window.first, neuron // window.first.small.shape[1]
    for tap in range(first.fields.shape[1]):
        for channel in range(first.pixels.shape[1] if first.fields[place, tap] >= 0 else 0):
            if window.inputs[OFFSET, first.pixels[first.fields[place, tap], channel]].near:
                return False
    return True


@lean
def list_bands(
    window: WindowSums,
    axis: ScaledAxis,
    events: Events,
    count: int,
    bands: Array,
    row: int,
    word: tuple[int, int, int],
    low: float,
    high: float,
) -> tuple[int, np.uint64, np.uint64, np.uint64]:
    """Add an event for each neuron whose sign may change between two scaled colours: equal ones, or the axis's ends.

    `word` is (index, first neuron, end), and `bands[row]` has each neuron's. Returns the new count, the signs before
    and after all events, and the neurons that are unknown throughout. An event is `falling` if its band has a colour.
    """
    (index, start, end), first, images = word, window.first, window.images
    before, near = _rough_signs(window, bands, row, start, end, low)
    after, unknown = before, NONE
    if low < high:
        after, also_near = _rough_signs(window, bands, row, start, end, high)
        near |= also_near
    listed = near | before ^ after
    while listed:
        lane = lowest_bit(listed)
        listed &= listed - ONE
        neuron, mask = np.uint64(start + lane), ONE << np.uint64(lane)
        band = bands[np.uint64(row), neuron]
        whole = band == 0 and (axis.grid or low == high)  # Then no sum lies between the edge and the threshold.
        threshold = images.edges[neuron] if whole else images.thresholds[np.uint64(first.kinds[neuron])].near
        offset, slope = window.near[OFFSET, neuron], window.near[SLOPE, neuron]
        a, b = offset + slope * low - threshold, offset + slope * high - threshold
        reach = band + first.sizes[neuron] * error(window, images.drift)
        reach += ROUNDING * (abs(a) + abs(b) + (0.0 if whole else abs(threshold)))
        known_a, known_b = abs(a) > reach, abs(b) > reach
        black = axis.black and not known_a and known_b and threshold == 0 and _sees_only_black(window, start + lane)
        was = a > 0 if known_a else black or b < 0
        will_be = b > 0 if known_b else not was
        before, after = with_bits(before, mask, was), with_bits(after, mask, will_be)
        if not (known_a or known_b):
            unknown |= mask
        elif was != will_be:
            event, count = events.found[np.uint64(count)], count + 1
            inverse = 1 / (a - b)
            share, width = a * inverse, reach * abs(inverse)
            key, closing = max(share - width, 0.0), min(share + width, 1.0)
            if axis.grid:
                event.key, event.end = np.ceil(key * axis.top) - 0.5, np.floor(closing * axis.top) + 0.5
            else:
                event.key, event.end = key * high, closing * high
            event.radius, event.falling = 0.0, event.key < event.end or not axis.grid
            if black:
                event.key, event.end, event.falling = _JUST_ABOVE, _JUST_ABOVE, 0
            event.toggle = 4 * (index * WORD + lane) + (LOW if was else HIGH)
    return count, before, after, unknown


@lean
def _add_cell(events: Events, cells: int, toggles: int, low: float, high: float) -> int:
    cell = events.path[np.uint64(cells)]
    cell.low, cell.high, cell.toggles, cell.doubtful = low, high, toggles, low >= high
    return cells + 1


@lean
def plan_bands(axis: ScaledAxis, events: Events, count: int) -> int:
    """A path that meets all the signs that sorted events allow. Returns the number of its cells.

    `overlapping` lists the bands that have begun and not ended, and the first of them ends at `soonest`. All their
    combinations have been met. Between two events their neurons have flipped, or are unknown if it is `crowded`.
    """
    found, order, toggles, overlapping = events.found, events.order, events.toggles, events.spare
    latest, last = (-0.5, axis.top + 0.5) if axis.grid else (0.0, axis.high if axis.high else 1.0)
    made, live, soonest, crowded = 0, 0, np.inf, False
    cells = _add_cell(events, 0, 0, latest, found[order[0]].key if count else last)
    for index in range(count):
        event, final = found[np.uint64(order[index])], index + 1 == count
        following = found[np.uint64(order[index + (not final)])]
        limit, latest = last if final else following.key, max(latest, event.end)
        if live > _MOST_OVERLAPS and not crowded:
            for k in range(live):
                toggles[made + k] = found[overlapping[k]].toggle ^ BOTH
            made, crowded = made + live, True
        toggles[np.uint64(made)], made = event.toggle if crowded and event.falling else event.toggle | BOTH, made + 1
        if not (event.falling or final or events.digests[index + 1]):
            continue  # The next neuron flips at the same colour.
        if not crowded:
            for step in range(1, (1 << live) + (live > 0)):  # A Gray code, and the flip that leads back.
                flipped = overlapping[min(lowest_bit(np.uint64(step)), live - 1)]
                toggles[made], made = found[flipped].toggle | BOTH, made + 1
                if step < 1 << live:
                    cells = _add_cell(events, cells, made, soonest, event.key)
            cells = _add_cell(events, cells, made, latest, limit)
            if latest <= limit:
                live, soonest = 0, np.inf
                continue
        if event.falling:
            overlapping[live], live, soonest = order[index], live + 1, min(soonest, event.end)
        if crowded and (soonest <= limit or not following.falling):
            cells = _add_cell(events, cells, made, event.key, min(soonest, limit))
        if soonest <= limit:
            kept, soonest = 0, np.inf
            for k in range(live):
                other = found[overlapping[k]]
                if other.end > limit:
                    overlapping[kept], kept, soonest = overlapping[k], kept + 1, min(soonest, other.end)
                elif crowded:
                    toggles[made], made = other.toggle ^ BOTH, made + 1
            live = kept
            if crowded and not live:
                cells, crowded = _add_cell(events, cells, made, latest, limit), False
    return cells
