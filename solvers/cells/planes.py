"""The hyperplanes that the first layer draws through the unit cube of a few variables.

A *support* is a row of inputs, each of which follows one variable. All other inputs stay as they are in the base.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, aligned, whole_words
from bnnverify.solvers.kernel.simd import absolute, convert, load, lowest_bit, splat, store
from bnnverify.solvers.runtime.jit import lean
from bnnverify.solvers.sweep.window import LANES, FirstLayer

# The rows of `Hyperplanes.table`. A neuron can fire only where its weighted sum is at least FIRES, and stay off only
# where that is at most RESTS. ABOVE and BELOW bound how far the present cell reaches into each of those two sides.
FIRES, RESTS, ABOVE, BELOW, MERIT, WEIGHTS = range(6)
_SHIFT, _SIZE, _SLOPES = range(3)  # The rows of `Hyperplanes.sums`.


class Inputs(NamedTuple):
    """Whole numbers, as floats. At u in [0, 1], feature i has moved from the base by `start[i] + span[i] × u`.

    A neuron may fire once its sum has moved by `possible`, and surely does at `sure`. Over the reals, each of those
    may be up to 1 less. Floats err by at most `error` times the sizes of a sum's terms.
    """

    start: Array
    span: Array
    top: Array  # Per input, the steps of its grid.
    possible: Array
    sure: Array
    real: bool
    error: float


class Hyperplanes(NamedTuple):
    """One thread's planes, one to a column of `table`, and the first layer's signs.

    `low` has the signs that are surely set, and `high` those that may be. Only the words of the `places` that the
    support reaches are of use.
    """

    table: Array
    bits: Array  # Per plane, where its neuron lies in the words.
    low: Array
    high: Array
    places: Array  # Entry 0 has their number, which is -1 before the first support.
    slots: Array  # Per place of the layer, its entry in `places`, or 0.
    sums: Array  # [entry, row, channel]
    top: Array  # Per variable, the steps of its grid.


def new_planes(first: FirstLayer, inputs: int, variables: int) -> Hyperplanes:
    """Room for any support of so many inputs and variables."""
    width = first.small.shape[1]
    places = len(first.sizes) // width
    reached = min(places, inputs * int((first.reach[:, 1] - first.reach[:, 0]).max(initial=1)))
    low, high = (np.zeros(places * whole_words(width), dtype=np.uint64) for _ in range(2))
    return Hyperplanes(
        aligned(np.zeros((WEIGHTS + variables, reached * width + LANES), dtype=np.float32)),
        np.zeros(reached * width, dtype=np.int64),
        low,
        high,
        np.full(reached + 1, -1),
        np.zeros(places, dtype=np.int64),
        aligned(np.zeros((reached + 1, _SLOPES + variables, width))),
        np.ones(LANES, dtype=np.float32),
    )


@lean
def margin(variables: int) -> float:
    """How far each side of a plane is widened. That covers all rounding to and in float32.

    With d variables, weights and coordinates are at most 1 in size and thresholds at most d + 2. A test takes three
    sums of d terms, whose partial sums stay within d, d and 3d + 2. So it errs by less than (5d² + 32d + 16)·2⁻²⁴.
    """
    return (variables + 3) ** 2 * 2.0**-21


@lean
def clean_word(first: FirstLayer, inputs: Inputs, place: int, offset: int) -> tuple[np.uint64, np.uint64]:
    """The low and the high signs of the base, in one of a place's words."""
    width, zero, low, high = first.small.shape[1], splat(0.0, LANES), NONE, NONE
    for channel in range(offset * WORD, min(width, (offset + 1) * WORD), LANES):
        low |= (zero >= load(inputs.sure, place * width + channel, LANES)) << np.uint64(channel & 63)
        high |= (zero >= load(inputs.possible, place * width + channel, LANES)) << np.uint64(channel & 63)
    return low, high


@lean
def draw(first: FirstLayer, inputs: Inputs, planes: Hyperplanes, support: Array, variable_of: Array) -> int:
    """Set the signs that hold in the whole cube, list a plane for each other neuron, and return how many there are."""
    _add_up(first, inputs, planes, support, variable_of)
    width, rows, count = first.small.shape[1], planes.sums.shape[1], 0
    words, half, error = (width + WORD - 1) >> 6, splat(0.5, LANES), splat(inputs.error, LANES)
    for entry in range(1, planes.places[0] + 1):
        place = planes.places[entry]
        for word in range(place * words, (place + 1) * words):
            planes.low[word], planes.high[word] = NONE, NONE
        for channel in range(0, width, LANES):
            at, neuron = entry * rows * width + channel, place * width + channel
            middle = load(planes.sums, at + _SHIFT * width, LANES)
            reach = error * load(planes.sums, at + _SIZE * width, LANES)
            for row in range(_SLOPES, rows):
                slopes = half * load(planes.sums, at + row * width, LANES)
                middle, reach = middle + slopes, reach + absolute(slopes)
            # The ends of a sum's interval are whole, so whole thresholds decide them over the reals too.
            low = middle - reach >= load(inputs.sure, neuron, LANES)
            high = middle + reach >= load(inputs.possible, neuron, LANES)
            planes.low[place * words + (channel >> 6)] |= low << np.uint64(channel & 63)
            planes.high[place * words + (channel >> 6)] |= high << np.uint64(channel & 63)
            undecided = low ^ high
            while undecided:
                lane = lowest_bit(undecided)
                undecided &= undecided - ONE
                planes.bits[count] = place * words * WORD + channel + lane
                _list(inputs, planes, count, entry, channel + lane, neuron + lane)
                count += 1
    return count


