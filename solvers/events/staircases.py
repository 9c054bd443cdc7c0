"""The levels of a staircase's neurons, and the two ways to cover one that is in doubt between several.

A *choice* holds the neuron at each level in turn, which doubles the cases. A *blurred* neuron has all those levels at
once, as a value with a radius, which the later nodes pass on as intervals do.
"""

import numpy as np

from bnnverify.solvers.events.sums import add_up, mark, publish
from bnnverify.solvers.events.tables import LANES, Edges, WalkState, Wiring
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import absolute, least, load, lowest_bit, minimum, select, splat, store
from bnnverify.solvers.runtime.jit import lean

_ALL = np.uint64((1 << LANES) - 1)
_MOST_CHOICES = 6  # With so many open, a further neuron in doubt is blurred.
_BRIEF = 512  # A doubt soon ends if the axis moves its line by so many tolerances.
# A line counts as at an edge from this share of its size away, and gets its new levels as if it were four times as
# far on. So rounding can neither miss an event nor stay at one.
_SLACK = 2.0**-48


@lean
def set_levels(wiring: Wiring, state: WalkState, index: int, slot: int, neuron: int, low: int, high: int) -> None:
    node, at = wiring.nodes[np.uint64(index)], np.uint64(neuron)
    state.lows[at], state.highs[at] = low, high
    first = wiring.result_starts[at]
    smallest = largest = wiring.results[np.uint64(first + low)]
    for level in range(np.uint64(first + low + 1), np.uint64(first + high + 1)):
        smallest, largest = min(smallest, wiring.results[level]), max(largest, wiring.results[level])
    state.status[np.uint64(index)].blurred += np.int64(smallest < largest) - np.int64(state.radii[at] > 0)
    lane, radius = neuron - node.value - (slot - node.slot) * node.width, (largest - smallest) / 2
    publish(wiring, state, slot, lane, neuron, smallest + radius, radius)


@lean
def horizon(choice: np.record) -> float:
    """The colour up to which a choice's present level holds."""
    return choice.beyond if choice.after >= 0 and not choice.left else choice.end


@lean
def open_choice(state: WalkState, index: int, slot: int, neuron: int, low: int, high: int, end: float) -> np.record:
    """Hold a neuron from the current colour on, until `end` or until an older choice changes."""
    cursor = state.cursor[0]
    if cursor.depth:
        end = min(end, horizon(state.choices[cursor.depth - 1]))
    choice = state.choices[cursor.depth]
    choice.node, choice.slot, choice.neuron = index, slot, neuron
    choice.low, choice.high, choice.left, choice.after = low, high, high - low, -1
    choice.start, choice.end, choice.beyond = cursor.now, end, end
    state.floors[neuron], state.ceilings[neuron] = -np.inf, np.inf
    cursor.depth += 1
    return choice


@lean
def close_choice(state: WalkState) -> None:
    cursor = state.cursor[0]
    cursor.depth -= 1
    choice = state.choices[cursor.depth]
    state.floors[choice.neuron] = state.ceilings[choice.neuron] = np.nan
    mark(state.dirty, choice.slot)


