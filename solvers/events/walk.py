"""The walk along the colours of each position.

A neuron within its tolerance of an edge is in doubt, as every neuron is for a moment when its line crosses one. The
walk then holds it at each level that it may have, and goes through the later nodes over those colours once for each.
So the *cases* that it visits cover exact arithmetic and every float32 run, whatever the order of close events.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.tables import LANES, UNKNOWN, Edges, WalkState, WindowColors, Wiring
from bnnverify.solvers.events.update import horizon, set_level, update, wake
from bnnverify.solvers.kernel.bits import ONE
from bnnverify.solvers.kernel.simd import load, lowest_bit, splat, store
from bnnverify.solvers.runtime.jit import kernel, lean
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE

CAPPED = -128  # The verdict of a position that is unsure, and on which a value exceeded its cap.

_MOST_CASES = 1 << 14  # While one choice is open.


@lean
def _uncover(wiring: Wiring, window: WindowColors, state: WalkState, corner: int) -> None:
    """Give the sums that a window reaches their values on the image."""
    row, column = divmod(corner, window.grid.shape[1])
    before = -1
    for pixel in range(window.height * window.width):
        for at in window.grid[row + pixel // window.width, column + pixel % window.width]:
            slot = wiring.input_slot[at]
            for index in range(wiring.fan_starts[slot], wiring.fan_starts[slot + 1] if slot != before else 0):
                fan = wiring.fans[index]
                wake(state, fan.other)
                for k in range(fan.offset, fan.offset + (fan.width or wiring.input_width), LANES):
                    store(state.feature_sums, k, load(window.image_sums, k, LANES))
                    store(state.feature_slopes, k, splat(0.0, LANES))
            before = slot


@lean
def _cover(wiring: Wiring, window: WindowColors, state: WalkState, corner: int, cell: int) -> None:
    """Move the window to a corner, or behind a quantiser give it the colour of another cell."""
    cursor = state.cursor[0]
    _uncover(wiring, window, state, cursor.window)
    cursor.window = corner
    row, column = divmod(corner, window.grid.shape[1])
    for pixel in range(window.height * window.width):
        for at in window.grid[row + pixel // window.width, column + pixel % window.width]:
            slot, lane = wiring.input_slot[at], wiring.input_lane[at]
            change, slope = window.levels[cell, window.kind[at]] - window.image[at], window.slopes[at]
            for index in range(wiring.fan_starts[slot], wiring.fan_starts[slot + 1]):
                fan = wiring.fans[index]
                wake(state, fan.other)
                if not fan.width:
                    state.feature_sums[fan.offset + lane] += change * wiring.real_weights[fan.weights + lane]
                    state.feature_slopes[fan.offset + lane] += slope * wiring.real_weights[fan.weights + lane]
                for k in range(0, fan.width, LANES):
                    weights, to = load(wiring.real_weights, fan.weights + lane * fan.width + k, LANES), fan.offset + k
                    store(state.feature_sums, to, load(state.feature_sums, to, LANES) + weights * splat(change, LANES))
                    if slope:
                        store(
                            state.feature_slopes,
                            to,
                            load(state.feature_slopes, to, LANES) + weights * splat(slope, LANES),
                        )


@lean
def _retime(state: WalkState, index: int, first: int) -> None:
    """Find a node's span again, and strike from its list the slots that no colour changes."""
    since, until, kept = -np.inf, np.inf, 0
    for k in range(np.uint64(first), np.uint64(first + state.counts[index])):
        slot = np.uint64(state.timed[k])
        since, until = max(since, state.since[slot]), min(until, state.until[slot])
        state.timed[np.uint64(first + kept)] = slot
        state.listed[slot] = listed = state.since[slot] > -np.inf or state.until[slot] < np.inf
        kept += listed
    state.counts[index], state.spans[index, 0], state.spans[index, 1] = kept, since, until


@lean
def _settle(wiring: Wiring, edges: Edges, state: WalkState, until: float) -> tuple[float, int]:
    """Bring all nodes to the current colour. Returns the next colour at which one changes, and the work done."""
    now, work = state.cursor[0].now, len(wiring.nodes)
    for index in range(len(wiring.nodes)):
        node, retime = wiring.nodes[index], False
        if not state.spans[index, 0] <= now < state.spans[index, 1]:
            for k in range(np.uint64(node.slot), np.uint64(node.slot + state.counts[index])):
                slot = np.uint64(state.timed[k])
                if not state.since[slot] <= now < state.until[slot]:
                    wake(state, state.timed[k])
        for word in range(np.uint64(node.slot >> 6), np.uint64((node.slot + node.places + 63) >> 6)):
            dirty, state.dirty[word] = state.dirty[word], 0
            while dirty:
                retime |= update(wiring, edges, state, index, np.int64(word) * 64 + lowest_bit(dirty), until)
                dirty &= dirty - ONE
                work += node.width
        if retime:
            _retime(state, index, node.slot)
        until = min(until, state.spans[index, 1])
    return until, work


