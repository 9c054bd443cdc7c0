"""Bring the nodes up to date at the current colour, each on the slots that a change has reached."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.staircases import update_staircase
from bnnverify.solvers.events.sums import add_up, fans, mark, publish, reads
from bnnverify.solvers.events.tables import LANES, POOL, RAMP, SAME, STAIRCASE, Edges, WalkState, Wiring
from bnnverify.solvers.kernel.bits import NONE, ONE
from bnnverify.solvers.kernel.simd import absolute, least, load, lowest_bit, maximum, minimum, select, splat, store
from bnnverify.solvers.runtime.jit import lean

_STRETCHES = 24  # Of the axis. All slots end theirs at the same colours, which makes few events.


@lean
def _ramp(
    wiring: Wiring, node: np.record, row: int, value: Array, slope: Array, now: float, sloped: bool
) -> tuple[Array, Array, Array]:
    """The gains and intercepts of the pieces that some lines are on, and the colours at which they leave those.

    A line is judged by the colour at which it meets a kink, so that it has passed when the walk gets there.
    """
    gain, intercept = load(wiring.constants, row, LANES), load(wiring.constants, row + node.width, LANES)
    until = splat(np.inf, LANES)
    for _ in range(node.top):
        row += 3 * node.width
        kink = load(wiring.constants, row - node.width, LANES)
        above = value >= kink
        if sloped:
            meeting = (kink - value) / slope
            ahead = meeting > splat(now, LANES)
            above, until = ahead ^ (slope >= splat(0.0, LANES)), select(ahead, minimum(meeting, until), until)
        gain = select(above, load(wiring.constants, row, LANES), gain)
        intercept = select(above, load(wiring.constants, row + node.width, LANES), intercept)
    return gain, intercept, until


@lean
def _gains(wiring: Wiring, node: np.record, row: int, low: Array, high: Array) -> tuple[Array, Array]:
    """The middle and the radius of a ramp's gains between two values."""
    smallest = largest = load(wiring.constants, row, LANES)
    for _ in range(node.top):
        row += 3 * node.width
        kink, gain = load(wiring.constants, row - node.width, LANES), load(wiring.constants, row, LANES)
        smallest = select(low > kink, gain, select(high >= kink, minimum(gain, smallest), smallest))
        largest = select(low > kink, gain, select(high >= kink, maximum(gain, largest), largest))
    radius = (largest - smallest) * splat(0.5, LANES)
    return smallest + radius, radius


@lean
def _stretch_end(edges: Edges, now: float) -> float:
    """A line that is followed far past its own events would break caps that the values keep."""
    length = max((edges.end - edges.start) / _STRETCHES, abs(now) * 2.0**-40, 2.0**-900)
    return edges.start + np.floor((now - edges.start) / length + 1.5) * length


@lean
def _update_real(
    wiring: Wiring, edges: Edges, state: WalkState, node: np.record, count: int, moving: int, blurry: bool
) -> None:
    """What is found of a line holds from now on, for a stretch. If the walk leaves that, the slot is due again."""
    now, exceeds = state.cursor[0].now, NONE
    ahead = _stretch_end(edges, now) if len(edges.caps) else np.inf
    end = splat(min(ahead, edges.end), LANES)
    for k in range(count):
        slot, until = state.due[np.uint64(k)], splat(ahead, LANES)
        first = node.value + (slot - node.slot) * node.width
        for at in range(0, node.width, LANES):
            value, slope, radius = add_up(wiring, state, node, slot, at, k < moving, blurry)
            leaves = end
            if node.kind == RAMP:
                row = wiring.constant_starts[np.uint64(slot)] + (1 + node.terms) * node.width + at
                if blurry:
                    ends = value + slope * splat(now, LANES), value + slope * end
                    low, high = minimum(ends[0], ends[1]) - radius, maximum(ends[0], ends[1]) + radius
                    gain, doubt = _gains(wiring, node, row, low, high)
                    store(state.gains, first + at, gain)
                    store(state.noise, first + at, radius * doubt)
                    radius *= absolute(gain) + doubt
                gain, intercept, leaves = _ramp(wiring, node, row, value, slope, now, k < moving)
                value, slope, until = gain * value + intercept, gain * slope, minimum(leaves, until)
            store(state.values, first + at, value)
            if k < moving:
                store(state.slopes, first + at, slope)
            if blurry:
                store(state.radii, first + at, radius)
            if len(edges.caps):
                ends = value + slope * splat(now, LANES), value + slope * minimum(leaves, end)
                size = maximum(absolute(ends[0]), absolute(ends[1])) + radius
                exceeds |= size > load(edges.caps, node.channel + at, LANES)
        if k < moving:
            state.until[np.uint64(slot)] = least(until) if node.kind == RAMP else ahead
    state.cursor[0].exceeded |= exceeds != 0


@lean
def _pool_lines(wiring: Wiring, state: WalkState, node: np.record, slot: int) -> None:
    """A window of lines keeps its winner until a steeper one overtakes it."""
    window, now, until = reads(wiring, wiring.terms[node.term], slot - node.slot), state.cursor[0].now, np.inf
    for lane in range(node.width):
        sign, value, slope, radius = wiring.constants[wiring.constant_starts[slot] + lane], -np.inf, 0.0, 0.0
        leading = False
        while not leading:  # The first round finds the leader. Rounding may call for more, each on a steeper line.
            leading, fresh, ends = True, value == -np.inf, np.inf
            for index in window:
                neuron = wiring.reads[index].offset + lane
                other, steep = sign * state.values[neuron], sign * state.slopes[neuron]
                meeting, radius = (value - other) / (steep - slope), max(radius, state.radii[neuron])
                if other + steep * now > value + slope * now if fresh else steep > slope and meeting <= now:
                    value, slope, leading = other, steep, False
                elif steep > slope:
                    ends = min(ends, meeting)
        neuron, until = node.value + (slot - node.slot) * node.width + lane, min(until, ends)
        state.values[neuron], state.slopes[neuron], state.radii[neuron] = sign * value, sign * slope, radius
    state.until[slot] = until


