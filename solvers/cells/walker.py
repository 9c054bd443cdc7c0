"""The walk as Python calls it: one thread's memory, and exact arithmetic wherever the kernel stops."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal, meets
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.runs import confirmed
from bnnverify.solvers.cells.arrangement import Arrangement
from bnnverify.solvers.cells.cell import MIDDLE, new_cells
from bnnverify.solvers.cells.climb import Climbs, Scores, climb, new_scores
from bnnverify.solvers.cells.inequalities import values_near
from bnnverify.solvers.cells.patterns import new_patterns
from bnnverify.solvers.cells.planes import new_planes
from bnnverify.solvers.cells.walk import CANDIDATE, CLOSE, DONE, DRAW, NODE, PAUSED, STATUS, Path, Tour, walk
from bnnverify.solvers.runtime import costs
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.cone import new_cone_state
from bnnverify.solvers.sweep.downstream import new_downstream
from bnnverify.solvers.sweep.pending import UNSURE

_LEAF_SECONDS = 2000 * costs.CALL


class Found(NamedTuple):
    """A point of one support that may meet the goal. If it is `exact`, it does so in exact arithmetic."""

    support: int
    point: Rationals
    exact: bool


class Walker:
    """It takes supports whose k-th input follows variable `variable_of[k]`."""

    def __init__(self, arrangement: Arrangement, variable_of: Array) -> None:
        layout, self.variables = arrangement.layout, int(variable_of.max()) + 1
        self.arrangement, self.variable_of = arrangement, variable_of
        self.back = new_downstream(layout.cone, new_cone_state(layout.cone), arrangement.tail)
        planes = new_planes(layout.first, len(variable_of), self.variables)
        depths = len(planes.bits) + 2
        self.path = Path(
            np.zeros(1, dtype=STATUS), np.zeros(depths, dtype=NODE), planes, new_cells(depths), new_patterns()
        )
        self.status = self.path.status[0]
        tail, cone = arrangement.tail, layout.cone
        self.cell_steps = 60 + tail.masks.size // 32 + tail.floor.size // 8 + 100 * len(cone.links) // max(cone.exit, 1)

    def tour(self, supports: Array, cells: Array) -> Tour:
        """A tour of supports that nobody has walked yet."""
        verdicts, bookmarks = np.full(len(supports), UNSURE, dtype=np.int8), np.zeros(len(supports), dtype=np.uint64)
        return Tour(np.ascontiguousarray(supports), self.variable_of, verdicts, bookmarks, cells)

    def run(self, tour: Tour, limits: Limits) -> Iterator[float | Found]:
        """The nominal seconds of each slice, and a point for each support that has one, until the limits end."""
        status, arrangement = self.status, self.arrangement
        status["support"], status["phase"] = -1, DRAW
        self.path.patterns.credit[:] = 0
        work = max(costs.SLICE // self.cell_steps, 1)
        while not limits.expired():
            reason, cells = walk(arrangement.layout.first, arrangement.inputs, self.back, self.path, tour, work)
            yield cells * self.cell_steps * costs.STEP
            if reason == DONE:
                return
            if reason != PAUSED:
                if found := self._examine(tour.supports[status["support"]], reason == CANDIDATE, limits):
                    status["phase"] = DRAW
                    yield found
                yield _LEAF_SECONDS

    def climb(self, climbs: Climbs) -> Iterator[Found]:
        """The points that meet the goal exactly. Any other that seemed to is forgotten."""
        arrangement, problem = self.arrangement, self.arrangement.problem
        climb(arrangement.layout.first, arrangement.inputs, self.back, self.path.planes, self._scores, climbs)
        for index in np.flatnonzero(climbs.leads == np.inf).tolist():
            support, climbs.leads[index] = climbs.supports[index], -np.inf
            top = arrangement.top(support, self.variable_of)
            point = arrangement.point(support, self.variable_of, values_near(climbs.points[index], top))
            if meets(problem.goal, evaluate(problem.network, point)):
                yield Found(index, point, True)

    @cached_property
    def _scores(self) -> Scores:
        problem = self.arrangement.problem
        assert isinstance(problem.goal, ClassGoal)
        return new_scores(problem.network, problem.goal, self.arrangement.layout, self.back)

    def _examine(self, support: Array, candidate: bool, limits: Limits) -> Found | None:
        """Find a point in a candidate cell. Of an empty one, close the largest cell around it that is empty too."""
        status, planes, problem = self.status, self.path.planes, self.arrangement.problem
        depth = int(status["depth"])
        decided = self.path.nodes["decided"][: depth + 1]
        bits = planes.bits[: decided[-1]]
        low, high = (words[bits >> 6] >> (bits & 63).astype(np.uint64) & 1 > 0 for words in (planes.low, planes.high))
        known = np.flatnonzero(low == high)
        sides = self.arrangement.sides(support, self.variable_of, bits[known], low[known])
        guess = self.path.cells.vectors[depth, MIDDLE, : self.variables].astype(np.float64)
        values, core = sides.point(guess, limits) if candidate else sides.relaxed(guess, limits)
        if core is not None:
            last = known[core].max(initial=-1)
            status["depth"], status["phase"] = np.searchsorted(decided, last, side="right"), CLOSE
        if values is None or not candidate:
            return None
        point = self.arrangement.point(support, self.variable_of, values)
        outcome = evaluate(problem.network, point)
        exact = meets(problem.goal, outcome)
        if problem.clear and not (exact and confirmed([outcome], [problem.goal])[0]):
            return None
        if exact or problem.bands is not None:
            return Found(int(status["support"]), point, exact)
        if self.back.tail.exact:
            raise EngineError("a point in a cell that meets the goal fails the replay")
        return None  # Rounded weights left the cell open, and all its points are alike.
