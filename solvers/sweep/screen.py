"""A quick first try at each position of a dense network, in 32-bit lanes with a proven error.

A neuron's *margin* is its sum less its threshold. It is linear in the colour, so its values a and b at the two ends
of a bounded axis tell all: the neuron flips if their signs differ, at the share a / (a - b) of the way. What the
window adds to each input is rounded to a whole number of units once per image. Sums of those are exact, so the error
of a margin does not grow as the window moves.

A float32 band only adds to that error. Where a margin is within it of 0, the screen gives no verdict. Where two
neighbouring breakpoints are within theirs of each other, it tries both orders, and where others are, it gives up.
All other breakpoints are distinct, so each one's own colour has the signs of a gap beside it.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array, magnitude
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, whole_words
from bnnverify.solvers.kernel.simd import compress, convert, lean, load, popcount, splat, store
from bnnverify.solvers.kernel.tail import Activations
from bnnverify.solvers.sweep.breakpoints import BLOCK, rank_of, seal
from bnnverify.solvers.sweep.downstream import Downstream, make_known
from bnnverify.solvers.sweep.pending import ROOM, UNSURE, Pending, decide_pending, defer_flips, doubt, undoubt
from bnnverify.solvers.sweep.window import LANES, OFFSET, FirstLayer, WindowSums, add_up, error

_WINDOW = 2.0**29  # The most that a window adds to a margin, in units. With a clean margin, that fits int32.
_CLEAN = 2.0**30  # Clean margins are clipped to this, from where no window brings them to 0.
_WAY = 2.0**30  # The length of the axis in a digest.
_INT32 = 2.0**31 - 1
_MOST_NEURONS = 512  # In wider networks nearly all time goes to the tail, and the screen gains nothing.
_MOST_SUMS = 1 << 21
_NO_ROW = -2
_ALL = np.uint64((1 << LANES) - 1)
_STATUS = np.dtype([("row", np.int64), *((name, np.int32) for name in ("error", "steep", "apart", "code"))])


class Screen(NamedTuple):
    """One thread's tables. The axis of length 2 is the low or the high end of the colour axis.

    A margin errs by at most `error`. If a neuron's two margins differ by `steep` or more, digests that are more than
    `apart` apart are in the order of their breakpoints. A digest's bits in `code` are a flip for `defer_flips`.
    """

    clean: Array  # Per neuron, its margin on the image.
    changes: Array  # [inputs, 2]
    sums: Array  # [columns + 1, 2, neurons]: what the window's rows add left of each column, modulo 2³².
    falls: Array  # Per neuron, the flip that clears it.
    signs: Array  # Where a walk ends.
    drops: Array  # Per neuron, its margin at the start of a walk less that at the end.
    digests: Array
    flips: Array
    status: Array


def new_screen(first: FirstLayer, wanted: bool) -> Screen:
    """`wanted` only of a dense first layer. If that is too wide or has weights beyond ±1, the screen has no neurons."""
    width, columns = len(first.sizes), first.grid.shape[1] + 1
    fits = len(first.small) and width <= _MOST_NEURONS and width * columns <= _MOST_SUMS
    if not (wanted and fits and magnitude(first.small) <= 1):
        width = 0

    def zeros(*shape: int) -> Array:
        return aligned(np.zeros(shape, dtype=np.int32))

    return Screen(
        zeros(width),
        zeros(first.grid.size if width else 0, 2),
        zeros(columns, 2, width),
        aligned(2 * np.arange(width), np.int32),
        aligned(np.zeros(whole_words(width), dtype=np.uint64)),
        zeros(width),
        zeros(width + BLOCK),
        zeros(4 * width + BLOCK),
        aligned(np.zeros(1, dtype=_STATUS)),
    )


@lean
def round_image(window: WindowSums, high: float, bands: Array, row: int, screen: Screen) -> None:
    """Start on the image that the window has just started on, for scaled colours from 0 to `high`.

    Its bands are `bands[row]`, if there are any.
    """
    add_up(window)
    images, image, most, span = window.images, window.status[0].image, 1.0, 0.0
    for at in range(len(screen.changes)):
        change, rise = images.offsets[at].near - images.clean[image, at].near, images.slopes[at].near * high
        most, span = max(most, abs(change), abs(change + rise)), max(span, abs(rise))
    covered = window.size[0] * window.size[1] * window.first.grid.shape[2]
    scale, slack = _WINDOW / (covered * most), 0.0
    for at in range(len(screen.changes)):
        change, rise = images.offsets[at].near - images.clean[image, at].near, images.slopes[at].near * high
        screen.changes[at, 0], screen.changes[at, 1] = np.rint(change * scale), np.rint((change + rise) * scale)
    for neuron in range(len(screen.clean)):
        total = window.near[OFFSET, neuron]
        margin = (total - window.images.thresholds[window.first.kinds[neuron]].near) * scale
        screen.clean[neuron] = np.rint(min(max(margin, -_CLEAN), _CLEAN))
        # The window's bound covers the floats' errors in the changes too. A threshold that matters is near the sum.
        own = window.first.sizes[neuron] * error(window, window.images.drift) + 2.0**-50 * abs(total)
        if len(bands) and not abs(margin) - bands[row, neuron] * scale > _CLEAN:
            own += 1.01 * bands[row, neuron]
        slack = max(slack, own)
    status, codes = screen.status[0], 1
    while codes < 2 * len(screen.clean):
        codes *= 2
    status.row, status.code = _NO_ROW, codes - 1
    status.error = min(covered / 2 + slack * scale + 3, _INT32)
    status.steep = 0.9 * span * scale + 1  # Nearly the least slope, where all inputs have one slope.
    status.apart = min(2 * _radius(status, status.steep) + 1, _INT32)


@lean
def _radius(status: np.record, drop: float) -> float:
    """A digest errs by error / drop, by three roundings of float32, and by the bits that the flip takes."""
    return _WAY * (status.error / abs(drop) + 2.0**-22) + status.code + 1


@lean
def _add_row(first: FirstLayer, screen: Screen, row: int, sign: int) -> None:
    width, signs = len(screen.clean), splat(np.int32(sign), LANES)
    for k in range(0, width, LANES):
        low = high = splat(np.int32(0), LANES)
        for column in range(first.grid.shape[1]):
            for channel in range(first.grid.shape[2]):
                at = first.grid[np.uint64(row), np.uint64(column), np.uint64(channel)]
                weights = convert(load(first.small, at * width + k, LANES), np.int32) * signs
                low += weights * splat(screen.changes[np.uint64(at), 0], LANES)
                high += weights * splat(screen.changes[np.uint64(at), 1], LANES)
            at = 2 * (column + 1) * width + k
            store(screen.sums, at, load(screen.sums, at, LANES) + low)
            store(screen.sums, at + width, load(screen.sums, at + width, LANES) + high)


@lean
def _lower(first: FirstLayer, screen: Screen, row: int, height: int) -> None:
    """Bring the sums to the window whose top is in this row."""
    before, screen.status[0].row = screen.status[0].row, row
    if row == before + 1:
        _add_row(first, screen, before, -1)
    elif row != before:
        for at in range(0, screen.sums.size, LANES):
            store(screen.sums, at, splat(np.int32(0), LANES))
    for entering in range(before + height if before <= row <= before + 1 else row, row + height):
        _add_row(first, screen, entering, 1)


@lean
def _margins(screen: Screen, column: int, columns: int, end: int, at: int) -> Array:
    width = len(screen.clean)
    left = (2 * column + end) * width + at
    right = load(screen.sums, left + 2 * columns * width, LANES)
    return load(screen.clean, at, LANES) + right - load(screen.sums, left, LANES)


@lean
def _gather(screen: Screen, state: Activations, column: int, columns: int, start: int) -> tuple[int, int, np.uint64]:
    """List the flips that lead to the end `start`, and the digests from there to the other end.

    Returns how many there are of each, and a word that is 0 unless a margin leaves doubt.
    """
    status, moves, count, near = screen.status[0], 0, 0, NONE
    above, below = splat(status.error, LANES), splat(np.int32(-status.error), LANES)
    steep, shares = splat(status.steep, LANES), splat(np.int32(~status.code), LANES)
    for index in range(len(screen.signs)):
        signs = NONE
        for at in range(index * WORD, min((index + 1) * WORD, len(screen.clean)), LANES):
            a, b = _margins(screen, column, columns, start, at), _margins(screen, column, columns, 1 - start, at)
            before, after, shift = a > above, b > above, np.uint64(at & 63)
            crossing, stale = before ^ after, (before ^ state.bits[index] >> shift) & _ALL
            near |= before ^ (a >= below) | after ^ (b >= below) | crossing & (steep > a - b) & (steep > b - a)
            share = convert(a, np.float32) / convert(a - b, np.float32) * splat(np.float32(_WAY), LANES)
            flips = load(screen.falls, at, LANES) - (a >> splat(np.int32(31), LANES))
            store(screen.drops, at, a - b)
            store(screen.digests, count, compress(convert(share, np.int32) & shares | flips, crossing))
            store(screen.flips, moves, compress(flips ^ splat(np.int32(1), LANES), stale))
            moves, count, signs = moves + popcount(stale), count + popcount(crossing), signs | after << shift
        screen.signs[index] = signs
    return moves, count, near


@lean
def _sort(screen: Screen, moves: int, count: int) -> np.uint64:
    """Put the digests in order after the moves. The result is 0 if all are far enough apart."""
    seal(screen.digests, count)
    for index in range(np.uint64(count)):
        digest = screen.digests[index]
        screen.flips[np.uint64(moves + rank_of(screen.digests, count, digest))] = digest
    close, apart = NONE, splat(screen.status[0].apart, LANES)
    for at in range(1, count, LANES):
        gaps = load(screen.flips, moves + at, LANES) - load(screen.flips, moves + at - 1, LANES)
        close |= (apart >= gaps) & (ONE << np.uint64(min(count - at, LANES))) - ONE
    return close


@lean
def _add_detours(screen: Screen, pending: Pending, moves: int, count: int) -> int:
    """Lead the flips through the other order of each two neighbours that are too close. Returns their new number.

    That is ROOM if others are too close, or if they are too many.
    """
    status, digests, flips, made = screen.status[0], screen.digests, screen.flips, 0
    for index in range(count):
        digests[index] = flips[moves + index]
    for index in range(count):
        digest, earlier = digests[index], index - 1
        flips[moves + made], made = digest, made + 1
        while earlier >= 0 and digest - digests[earlier] <= status.apart:
            other, earlier = digests[earlier], earlier - 1
            drops = screen.drops[(digest & status.code) >> 1], screen.drops[(other & status.code) >> 1]
            if digest - other > _radius(status, drops[0]) + _radius(status, drops[1]):
                continue
            if earlier + 2 < index or made + 2 >= ROOM:
                return ROOM
            for row in range(made - 1, made + 2):
                doubt(pending, row, True)
            flips[moves + made], flips[moves + made + 1], made = other ^ 1, other, made + 2
    return made


@lean
def try_position(window: WindowSums, screen: Screen, back: Downstream, corner: tuple[int, int]) -> int:
    """The verdict over all real colours of the axis, or UNSURE. Walks go up and down in turn, as exact ones do."""
    (row, column), state = corner, back.state
    _lower(window.first, screen, row, window.size[0])
    make_known(back)
    moves, count, near = _gather(screen, state, column, window.size[1], column & 1)
    if near or count >= ROOM:
        return UNSURE
    if _sort(screen, moves, count):
        count = _add_detours(screen, back.pending, moves, count)
        if count >= ROOM:
            undoubt(back.pending)
            return UNSURE
    defer_flips(back.tail, state, back.pending, screen.flips, screen.status[0].code, moves, moves + count)
    for index in range(len(screen.signs)):
        state.bits[index] = screen.signs[index]
    return decide_pending(back.tail, state, back.pending)
