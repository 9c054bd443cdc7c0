"""Uniform occlusion by brute force in fractions, and a check of the sweep's findings against it."""

from fractions import Fraction
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from bnnverify.model.chain import layers_of
from bnnverify.model.goals import ClassGoal
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Patch
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import driver
from tests import certified, reference

sweep = partial(certified.findings, driver.sweep)


def patch_of(network, size, *axes):
    room = [side - extent + 1 for side, extent in zip(network.grid.shape, size, strict=False)]
    return Patch(size, np.argwhere(np.ones(room, dtype=bool)), "grey" if len(axes) == 1 else "color", axes)


def painted(network, image, patch, position, color):
    point = image.fractions()
    for pixel in patch.inputs(network, position).reshape(-1, network.grid.shape[2]).tolist():
        for channel, at in enumerate(pixel):
            point[at] = color if len(patch.axes) == 1 else patch.axes[channel].low
    return point


def own_goal(network, image, alone=False):
    return ClassGoal(reference.label(reference.scores(network, image.fractions())), False, alone)


def rival(network, goal, point):
    scores = reference.scores(network, point)
    if len(scores) == 1:
        return goal.rival([label for label in (1, -1) if label * scores[0] >= 0])
    return goal.rival([index for index, score in enumerate(scores) if score == max(scores)])


def colors(network, image, patch, position):
    """All of a grid. Else every colour at which something may change, and one in each gap."""
    axis = patch.axes[0]
    if axis.step:
        return [axis.low + k * axis.step for k in range(int((axis.high - axis.low) / axis.step) + 1)]
    if isinstance(network.front, Steps):
        marks = {Fraction(edge) for edge in network.front.thresholds.ravel().tolist() if edge < np.inf}
    else:
        points = (painted(network, image, patch, position, Fraction(color)) for color in (0, 1))
        ends = (reference.affine(layers_of(network)[0], reference.features(network, point)) for point in points)
        lines = list(zip(*ends, strict=True))
        if len(layers_of(network)) == 1:
            lines += [(a[0] - b[0], a[1] - b[1]) for a, b in combinations(lines, 2)]
        marks = {zero / (zero - one) for zero, one in lines if zero != one}
    marks = sorted(mark for mark in (marks | {axis.low, axis.high, Fraction(0)}) - {None} if mark in axis)
    gaps = [(a + b) / 2 for a, b in pairwise(marks)]
    return sorted(color for color in [marks[0] - 1, *marks, *gaps, marks[-1] + 1] if color in axis)


def contains(interval, color):
    above = interval.low is None or color > interval.low or (color == interval.low and interval.low_closed)
    return above and (
        interval.high is None or color < interval.high or (color == interval.high and interval.high_closed)
    )


def check_intervals(intervals, tried, labels):
    """The intervals are the maximal runs of one label, and end exactly where those do."""
    expected = [label for before, label in pairwise([None, *labels]) if label not in (None, before)]
    assert [interval.label for interval in intervals] == expected
    for color, label in zip(tried, labels, strict=True):
        assert [run.label for run in intervals if contains(run, color)] == ([] if label is None else [label])
    assert {end for run in intervals for end in (run.low, run.high)} <= {None, *tried}


def check(network, image, patch, goal):
    """All three reports against brute force. Returns the findings with intervals."""
    reports = {
        name: sweep(network, image, patch, goal, name, Limits.start()) for name in ("first", "positions", "intervals")
    }
    failing = []
    for position in map(tuple, patch.positions.tolist()):
        tried = colors(network, image, patch, position)
        labels = [rival(network, goal, painted(network, image, patch, position, color)) for color in tried]
        failing += [position] * any(label is not None for label in labels)
        check_intervals(reports["intervals"].intervals.get(position, []), tried, labels)
    for name, found in reports.items():
        assert (list(found.failing), list(found.undecided)) == (failing[:1] if name == "first" else failing, [])
        assert len(found.color) == len(patch.axes) * bool(failing)
        if failing:
            assert all(value in axis for value, axis in zip(found.color, patch.axes, strict=True))
            assert reference.meets(network, goal, painted(network, image, patch, failing[0], found.color[0]))
    return reports["intervals"]
