"""The compiled sweep: move the window, find the cells of the colour axis, and walk through them flip by flip."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD
from bnnverify.solvers.kernel.simd import lean, lowest_bit
from bnnverify.solvers.kernel.tail import Activations, Tail, flip, set_word
from bnnverify.solvers.runtime.jit import kernel
from bnnverify.solvers.sweep.breakpoints import Events, ScaledAxis, arrange
from bnnverify.solvers.sweep.cone import Cone, ConeState, set_signs, update_cone
from bnnverify.solvers.sweep.levels import END, QuantizerSteps, lowest_levels, next_levels
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE, Pending, decide_pending, defer, room
from bnnverify.solvers.sweep.queues import item, length
from bnnverify.solvers.sweep.screen import Screen, round_image, try_position
from bnnverify.solvers.sweep.window import FirstLayer, ScaledImage, WindowSums, add_up, move, signs, start_image


class Upstream(NamedTuple):
    """The first layer under the window."""

    first: FirstLayer
    image: ScaledImage
    axis: ScaledAxis
    levels: QuantizerSteps
    size: tuple[int, int]
    window: WindowSums
    events: Events
    cursors: Array
    screen: Screen


class Downstream(NamedTuple):
    """All that follows the first layer's signs."""

    cone: Cone
    tail: Tail
    cone_state: ConeState
    state: Activations
    pending: Pending


class Trace(NamedTuple):
    """What a walk keeps of the first failing position, which it walks once more, to its end and cell by cell."""

    room: (
        Array  # Two scaled colours inside the widest failing cell, where cells are real intervals between breakpoints.
    )
    cells: Array  # If it has rows: each cell's verdict, and the quantiser's step that opens it.
    bits: Array  # The signs that the scores read, for as many failing cells as it has rows.


@lean
def _set_first(back: Downstream, index: int, word: np.uint64) -> None:
    if len(back.cone_state.outputs):
        set_signs(back.cone, back.cone_state, index, word)
    else:
        set_word(back.tail, back.state, index, word)


@lean
def _read_signs(
    front: Upstream, back: Downstream, color: float, residue: np.uint64, search: bool, downwards: bool
) -> int:
    """Pass on the signs at a scaled colour. With `search`, that is the axis's low end, and the events are listed too.

    A walk `downwards` starts from the signs at the high end. Returns the number of events.
    """
    first, image, window, axis = front.first, front.image, front.window, front.axis
    width, count = first.small.shape[1], 0
    words = (width + WORD - 1) >> 6
    add_up(first, image, window)
    for entry in range(length(window.touched)):
        place = item(window.touched, entry)
        for offset in range(words):
            start, index = place * width + offset * WORD, place * words + offset
            end = min(start + WORD, (place + 1) * width)
            low = high = signs(first, image, window, start, end, color, residue)
            if search:
                high = signs(first, image, window, start, end, axis.high, np.uint64(axis.top) * axis.step_residue)
            _set_first(back, index, high if downwards else low)
            crossing = low ^ high
            while crossing:
                lane = lowest_bit(crossing)
                crossing &= crossing - ONE
                event = front.events.found[np.uint64(count)]
                event.neuron, event.bit, event.falling = start + lane, index * WORD + lane, low >> np.uint64(lane) & ONE
                count += 1
    return count


@lean
def _cross(events: Events, back: Downstream, boundary: int) -> None:
    """Go from cell `boundary` to the one after it, or the other way."""
    index = np.uint64(boundary)
    for k in range(np.uint64(events.ends[index]), np.uint64(events.ends[index + ONE])):
        bit = events.found[np.uint64(events.order[k])].bit
        if len(back.cone_state.outputs):
            set_signs(
                back.cone, back.cone_state, bit >> 6, back.cone_state.signs[bit >> 6] ^ ONE << np.uint64(bit & 63)
            )
        else:
            flip(back.tail, back.state, bit)


@lean
def _keep(front: Upstream, back: Downstream, trace: Trace, cell: int, cells: int, failures: int) -> None:
    """Trace a failing cell. The tail's last layer is the goal's formula, and the one before compares the scores."""
    layers, events = back.tail.layers, front.events
    for index in range(trace.bits.shape[1] if failures < len(trace.bits) else 0):
        word = back.state.low[layers[-2].bits + index] if len(layers) > 1 else back.state.bits[index]
        trace.bits[failures, index] = word
    low, high = front.axis.low, front.axis.high
    if front.axis.grid or low == high:
        return
    if cell:
        opening = events.found[events.order[events.ends[cell - 1]]]
        low = opening.key + 2 * opening.radius
    if cell + 1 < cells:
        closing = events.found[events.order[events.ends[cell]]]
        high = closing.key - 2 * closing.radius
    if high - low > trace.room[1] - trace.room[0]:
        trace.room[0], trace.room[1] = low, high


