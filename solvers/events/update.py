"""Bring one slot up to date at the current colour, and pass on what has changed."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.tables import (
    FEATURES,
    LANES,
    LEVELS,
    POOL,
    RAMP,
    SAME,
    STAIRCASE,
    Edges,
    WalkState,
    Wiring,
)
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import absolute, convert, least, load, lowest_bit, maximum, minimum, splat, store
from bnnverify.solvers.runtime.jit import lean

_ALL = np.uint64((1 << LANES) - 1)


@lean
def wake(state: WalkState, slot: int) -> None:
    state.dirty[np.uint64(slot >> 6)] |= ONE << np.uint64(slot & 63)


@lean
def _fans(wiring: Wiring, slot: int) -> range:
    return range(np.uint64(wiring.fan_starts[np.uint64(slot)]), np.uint64(wiring.fan_starts[np.uint64(slot + 1)]))


@lean
def _wake_readers(wiring: Wiring, state: WalkState, slot: int) -> None:
    for index in _fans(wiring, slot):
        wake(state, wiring.fans[index].other)


@lean
def publish(wiring: Wiring, state: WalkState, slot: int, lane: int, neuron: int, value: float) -> None:
    """Give a neuron with levels a value, and add the change to the sums that read it."""
    change = np.int32(value - state.values[neuron])
    state.values[neuron] = value
    for index in _fans(wiring, slot):
        fan = wiring.fans[index]
        wake(state, fan.other)
        if fan.offset >= 0 and not fan.width:
            state.whole_sums[fan.offset + lane] += change * wiring.whole_weights[fan.weights + lane]
        elif fan.offset >= 0:
            for at in range(0, fan.width, LANES):
                weights = convert(load(wiring.whole_weights, fan.weights + lane * fan.width + at, LANES), np.int32)
                sums = load(state.whole_sums, fan.offset + at, LANES)
                store(state.whole_sums, fan.offset + at, sums + weights * splat(change, LANES))


@lean
def set_level(wiring: Wiring, state: WalkState, slot: int, lane: int, neuron: int, level: int) -> None:
    state.pieces[neuron] = level
    value = wiring.results[2 * (wiring.rows[neuron] + level)]
    if value != state.values[neuron]:
        publish(wiring, state, slot, lane, neuron, value)


@lean
def _real_sums(wiring: Wiring, state: WalkState, term: np.record, place: int, at: int) -> tuple[Array, Array, bool]:
    """One vector of a term's sums of real values, their slopes, and whether there are any."""
    sums = slopes = splat(0.0, LANES)
    sloped = False
    for index in range(wiring.read_starts[term.reads + place], wiring.read_starts[term.reads + place + 1]):
        read = wiring.reads[np.uint64(index)]
        moves = state.sloped[np.uint64(read.other)]
        sloped |= moves
        if not read.width:
            weights = load(wiring.real_weights, read.weights + at, LANES)
            sums += weights * load(state.values, read.offset + at, LANES)
            if moves:
                slopes += weights * load(state.slopes, read.offset + at, LANES)
            continue
        for channel in range(term.channels):
            weights = load(wiring.real_weights, read.weights + channel * read.width + at, LANES)
            sums += weights * splat(state.values[np.uint64(read.offset + channel)], LANES)
            if moves:
                slopes += weights * splat(state.slopes[np.uint64(read.offset + channel)], LANES)
    return sums, slopes, sloped


@lean
def _total(wiring: Wiring, state: WalkState, node: np.record, place: int, at: int) -> tuple[Array, Array, bool]:
    """One vector of a node's terms added up."""
    within, zero = place * node.width + at, splat(0.0, LANES)
    total, slope, sloped = load(wiring.shifts, node.value + within, LANES), zero, False
    for index in range(node.term, node.term + node.terms):
        term = wiring.terms[np.uint64(index)]
        factors = load(wiring.factors, term.factors + place * term.stride + at, LANES)
        if term.kind == LEVELS:
            total += factors * convert(load(state.whole_sums, term.sums + within, LANES), np.float64)
            continue
        if term.kind == SAME:
            sums, slopes = load(state.values, term.sums + within, LANES), load(state.slopes, term.sums + within, LANES)
            moves = state.sloped[np.uint64(term.reads + place)]
        elif term.kind == FEATURES:
            sums = load(state.feature_sums, term.sums + within, LANES)
            slopes = load(state.feature_slopes, term.sums + within, LANES)
            moves = (slopes > zero) | (zero > slopes) != 0
        else:
            sums, slopes, moves = _real_sums(wiring, state, term, place, at)
        total += factors * sums
        slope += factors * slopes
        sloped |= moves
    return total, slope, sloped


