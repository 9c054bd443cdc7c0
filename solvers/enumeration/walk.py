"""The depth-first walk. A point costs one column added to its parent's sums, and one pass through the tail."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.enumeration.memo import meets_goal, new_memo
from bnnverify.solvers.enumeration.moves import Moves
from bnnverify.solvers.kernel.bits import NONE, WORD, aligned
from bnnverify.solvers.kernel.simd import lean, load, splat, store
from bnnverify.solvers.kernel.tail import Activations, Tail, new_activations, propagate, put
from bnnverify.solvers.runtime.jit import kernel

RUNNING, FOUND, EXHAUSTED = 0, 1, 2
_BOUND_COST = 8.0  # In points.
_ALWAYS_BOUND = 1024  # Points in a subtree.
_PATIENCE = 1 / 32
_PIECES = 256  # The tree is dealt out to threads in subtrees of at most this share of it.

# One node on the path. Moves below `pixel_end` stay in its pixel, and `left` more pixels may change.
FRAME = np.dtype([(name, np.int64) for name in ("move", "next", "pixel_end", "left", "shared")])


class Path(NamedTuple):
    """One thread's place in the tree.

    All threads walk the top of the tree alike, and each subtree below it goes to the one with the least `loads`.
    """

    frames: Array
    sums: Array  # [depth, sums]
    depth: Array  # One number.
    loads: Array
    part: int
    point: Activations
    memo: Array
    bounds: Activations
    credit: Array  # Per size of subtree: how many more attempts to bound one have been earned.


def new_path(moves: Moves, tail: Tail, part: int, parts: int) -> Path:
    """A path at the root."""
    variables, left = moves.sizes.shape[0] - 1, moves.sizes.shape[1] - 1
    frames = np.zeros(variables + 2, dtype=FRAME)
    frames[0] = (-1, 0, 0, left, parts > 1)
    sums, point = aligned(np.tile(moves.root, (len(frames), 1))), new_activations(tail)
    credit = np.full(_ALWAYS_BOUND, 4.0)
    return Path(
        frames,
        sums,
        np.zeros(1, np.int64),
        np.zeros(parts),
        part,
        point,
        new_memo(point),
        new_activations(tail),
        credit,
    )


@lean
def _step(moves: Moves, sums: Array, depth: int, column: int, factor: int) -> None:
    """Make the sums at `depth + 1` from those at `depth`."""
    width, times = len(moves.root), splat(sums.dtype.type(factor), WORD)
    for at in range(0, width, WORD):
        moved = load(sums, depth * width + at, WORD) + times * load(moves.columns, column * width + at, WORD)
        store(sums, (depth + 1) * width + at, moved)


@lean
def _judge(moves: Moves, tail: Tail, path: Path, depth: int) -> bool:
    """Whether the point with the sums at `depth` meets the goal."""
    width, zero = len(moves.root), splat(path.sums.dtype.type(0), WORD)
    for at in range(0, width, WORD):
        signs = load(path.sums, depth * width + at, WORD) >= zero
        put(path.point, at >> 6, signs, signs)
    return meets_goal(tail, path.point, path.memo)


@lean
def _bound(moves: Moves, tail: Tail, state: Activations, sums: Array, depth: int, variable: int, pixels: int) -> int:
    """Judge all points that moves from `variable` on can reach, in so many pixels, from the sums at `depth`."""
    width, changed, zero = len(moves.root), NONE, splat(sums.dtype.type(0), WORD)
    by_variable, by_pixels = variable * width, (len(moves.sizes) + pixels) * width
    for at in range(0, width, WORD):
        here = load(sums, depth * width + at, WORD)
        low = (here >= load(moves.fall, by_variable + at, WORD)) | (here >= load(moves.fall, by_pixels + at, WORD))
        high = here + load(moves.rise, by_variable + at, WORD) >= zero
        changed |= put(state, at >> 6, low, high & (here + load(moves.rise, by_pixels + at, WORD) >= zero))
    return propagate(tail, state, changed)


@lean
def _cut_off(moves: Moves, tail: Tail, path: Path, depth: int, variable: int, pixels: int, size: float) -> bool:
    """Whether bounds show that a subtree fails. Small ones are tried only as often as that has been paying."""
    kind = int(min(size, _ALWAYS_BOUND - 1))
    if path.credit[kind] < 0 and size < _ALWAYS_BOUND:
        path.credit[kind] += _PATIENCE
        return False
    fails = _bound(moves, tail, path.bounds, path.sums, depth, variable, pixels) < 0
    path.credit[kind] = min(max(path.credit[kind], -1.0) - 1 + fails * size / _BOUND_COST, 64.0)
    return fails


@lean
def _is_mine(path: Path, size: float) -> bool:
    taker = 0
    for part in range(len(path.loads)):
        if path.loads[part] < path.loads[taker]:
            taker = part
    path.loads[taker] += size
    return taker == path.part


@kernel
def walk(moves: Moves, tail: Tail, path: Path, work: int) -> int:
    """Visit about `work` points. On FOUND, frames `1..depth` hold the moves to the point."""
    frames, depth = path.frames, path.depth[0]
    if not frames[0].next and _judge(moves, tail, path, 0):
        return FOUND
    piece = moves.sizes[0, frames[0].left] / _PIECES
    while work > 0:
        parent = frames[depth]
        if parent.next >= (len(moves.table) if parent.left else parent.pixel_end):
            if depth == 0:
                return EXHAUSTED
            depth -= 1
            continue
        index = parent.next
        parent.next += 1
        move, left = moves.table[index], parent.left - (index >= parent.pixel_end)
        size = moves.sizes[move.variable + 1, left]
        shared = parent.shared and size > piece
        if parent.shared and not shared and not _is_mine(path, size):
            continue
        work -= 1
        _step(moves, path.sums, depth, move.column, move.factor)
        found = _judge(moves, tail, path, depth + 1)
        if not found and size < 1.5:
            continue
        pixels = left + (move.after < move.pixel_end)
        # Threads have credits of their own, so nothing that they share is cut off by credit.
        if not found and size >= (_ALWAYS_BOUND if shared else _BOUND_COST):
            work -= 1
            if _cut_off(moves, tail, path, depth + 1, move.variable + 1, pixels, size):
                continue
        depth += 1
        child = frames[depth]
        child.move, child.next, child.pixel_end, child.left, child.shared = (
            index,
            move.after,
            move.pixel_end,
            left,
            shared,
        )
        if found:
            path.depth[0] = depth
            return FOUND
    path.depth[0] = depth
    return RUNNING
