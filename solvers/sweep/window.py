"""The first layer's sums as the window moves, and their exact signs.

All is scaled to integers. At the scaled colour v, a neuron's sum is `offset + slope × v`. Each integer is held twice:
as a float with a proven error, and modulo 2⁶⁴. Where the float cannot tell a sign, it does tell that the integer is
small, and then the residue is that integer. Small numbers are exact as floats, and need no residues.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, aligned
from bnnverify.solvers.kernel.simd import convert, lean, load, lowest_bit, splat, store
from bnnverify.solvers.sweep.queues import capacity, clear, new_queue, push

LANES = 16
OFFSET, SLOPE = 0, 1
SMALL = 2.0**61  # An integer that is known to within this much is known from its residue.

NUMBER = np.dtype([("near", np.float64), ("residue", np.uint64)])
# A threshold is `near`, or exactly `whole + rest`, with `whole` rounded towards 0 and `cut` up. Two rests are
# equal where their tags are, and opposite where their tags are. Tag 0 is a rest of 0.
THRESHOLD = np.dtype(
    [("near", np.float64), ("whole", np.uint64), ("cut", np.uint64), ("rest", np.float64), ("tag", np.int64)]
)
_STATUS = np.dtype([(name, np.int64) for name in ("image", "row", "column", "pending", "updates", "unsure")])
_NOWHERE = -(1 << 40)


class FirstLayer(NamedTuple):
    """The first layer. Neuron `place × width + channel` is a bit of word `place × words + channel // 64`.

    A dense layer has one place. Input i has the links `reach[i, 0] .. reach[i, 1]`. Link (place, row) means that
    the neurons of that place weigh it with row `row + reach[i, 2]` of the weights.
    """

    grid: Array
    reach: Array
    links: Array
    small: Array  # The weights as int8 [rows, width], or no rows if they do not fit. LANES divides the width.
    near: Array  # Otherwise, the weights as floats,
    residues: Array  # and modulo 2⁶⁴.
    sizes: Array  # Per neuron, at least the sum of the sizes of its weights.
    kinds: Array  # Per neuron, the index of its threshold.
    families: Array  # Per neuron. Within one, weights and thresholds are equal, or all opposite.
    fields: Array  # [places, taps]: the pixel under each tap of a convolution, or -1 in the padding.
    pixels: Array  # [pixels, channels]: a convolution's inputs.


class ScaledImage(NamedTuple):
    """A batch of images and what covers them. Under the window, feature i is `offsets[i] + slopes[i] × v`.

    One update of a sum adds at most `drift × size` to the error of `offset + slope × v`, for any v in range, and
    `slope_drift × size` to that of the slope. A drift of 0 means that floats are exact.
    """

    clean: Array  # [images, inputs]
    offsets: Array
    slopes: Array  # With a 0 at the end, which is the slope outside the window.
    thresholds: Array
    edges: Array  # Per neuron: its cut less ½, which no sum equals.
    drift: float
    slope_drift: float


class WindowSums(NamedTuple):
    """One thread's sums. The first axis is OFFSET or SLOPE."""

    first: FirstLayer
    images: ScaledImage
    size: tuple[int, int]
    inputs: Array  # [2, inputs]
    changed: Array  # The inputs whose change is not yet in the sums.
    changes: Array  # [changed, 2]: by how much, as floats
    residue_changes: Array  # and as residues.
    near: Array  # [2, neurons]
    residues: Array
    touched: Array  # The places whose signs must be read at this position.
    covered: Array  # Per touched place, whether it sees the window.
    status: Array  # `unsure` is set when a question was beyond the residues, and the answer given is a guess.


def new_window(first: FirstLayer, images: ScaledImage, size: tuple[int, int]) -> WindowSums:
    sums, places = np.zeros((2, len(first.sizes))), len(first.sizes) // first.small.shape[1]
    room = 4 * first.grid.size  # To set the image, uncover, cover and reset the levels.
    return WindowSums(
        first,
        images,
        size,
        np.zeros((2, first.grid.size), dtype=NUMBER),
        np.empty(room, dtype=np.uint64),
        np.empty((room, 2)),
        np.empty((room, 2), dtype=np.uint64),
        aligned(sums),
        aligned(sums, np.uint64),
        new_queue(places),
        np.zeros(places, dtype=np.bool_),
        aligned(np.zeros(1, dtype=_STATUS)),
    )


