"""The compiled walk: depth first through the cells of each support's cube, until bounds close every branch.

The planes before `status.decided` have been dealt with on the way to the present cell, in that order. Going back up
only moves that mark.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.bounds import verdict_of
from bnnverify.solvers.cells.cell import LOW, Cells, cut, set_cube, set_point, sift
from bnnverify.solvers.cells.choice import choose
from bnnverify.solvers.cells.patterns import MOST_PLANES, Patterns, all_safe
from bnnverify.solvers.cells.planes import (
    ABOVE,
    BELOW,
    WEIGHTS,
    Inputs,
    Planes,
    clean_word,
    draw,
    margin,
    set_sign,
    swap,
)
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD
from bnnverify.solvers.runtime.jit import kernel, lean
from bnnverify.solvers.sweep.downstream import Downstream, decide_by_cases, has_cone, set_first
from bnnverify.solvers.sweep.pending import SAFE, UNSURE
from bnnverify.solvers.sweep.window import FirstLayer

# What the walk does next,
DRAW, SPLIT, CLOSE = range(3)
# and why it returns: out of work or of supports, in a cell that may meet the goal, or in one that floats cannot see.
PAUSED, DONE, CANDIDATE, THIN = range(4)

_THIN_SIDES = 6  # On one path. Planes that nearly meet give a few, and only planes that do meet give more.
_REMEMBERED = 64  # Depths in a bookmark.
_MIX = np.uint64(0x9E3779B97F4A7C15)

STATUS = np.dtype(
    [(name, np.int64) for name in ("support", "phase", "depth", "planes", "decided", "cells", "samples", "visited")]
    + [("bookmark", np.uint64), ("random", np.uint64)]
)
# A cell is split along plane `decided`. Its `second` half is walked once the first is closed.
NODE = np.dtype([(name, np.int32) for name in ("decided", "fires", "second", "thin")])


class Tour(NamedTuple):
    """Supports to walk, each for at most `cells` cells, after `samples` random points.

    One that is through gets the verdict SAFE. Else its bookmark says where to go on: bit k is set if the path there
    takes the second half at depth k.
    """

    supports: Array
    variable_of: Array
    verdicts: Array
    bookmarks: Array
    cells: int
    samples: int
    seed: int


class Path(NamedTuple):
    """One thread's place in the walk."""

    status: Array
    nodes: Array
    planes: Planes
    cells: Cells
    patterns: Patterns


@lean
def _show_base(first: FirstLayer, inputs: Inputs, back: Downstream, place: int) -> None:
    words = (first.small.shape[1] + WORD - 1) >> 6
    for offset in range(words):
        low, high = clean_word(first, inputs, place, offset)
        set_first(back, place * words + offset, low, high)


@lean
def _begin(first: FirstLayer, inputs: Inputs, back: Downstream, path: Path, tour: Tour) -> None:
    """Go to the root of the next support. Before the very first, no place shows the base yet."""
    status, planes = path.status[0], path.planes
    support, fresh = tour.supports[status.support], status.planes < 0
    if fresh or len(planes.slots) > 1:
        for entry in range(len(planes.slots) if fresh else planes.places[0]):
            _show_base(first, inputs, back, entry if fresh else planes.places[entry + 1])
    status.planes = draw(first, inputs, planes, support, tour.variable_of)
    status.random = np.uint64(tour.seed)
    for index in range(len(support)):
        if support[index] >= 0 and inputs.span[support[index]]:
            path.cells.top[tour.variable_of[index]] = inputs.top[support[index]]
            status.random = (status.random + np.uint64(support[index])) * _MIX
    set_cube(path.cells)
    status.depth, status.decided, status.cells, status.samples = 0, 0, 0, tour.samples
    status.bookmark = tour.bookmarks[status.support]


@lean
def _sample(path: Path, grid: bool) -> None:
    """A random point. Most violations lie on a face of the cube, so each variable is at an end half of the time."""
    status = path.status[0]
    for variable in range(len(path.planes.table) - WEIGHTS):
        status.random = (status.random + ONE) * _MIX
        status.random ^= status.random >> np.uint64(29)
        path.cells.vectors[1, LOW, variable] = min(max((status.random >> np.uint64(40)) * 2.0**-23 - 0.5, 0.0), 1.0)
    set_point(path.cells, 1, grid)


