"""An L0 ball over the reals as a union of small boxes, one for each choice of the pixels that may change."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.budget import LoweredBudget
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets, spans
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.real.gates import Gates
from bnnverify.solvers.real.search import EXHAUSTED, Tree, advance, restart
from bnnverify.solvers.real.system import IMPOSSIBLE, Planes, System
from bnnverify.solvers.runtime.jit import kernel


class Supports(NamedTuple):
    """Pixel p has the variables `members[starts[p]..starts[p + 1]]`, and `chosen` are the pixels that are free.

    `columns` has the whole system's float weights by variable. `center` is the base in the cube, and `demands`
    are what remains of the whole system's there, less their rounding error. `resting` are the exact demands
    on a row that no chosen pixel touches.
    """

    starts: Array
    members: Array
    chosen: Array
    columns: Rows
    center: Array
    demands: Array
    resting: Array

    @classmethod
    def of(cls, system: System, budget: LoweredBudget) -> "Supports":
        planes, width = system.planes, len(system.top)
        rows = planes.rows
        order = np.argsort(rows.columns, kind="stable")
        columns = Rows(offsets(np.bincount(rows.columns, minlength=width)), rows.owners[order], rows.weights[order])
        center = 2 * budget.center.floats - 1
        demands = planes.demands - np.outer(rows.dot(center), [1, -1]).ravel() - (width + 8) * 2.0**-49
        starts = offsets(np.unique(budget.pixel_of, return_counts=True)[1])
        holds = system.over(np.zeros(0, dtype=np.int64), budget.center).thresholds.numerators <= 0
        resting = np.where(np.stack([holds, ~holds], axis=1), -IMPOSSIBLE, IMPOSSIBLE).ravel()
        chosen = np.arange(budget.pixels)
        return cls(starts, np.argsort(budget.pixel_of), chosen, columns, center, demands, resting)

    @property
    def width(self) -> int:
        """Room for the variables of any one support."""
        return max(len(self.chosen) * int(np.diff(self.starts).max()), 1)

    def tree(self, gates: Gates) -> Tree:
        """A search that is at the first support."""
        count, width = len(self.demands) // 2, self.width
        columns = np.tile(np.arange(width), count)
        planes = Planes(np.arange(count + 1) * width, columns, np.zeros(len(columns)), np.zeros(2 * count))
        tree = Tree.of(planes, np.ones(width, dtype=np.int64), False, gates, probing=False)
        _pose(tree, self)
        return tree

    def variables(self) -> Array:
        """The variables of the chosen pixels."""
        return self.members[spans(self.starts[self.chosen], np.diff(self.starts)[self.chosen])]


@kernel
def _pose(tree: Tree, supports: Supports) -> None:
    """Start the search on the chosen pixels. Its planes are a relaxation, whose weights may add up to less than 1."""
    planes, columns = tree.planes, supports.columns
    width, slot = planes.starts[1], 0
    touched = np.zeros(len(planes.starts) - 1, dtype=np.bool_)
    for entry in range(len(planes.weights)):
        planes.weights[entry] = 0.0
    for literal in range(len(planes.demands)):
        planes.demands[literal] = supports.resting[literal]
    for pixel in supports.chosen:
        for variable in supports.members[supports.starts[pixel] : supports.starts[pixel + 1]]:
            for entry in range(columns.starts[variable], columns.starts[variable + 1]):
                halfspace, weight = columns.columns[entry], columns.weights[entry]
                planes.weights[halfspace * width + slot] = weight
                for side in range(2):
                    literal = 2 * halfspace + side
                    demand = planes.demands[literal] if touched[halfspace] else supports.demands[literal]
                    planes.demands[literal] = demand + (1 - 2 * side) * weight * supports.center[variable]
                touched[halfspace] = True
            slot += 1
    for literal in range(len(planes.demands)):
        reach = 0.0
        for slot in range(width):
            reach += abs(planes.weights[(literal >> 1) * width + slot])
        demand = max(planes.demands[literal], -IMPOSSIBLE)
        planes.demands[literal] = IMPOSSIBLE if demand > reach else demand
    tree.work[0] += 4 * len(planes.weights)
    restart(tree)


@kernel
def advance_supports(tree: Tree, supports: Supports) -> int:
    """Like `advance`, through all supports in turn."""
    while True:
        status = advance(tree)
        if status != EXHAUSTED or not _choose_next(supports.chosen, len(supports.starts) - 1):
            return status
        _pose(tree, supports)


@lean
def _choose_next(chosen: Array, count: int) -> bool:
    """Step to the next ascending choice from `0..count - 1`, if there is one."""
    index = len(chosen) - 1
    while index >= 0 and chosen[index] == count - len(chosen) + index:
        index -= 1
    if index < 0:
        return False
    chosen[index] += 1
    for later in range(index + 1, len(chosen)):
        chosen[later] = chosen[later - 1] + 1
    return True