@lean
def set_input(window: WindowSums, at: int, offset: np.record, slope: np.record) -> None:
    """Give input `at` another offset and slope, each a NUMBER. `add_up` brings that into the sums."""
    index, entry, differs = np.uint64(at), np.uint64(window.status[0].pending), False
    for part in range(2):
        old, new = window.inputs[part, index], slope if part else offset
        near, residue = new.near - old.near, new.residue - old.residue
        old.near, old.residue = new.near, new.residue
        window.changes[entry, part], window.residue_changes[entry, part] = near, residue
        differs |= (near != 0) | (residue != NONE)
    window.changed[entry] = index
    window.status[0].pending += differs


@lean
def add_up(window: WindowSums) -> None:
    """Changes that reach the same places go together, so that each sum is loaded and stored once for them all."""
    status, changed, reach, start = window.status[0], window.changed, window.first.reach, 0
    while start < status.pending:
        at, end = changed[start], start + 1
        while (
            end < status.pending and reach[changed[end], 0] == reach[at, 0] and reach[changed[end], 1] == reach[at, 1]
        ):
            end += 1
        for link in range(np.uint64(reach[at, 0]), np.uint64(reach[at, 1])):
            group = link, np.uint64(start), np.uint64(end)
            _add_rows(window.first, changed, group, window.near, window.first.near, window.changes, np.float64)
            if window.images.drift:
                _add_rows(
                    window.first,
                    changed,
                    group,
                    window.residues,
                    window.first.residues,
                    window.residue_changes,
                    np.uint64,
                )
        start = end
    status.updates += status.pending
    status.pending = 0


@lean
def _add_rows(
    first: FirstLayer, changed: Array, group: tuple, sums: Array, wide: Array, changes: Array, kind: type
) -> None:
    (link, start, end), small, width = group, first.small, first.small.shape[1]
    place, row = first.links[link, 0] * width, first.links[link, 1] * width
    for k in range(0, width, LANES):
        offsets, slopes = load(sums, place + k, LANES), load(sums, place + k + sums.shape[1], LANES)
        for entry in range(start, end):
            at = row + k + first.reach[changed[entry], 2] * width
            weights = convert(load(small, at, LANES), kind) if len(small) else load(wide, at, LANES)
            offsets += splat(changes[entry, OFFSET], LANES) * weights
            slopes += splat(changes[entry, SLOPE], LANES) * weights
        store(sums, place + k, offsets)
        store(sums, place + k + sums.shape[1], slopes)


@lean
def start_image(window: WindowSums, image: int) -> None:
    """Set a clean image, starting from zero so that no rounding is inherited."""
    for part in range(2):
        for neuron in range(len(window.first.sizes)):
            window.near[part, neuron], window.residues[part, neuron] = 0.0, NONE
        for at in range(window.first.grid.size):
            window.inputs[part, at].near, window.inputs[part, at].residue = 0.0, NONE
    status = window.status[0]
    status.image, status.row, status.column, status.pending, status.updates = image, _NOWHERE, _NOWHERE, 0, 0
    for at in range(window.first.grid.size):
        set_input(window, at, window.images.clean[image, at], window.images.slopes[-1])


@lean
def move(window: WindowSums, row: int, column: int) -> None:
    """Put the window at a position. Only inputs that enter or leave it cost a row of weights.

    A place keeps its signs until it is touched, so after a guess all places are.
    """
    status = window.status[0]
    places = capacity(window.touched)
    clear(window.touched)
    if status.row == _NOWHERE or status.unsure or places == 1:
        for place in range(places):
            push(window.touched, place)
            window.covered[place] = places == 1
    else:
        _touch(window, status.row, status.column, False)
    if places > 1:
        _touch(window, row, column, True)
    if status.row != _NOWHERE:
        _update_inputs(window, (status.row, status.column, row, column), False)
    _update_inputs(window, (row, column, status.row, status.column), True)
    status.row, status.column, status.unsure = row, column, 0


