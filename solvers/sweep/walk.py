"""The compiled sweep: move the window, find the cells of the colour axis, and walk through them flip by flip."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, WORD
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.runtime.jit import kernel, outlined
from bnnverify.solvers.sweep.banded import list_bands, plan_bands
from bnnverify.solvers.sweep.breakpoints import Events, ScaledAxis, list_crossings, plan_cells, sort_events
from bnnverify.solvers.sweep.downstream import Downstream, reconnect, set_first, toggle, visit
from bnnverify.solvers.sweep.levels import END, QuantizerSteps, lowest_levels, next_levels
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE
from bnnverify.solvers.sweep.queues import item, length
from bnnverify.solvers.sweep.screen import Screen, round_image, try_position
from bnnverify.solvers.sweep.window import WindowSums, add_up, move, signs, start_image

OPEN = -2  # In place of a verdict: the position is still to be walked.
# Per image: the position that was traced, its verdict, how many cells it has, how many fail, and the widest of those.
TRACED = np.dtype(
    [*((name, np.int64) for name in ("at", "verdict", "cells", "failures")), ("low", np.float64), ("high", np.float64)]
)
TRACED_CELL = np.dtype([("verdict", np.int64), ("step", np.int64), ("low", np.float64), ("high", np.float64)])
USUAL_SPLITS = 1 << 13  # At one position, which is then unsure, and in one call. A cell gets an eighth.
_MOST_UPDATES = 8  # Per input. Sums that round are then begun anew.


class Upstream(NamedTuple):
    """The first layer under the window.

    `bands` is empty if none matters. Otherwise it has a row of scaled bands for the neurons that see the window,
    followed in a convolution by one for the others. It has that for each image, or once for all.
    """

    window: WindowSums
    axis: ScaledAxis
    levels: QuantizerSteps
    events: Events
    cursors: Array
    screen: Screen
    bands: Array


class CellTrace(NamedTuple):
    """What is kept of each image's first failing position, which is walked once more, to its end and cell by cell."""

    images: Array  # TRACED records, or none if no trace is wanted.
    cells: Array  # If there are any: TRACED_CELL records for the first position, whatever its verdict.
    bits: Array  # The signs that the scores read, for as many failing cells as it has rows.


@lean
def _band_row(front: Upstream) -> int:
    rows = 1 + (len(front.window.covered) > 1)
    return front.window.status[0].image * rows if len(front.bands) > rows else 0


@lean
def _read_signs(front: Upstream, back: Downstream, color: float, residue: np.uint64, downwards: bool) -> int:
    """Pass on the signs at a scaled colour, and list the events from there to the axis's high end if that differs.

    A walk `downwards` starts from the signs at the high end. Returns the number of events.
    """
    window, axis, width, count = front.window, front.axis, front.window.first.small.shape[1], 0
    words = (width + WORD - 1) >> 6
    add_up(window)
    for entry in range(length(window.touched)):
        place = item(window.touched, entry)
        last = axis.high if window.covered[place] and axis.low < axis.high else color
        row, unknown = _band_row(front) + (not window.covered[place]), NONE
        for offset in range(words):
            start, index = place * width + offset * WORD, place * words + offset
            end = min(start + WORD, (place + 1) * width)
            if len(front.bands):
                count, before, after, unknown = list_bands(
                    window, axis, front.events, count, front.bands, row, (index, start, end), color, last
                )
            else:
                before = after = signs(window, start, end, color, residue)
                if color < last:
                    after = signs(window, start, end, last, np.uint64(axis.top) * axis.step_residue)
                    count = list_crossings(window, axis, front.events, count, start, index, before, after)
            word = after if downwards else before
            set_first(back, index, word & ~unknown, word | unknown)
    return count


@outlined
def _record(back: Downstream, trace: CellTrace, image: int, verdict: int, step: int, low: float, high: float) -> None:
    """Trace a cell. The tail's last layer is the goal's formula, and the one before compares the scores."""
    traced, layers = trace.images[image], back.tail.layers
    if traced.cells < len(trace.cells):
        cell = trace.cells[traced.cells]
        cell.verdict, cell.step, cell.low, cell.high = verdict, step, low, high
    traced.cells += 1
    if verdict != FAILS:
        return
    for index in range(trace.bits.shape[1] if traced.failures < len(trace.bits) else 0):
        word = back.state.low[layers[-2].bits + index] if len(layers) > 1 else back.state.bits[index]
        trace.bits[traced.failures, index] = word
    if not traced.failures or high - low > traced.high - traced.low:
        traced.low, traced.high = low, high
    traced.failures += 1


