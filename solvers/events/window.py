"""Put the window on the features' sums, and find the slots that its colour reaches along real values."""

import numpy as np

from bnnverify.solvers.events.sums import fans, mark
from bnnverify.solvers.events.tables import LANES, WalkState, WindowColors, Wiring
from bnnverify.solvers.events.update import inherit, list_slots
from bnnverify.solvers.kernel.bits import NONE
from bnnverify.solvers.kernel.simd import load, splat, store
from bnnverify.solvers.runtime.jit import lean


@lean
def _uncover(wiring: Wiring, window: WindowColors, state: WalkState, corner: int) -> None:
    """Give the sums that a window reaches their values on the image."""
    row, column = divmod(corner, window.grid.shape[1])
    before = -1
    for pixel in range(window.height * window.width):
        for at in window.grid[row + pixel // window.width, column + pixel % window.width]:
            slot = wiring.input_slot[at]
            if slot == before:
                continue
            before = slot
            for index in fans(wiring, slot):
                fan = wiring.fans[index]
                mark(state.dirty, fan.other)
                for k in range(fan.offset, fan.offset + (fan.width or wiring.input_width), LANES):
                    store(state.feature_sums, k, load(window.image_sums, k, LANES))
                    store(state.feature_slopes, k, splat(0.0, LANES))


@lean
def _clear_slopes(wiring: Wiring, state: WalkState) -> None:
    for index in range(len(wiring.nodes)):
        node, status = wiring.nodes[index], state.status[index]
        for k in range(node.slot, node.slot + status.sloped):
            slot = state.timed[k]
            mark(state.dirty, slot)
            first = node.value + (slot - node.slot) * node.width
            for neuron in range(first, first + node.width, LANES):
                store(state.slopes, neuron, splat(0.0, LANES))
    for word in range(len(state.sloped)):
        state.sloped[word] = 0


@lean
def _spread_slopes(wiring: Wiring, state: WalkState) -> None:
    for index in range(len(wiring.nodes)):
        node, status = wiring.nodes[index], state.status[index]
        inherit(wiring, node, state.sloped)
        status.sloped = list_slots(node, state.sloped, state.sloped, NONE, state.timed, node.slot) - node.slot
        status.since, status.until = -np.inf, np.inf
        for k in range(node.slot, node.slot + status.sloped):
            slot = state.timed[k]
            mark(state.dirty, slot)
            state.since[slot], state.until[slot] = -np.inf, np.inf
            for fan in fans(wiring, slot):
                if node.real:
                    mark(state.sloped, wiring.fans[fan].other)


@lean
def cover(wiring: Wiring, window: WindowColors, state: WalkState, corner: int, cell: int) -> None:
    """Move the window to a corner, or behind a quantiser give it the colour of another cell."""
    cursor = state.cursor[0]
    _uncover(wiring, window, state, cursor.window)
    _clear_slopes(wiring, state)
    cursor.window = corner
    row, column = divmod(corner, window.grid.shape[1])
    for pixel in range(window.height * window.width):
        for at in window.grid[row + pixel // window.width, column + pixel % window.width]:
            slot, lane = wiring.input_slot[at], wiring.input_lane[at]
            change, slope = window.levels[cell, window.kind[at]] - window.image[at], window.slopes[at]
            for index in fans(wiring, slot):
                fan = wiring.fans[index]
                mark(state.dirty, fan.other)
                if slope:
                    mark(state.sloped, fan.other)
                if not fan.width:
                    state.feature_sums[fan.offset + lane] += change * wiring.real_weights[fan.weights + lane]
                    state.feature_slopes[fan.offset + lane] += slope * wiring.real_weights[fan.weights + lane]
                for k in range(0, fan.width, LANES):
                    weights, to = load(wiring.real_weights, fan.weights + lane * fan.width + k, LANES), fan.offset + k
                    store(state.feature_sums, to, load(state.feature_sums, to, LANES) + weights * splat(change, LANES))
                    if slope:
                        slopes = load(state.feature_slopes, to, LANES)
                        store(state.feature_slopes, to, slopes + weights * splat(slope, LANES))
    _spread_slopes(wiring, state)