@lean
def _touch(window: WindowSums, row: int, column: int, covered: bool) -> None:
    for y in range(row, row + window.size[0]):
        for x in range(column, column + window.size[1]):
            before = -1
            for channel in range(window.first.grid.shape[2]):
                at = window.first.grid[y, x, channel]
                if window.first.reach[at, 0] != before:  # A pixel's channels share their links, as a rule.
                    for link in range(window.first.reach[at, 0], window.first.reach[at, 1]):
                        push(window.touched, window.first.links[link, 0])
                        window.covered[window.first.links[link, 0]] = covered
                        before = window.first.reach[at, 0]


@lean
def _update_inputs(window: WindowSums, corners: tuple[int, ...], covered: bool) -> None:
    """Cover or uncover what lies in the window at the first corner but not in the one at the second."""
    row, column, other_row, other_column = corners
    for y in range(row, row + window.size[0]):
        left, right = column, column + window.size[1]
        if other_row <= y < other_row + window.size[0]:
            if other_column < column:
                left = max(left, other_column + window.size[1])
            else:
                right = min(right, other_column)
        for x in range(left, right):
            for channel in range(window.first.grid.shape[2]):
                at = window.first.grid[y, x, channel]
                offset = window.images.offsets[at] if covered else window.images.clean[window.status[0].image, at]
                set_input(window, at, offset, window.images.slopes[at if covered else -1])


@lean
def error(window: WindowSums, drift: float) -> float:
    """A bound on a sum's error per unit of its size. The spare updates cover the roundings of one use."""
    return drift * (window.status[0].updates + 8)


@lean
def residue_of(window: WindowSums, part: int, neuron: int) -> np.uint64:
    return window.residues[part, neuron] if window.images.drift else np.uint64(np.int64(window.near[part, neuron]))


@lean
def fires(window: WindowSums, neuron: int, color: float, residue: np.uint64) -> bool:
    """A neuron's sign at a whole scaled colour, or its limit at an infinite one."""
    if abs(color) == np.inf:
        slope, slack = window.near[SLOPE, neuron], window.first.sizes[neuron] * error(window, window.images.slope_drift)
        if not abs(slope) > slack:
            window.status[0].unsure |= slack >= SMALL
            slope = np.float64(np.int64(residue_of(window, SLOPE, neuron)))
        if slope:
            return (slope > 0) == (color > 0)
        color, residue = 0.0, NONE
    margin = window.near[OFFSET, neuron] + window.near[SLOPE, neuron] * color - window.images.edges[neuron]
    slack = window.first.sizes[neuron] * error(window, window.images.drift)
    if abs(margin) > slack:
        return margin > 0
    window.status[0].unsure |= slack >= SMALL
    total = window.residues[OFFSET, neuron] + window.residues[SLOPE, neuron] * residue
    return bool(np.int64(total - window.images.thresholds[window.first.kinds[neuron]].cut) >= 0)


@lean
def signs(window: WindowSums, start: int, end: int, color: float, residue: np.uint64) -> np.uint64:
    """`fires` for the neurons from `start` to `end`, as a word."""
    word, unsettled = NONE, NONE
    axis, errors = splat(color, LANES), splat(error(window, window.images.drift), LANES)
    for at in range(start, end, LANES):
        sums = load(window.near, at, LANES) + load(window.near, len(window.first.sizes) + at, LANES) * axis
        margins = sums - load(window.images.edges, at, LANES)
        word |= (margins > splat(0.0, LANES)) << np.uint64(at - start)
        if window.images.drift:
            slack = load(window.first.sizes, at, LANES) * errors
            unsettled |= (slack * slack >= margins * margins) << np.uint64(at - start)
    if abs(color) == np.inf:
        unsettled = ~NONE >> np.uint64(64 - (end - start))
    while unsettled:
        lane = lowest_bit(unsettled)
        unsettled &= unsettled - ONE
        word &= ~(ONE << np.uint64(lane))
        word |= np.uint64(fires(window, start + lane, color, residue)) << np.uint64(lane)
    return word
