"""A cell as a box and the sides of the planes that were chosen on the way to it.

Each step follows from the box and at most two inequalities, so a cell may look larger than it is, and never smaller.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.planes import ABOVE, BELOW, FIRES, RESTS, WEIGHTS, Hyperplanes, set_sign, swap
from bnnverify.solvers.kernel.bits import NONE, ONE, aligned
from bnnverify.solvers.kernel.simd import (
    absolute,
    convert,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from bnnverify.solvers.runtime.jit import lean
from bnnverify.solvers.sweep.window import LANES

LOW, HIGH, MIDDLE, HALF, SIDE, _ROWS = range(6)
_TINY = 2.0**-60

# Bit k of `cutting` is set if the side chosen k depths ago still cuts the box. Older ones are forgotten.
_DEPTH = np.dtype([("cutting", np.uint64), ("least", np.float32), ("surplus", np.float32)])


class Cells(NamedTuple):
    """The cell at each depth. It lies in a box, and there the product with row SIDE is at least `least`."""

    vectors: Array  # [depth, row, variable]
    depths: Array


def new_cells(depths: int) -> Cells:
    vectors = aligned(np.zeros((depths, _ROWS, LANES), dtype=np.float32))
    return Cells(vectors, np.zeros(depths, dtype=_DEPTH))


@lean
def _row(cells: Cells, depth: int, row: int) -> Array:
    return load(cells.vectors, (depth * _ROWS + row) * LANES, LANES)


@lean
def _all(value: float) -> Array:
    return splat(np.float32(value), LANES)


@lean
def _set_box(cells: Cells, depth: int, low: Array, high: Array) -> None:
    at = depth * _ROWS * LANES
    store(cells.vectors, at + LOW * LANES, low)
    store(cells.vectors, at + HIGH * LANES, high)
    store(cells.vectors, at + MIDDLE * LANES, (low + high) * _all(0.5))
    store(cells.vectors, at + HALF * LANES, (high - low) * _all(0.5))


@lean
def set_cube(cells: Cells) -> None:
    _set_box(cells, 0, _all(0), _all(1))
    cells.depths[0].cutting = NONE


@lean
def _whole(values: Array) -> Array:
    return convert(convert(values, np.int32), np.float32)


@lean
def _ends(cells: Cells, chosen: int, low: Array, high: Array) -> tuple[Array, Array, np.float32]:
    """The ends that the side chosen at some depth allows each variable in a box, and by how much it can be met."""
    weights = _row(cells, chosen, SIDE)
    slack = total(maximum(weights * low, weights * high)) - cells.depths[chosen].least
    floor = high - _all(slack) / maximum(weights, _all(_TINY))
    ceiling = low + _all(slack) / maximum(_all(0) - weights, _all(_TINY))
    return maximum(floor, _all(0)), minimum(ceiling, _all(1)), slack


@lean
def cut(cells: Cells, depth: int, planes: Hyperplanes, plane: int, fires: bool, grid: bool) -> bool:
    """Make the cell at `depth` from the one before and a side of a plane. False if that shows it to be empty."""
    sign, here = np.float32(1 if fires else -1), cells.depths[depth]
    for variable in range(len(planes.table) - WEIGHTS):
        cells.vectors[depth, SIDE, variable] = sign * planes.table[WEIGHTS + variable, plane]
    here.least = sign * planes.table[FIRES if fires else RESTS, plane]
    low, high = _row(cells, depth - 1, LOW), _row(cells, depth - 1, HIGH)
    floor, ceiling, slack = _ends(cells, depth, low, high)
    low, high = maximum(low, floor), minimum(high, ceiling)
    here.cutting = cells.depths[depth - 1].cutting << ONE | ONE
    left = here.cutting ^ ONE
    while left:
        above, below, room = _ends(cells, depth - lowest_bit(left), low, high)
        floor, ceiling, slack = maximum(floor, above), minimum(ceiling, below), min(slack, room)
        left &= left - ONE
    if slack < 0:
        return False
    if grid:
        top = load(planes.top, 0, LANES)
        floor, ceiling = (top - _whole((_all(1) - floor) * top)) / top, _whole(ceiling * top) / top
    low, high = maximum(low, floor), minimum(high, ceiling)
    _set_box(cells, depth, low, high)
    left = here.cutting
    while left:
        age = lowest_bit(left)
        left &= left - ONE
        weights, side = _row(cells, depth - age, SIDE), cells.depths[depth - age]
        side.surplus = total(weights * _row(cells, depth, MIDDLE)) - side.least
        here.cutting ^= np.uint64(side.surplus >= total(absolute(weights) * _row(cells, depth, HALF))) << np.uint64(age)
    return not low > high


@lean
def _reach(cells: Cells, depth: int, table: Array, at: int) -> tuple[Array, Array]:
    """How far the cell reaches into the two sides of some planes: in its box, and with each chosen side added."""
    stride, variables, vectors = table.shape[1], np.uint64(len(table) - WEIGHTS), cells.vectors
    first, here = WEIGHTS * stride + at, np.uint64(depth)
    middle, rise = _all(0), _all(0)
    for variable in range(variables):
        weights = load(table, first + np.int64(variable) * stride, LANES)
        middle += weights * _all(vectors[here, MIDDLE, variable])
        rise += absolute(weights) * _all(vectors[here, HALF, variable])
    fall, left = rise, cells.depths[here].cutting
    while left:
        chosen = np.uint64(depth - lowest_bit(left))
        left &= left - ONE
        up = down = _all(cells.depths[chosen].surplus)
        for variable in range(variables):
            weights = load(table, first + np.int64(variable) * stride, LANES)
            side, half = _all(vectors[chosen, SIDE, variable]), _all(vectors[here, HALF, variable])
            up += absolute(weights + side) * half
            down += absolute(weights - side) * half
        rise, fall = minimum(rise, up), minimum(fall, down)
    fires, rests = load(table, FIRES * stride + at, LANES), load(table, RESTS * stride + at, LANES)
    return middle + rise - fires, rests - middle + fall


@lean
def implied(cells: Cells, depth: int, table: Array, plane: int, start: int, end: int) -> tuple[np.uint64, np.uint64]:
    """The sides of up to 32 planes that hold in the cell's box wherever one of them fires, and wherever it does not."""
    stride, vectors, here, own = table.shape[1], cells.vectors, np.uint64(depth), np.uint64(plane)
    on_firing, on_resting = NONE, NONE
    for at in range(start, end, LANES):
        middle, sums, differences, center = _all(0), _all(0), _all(0), _all(0)
        for variable in range(np.uint64(len(table) - WEIGHTS)):
            row = np.uint64(WEIGHTS) + variable
            weights, side = load(table, np.int64(row) * stride + at, LANES), _all(table[row, own])
            point, half = _all(vectors[here, MIDDLE, variable]), _all(vectors[here, HALF, variable])
            middle, center = middle + weights * point, center + side * point
            sums, differences = sums + absolute(weights + side) * half, differences + absolute(weights - side) * half
        above, below = (
            middle - load(table, FIRES * stride + at, LANES),
            load(table, RESTS * stride + at, LANES) - middle,
        )
        listed, shift = _lanes(end - at), np.uint64(at - start)
        lack = _all(table[FIRES, own]) - center
        on_firing |= (
            (lack > below + differences) & listed | ((lack > above + sums) & listed) << np.uint64(32)
        ) << shift
        lack = center - _all(table[RESTS, own])
        on_resting |= (
            (lack > below + sums) & listed | ((lack > above + differences) & listed) << np.uint64(32)
        ) << shift
    return on_firing, on_resting


@lean
def _lanes(count: int) -> np.uint64:
    """The bits of the first so many lanes."""
    return (ONE << np.uint64(min(count, LANES))) - ONE


@lean
def sift(cells: Cells, depth: int, planes: Hyperplanes, start: int, end: int) -> tuple[int, bool]:
    """Set the sign of each of these planes that misses the cell, and move it to their front.

    Returns where the others start, and whether the cell may still hold a point.
    """
    table, zero = planes.table, _all(0)
    for at in range(start, end, LANES):
        above, below = _reach(cells, depth, table, at)
        store(table, ABOVE * table.shape[1] + at, above)
        store(table, BELOW * table.shape[1] + at, below)
        listed = _lanes(end - at)
        resting, firing = (zero > above) & listed, (zero > below) & listed
        if resting & firing:
            return start, False
        missed = resting | firing
        while missed:
            lane = lowest_bit(missed)
            missed &= missed - ONE
            fires = firing >> np.uint64(lane) & ONE != NONE
            set_sign(planes, at + lane, fires, fires)
            swap(planes, start, at + lane)
            start += 1
    return start, True