@lean
def _enter(planes: Hyperplanes, place: int) -> None:
    entry, size = planes.places[0] + 1, planes.sums.shape[1] * planes.sums.shape[2]
    planes.places[0], planes.slots[place], planes.places[entry] = entry, entry, place
    for at in range(entry * size, (entry + 1) * size, LANES):
        store(planes.sums, at, splat(0.0, LANES))


@lean
def _add_up(first: FirstLayer, inputs: Inputs, planes: Hyperplanes, support: Array, variable_of: Array) -> None:
    width, rows, sums = first.small.shape[1], planes.sums.shape[1], planes.sums
    for entry in range(1, planes.places[0] + 1):
        planes.slots[planes.places[entry]] = 0
    planes.places[0] = 0
    if len(planes.slots) == 1:  # Nothing else puts its signs back, so it is drawn even if the support misses it.
        _enter(planes, 0)
    for index in range(len(support)):
        source = support[index]
        if source < 0:
            continue
        if inputs.span[source]:
            planes.top[variable_of[index]] = inputs.top[source]
        start, span = splat(inputs.start[source], LANES), splat(inputs.span[source], LANES)
        size, slopes = absolute(start) + absolute(span), (_SLOPES + variable_of[index]) * width
        for link in range(first.reach[source, 0], first.reach[source, 1]):
            place, row = first.links[link, 0], (first.links[link, 1] + first.reach[source, 2]) * width
            if not planes.slots[place]:
                _enter(planes, place)
            for channel in range(0, width, LANES):
                at = planes.slots[place] * rows * width + channel
                if len(first.small):
                    weights = convert(load(first.small, row + channel, LANES), np.float64)
                else:
                    weights = load(first.near, row + channel, LANES)
                store(sums, at + _SHIFT * width, load(sums, at + _SHIFT * width, LANES) + weights * start)
                if inputs.error:
                    store(sums, at + _SIZE * width, load(sums, at + _SIZE * width, LANES) + absolute(weights) * size)
                store(sums, at + slopes, load(sums, at + slopes, LANES) + weights * span)


@lean
def _list(inputs: Inputs, planes: Hyperplanes, plane: int, entry: int, channel: int, neuron: int) -> None:
    """Write a neuron's plane, scaled so that its largest weight is 1."""
    sums, table, variables = planes.sums, planes.table, len(planes.table) - WEIGHTS
    error = inputs.error * sums[entry, _SIZE, channel]
    largest, length, used = max(error, 1.0), 0.0, 0
    for variable in range(variables):
        largest = max(largest, abs(sums[entry, _SLOPES + variable, channel]))
    scale = 1 / largest
    for variable in range(variables):
        weight = sums[entry, _SLOPES + variable, channel] * scale
        table[WEIGHTS + variable, plane] = weight
        length, used = length + abs(weight), used + (weight != 0)
    shift, room = sums[entry, _SHIFT, channel], margin(variables) + error * scale
    fires = (inputs.possible[neuron] - shift - inputs.real) * scale - room
    rests = (inputs.sure[neuron] - shift - (not inputs.real)) * scale + room
    table[FIRES, plane] = min(max(fires, -variables - 2), variables + 2)
    table[RESTS, plane] = min(max(rests, -variables - 2), variables + 2)
    # Planes of few variables are cut first, as boxes describe the cells that they leave best.
    table[MERIT, plane] = 1 / max(length * length * used, 1.0)


@lean
def swap(planes: Hyperplanes, one: int, other: int) -> None:
    """Exchange two planes."""
    table, a, b = planes.table, np.uint64(one), np.uint64(other)
    for row in range(np.uint64(len(table))):
        table[row, a], table[row, b] = table[row, b], table[row, a]
    planes.bits[a], planes.bits[b] = planes.bits[b], planes.bits[a]


@lean
def set_sign(planes: Hyperplanes, plane: int, low: bool, high: bool) -> None:
    """Set the sign of a plane's neuron. It is unknown if `high` and not `low`."""
    bit = np.uint64(planes.bits[np.uint64(plane)])
    word, shift = bit >> np.uint64(6), bit & np.uint64(63)
    planes.low[word] = planes.low[word] & ~(ONE << shift) | np.uint64(low) << shift
    planes.high[word] = planes.high[word] & ~(ONE << shift) | np.uint64(high) << shift
