"""A node's terms: adding them up, and passing a change of level on to the sums that read it."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.tables import FEATURES, LANES, LEVELS, SAME, WalkState, Wiring
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import absolute, convert, load, maximum, splat, store
from bnnverify.solvers.runtime.jit import lean


@lean
def mark(slots: Array, slot: int) -> None:
    slots[np.uint64(slot >> 6)] |= ONE << np.uint64(slot & 63)


@lean
def fans(wiring: Wiring, slot: int) -> range:
    return range(np.uint64(wiring.fan_starts[np.uint64(slot)]), np.uint64(wiring.fan_starts[np.uint64(slot + 1)]))


@lean
def reads(wiring: Wiring, term: np.record, place: int) -> range:
    at = np.uint64(term.reads + place)
    return range(np.uint64(wiring.read_starts[at]), np.uint64(wiring.read_starts[at + ONE]))


@lean
def _spread(wiring: Wiring, sums: Array, dirty: Array, slot: int, lane: int, change: float, sizes: bool) -> None:
    """Add a change times each reader's weight, or times the weight's size."""
    halves = np.int32(2 * change)
    for index in fans(wiring, slot):
        fan = wiring.fans[index]
        offset, width, first = fan.offset, fan.width, fan.weights
        mark(dirty, fan.other)
        if offset >= 0 and not width:
            weight = wiring.whole_weights[np.uint64(first + lane)]
            sums[np.uint64(offset + lane)] += halves * (abs(weight) if sizes else weight)
        elif offset >= 0:
            for at in range(0, width, LANES):
                weights = convert(load(wiring.whole_weights, first + lane * width + at, LANES), np.int32)
                if sizes:
                    weights = maximum(weights, splat(np.int32(0), LANES) - weights)
                store(sums, offset + at, load(sums, offset + at, LANES) + weights * splat(halves, LANES))


@lean
def publish(wiring: Wiring, state: WalkState, slot: int, lane: int, neuron: int, value: float, radius: float) -> None:
    """Give a neuron with levels the middle and the radius of its values."""
    at = np.uint64(neuron)
    moved, widened = value - state.values[at], radius - state.radii[at]
    state.values[at], state.radii[at] = value, radius
    if moved:
        _spread(wiring, state.whole_sums, state.dirty, slot, lane, moved, False)
    if widened:
        _spread(wiring, state.whole_radii, state.dirty, slot, lane, widened, True)


@lean
def _real_sums(
    wiring: Wiring, state: WalkState, term: np.record, place: int, at: int, sloped: bool, blurry: bool
) -> tuple[Array, Array, Array]:
    """One vector of a term's weights times real values, with their slopes and radii."""
    value = slope = radius = splat(0.0, LANES)
    for index in reads(wiring, term, place):
        read = wiring.reads[index]
        if not read.width:
            weights = load(wiring.real_weights, read.weights + at, LANES)
            value += weights * load(state.values, read.offset + at, LANES)
            if sloped:
                slope += weights * load(state.slopes, read.offset + at, LANES)
            if blurry:
                radius += absolute(weights) * load(state.radii, read.offset + at, LANES)
        for channel in range(term.channels if read.width else 0):
            weights = load(wiring.real_weights, read.weights + channel * read.width + at, LANES)
            value += weights * splat(state.values[np.uint64(read.offset + channel)], LANES)
            if sloped:
                slope += weights * splat(state.slopes[np.uint64(read.offset + channel)], LANES)
            if blurry:
                radius += absolute(weights) * splat(state.radii[np.uint64(read.offset + channel)], LANES)
    return value, slope, radius


@lean
def add_up(
    wiring: Wiring, state: WalkState, node: np.record, slot: int, at: int, sloped: bool, blurry: bool
) -> tuple[Array, Array, Array]:
    """One vector of a slot's sums, their slopes and their radii. The last two are 0 unless they are asked for."""
    place, row = slot - node.slot, wiring.constant_starts[np.uint64(slot)] + at
    within, zero = place * node.width + at, splat(0.0, LANES)
    value, slope, radius = load(wiring.constants, row, LANES), zero, zero
    for index in range(np.uint64(node.term), np.uint64(node.term + node.terms)):
        term, row = wiring.terms[index], row + node.width
        factors, first = load(wiring.constants, row, LANES), term.sums + within
        if term.kind == SAME:
            value += factors * load(state.values, first, LANES)
            if sloped:
                slope += factors * load(state.slopes, first, LANES)
            if blurry:
                radius += absolute(factors) * load(state.radii, first, LANES)
        elif term.kind == LEVELS:
            value += factors * convert(load(state.whole_sums, first, LANES), np.float64)
            if blurry:
                radius += absolute(factors) * convert(load(state.whole_radii, first, LANES), np.float64)
        elif term.kind == FEATURES:
            value += factors * load(state.feature_sums, first, LANES)
            slope += factors * load(state.feature_slopes, first, LANES)
        else:
            sums, slopes, radii = _real_sums(wiring, state, term, place, at, sloped, blurry)
            value, slope, radius = value + factors * sums, slope + factors * slopes, radius + absolute(factors) * radii
    return value, slope, radius
