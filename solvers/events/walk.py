"""The walk along the colours of each position.

A neuron within its tolerance of an edge is in doubt, as every neuron is for a moment when its line crosses one. It
then has a choice or is blurred. So the *cases* that the walk visits cover exact arithmetic and every float32 run,
whatever the order of close events. Where radii leave the class open, the first blurred neuron gets a choice too.
"""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.events.deviation import deviation
from bnnverify.solvers.events.staircases import close_choice, horizon, open_choice, set_levels
from bnnverify.solvers.events.sums import mark
from bnnverify.solvers.events.tables import LANES, UNKNOWN, Edges, WalkState, WindowColors, Wiring
from bnnverify.solvers.events.update import settle
from bnnverify.solvers.events.window import cover
from bnnverify.solvers.kernel.simd import load, lowest_bit, splat
from bnnverify.solvers.runtime.jit import kernel, lean
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE

CAPPED = -128  # The verdict of a position on which a value exceeded its cap.

_MOST_CASES = 1 << 14  # While one choice is open.
_MOST_BLURRED, _MOST_IN_ALL = 16, 256  # In the first node that has any, and in all, for choices to be worth trying.
_BEST_GAIN = 1 / 32  # Gradients seldom bring a radius below this share.


@lean
def _beats(wiring: Wiring, edges: Edges, state: WalkState, winner: int, loser: int, start: float, end: float) -> bool:
    """Whether one class is shown to beat another in every run on these colours."""
    lead, one, other = np.inf, np.uint64(wiring.nodes[-1].value + winner), np.uint64(wiring.nodes[-1].value + loser)
    for color in (start, end):
        high, low = state.values[one] + state.slopes[one] * color, state.values[other] + state.slopes[other] * color
        lead = min(lead, high - low - edges.margins[np.uint64(winner)] - edges.margins[np.uint64(loser)])
        if not edges.saturation > max(low + state.radii[other], state.radii[one] - high):
            return False
    radius = state.radii[one] + state.radii[other]
    return lead > radius or (lead > radius * _BEST_GAIN and lead > deviation(wiring, state, one, other))


@lean
def _judge(wiring: Wiring, edges: Edges, state: WalkState, start: float, end: float) -> int:
    """The class on these colours. With a target, the label stands for every class that beats that."""
    best, winner, first = -np.inf, 0, wiring.nodes[-1].value
    for index in range(edges.classes):
        score = state.values[np.uint64(first + index)] + state.slopes[np.uint64(first + index)] * start
        if score > best:
            best, winner = score, index
    aimed = edges.target not in (UNKNOWN, winner)
    for index in range(edges.target, edges.target + 1) if aimed else range(edges.classes):
        if index != winner and not _beats(wiring, edges, state, winner, index, start, end):
            return UNKNOWN
    return edges.label if aimed else winner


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
def _hold(wiring: Wiring, state: WalkState, choice: np.record, level: int) -> None:
    set_levels(wiring, state, choice.node, choice.slot, choice.neuron, level, level)
    mark(state.dirty, choice.slot)


@lean
def _split(wiring: Wiring, state: WalkState, end: float) -> bool:
    """Give the first blurred neuron a choice, unless that would take too many cases."""
    cursor = state.cursor[0]
    if cursor.depth == len(state.choices) or state.status[cursor.blurred].blurred > _MOST_BLURRED:
        return False
    blurred = 0
    for index in range(cursor.blurred, len(wiring.nodes)):
        blurred += state.status[index].blurred
    if blurred > _MOST_IN_ALL:
        return False
    node = wiring.nodes[cursor.blurred]
    neuron = node.value
    while not load(state.radii, neuron, LANES) > splat(0.0, LANES):
        neuron += LANES
    neuron += lowest_bit(load(state.radii, neuron, LANES) > splat(0.0, LANES))
    slot, low = node.slot + (neuron - node.value) // node.width, state.lows[neuron]
    _hold(wiring, state, open_choice(state, cursor.blurred, slot, neuron, low, state.highs[neuron], end), low)
    return True


@lean
def _is_alone(state: WalkState, last: float, following: float) -> bool:
    """Whether the present case is the only one on some of its colours, the last of which is `last`."""
    for depth in range(state.cursor[0].depth):
        choice = state.choices[depth]
        if choice.left or choice.after < 0 or choice.end > last or choice.end >= following:
            return False
    return True


@lean
def _next_case(wiring: Wiring, state: WalkState, following: float, end: float) -> float:
    """The colour at which to go on: `following`, or the start of a choice that has another level to try."""
    cursor = state.cursor[0]
    while cursor.depth:
        choice = state.choices[cursor.depth - 1]
        if following < choice.end and following <= end:
            break
        if choice.left:
            choice.left -= 1
            level = state.lows[choice.neuron]
            _hold(wiring, state, choice, level + 1 if level < choice.high else choice.low)
            return choice.start
        close_choice(state)
    return following


@lean
def _end_position(wiring: Wiring, state: WalkState, verdicts: Array, verdict: int) -> None:
    """Values above their caps may stay, and are seen only if all are looked at again."""
    cursor = state.cursor[0]
    while cursor.depth:
        close_choice(state)
    for word in range(len(state.dirty) * cursor.exceeded):
        state.dirty[word] = wiring.slots[word]
    verdicts[cursor.position] = verdict
    cursor.position, cursor.walking, cursor.exceeded = cursor.position + 1, False, False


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
    cursor, stops = state.cursor[0], window.stops
    quantized = len(window.levels) > 1
    while work > 0 and cursor.position < len(corners):
        if not cursor.walking:
            cursor.now, cursor.verdict, cursor.recorded = window.start, SAFE, 0
        if not cursor.depth:
            cursor.since, cursor.fails, cursor.cases = cursor.now, True, 0
            if quantized or not cursor.walking:
                cover(wiring, window, state, corners[cursor.position], int(cursor.now) if quantized else 0)
        cursor.walking, now = True, cursor.now
        until, spent = settle(wiring, edges, state, now + 0.5 if quantized else np.inf)
        work, cursor.cases = work - spent, cursor.cases + 1
        if cursor.exceeded or cursor.cases > _MOST_CASES or not until > now:
            _record(cursor, cases, UNKNOWN, cursor.since, np.inf)
            _end_position(wiring, state, verdicts, CAPPED if cursor.exceeded else UNSURE)
            continue
        following = until = min(until, horizon(state.choices[cursor.depth - 1])) if cursor.depth else until
        last = min(following, window.end)
        if len(stops):
            stop = np.searchsorted(stops, following)
            last, following = stops[stop - 1], stops[stop] if stop < len(stops) else np.inf
        outcome = _judge(wiring, edges, state, now, last)
        if outcome == UNKNOWN and cursor.blurred < len(wiring.nodes) and (cursor.verdict == SAFE or len(cases)):
            if _split(wiring, state, until):
                continue
            if not len(cases):  # A sure failure is then out of reach too.
                _end_position(wiring, state, verdicts, UNSURE)
                continue
        _record(cursor, cases, outcome, now, following)
        if outcome != edges.label:
            cursor.verdict = UNSURE
        fails = outcome not in (UNKNOWN, edges.label) and not len(cases)
        alone, cursor.fails = fails and _is_alone(state, last, following), cursor.fails & fails
        cursor.now = _next_case(wiring, state, following, window.end)
        if alone or (not cursor.depth and (cursor.fails or cursor.now > window.end)):
            _end_position(wiring, state, verdicts, FAILS if alone or cursor.fails else cursor.verdict)