@lean
def _walk_path(front: Upstream, back: Downstream, trace: CellTrace, tracing: bool, downwards: bool) -> int:
    """The verdict of the position that the window is at, over the cells between the first layer's breakpoints."""
    events, path, axis = front.events, front.events.path, front.axis
    count = _read_signs(front, back, axis.low, NONE, downwards)
    sort_events(front.window, events, count, axis.shrink)
    cells, worst = plan_bands(axis, events, count) if len(front.bands) else plan_cells(axis, events, count), SAFE
    made = path[cells - 1].toggles if downwards else 0
    for visited in range(cells):
        cell = path[np.uint64(cells - 1 - visited if downwards else visited)]
        for k in range(np.uint64(min(made, cell.toggles)), np.uint64(max(made, cell.toggles))):
            toggle(back, events.toggles[k])
        made = cell.toggles
        verdict = visit(back, cell.doubtful != 0, tracing or visited == cells - 1, worst)
        worst = max(worst, verdict)
        if tracing:
            _record(back, trace, front.window.status[0].image, verdict, 0, cell.low, cell.high)
        elif worst == FAILS:
            break
    return worst


@lean
def _walk_levels(front: Upstream, back: Downstream, trace: CellTrace, tracing: bool) -> int:
    """The same over the cells between the steps of an input quantiser."""
    window, levels, worst, step = front.window, front.levels, SAFE, -1
    shared = not len(levels.starts)  # All inputs have one table.
    following = 0 if shared else lowest_levels(window, levels, front.cursors)
    while True:
        color = levels.colors[step + 1 if shared else 0]
        _read_signs(front, back, color.near, color.residue, False)
        last = following == (len(levels.colors) - 1 if shared else END)
        verdict = visit(back, False, tracing or last, worst)
        worst = max(worst, verdict)
        if tracing:
            borders = levels.borders[step + 1], levels.borders[-1 if last else following + 1]
            _record(back, trace, window.status[0].image, verdict, step, *borders)
        if last or (worst == FAILS and not tracing):
            return worst
        step, following = following, following + 1 if shared else next_levels(window, levels, front.cursors, following)


@outlined
def _walk_position(
    front: Upstream, back: Downstream, trace: CellTrace, corner: tuple[int, int], tracing: bool, splits: int
) -> tuple[int, int]:
    """The verdict, and the number of case splits made.

    Every other walk goes down the axis, as the signs at the end of one are nearly those at the same end of the next.
    """
    back.credit[0], back.credit[1] = splits, splits >> 3
    move(front.window, corner[0], corner[1])
    if len(front.levels.colors):
        verdict = _walk_levels(front, back, trace, tracing)
    else:
        verdict = _walk_path(front, back, trace, tracing, corner[1] % 2 == 1 and not tracing)
    made = splits - back.credit[0]
    return UNSURE if front.window.status[0].unsure else verdict, made


@lean
def _start(front: Upstream, back: Downstream, image: int) -> None:
    """Go to an image, unless the call before ended on it."""
    window, status = front.window, front.window.status[0]
    if status.image != image or (window.images.drift and status.updates > _MOST_UPDATES * window.first.grid.size):
        start_image(window, image)
        reconnect(back)
        if len(front.screen.clean):
            round_image(window, front.axis.high, front.bands, _band_row(front), front.screen)


@kernel
def walk(
    front: Upstream,
    back: Downstream,
    trace: CellTrace,
    images: Array,
    positions: Array,
    verdicts: Array,
    first_only: bool,
    splits: int,
) -> bool:
    """Replace each OPEN in these rows of the [images, positions] verdicts; if `first_only`, up to a failure in each.

    A position may make so many case `splits`, which can take far longer than a slice should. After many it returns
    False, and is to be called again.
    """
    spent = 0
    for image in images:
        traced, started = -1, False
        for at in range(len(positions)):
            if verdicts[image, at] == OPEN:
                if spent >= USUAL_SPLITS:
                    return False
                if not started:
                    _start(front, back, image)
                started, corner, verdict = True, (positions[at, 0], positions[at, 1]), UNSURE
                if len(front.screen.clean):
                    verdict = try_position(front.window, front.screen, back, corner)
                if verdict == UNSURE or (verdict == FAILS and front.axis.grid):  # A grid may miss the failing cells.
                    verdict, made = _walk_position(front, back, trace, corner, False, splits)
                    spent += made
                verdicts[image, at] = verdict
            if traced < 0 and (verdicts[image, at] == FAILS or len(trace.cells)):
                traced = at
                if first_only:
                    break
        if started and traced >= 0 and len(trace.images):
            corner = positions[traced, 0], positions[traced, 1]
            trace.images[image].at = traced
            trace.images[image].verdict = _walk_position(front, back, trace, corner, True, splits)[0]
    return True