@lean
def _pool(wiring: Wiring, state: WalkState, node: np.record, slot: int) -> None:
    first = node.value + (slot - node.slot) * node.width
    for at in range(0, node.width, LANES):
        direction = load(wiring.constants, wiring.constant_starts[np.uint64(slot)] + at, LANES)
        low = high = splat(-np.inf, LANES)
        for index in reads(wiring, wiring.terms[np.uint64(node.term)], slot - node.slot):
            source = wiring.reads[index].offset + at
            value, radius = direction * load(state.values, source, LANES), load(state.radii, source, LANES)
            low, high = maximum(low, value - radius), maximum(high, value + radius)
        radius = (high - low) * splat(0.5, LANES)
        value = (low + radius) * direction
        if node.real:
            store(state.values, first + at, value)
            store(state.radii, first + at, radius)
            continue
        store(state.scratch, 0, value)
        store(state.scratch, LANES, radius)
        changed = absolute(value - load(state.values, first + at, LANES)) > splat(0.0, LANES)
        changed |= absolute(radius - load(state.radii, first + at, LANES)) > splat(0.0, LANES)
        while changed:
            lane = lowest_bit(changed)
            publish(wiring, state, slot, at + lane, first + at + lane, state.scratch[lane], state.scratch[LANES + lane])
            changed &= changed - ONE


@lean
def words(node: np.record) -> range:
    return range(np.uint64(node.slot >> 6), np.uint64((node.slot + node.places + 63) >> 6))


@lean
def inherit(wiring: Wiring, node: np.record, slots: Array) -> None:
    """Mark a node's slots as those of the nodes that it reads place by place."""
    for index in range(np.uint64(node.term), np.uint64(node.term + node.terms)):
        term = wiring.terms[index]
        if term.kind == SAME:
            back = np.uint64((node.slot - term.reads) >> 6)
            for word in words(node):
                slots[word] |= slots[word - back]


@lean
def list_slots(node: np.record, slots: Array, others: Array, flip: np.uint64, found: Array, count: int) -> int:
    """Append those of a node's slots that are also in `others`, or that are not if all bits of `flip` are set."""
    for word in words(node):
        bits = slots[word] & (others[word] ^ flip)
        while bits:
            found[np.uint64(count)], count = np.int64(word) * 64 + lowest_bit(bits), count + 1
            bits &= bits - ONE
    return count


@lean
def _update(wiring: Wiring, edges: Edges, state: WalkState, index: int, blurry: bool, end: float) -> int:
    """Bring one node up to date, and return how many slots that took."""
    node, status, now = wiring.nodes[np.uint64(index)], state.status[np.uint64(index)], state.cursor[0].now
    timed = range(np.uint64(node.slot), np.uint64(node.slot + status.sloped))
    if not status.since <= now < status.until:
        for k in timed:
            slot = np.uint64(state.timed[k])
            stale = (now < state.since[slot]) | (now >= state.until[slot])
            state.dirty[slot >> np.uint64(6)] |= np.uint64(stale) << (slot & np.uint64(63))
    inherit(wiring, node, state.dirty)
    moving = list_slots(node, state.dirty, state.sloped, NONE, state.due, 0)
    count = list_slots(node, state.dirty, state.sloped, ~NONE, state.due, moving)
    if not count:
        return 0
    if node.kind == STAIRCASE:
        update_staircase(wiring, edges, state, index, count, moving, blurry, end)
    elif node.kind != POOL:
        _update_real(wiring, edges, state, node, count, moving, blurry)
    for k in range(count if node.kind == POOL else 0):
        if k < moving and node.real:
            _pool_lines(wiring, state, node, state.due[k])
        else:
            _pool(wiring, state, node, state.due[k])
    if node.real and wiring.fan_starts[np.uint64(node.slot)] < wiring.fan_starts[np.uint64(node.slot + node.places)]:
        for k in range(np.uint64(count)):
            for fan in fans(wiring, state.due[k]):
                mark(state.dirty, wiring.fans[fan].other)
    if moving:
        for k in range(np.uint64(moving)):
            state.since[np.uint64(state.due[k])] = now
        until = np.inf
        for k in timed:
            until = min(until, state.until[np.uint64(state.timed[k])])
        status.since, status.until = now, until
    return count


@lean
def settle(wiring: Wiring, edges: Edges, state: WalkState, until: float) -> tuple[float, int]:
    """Bring all nodes to the current colour. Returns the next colour at which one changes, and the work done.

    Only the nodes behind a blurred neuron have radii, which must be cleared once more after it has gone.
    """
    cursor, work, blurred = state.cursor[0], len(wiring.nodes), len(wiring.nodes)
    for index in range(len(wiring.nodes)):
        count = _update(wiring, edges, state, index, index > min(blurred, cursor.blurred), until)
        status, work = state.status[np.uint64(index)], work + count * wiring.nodes[np.uint64(index)].width
        until, blurred = min(until, status.until), min(blurred, index if status.blurred else blurred)
    for word in range(np.uint64(len(state.dirty))):
        state.dirty[word] = 0
    cursor.blurred = blurred
    return until, work
