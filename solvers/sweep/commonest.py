"""The colour that fools the most images at one position."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Axis, Patch, Position
from bnnverify.model.rationals import Array, Rationals, to_float
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.cells import Cell
from bnnverify.solvers.sweep.compiled import Compiled, slice_length
from bnnverify.solvers.sweep.driver import sweep
from bnnverify.solvers.sweep.pending import FAILS, SAFE

_SLACK = 2.0**-40  # More than the error of a colour as a float, relative to the axis's ends.


def trace_cost(network: Network, patch: Patch) -> float:
    """What one image costs here, in slices of the sweep. To begin on an image is like a quarter of its positions."""
    return (1 + len(patch.positions) / 64) / slice_length(network, patch)


def commonest_color(
    network: Network, batches: Iterable[tuple[Rationals, Sequence[ClassGoal]]], patch: Patch, position: Position
) -> tuple[list[Fraction] | None, int]:
    """A colour in the widest stretch that the most images fail in, and a bound on how many fail in any colour.

    All the images fail in some colour. Stretches are floats, so the caller is to count what the colour fools.
    """
    axis, alone = patch.axes[0], replace(patch, positions=np.array([position]))
    if axis.low is not None and axis.low == axis.high:
        return [axis.low for axis in patch.axes if axis.low is not None], sum(len(goals) for _, goals in batches)
    spans: list[Array] = []
    for images, goals in batches:
        compiled = Compiled.of(network, images, alone)
        for image, goal in enumerate(goals):
            traced = _traced(compiled, goal, image, position) if compiled else None
            spans.append(_from_intervals(network, images[image], alone, goal) if traced is None else traced)
    lows, highs = np.sort(np.concatenate(spans), axis=0).T
    # The count is highest just after some stretch begins. Stretches that touch count together for the bound.
    begun = np.searchsorted(lows, lows, "right")
    ended = np.searchsorted(highs, lows, "right")
    counts, ends = begun - ended, highs[np.minimum(ended, len(highs) - 1)]
    slack = 0.0 if axis.step else _SLACK * np.abs(np.nan_to_num([lows, highs], posinf=0, neginf=0)).max(initial=0)
    touching = np.searchsorted(highs, lows - slack, "right" if axis.step else "left")
    bound = int((begun - touching).max(initial=0))
    if not counts.max(initial=0):
        return None, bound
    best = int(np.argmax(np.where(counts == counts.max(), ends - lows, -1)))
    return [_inside(axis, float(lows[best]), float(ends[best]))], bound


def _traced(compiled: Compiled, goal: ClassGoal, image: int, position: Position) -> Array | None:
    """The [stretches, 2] ends of the colours that fail, or on a grid of their counts of steps, widened by ½."""
    verdict, cells, _ = compiled.examine(goal, image, position)
    failing = cells["verdict"] == FAILS
    if verdict != FAILS or (cells["verdict"][~failing] != SAFE).any():
        return None
    borders = np.append(np.append(cells["low"][0], (cells["high"][:-1] + cells["low"][1:]) / 2), cells["high"][-1])
    ends = borders[np.flatnonzero(np.diff(failing, prepend=False, append=False))].reshape(-1, 2)
    origin, scale = (0.0, 1.0) if compiled.scaling.axis.step else compiled.scaling.units(compiled.scaled.denominator)
    return None if np.isnan(ends).any() else origin + ends / scale


def _from_intervals(network: Network, image: Rationals, patch: Patch, goal: ClassGoal) -> Array:
    axis, ends = patch.axes[0], list[list[float]]()
    found = sweep(network, image, patch, goal, "intervals", replace(Limits.start(), deadline=math.inf))
    for run in (found.intervals or {}).get(patch.corners[0], ()):
        low, high = (
            -math.inf if run.low is None else to_float(run.low),
            math.inf if run.high is None else to_float(run.high),
        )
        if axis.step and axis.low is not None and run.low is not None and run.high is not None:
            low, high = float((run.low - axis.low) / axis.step) - 0.5, float((run.high - axis.low) / axis.step) + 0.5
        if ends and ends[-1][1] == low:
            low = ends.pop()[0]
        ends.append([low, high])
    return np.array(ends).reshape(-1, 2)


def _inside(axis: Axis, low: float, high: float) -> Fraction:
    """An end of the axis if the stretch has one, as black and white are what a user would try; else a short decimal."""
    if axis.step and axis.low is not None:
        return axis.low + int((low + high) // 2) * axis.step
    for end in (axis.high, axis.low):
        if end is not None and low - _SLACK * abs(low) <= end <= high + _SLACK * abs(high):
            return end
    start, stop = (Fraction(end) if math.isfinite(end) else None for end in (low, high))
    middle = Cell(start, stop, False, False).inside(None)
    decimals = (round(middle, digits) for digits in range(9))
    return next((color for color in decimals if abs(color - middle) < (high - low) / 4), middle)