@lean
def _enter(path: Path, grid: bool) -> bool:
    """Make the cell at the present depth, and set the signs that it decides. False if it is empty."""
    status, planes = path.status[0], path.planes
    depth = status.depth
    if depth and status.samples:
        _sample(path, grid)
    elif depth:
        parent = path.nodes[depth - 1]
        fires = parent.fires != parent.second
        if not cut(path.cells, depth, planes, parent.decided, fires, grid):
            return False
        set_sign(planes, parent.decided, fires, fires)
        status.decided += 1
        room = planes.table[ABOVE if fires else BELOW, parent.decided]
        path.nodes[depth].thin = parent.thin + (room < 4 * margin(len(planes.table) - WEIGHTS))
    status.decided, inhabited = sift(path.cells, depth, planes, status.decided, status.planes)
    return inhabited


@lean
def _visit(back: Downstream, path: Path, grid: bool) -> int:
    """Bound the cell at the present depth, and choose its plane. Returns a reason to stop, or PAUSED for none."""
    status, planes = path.status[0], path.planes
    node, sampling = path.nodes[status.depth], status.depth > 0 and status.samples > 0
    status.phase = CLOSE
    if not _enter(path, grid):
        return PAUSED
    if status.planes - status.decided <= MOST_PLANES and not (has_cone(back) or status.samples):
        safe, tried = all_safe(back, path.cells, status.depth, planes, status.decided, status.planes, path.patterns)
        status.cells, status.visited = status.cells + tried, status.visited + tried
        if safe:
            return PAUSED
    verdict = verdict_of(back, planes)
    if verdict == SAFE or (verdict == UNSURE and sampling):
        return PAUSED
    plane = -1
    if verdict == UNSURE:
        plane, status.decided = choose(back, planes, status.decided, status.planes)
    node.decided = status.decided
    if plane < 0:
        return PAUSED if verdict == UNSURE and decide_by_cases(back) == SAFE else CANDIDATE
    status.phase = SPLIT
    if status.samples:
        return PAUSED
    swap(planes, node.decided, plane)
    node.fires = planes.table[ABOVE, node.decided] < planes.table[BELOW, node.decided]
    node.second = status.bookmark & ONE
    status.bookmark >>= ONE
    return THIN if node.thin >= _THIN_SIDES and node.thin > path.nodes[status.depth - 1].thin else PAUSED


@lean
def _close(path: Path) -> bool:
    """Go on to the next cell after the one at the present depth. False if there is none."""
    status, depth = path.status[0], path.status[0].depth - 1
    if status.samples and depth >= 0:
        status.samples -= 1
        status.depth = min(status.samples, 1)  # After the last sample, the root is visited again.
    else:
        while depth >= 0 and path.nodes[depth].second:
            depth -= 1
        if depth < 0:
            return False
        path.nodes[depth].second, status.depth, status.bookmark = 1, depth + 1, NONE
    for plane in range(path.nodes[depth].decided, status.decided):
        set_sign(path.planes, plane, False, True)
    status.decided = path.nodes[depth].decided
    return True


@lean
def _bookmark(path: Path) -> np.uint64:
    bookmark = NONE
    for depth in range(min(path.status[0].depth, _REMEMBERED)):
        bookmark |= np.uint64(path.nodes[depth].second) << np.uint64(depth)
    return bookmark


@kernel
def walk(first: FirstLayer, inputs: Inputs, back: Downstream, path: Path, tour: Tour, work: int) -> tuple[int, int]:
    """Visit up to `work` cells. Returns why it stops, and how many those were.

    Before it goes on, the caller may close any cell on the path, or have the next support drawn.
    """
    status, reason = path.status[0], PAUSED
    status.visited = 0
    while reason == PAUSED and status.visited < work:
        if status.phase == DRAW:
            status.support += 1
            if status.support >= len(tour.supports):
                return DONE, status.visited
            _begin(first, inputs, back, path, tour)
        elif status.phase == SPLIT:
            status.depth += 1
        elif not _close(path):
            tour.verdicts[status.support], status.phase = SAFE, DRAW
            continue
        elif status.cells >= tour.cells:
            tour.bookmarks[status.support], status.phase = _bookmark(path), DRAW
            continue
        reason = _visit(back, path, not inputs.real)
        status.cells += not status.samples
        status.visited += 1
    return reason, status.visited