@lean
def _relocate(
    wiring: Wiring, edges: Edges, state: WalkState, index: int, slot: int, neuron: int, scratch: int, end: float
) -> None:
    """Find the levels of a neuron whose line is at `scratch`."""
    at, cursor = np.uint64(neuron), state.cursor[0]
    value, slope = state.scratch[np.uint64(scratch)], state.scratch[np.uint64(scratch + LANES)]
    radius, tolerance, first = state.scratch[np.uint64(scratch + 2 * LANES)], edges.tolerances[at], edges.starts[at]
    slack = (abs(value) + abs(slope * cursor.now) + radius + tolerance) * (4 * _SLACK * (slope != 0))
    here, reach, low = value + slope * cursor.now, radius + tolerance + slack, int(state.lows[at])
    below, above = edges.values[np.uint64(first + low)], edges.values[np.uint64(first + low + 1)]
    low += int(here - reach >= above) - int(here - reach < below)  # The usual step, without a branch.
    while here - reach >= edges.values[np.uint64(first + low + 1)]:
        low += 1
    while here - reach < edges.values[np.uint64(first + low)]:
        low -= 1
    high = low
    while here + reach >= edges.values[np.uint64(first + high + 1)]:
        high += 1
    floor = edges.values[np.uint64(first + low)] + tolerance
    ceiling = edges.values[np.uint64(first + high + 1)] - tolerance
    state.floors[at], state.ceilings[at] = floor, ceiling
    if low < high:
        margin = tolerance + 2 * (radius + slack)
        below, above = edges.values[first + high] - margin, edges.values[first + low + 1] + margin
        lasts = abs(slope) * (edges.end - edges.start) <= _BRIEF * tolerance
        if radius or cursor.depth >= _MOST_CHOICES or (wiring.nodes[index].blurs and lasts):
            state.floors[at], state.ceilings[at] = max(floor, below), min(ceiling, above)
        else:
            choice = open_choice(state, index, slot, neuron, low, high, end)
            if slope:
                choice.beyond = min(choice.end, ((ceiling if slope > 0 else floor) - value) / slope)
                choice.end = min(choice.beyond, ((above if slope > 0 else below) - value) / slope)
                choice.after = -1 if high - low > 1 else high if slope > 0 else low
            low = high = low if slope > 0 else high if slope < 0 else min(max(state.lows[at], low), high)
    set_levels(wiring, state, index, slot, neuron, low, high)


@lean
def _time(state: WalkState, node: np.record, moving: int) -> None:
    """Find when each due slot with slopes has its next event. Their lines are the first in `scratch`."""
    zero, never, scratch = splat(0.0, LANES), splat(np.inf, LANES), 0
    for k in range(np.uint64(moving)):
        slot, until = state.due[k], never
        first = node.value + (slot - node.slot) * node.width
        for neuron in range(first, first + node.width, LANES):
            value, slope = load(state.scratch, scratch, LANES), load(state.scratch, scratch + LANES, LANES)
            radius, scratch = load(state.scratch, scratch + 2 * LANES, LANES), scratch + 3 * LANES
            ceilings, floors = load(state.ceilings, neuron, LANES), load(state.floors, neuron, LANES)
            leaves = (select(slope > zero, ceilings - radius, floors + radius) - value) / slope
            until = minimum(select(absolute(slope) > zero, leaves, never), until)
        state.until[np.uint64(slot)] = least(until)


@lean
def update_staircase(
    wiring: Wiring, edges: Edges, state: WalkState, index: int, count: int, moving: int, blurry: bool, end: float
) -> None:
    """The earlier nodes stay as they are until `end`.

    All due slots are summed before any neuron is looked at, since a branch on each would mostly be mispredicted.
    """
    node, blurred = wiring.nodes[np.uint64(index)], state.status[np.uint64(index)].blurred
    now, found, scratch = splat(state.cursor[0].now, LANES), 0, 0
    for k in range(count):
        slot = state.due[np.uint64(k)]
        first = node.value + (slot - node.slot) * node.width
        for at in range(0, node.width, LANES):
            value, slope, radius = add_up(wiring, state, node, slot, at, k < moving, blurry)
            store(state.scratch, scratch, value)
            store(state.scratch, scratch + LANES, slope)
            store(state.scratch, scratch + 2 * LANES, radius)
            if k < moving:
                radius += (absolute(value) + absolute(slope * now) + radius) * splat(_SLACK, LANES)
                value += slope * now
            inside = value - radius >= load(state.floors, first + at, LANES)
            mask = _ALL ^ inside & (load(state.ceilings, first + at, LANES) > value + radius)
            if blurred:
                mask |= load(state.radii, first + at, LANES) > splat(0.0, LANES)
            stray = state.strays[np.uint64(found)]
            stray.mask, stray.slot, stray.neuron, stray.scratch = mask, slot, first + at, scratch
            found += mask != 0
            scratch += 3 * LANES * ((mask != 0) | (k < moving))
    for k in range(np.uint64(found)):
        stray = state.strays[k]
        mask = stray.mask
        while mask:
            lane = lowest_bit(mask)
            _relocate(wiring, edges, state, index, stray.slot, stray.neuron + lane, stray.scratch + lane, end)
            mask &= mask - ONE
    _time(state, node, moving)
