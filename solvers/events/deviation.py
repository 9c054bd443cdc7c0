"""How far the blurred neurons can move a difference of two scores.

Radii add up the sizes of all paths from a neuron to the scores, though most paths cancel. So this goes back from the
scores to the first blurred node with signed gradients. A ramp passes them on by the middle of the gains that it may
have, and the rest is its `noise`. They end at pools and staircases, whose values count with their radii.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.sums import fans, reads
from bnnverify.solvers.events.tables import LANES, RAMP, SAME, SUM, VALUES, WalkState, Wiring
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import absolute, convert, load, lowest_bit, splat, store, total
from bnnverify.solvers.runtime.jit import lean

_ROUNDING = 2.0**-20  # Of the radii, which bound all that is added up here.


@lean
def _push(state: WalkState, neuron: int, gradient: Array) -> None:
    store(state.gradients, neuron, load(state.gradients, neuron, LANES) + gradient)


@lean
def _push_reads(wiring: Wiring, state: WalkState, term: np.record, place: int, at: int, gradient: Array) -> None:
    for index in reads(wiring, term, place):
        read = wiring.reads[index]
        if not read.width:
            _push(state, read.offset + at, gradient * load(wiring.real_weights, read.weights + at, LANES))
        for channel in range(term.channels if read.width else 0):
            weights = load(wiring.real_weights, read.weights + channel * read.width + at, LANES)
            state.gradients[np.uint64(read.offset + channel)] += total(gradient * weights)


@lean
def _through_sums(wiring: Wiring, state: WalkState, node: np.record) -> Array:
    found, oldest = splat(0.0, LANES), state.cursor[0].blurred
    for place in range(node.places):
        for at in range(0, node.width, LANES):
            within, row = place * node.width + at, wiring.constant_starts[np.uint64(node.slot + place)] + at
            gradient = load(state.gradients, node.value + within, LANES)
            store(state.gradients, node.value + within, splat(0.0, LANES))
            if node.kind == RAMP:
                found += absolute(gradient) * load(state.noise, node.value + within, LANES)
                gradient *= load(state.gains, node.value + within, LANES)
            for index in range(np.uint64(node.term), np.uint64(node.term + node.terms)):
                term, row = wiring.terms[index], row + node.width
                share, first = gradient * load(wiring.constants, row, LANES), term.sums + within
                if term.source < oldest:
                    continue
                if term.kind == SAME:
                    _push(state, first, share)
                elif term.kind == VALUES:
                    _push_reads(wiring, state, term, place, at, share)
                else:
                    store(state.whole_gradients, first, share + share)
    return found


@lean
def _pull(wiring: Wiring, state: WalkState, slot: int, lane: int) -> float:
    """What the sums of levels that read a neuron add to its gradient."""
    sums, single = splat(0.0, LANES), 0.0
    for index in fans(wiring, slot):
        fan = wiring.fans[index]
        if fan.offset >= 0 and not fan.width:
            single += wiring.whole_weights[fan.weights + lane] * state.whole_gradients[fan.offset + lane]
        for at in range(0, fan.width if fan.offset >= 0 else 0, LANES):
            weights = convert(load(wiring.whole_weights, fan.weights + lane * fan.width + at, LANES), np.float64)
            sums += weights * load(state.whole_gradients, fan.offset + at, LANES)
    return total(sums) + single


@lean
def _of_radii(wiring: Wiring, state: WalkState, node: np.record) -> float:
    found = 0.0
    for place in range(node.places):
        first = node.value + place * node.width
        for neuron in range(first, first + node.width, LANES):
            blurred = load(state.radii, neuron, LANES) > splat(0.0, LANES)
            while blurred:
                at = neuron + lowest_bit(blurred)
                gradient = state.gradients[at] + _pull(wiring, state, node.slot + place, at - first)
                found, blurred = found + abs(gradient) * state.radii[at], blurred & (blurred - ONE)
            store(state.gradients, neuron, splat(0.0, LANES))
    return found


@lean
def deviation(wiring: Wiring, state: WalkState, one: np.uint64, other: np.uint64) -> float:
    """For the scores at these two values. All gradients are 0 before and after."""
    state.gradients[one], state.gradients[other], found = 1.0, -1.0, 0.0
    for index in range(len(wiring.nodes) - 1, state.cursor[0].blurred - 1, -1):
        node = wiring.nodes[index]
        if node.kind in (SUM, RAMP):
            found += total(_through_sums(wiring, state, node))
        else:
            found += _of_radii(wiring, state, node)
    return found + _ROUNDING * (state.radii[one] + state.radii[other])
