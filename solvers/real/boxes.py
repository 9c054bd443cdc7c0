"""Bisection of the box, for problems with so few variables that a cut decides many halfspaces at once."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.real.system import Planes

FEW = 6  # Variables.
_CUTS = 24  # Per variable. Deeper than any grid, and shallow enough for the ends to be exact.
_ERROR = 2.0**-44  # Far more than the roundoff in a sum of `FEW` terms and its demand.


class Boxes(NamedTuple):
    """At level k of the search, variable v is in `[low[k, v], high[k, v]]`. With many variables, all are empty.

    `gap` is 1 on a grid and else 0. `middle`, `half` and `spread` are scratch space.
    """

    low: Array
    high: Array
    top: Array
    gap: int
    middle: Array
    half: Array
    spread: Array

    @classmethod
    def of(cls, top: Array, grid: bool) -> "Boxes":
        width = len(top) if len(top) <= FEW else 0
        ends = top[:width].astype(np.float64)
        high = np.tile(ends, (_CUTS * width + 1, 1))
        return cls(np.zeros_like(high), high, ends, int(grid), np.zeros(width), np.zeros(width), np.zeros(width))


@lean
def halve(boxes: Boxes, level: int, choice: int) -> None:
    """Make a level's box from the one before: the upper half along variable `choice // 2`, or if odd the lower."""
    for variable in range(len(boxes.top)):
        boxes.low[level, variable] = boxes.low[level - 1, variable]
        boxes.high[level, variable] = boxes.high[level - 1, variable]
    variable = choice >> 1
    cut = (boxes.low[level, variable] + boxes.high[level, variable]) / 2
    cut = np.floor(cut) if boxes.gap else cut
    if choice & 1:
        boxes.high[level, variable] = cut
    else:
        boxes.low[level, variable] = cut + boxes.gap


@lean
def focus(boxes: Boxes, level: int) -> None:
    """Prepare `excluded` for a level's box."""
    for variable in range(len(boxes.top)):
        low, high, top = boxes.low[level, variable], boxes.high[level, variable], boxes.top[variable]
        boxes.middle[variable], boxes.half[variable] = (low + high) / top - 1, (high - low) / top
        boxes.spread[variable] = 0.0


@lean
def excluded(boxes: Boxes, planes: Planes, halfspace: int) -> int:
    """A literal of the halfspace that holds nowhere in the box, or -1. An open halfspace adds to `spread`."""
    center, reach = 0.0, _ERROR
    for entry in range(planes.starts[halfspace], planes.starts[halfspace + 1]):
        center += planes.weights[entry] * boxes.middle[planes.columns[entry]]
        reach += abs(planes.weights[entry]) * boxes.half[planes.columns[entry]]
    if center + reach < planes.demands[2 * halfspace]:
        return 2 * halfspace
    if reach - center < planes.demands[2 * halfspace + 1]:
        return 2 * halfspace + 1
    for entry in range(planes.starts[halfspace], planes.starts[halfspace + 1]):
        boxes.spread[planes.columns[entry]] += abs(planes.weights[entry]) * boxes.half[planes.columns[entry]]
    return -1


@lean
def widest(boxes: Boxes, level: int) -> int:
    """The variable that moves the open halfspaces most, or -1 if the box cannot be cut again."""
    best, most = -1, 0.0
    for variable in range(len(boxes.top)):
        wide = boxes.high[level, variable] - boxes.low[level, variable] > 2.0 ** (1 - _CUTS)
        if wide and boxes.spread[variable] > most:
            best, most = variable, boxes.spread[variable]
    return best if level + 1 < len(boxes.low) else -1
