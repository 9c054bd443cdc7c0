"""Occlusion in any one colour, with a variable per channel.

Most positions that fail do so at a corner of the colour cube, and a fixed colour is swept over all positions for
the price of a few searches. What survives goes to the cell walk.
"""

import itertools
from dataclasses import replace

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Axis, Patch, Position
from bnnverify.model.queries import Report
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.findings import Findings
from bnnverify.solvers.searches.windows import scan
from bnnverify.solvers.sweep import sweep

_CORNERS = 16


def solve_colors(
    network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: Report, limits: Limits
) -> Findings:
    """Decide each position of a patch whose axes are bounded. `report` is `first` or `positions`."""
    left: list[Position] = patch.corners.tolist()
    parts: list[Findings] = []
    corners = itertools.product(*(dict.fromkeys((axis.low, axis.high)) for axis in patch.axes))
    for color in itertools.islice(corners, 0 if limits.proof else _CORNERS):
        fixed = replace(patch, positions=np.array(left), axes=tuple(Axis(value, value) for value in color))
        found = sweep(network, image, fixed, goal, report, limits)
        if not found.failing:
            continue
        if report == "first":
            return found
        parts.append(found)
        if not (left := sorted(set(left) - set(found.failing))):
            break
    if left:
        parts.append(scan(network, image, replace(patch, positions=np.array(left)), goal, report, limits))
    earliest = min((part for part in parts if part.failing), key=lambda part: part.failing[0], default=parts[-1])
    return parts[-1]._replace(
        engine="+".join(sorted({name for part in parts for name in part.engine.split("+")})),
        failing=sorted(position for part in parts for position in part.failing),
        undecided=parts[-1].undecided if left else (),
        color=earliest.color,
        position=earliest.position,
    )