@lean
def _passed(edge: float, value: float, slope: float, now: float) -> bool:
    """A line is judged by the colour at which it meets the edge, so that it has passed when the walk gets there."""
    return value >= edge if slope == 0 else ((edge - value) / slope <= now) == (slope > 0)


@lean
def _count(edges: Edges, first: int, top: int, guess: int, shift: float, value: float, slope: float, now: float) -> int:
    """How many of a neuron's edges, each moved by `shift`, its line has passed."""
    while guess < top and _passed(edges.values[np.uint64(first + guess)] + shift, value, slope, now):
        guess += 1
    while guess and not _passed(edges.values[np.uint64(first + guess - 1)] + shift, value, slope, now):
        guess -= 1
    return guess


@lean
def horizon(choice: np.record) -> float:
    """The colour up to which a choice's present level holds."""
    return choice.beyond if choice.after >= 0 and not choice.left else choice.end


@lean
def _relocate(
    wiring: Wiring, edges: Edges, state: WalkState, index: int, slot: int, lane: int, neuron: int, end: float
) -> None:
    """Find the piece of a neuron whose line is in `scratch`. If that is in doubt, open a choice that ends by `end`."""
    node, cursor = wiring.nodes[index], state.cursor[0]
    value, slope = state.scratch[lane & (LANES - 1)], state.scratch[LANES + (lane & (LANES - 1))]
    first, tolerance, piece = edges.rows[neuron], edges.tolerances[neuron], state.pieces[neuron]
    low = _count(edges, first, node.top, piece, tolerance, value, slope, cursor.now)
    high = _count(edges, first, node.top, low, -tolerance, value, slope, cursor.now) if tolerance else low
    floor = edges.values[first + low - 1] + tolerance if low else -np.inf
    ceiling = edges.values[first + high] - tolerance if high < node.top else np.inf
    if low < high:
        choice = state.choices[min(cursor.depth, len(state.choices) - 1)]
        if 0 < cursor.depth < len(state.choices):
            end = min(end, horizon(state.choices[cursor.depth - 1]))
        choice.end, choice.beyond, choice.after = end, end, -1
        if slope:
            near = edges.values[first + low] + tolerance if slope > 0 else edges.values[first + high - 1] - tolerance
            choice.beyond = min(end, ((ceiling if slope > 0 else floor) - value) / slope)
            choice.end = min(choice.beyond, (near - value) / slope)
            choice.after = -1 if high - low > 1 else high if slope > 0 else low
            piece = low if slope > 0 else high
        floor, ceiling = -np.inf, np.inf
        choice.slot, choice.lane, choice.neuron = slot, lane, neuron
        choice.low, choice.high, choice.left = low, high, high - low
        choice.start, choice.lead = cursor.now, np.inf
        cursor.depth += 1
        if cursor.depth >= len(state.choices):  # The walk gives up, so this neuron is not held.
            floor = ceiling = np.nan
    state.floors[neuron], state.ceilings[neuron] = floor, ceiling
    piece = min(max(piece, low), high)
    if node.kind == STAIRCASE:
        set_level(wiring, state, slot, lane, neuron, piece)
    else:
        state.pieces[neuron] = piece
        row = 2 * (wiring.rows[neuron] + piece)
        state.gains[neuron], state.intercepts[neuron] = wiring.results[row], wiring.results[row + 1]


@lean
def _inside(state: WalkState, neuron: int, total: Array) -> np.uint64:
    """Which level lines are on their pieces."""
    return (total >= load(state.floors, neuron, LANES)) & (load(state.ceilings, neuron, LANES) > total)


@lean
def _staying(state: WalkState, neuron: int, total: Array, slope: Array, now: float) -> tuple[np.uint64, Array, Array]:
    """Which lines are on their pieces, and the colours at which they enter and leave those."""
    below, above = (
        (load(state.floors, neuron, LANES) - total) / slope,
        (load(state.ceilings, neuron, LANES) - total) / slope,
    )
    here = splat(now, LANES)
    inside = ((here >= below) & (above > here)) | ((here >= above) & (below > here))
    return inside, minimum(above, below), maximum(below, above)


