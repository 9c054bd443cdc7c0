"""The compiled sweep: move the window, find the cells of the colour axis, and walk through them flip by flip."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.jit import kernel
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD
from bnnverify.solvers.kernel.simd import lean, lowest_bit
from bnnverify.solvers.kernel.tail import State, Tail, flip, set_word
from bnnverify.solvers.sweep.breakpoints import Events, Shades, arrange, locate
from bnnverify.solvers.sweep.cone import Cone, Flow, set_signs, settle
from bnnverify.solvers.sweep.judge import FAILS, SAFE, UNSURE, Notes, judge, note
from bnnverify.solvers.sweep.levels import END, Levels, climb, rewind
from bnnverify.solvers.sweep.queues import item, length
from bnnverify.solvers.sweep.window import First, Paint, Window, move, signs, start_image


class Front(NamedTuple):
    """The first layer under the window."""

    first: First
    paint: Paint
    shades: Shades
    levels: Levels
    size: tuple[int, int]
    window: Window
    events: Events
    cursors: Array


class Back(NamedTuple):
    """All that follows the first layer's signs."""

    cone: Cone
    tail: Tail
    flow: Flow
    state: State
    notes: Notes


class Trace(NamedTuple):
    """A record of each cell of one position, kept if `cells` has rows: its verdict, and the step that opens it.

    `bits` gets the signs that the scores read, for as many failing cells as it has rows.
    """

    cells: Array
    bits: Array


@lean
def _set_first(back: Back, index: int, word: np.uint64) -> None:
    if len(back.flow.outputs):
        set_signs(back.cone, back.flow, index, word)
    else:
        set_word(back.tail, back.state, index, word)


@lean
def _read_signs(front: Front, back: Back, shade: float, residue: np.uint64, search: bool, downwards: bool) -> int:
    """Pass on the signs at a shade. With `search`, that is the axis's low end, and the events are listed too.

    A walk `downwards` starts from the signs at the high end. Returns the number of events.
    """
    first, paint, window, shades = front.first, front.paint, front.window, front.shades
    width, count = first.weights.shape[1], 0
    words = (width + WORD - 1) >> 6
    for entry in range(length(window.touched)):
        place = item(window.touched, entry)
        for offset in range(words):
            start, index = place * width + offset * WORD, place * words + offset
            end = min(start + WORD, (place + 1) * width)
            low = high = signs(first, paint, window, start, end, shade, residue)
            if search:
                high = signs(first, paint, window, start, end, shades.high, np.uint64(shades.top) * shades.step_residue)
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
def _cross(events: Events, back: Back, cell: int) -> None:
    """Go from the cell before this one into it, or the other way."""
    for k in range(np.uint64(events.ends[cell - 1]), np.uint64(events.ends[cell])):
        bit = np.int64(events.found[np.uint64(events.order[k])].bit)
        if len(back.flow.outputs):
            set_signs(back.cone, back.flow, bit >> 6, back.flow.signs[bit >> 6] ^ ONE << np.uint64(bit & 63))
        else:
            flip(back.tail, back.state, bit)


@lean
def _keep_bits(back: Back, bits: Array, row: int) -> None:
    """The last layer is the goal's formula, and the one before it compares the scores."""
    layers = back.tail.layers
    for index in range(bits.shape[1]):
        bits[row, index] = back.state.low[layers[-2].bits + index] if len(layers) > 1 else back.state.bits[index]


@lean
def _walk(front: Front, back: Back, trace: Trace, downwards: bool) -> tuple[int, int]:
    """The verdict of the position that the window is at, and how many cells were visited."""
    first, paint, window, levels = front.first, front.paint, front.window, front.levels
    quantized, tracing = len(levels.shades) > 0, len(trace.cells) > 0
    downwards &= not (quantized or tracing)
    following = rewind(first, paint, window, levels, front.cursors, front.size) if len(levels.starts) else END
    cell, cells, step, failures = 0, len(levels.shades), 0, 0
    while True:
        if cell and not quantized:
            _cross(front.events, back, cells - cell if downwards else cell)
        else:
            shade, residue = front.shades.low, NONE
            if cell and len(levels.starts):
                step, following = following, climb(first, paint, window, levels, front.cursors, following)
            elif cell:
                step, shade, residue = cell - 1, levels.shades[cell].near, levels.shades[cell].residue
            count = _read_signs(front, back, shade, residue, front.shades.low < front.shades.high, downwards)
            if not quantized:
                for index in range(count):
                    locate(first, paint, window, front.shades, front.events.found[index])
                cells = arrange(first, paint, window, front.shades, front.events, count)
        settle(back.cone, back.flow, back.tail, back.state)
        last = cell + 1 >= cells and following == END
        if note(back.state, back.notes) or last or tracing:
            verdict = judge(back.tail, back.state, back.notes)
            if window.status[0].unsure or verdict == UNSURE:
                return UNSURE, cell + 1
            if tracing:
                trace.cells[cell, 0], trace.cells[cell, 1] = verdict, step
                if verdict == FAILS and failures < len(trace.bits):
                    _keep_bits(back, trace.bits, failures)
            failures += verdict == FAILS
            if last or (failures and not tracing):
                return FAILS if failures else SAFE, cell + 1
        cell += 1


@kernel
def walk(front: Front, back: Back, trace: Trace, positions: Array, verdicts: Array, fresh: bool, hasty: bool) -> int:
    """Write the verdict of each position; if `hasty`, only until one fails. Returns the last one's number of cells.

    `fresh` is needed when the paint or the tail is not that of the call before. Every other walk goes down the
    axis, as the signs at the end of one walk are nearly those at the same end of the next.
    """
    if fresh:
        start_image(front.first, front.paint, front.window)
        for index in range(back.cone.exit, len(back.flow.outputs)):
            set_word(back.tail, back.state, index - back.cone.exit, back.flow.outputs[index])
    cells = 0
    for index in range(len(positions)):
        move(front.first, front.paint, front.window, positions[index, 0], positions[index, 1], front.size)
        verdicts[index], cells = _walk(front, back, trace, index % 2 == 1)
        if hasty and verdicts[index] == FAILS:
            break
    return cells
