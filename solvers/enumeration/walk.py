"""The depth-first walk. A point costs one column added to its parent's sums, and one pass through the tail."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.enumeration.counters import Counters, count, count_batch, weigh
from bnnverify.solvers.enumeration.dials import Dials
from bnnverify.solvers.enumeration.memo import Memo, new_memo, outputs
from bnnverify.solvers.enumeration.moves import Moves
from bnnverify.solvers.kernel.batch import BATCH
from bnnverify.solvers.kernel.bits import NONE, WORD, aligned
from bnnverify.solvers.kernel.simd import load, splat, store
from bnnverify.solvers.kernel.tail import Activations, Tail, new_activations, propagate, put
from bnnverify.solvers.runtime.jit import kernel, lean

RUNNING, FOUND, EXHAUSTED = 0, 1, 2
_BOUND_COST = 8.0  # In points.
_ALWAYS_BOUND = 1024  # Points in a subtree.
_PATIENCE = 1 / 32
_PIECES = 256  # The tree is dealt out to threads in subtrees of at most this share of it.

# One node on the path. Moves below `pixel_end` stay in its pixel and are free, and later ones may cost `left`.
FRAME = np.dtype([(name, np.int64) for name in ("move", "next", "pixel_end", "left", "shared")])


class Cursor(NamedTuple):
    """One thread's place in the tree.

    All threads walk the top of the tree alike, and each subtree below it goes to the one with the least `loads`.
    """

    frames: Array
    sums: Array  # [depth, sums]
    depth: Array  # One number, which is -1 before the root has been visited.
    loads: Array
    part: int
    point: Activations
    memo: Memo
    bounds: Activations
    credit: Array  # Per size of subtree: how many more attempts to bound one have been earned.


def new_path(dials: Dials, moves: Moves, tail: Tail, part: int, parts: int) -> Cursor:
    """A path before the root."""
    frames = np.zeros(dials.depth + 2, dtype=FRAME)
    frames[0] = (-1, 0, 0, dials.limit, parts > 1)
    sums, credit = aligned(np.tile(moves.root, (len(frames), 1))), np.full(_ALWAYS_BOUND, 4.0)
    point, bounds = new_activations(tail), new_activations(tail)
    return Cursor(frames, sums, np.array([-1]), np.zeros(parts), part, point, new_memo(tail), bounds, credit)


@lean
def _step(moves: Moves, sums: Array, depth: int, column: int, factor: int) -> None:
    """Make the sums at `depth + 1` from those at `depth`."""
    width, times = len(moves.root), splat(sums.dtype.type(factor), WORD)
    for at in range(0, width, WORD):
        moved = load(sums, depth * width + at, WORD) + times * load(moves.columns, column * width + at, WORD)
        store(sums, (depth + 1) * width + at, moved)


@lean
def _outputs(moves: Moves, tail: Tail, path: Cursor, depth: int, single: bool) -> np.uint64:
    """The outputs that may be 1 at the point with the sums at `depth`."""
    width, zero = len(moves.root), splat(path.sums.dtype.type(0), WORD)
    for at in range(0, width, WORD):
        sums = load(path.sums, depth * width + at, WORD)
        possible = sums >= zero
        put(path.point, at >> 6, sums >= load(moves.gaps, at, WORD) if len(moves.gaps) else possible, possible)
    return outputs(tail, path.point, path.memo, len(moves.gaps) > 0 or not tail.exact, single)


@lean
def _bound(moves: Moves, tail: Tail, state: Activations, sums: Array, depth: int, dial: int, grades: int) -> int:
    """The verdict on all points that moves from `dial` on can reach, at this cost, from the sums at `depth`."""
    width, changed, zero = len(moves.root), NONE, splat(sums.dtype.type(0), WORD)
    by_dial, by_cost = dial * width, (len(moves.sizes) + grades) * width
    for at in range(0, width, WORD):
        here = load(sums, depth * width + at, WORD)
        above = here - load(moves.gaps, at, WORD) if len(moves.gaps) else here
        low = (above >= load(moves.fall, by_dial + at, WORD)) | (above >= load(moves.fall, by_cost + at, WORD))
        high = here + load(moves.rise, by_dial + at, WORD) >= zero
        changed |= put(state, at >> 6, low, high & (here + load(moves.rise, by_cost + at, WORD) >= zero))
    return propagate(tail, state, changed)


@lean
def _cut_off(moves: Moves, tail: Tail, path: Cursor, depth: int, dial: int, grades: int, size: float) -> bool:
    """Whether bounds show that a subtree fails. Small ones are tried only as often as that has been paying."""
    kind = int(min(size, _ALWAYS_BOUND - 1))
    if path.credit[kind] < 0 and size < _ALWAYS_BOUND:
        path.credit[kind] += _PATIENCE
        return False
    fails = _bound(moves, tail, path.bounds, path.sums, depth, dial, grades) < 0
    path.credit[kind] = min(max(path.credit[kind], -1.0) - 1 + fails * size / _BOUND_COST, 64.0)
    return fails


@lean
def _is_mine(path: Cursor, size: float) -> bool:
    taker = 0
    for part in range(len(path.loads)):
        if path.loads[part] < path.loads[taker]:
            taker = part
    path.loads[taker] += size
    return taker == path.part


@lean
def _enlist(moves: Moves, sums: Array, depth: int, batch: Array, slot: int) -> bool:
    """Write the signs of the sums at `depth` into a batch. The result is false if some lie within their bands."""
    width, zero, unknown = len(moves.root), splat(sums.dtype.type(0), WORD), NONE
    for at in range(0, width, WORD):
        here = load(sums, depth * width + at, WORD)
        batch[at >> 6, slot] = np.int64(here >= zero)
        unknown |= (here >= zero) ^ (here >= load(moves.gaps, at, WORD)) if len(moves.gaps) else NONE
    return unknown == NONE


@kernel
def walk(moves: Moves, tail: Tail, path: Cursor, counters: Counters | None, work: int) -> int:
    """Visit about `work` points. On FOUND, frames `1..depth` hold the moves to the point, and the walk can go on.

    With `counters` it finds nothing and cuts nothing off. Numba compiles the two kinds of walk apart.
    """
    return _walk(moves, tail, path, counters, work)


@lean
def _walk(moves: Moves, tail: Tail, path: Cursor, counters: Counters | None, work: int) -> int:
    """In the kernel itself, each use of `counters` would count references."""
    frames, depth, counting = path.frames, path.depth[0], counters is not None
    if depth < 0:
        depth = path.depth[0] = 0
        word = _outputs(moves, tail, path, 0, not counting) if path.part == 0 else NONE
        if counters is not None:
            weigh(counters, BATCH, 0, 0, frames[0].left)
            count(counters, BATCH, word)
        elif word:
            return FOUND
    piece = moves.sizes[0, moves.sizes.shape[1] - 1] / _PIECES
    status, filled = RUNNING, 0
    while work > 0:
        parent = frames[depth]
        index = parent.next
        if index >= len(moves.table):
            if depth == 0:
                status = EXHAUSTED
                break
            depth -= 1
            continue
        move = moves.table[index]
        left = parent.left - (move.cost if index >= parent.pixel_end else 0)
        if left < 0:
            parent.next = (
                move.cheaper if move.cheaper < move.after or move.cheapest <= parent.left else len(moves.table)
            )
            work -= 1
            continue
        parent.next += 1
        free = move.after < move.pixel_end
        leaf, size, grades = left < move.cheapest and not free, 1.0, 0
        if not leaf:
            grades = (left + moves.grade - 1) // moves.grade
            size = moves.sizes[move.dial + 1, grades]
        shared = parent.shared and size > piece and not leaf
        if parent.shared and not shared and not _is_mine(path, size):
            continue
        work -= 1
        _step(moves, path.sums, depth, move.column, move.factor)
        mine, found = not (shared and path.part), False
        if counters is None:
            found = mine and _outputs(moves, tail, path, depth + 1, True) != NONE
        elif mine and len(counters.batch) and _enlist(moves, path.sums, depth + 1, counters.batch, filled):
            weigh(counters, filled, depth + 1, index, left)
            filled = (filled + 1) % BATCH
            count_batch(counters, tail, 0 if filled else BATCH)
        else:
            weigh(counters, BATCH, depth + 1, index, left)
            count(counters, BATCH, _outputs(moves, tail, path, depth + 1, False) if mine else NONE)
        if leaf and not found:
            continue
        # Threads have credits of their own, so nothing that they share is cut off by credit.
        if not (found or counting) and size >= (_ALWAYS_BOUND if shared else _BOUND_COST):
            work -= 1
            if _cut_off(moves, tail, path, depth + 1, move.dial + 1, grades + free, size):
                continue
        depth += 1
        child = frames[depth]
        child.move, child.next, child.pixel_end = index, move.after, move.pixel_end
        child.left, child.shared = left, shared
        if found:
            path.depth[0] = depth
            return FOUND
    if counters is not None:
        count_batch(counters, tail, filled)
    path.depth[0] = depth
    return status