@lean
def _pool(wiring: Wiring, state: WalkState, node: np.record, slot: int) -> tuple[bool, float, float]:
    """A window of lines keeps its winner until a steeper one overtakes it, and back until a flatter one does."""
    term, place, now = wiring.terms[node.term], slot - node.slot, state.cursor[0].now
    reads = range(wiring.read_starts[term.reads + place], wiring.read_starts[term.reads + place + 1])
    first, sloped, since, until = node.value + place * node.width, False, -np.inf, np.inf
    for index in reads:
        sloped |= state.sloped[wiring.reads[index].other]
    for at in range(0, node.width, LANES):
        direction, best = load(wiring.shifts, first + at, LANES), splat(-np.inf, LANES)
        for index in reads:
            best = maximum(best, direction * load(state.values, wiring.reads[index].offset + at, LANES))
        best, before = best * direction, load(state.values, first + at, LANES)
        if term.kind != LEVELS:
            store(state.values, first + at, best)
            store(state.slopes, first + at, splat(0.0, LANES))
            continue
        store(state.scratch, 0, best)
        changed = (best > before) | (before > best)
        while changed:
            lane = lowest_bit(changed)
            publish(wiring, state, slot, at + lane, first + at + lane, state.scratch[lane])
            changed &= changed - ONE
    for lane in range(node.width if sloped else 0):
        sign, value, slope, leading = wiring.shifts[first + lane], -np.inf, 0.0, False
        while not leading:  # The first round finds the leader. Rounding may call for more, each on a steeper line.
            leading, fresh, begins, ends = True, value == -np.inf, -np.inf, np.inf
            for index in reads:
                neuron = wiring.reads[index].offset + lane
                other, steep = sign * state.values[neuron], sign * state.slopes[neuron]
                meeting = (value - other) / (steep - slope)
                if other + steep * now > value + slope * now if fresh else steep > slope and meeting <= now:
                    value, slope, leading = other, steep, False
                elif steep > slope:
                    ends = min(ends, meeting)
                elif steep < slope:
                    begins = max(begins, min(meeting, now))
        state.values[first + lane], state.slopes[first + lane] = sign * value, sign * slope
        since, until = max(since, begins), min(until, ends)
    return sloped, since, until


@lean
def update(wiring: Wiring, edges: Edges, state: WalkState, index: int, slot: int, end: float) -> bool:
    """The earlier nodes stay as they are until `end`. Returns whether the slot's timing may have changed."""
    node = wiring.nodes[np.uint64(index)]
    place, now = slot - node.slot, state.cursor[0].now
    sloped, exceeds, since, until = False, False, -np.inf, np.inf
    was_sloped, quiet = state.sloped[np.uint64(slot)], True
    if node.kind == POOL:
        sloped, since, until = _pool(wiring, state, node, slot)
    for at in range(0, node.width if node.kind != POOL else 0, LANES):
        neuron = node.value + place * node.width + at
        total, slope, moves = _total(wiring, state, node, place, at)
        sloped |= moves
        if node.top:
            if moves:
                inside, enters, leaves = _staying(state, neuron, total, slope, now)
            else:
                inside = _inside(state, neuron, total)
                enters = leaves = slope
            strays = inside ^ _ALL
            if strays:
                store(state.scratch, 0, total)
                store(state.scratch, LANES, slope)
                while strays:
                    lane = lowest_bit(strays)
                    _relocate(wiring, edges, state, index, slot, at + lane, neuron + lane, end)
                    strays &= strays - ONE
                if moves:
                    _, enters, leaves = _staying(state, neuron, total, slope, now)
            if moves:  # A level line on an edge enters at NaN, which `minimum` drops.
                since = max(since, -least(minimum(splat(0.0, LANES) - enters, splat(np.inf, LANES))))
                until = min(until, least(leaves))
        if node.kind == RAMP:
            gains = load(state.gains, neuron, LANES)
            total, slope = gains * total + load(state.intercepts, neuron, LANES), gains * slope
        if node.kind != STAIRCASE:
            store(state.values, neuron, total)
            if moves or was_sloped:
                store(state.slopes, neuron, slope)
            if node.watcher >= 0:
                quiet &= _inside(state, node.watched + place * node.width + at, total) == _ALL
            if len(edges.caps):
                ends = (
                    absolute(total + slope * splat(edges.start, LANES)),
                    absolute(total + slope * splat(edges.end, LANES)),
                )
                exceeds |= (maximum(ends[0], ends[1]) > load(edges.caps, neuron, LANES)) != 0
    if exceeds != state.exceeds[np.uint64(slot)]:
        state.exceeds[np.uint64(slot)] = exceeds
        state.cursor[0].exceeded += 1 if exceeds else -1
    if node.kind != STAIRCASE and not (node.kind == POOL and wiring.terms[node.term].kind == LEVELS):
        state.sloped[np.uint64(slot)] = sloped
        _wake_readers(wiring, state, slot)
        if node.watcher >= 0 and (sloped or was_sloped or not quiet):
            wake(state, node.watcher + place)
    if not (state.listed[np.uint64(slot)] or (sloped and (node.top or node.kind == POOL))):
        return False
    if not state.listed[np.uint64(slot)]:
        state.listed[np.uint64(slot)], state.timed[node.slot + state.counts[index]] = True, slot
        state.counts[index] += 1
    state.since[slot], state.until[slot] = since, until
    return True