@lean
def _lead(edges: Edges, state: WalkState, first: int, winner: int, loser: int, start: float, end: float) -> float:
    """By how much one class beats another in every run on these colours. It need not do so unless this is positive."""
    lead = np.inf
    for color in (start, end):
        high = state.values[first + winner] + state.slopes[first + winner] * color
        low = state.values[first + loser] + state.slopes[first + loser] * color
        lead = min(lead, high - low - edges.margins[winner] - edges.margins[loser], edges.saturation - max(low, -high))
    return lead


@lean
def _judge(edges: Edges, state: WalkState, first: int, start: float, end: float) -> tuple[int, float]:
    """The class on these colours, and its lead. With a target, the label stands for every class that beats that."""
    best, winner, lead = -np.inf, 0, np.inf
    for index in range(edges.classes):
        score = state.values[first + index] + state.slopes[first + index] * start
        if score > best:
            best, winner = score, index
    if edges.target not in (UNKNOWN, winner):
        lead = _lead(edges, state, first, winner, edges.target, start, end)
        return edges.label if lead > 0 else UNKNOWN, lead
    for index in range(edges.classes):
        if index != winner:
            lead = min(lead, _lead(edges, state, first, winner, index, start, end))
    return winner if lead > 0 else UNKNOWN, lead


@lean
def _record(cursor: np.record, cases: Array, outcome: int, start: float, end: float) -> None:
    """The count goes on past the room that there is."""
    if 0 < cursor.recorded <= len(cases):
        last = cases[cursor.recorded - 1]
        if last.outcome == outcome and start <= last.end and last.start <= end:
            last.start, last.end = min(last.start, start), max(last.end, end)
            return
    if cursor.recorded < len(cases):
        case = cases[cursor.recorded]
        case.outcome, case.start, case.end = outcome, start, end
    cursor.recorded += 1


@lean
def _release(state: WalkState) -> None:
    """Close the latest choice."""
    cursor = state.cursor[0]
    cursor.depth -= 1
    choice = state.choices[cursor.depth]
    state.floors[choice.neuron] = state.ceilings[choice.neuron] = np.nan
    wake(state, choice.slot)


@lean
def _next_case(wiring: Wiring, state: WalkState, following: float, end: float, lead: float) -> float:
    """The colour at which to go on: `following`, or the start of a choice that has another level to try.

    No level needs to be tried that cannot move the scores by as much as they were apart.
    """
    cursor = state.cursor[0]
    while cursor.depth:
        choice = state.choices[cursor.depth - 1]
        choice.lead = lead = min(choice.lead, lead)
        if following < choice.end and following <= end:
            break
        others = choice.high - choice.low
        reach = wiring.influences[choice.neuron] * others
        if choice.left == others and lead > reach and choice.after < 0:
            lead -= reach
        elif choice.left:
            choice.left -= 1
            level = state.pieces[choice.neuron]
            set_level(
                wiring, state, choice.slot, choice.lane, choice.neuron, level + 1 if level < choice.high else choice.low
            )
            return choice.start
        _release(state)
    return following


@kernel
def walk(
    wiring: Wiring,
    edges: Edges,
    window: WindowColors,
    state: WalkState,
    corners: Array,
    verdicts: Array,
    cases: Array,
    work: int,
) -> None:
    """Go on through the corners for about so much work. Unless `cases` are recorded, a sure failure ends a position."""
    cursor, stops, scores = state.cursor[0], window.stops, wiring.nodes[-1].value
    quantized = len(window.levels) > 1
    while work > 0 and cursor.position < len(corners):
        if not cursor.walking:
            cursor.now, cursor.verdict, cursor.recorded = window.start, SAFE, 0
        if not cursor.depth:
            cursor.since, cursor.fails, cursor.cases = cursor.now, True, 0
            if quantized or not cursor.walking:
                _cover(wiring, window, state, corners[cursor.position], int(cursor.now) if quantized else 0)
        cursor.walking, now = True, cursor.now
        until, spent = _settle(wiring, edges, state, now + 0.5 if quantized else np.inf)
        work -= spent
        cursor.cases += 1
        if cursor.depth >= len(state.choices) or cursor.cases > _MOST_CASES or not until > now:
            cursor.depth = min(cursor.depth, len(state.choices))
            while cursor.depth:
                _release(state)
            outcome, now, following = UNKNOWN, cursor.since, np.inf
            cursor.now = np.inf
        else:
            following = min(until, horizon(state.choices[cursor.depth - 1])) if cursor.depth else until
            last = min(following, window.end)
            if len(stops):
                stop = np.searchsorted(stops, following)
                last, following = stops[stop - 1], stops[stop] if stop < len(stops) else np.inf
            outcome, lead = _judge(edges, state, scores, now, last)
            if cursor.exceeded:
                outcome, lead, cursor.verdict = UNKNOWN, -np.inf, CAPPED
            cursor.now = _next_case(wiring, state, following, window.end, lead)
        _record(cursor, cases, outcome, now, following)
        if outcome != edges.label and cursor.verdict == SAFE:
            cursor.verdict = UNSURE
        cursor.fails &= outcome not in (UNKNOWN, edges.label)
        fails = not cursor.depth and cursor.fails and not len(cases)
        if fails or (not cursor.depth and cursor.now > window.end):
            verdicts[cursor.position] = FAILS if fails else cursor.verdict
            cursor.position, cursor.walking = cursor.position + 1, False