@lean
def _walk(front: Upstream, back: Downstream, trace: Trace, tracing: bool, downwards: bool) -> tuple[int, int]:
    """The verdict of the position that the window is at, and how many cells were visited."""
    first, image, window, levels = front.first, front.image, front.window, front.levels
    quantized = len(levels.colors) > 0
    downwards &= not (quantized or tracing)
    following = lowest_levels(first, image, window, levels, front.cursors, front.size) if len(levels.starts) else END
    cell, cells, step, failures = 0, len(levels.colors), 0, 0
    while True:
        if cell and not quantized:
            # A dense network's cells need only a flip and a pending row each, which are quicker in a loop of their own.
            hurried = 0 if tracing or len(back.cone_state.outputs) else min(cells - cell, room(back.pending)) - 1
            for _ in range(hurried):
                _cross(front.events, back, cells - cell - 1 if downwards else cell - 1)
                defer(back.tail, back.state, back.pending)
                cell += 1
            _cross(front.events, back, cells - cell - 1 if downwards else cell - 1)
        else:
            color, residue = front.axis.low, NONE
            if cell and len(levels.starts):
                step, following = following, next_levels(image, window, levels, front.cursors, following)
            elif cell:
                step, color, residue = cell - 1, levels.colors[cell].near, levels.colors[cell].residue
            count = _read_signs(front, back, color, residue, front.axis.low < front.axis.high, downwards)
            if not quantized:
                cells = arrange(first, image, window, front.axis, front.events, count)
        update_cone(back.cone, back.cone_state, back.tail, back.state)
        last = cell + 1 >= cells and following == END
        defer(back.tail, back.state, back.pending)
        if last or tracing or room(back.pending) <= 0:
            verdict = decide_pending(back.tail, back.state, back.pending)
            if window.status[0].unsure or verdict == UNSURE:
                return UNSURE, cell + 1
            if tracing and cell < len(trace.cells):
                trace.cells[cell, 0], trace.cells[cell, 1] = verdict, step
            if tracing and verdict == FAILS:
                _keep(front, back, trace, cell, cells, failures)
            failures += verdict == FAILS
            if last or (failures and not tracing):
                return FAILS if failures else SAFE, cell + 1
        cell += 1


@kernel
def walk(
    front: Upstream, back: Downstream, trace: Trace, positions: Array, verdicts: Array, fresh: bool, first_only: bool
) -> int:
    """Write the verdict of each position; if `first_only`, only until one fails. Returns the number of cells traced.

    The screen has the first try, unless the position is alone. `fresh` is needed when the image or the tail is not
    that of the call before. Every other walk goes down the axis, as the signs at the end of one walk are nearly
    those at the same end of the next.
    """
    if fresh:
        start_image(front.first, front.image, front.window)
        for index in range(back.cone.exit, len(back.cone_state.outputs)):
            set_word(back.tail, back.state, index - back.cone.exit, back.cone_state.outputs[index])
        if len(front.screen.clean):
            round_image(front.first, front.image, front.window, front.axis.high, front.size, front.screen)
    trace.room[0], trace.room[1] = 0.0, 0.0
    index, traced, tracing, failed = 0, 0, False, False
    while index < len(positions):
        corner, verdict, cells = (positions[index, 0], positions[index, 1]), UNSURE, 0
        if len(front.screen.clean) and len(positions) > 1 and not tracing:
            verdict = try_position(front.first, front.screen, back.tail, back.state, back.pending, corner, front.size)
        if verdict == UNSURE or (verdict == FAILS and front.axis.grid):  # A grid may miss the failing cells.
            move(front.first, front.image, front.window, corner[0], corner[1], front.size)
            verdict, cells = _walk(front, back, trace, tracing, index % 2 == 1)
        if tracing:
            traced = cells if verdict == FAILS else 0
            if first_only:
                break
        else:
            verdicts[index] = verdict
        tracing = verdict == FAILS and not failed
        failed |= tracing
        index += not tracing
    return traced
