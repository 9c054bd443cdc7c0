"""The compiled walk: depth first through the cells of each support's cube, until bounds close every branch.

The planes before `status.decided` have been dealt with on the way to the present cell, in that order. Going back up
only moves that mark.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.bounds import move_to, verdict_of
from bnnverify.solvers.cells.cell import Cells, cut, set_cube, sift
from bnnverify.solvers.cells.choice import choose
from bnnverify.solvers.cells.patterns import MOST_PLANES, Patterns, all_safe
from bnnverify.solvers.cells.planes import (
    ABOVE,
    BELOW,
    WEIGHTS,
    Hyperplanes,
    Inputs,
    margin,
    set_sign,
    swap,
)
from bnnverify.solvers.kernel.bits import NONE, ONE
from bnnverify.solvers.runtime.jit import kernel, lean
from bnnverify.solvers.sweep.downstream import Downstream, decide_by_cases, has_cone
from bnnverify.solvers.sweep.pending import SAFE, UNSURE
from bnnverify.solvers.sweep.window import FirstLayer

# What the walk does next,
DRAW, SPLIT, CLOSE = range(3)
# and why it returns: out of work or of supports, in a cell that may meet the goal, or in one that floats cannot see.
PAUSED, DONE, CANDIDATE, THIN = range(4)

_THIN_SIDES = 6  # On one path. Planes that nearly meet give a few, and only planes that do meet give more.
_REMEMBERED = 64  # Depths in a bookmark.

STATUS = np.dtype(
    [(name, np.int64) for name in ("support", "phase", "depth", "planes", "decided", "cells", "visited")]
    + [("bookmark", np.uint64)]
)
# A cell is split along plane `decided`. Its `second` half is walked once the first is closed.
NODE = np.dtype([(name, np.int32) for name in ("decided", "fires", "second", "thin")])


class Tour(NamedTuple):
    """Supports to walk, each for about so many `cells`.

    One that is through gets the verdict SAFE. Else its bookmark says where to go on: bit k is set if the path there
    takes the second half at depth k.
    """

    supports: Array
    variable_of: Array
    verdicts: Array
    bookmarks: Array
    cells: Array


class Path(NamedTuple):
    """One thread's place in the walk."""

    status: Array
    nodes: Array
    planes: Hyperplanes
    cells: Cells
    patterns: Patterns


@lean
def _enter(path: Path, grid: bool) -> bool:
    """Make the cell at the present depth, and set the signs that it decides. False if it is empty."""
    status, planes = path.status[0], path.planes
    depth = status.depth
    if depth:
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
    node = path.nodes[status.depth]
    status.phase = CLOSE
    if not _enter(path, grid):
        return PAUSED
    if status.planes - status.decided <= MOST_PLANES and not has_cone(back):
        safe, tried = all_safe(back, path.cells, status.depth, planes, status.decided, status.planes, path.patterns)
        status.cells, status.visited = status.cells + tried, status.visited + tried
        if safe:
            return PAUSED
    verdict = verdict_of(back, planes)
    if verdict == SAFE:
        return PAUSED
    plane = -1
    if verdict == UNSURE:
        plane, status.decided = choose(back, planes, status.decided, status.planes)
    node.decided = status.decided
    if plane < 0:
        return PAUSED if verdict == UNSURE and decide_by_cases(back) == SAFE else CANDIDATE
    status.phase = SPLIT
    swap(planes, node.decided, plane)
    node.fires = planes.table[ABOVE, node.decided] < planes.table[BELOW, node.decided]
    node.second = status.bookmark & ONE
    status.bookmark >>= ONE
    return THIN if node.thin >= _THIN_SIDES and node.thin > path.nodes[status.depth - 1].thin else PAUSED


@lean
def _close(path: Path) -> bool:
    """Go on to the next cell after the one at the present depth. False if there is none."""
    status, depth = path.status[0], path.status[0].depth - 1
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
            status.planes = move_to(first, inputs, back, path.planes, tour.supports[status.support], tour.variable_of)
            status.depth, status.decided, status.cells, status.bookmark = 0, 0, 0, tour.bookmarks[status.support]
            set_cube(path.cells)
        elif status.phase == SPLIT:
            status.depth += 1
        elif not _close(path):
            tour.verdicts[status.support], status.phase = SAFE, DRAW
            continue
        elif status.cells >= tour.cells[status.support]:
            tour.bookmarks[status.support], status.phase = _bookmark(path), DRAW
            continue
        reason = _visit(back, path, not inputs.real)
        status.cells, status.visited = status.cells + 1, status.visited + 1
    return reason, status.visited
