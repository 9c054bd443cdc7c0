"""Halve the box, or hold an open neuron to part of its levels, until interval bounds close every branch.

On a grid this is complete. Over the reals it need not be, as a goal may be missed by less than any box can show.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.bounds import Bounds, interval_bounds
from bnnverify.encoders.graph import Step
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.variables import Variables
from bnnverify.model.evaluate import evaluate
from bnnverify.model.rationals import Array, Rationals, compact, multiply
from bnnverify.solvers.runtime.costs import CALL, ENTRY
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search
from bnnverify.solvers.runtime.witness import confirmed

NAME = "splitting"

_REAL_STEPS = 1 << 24  # A real variable is cut no finer than this.
_FEW_OPEN = 3  # With no more open neurons than this in a node, they are split in place of the box.


class _Branch(NamedTuple):
    """`held` has (place, neuron, least level, greatest level), and `parent` the branch that this one narrows."""

    parent: "_Branch | None"
    held: tuple[int, int, int, int]  # At the features' place it is a variable that is held, not a neuron.


def splitting(problem: Problem, limits: Limits) -> Search:
    """Depth first. A branch is kept as its last split alone, so memory grows only with the depth."""
    search, complete = _Splitter(problem), True
    seconds = sum(40 * CALL + 100 * ENTRY * node.size for node in problem.graph.nodes.values())
    branches: list[_Branch | None] = [None]
    while branches:
        branch = branches.pop()
        low, high, held = search.unwound(branch)
        if search.fits(low, high) and (bounds := search.bounds(low, high, held)):
            parts = search.split(low, high, bounds)
            if not parts or bounds[problem.graph.output].low[0]:
                values = search.middle(low, high)
                if (point := confirmed(problem, values)) is not None:
                    return Answer(NAME, point)
                if not parts and problem.bands is not None and _may_meet(problem, values, bool(held)):
                    return Answer(NAME, problem.variables.point(values))
                complete &= bool(parts) or not problem.variables.real
            branches += [_Branch(branch, part) for part in parts]
        yield seconds
    return Answer(NAME, refuted=complete, reason=None if complete else "incomplete")


def _may_meet(problem: Problem, values: Rationals, held: bool) -> bool:
    """At a point that the bounds leave open. Where no band was met there, the exact scores decide."""
    if held or problem.variables.real or problem.loosened is None:
        return True
    return problem.loosened.holds(evaluate(problem.network, problem.variables.point(values)).scores())


@dataclass
class _Splitter:
    """A box has whole ends, in `steps` to a variable's unit."""

    problem: Problem

    def __post_init__(self) -> None:
        variables = self.variables = self.problem.variables
        self.steps = _REAL_STEPS if variables.real else 1
        self.top = variables.top * self.steps
        sizes = np.abs(Rationals(variables.terms.weights, variables.denominator).floats)
        owners = np.append(np.arange(len(self.top)), variables.rung_of)[variables.terms.columns]
        self.weight = np.fmin(np.bincount(owners, sizes, len(self.top)), 1e200) + 1e-200

    def unwound(self, branch: _Branch | None) -> tuple[Array, Array, dict[int, Bounds]]:
        graph, root = self.problem.graph, self.problem.bounds
        held = {graph.features: Bounds(np.zeros_like(self.top), self.top.copy())}
        while branch:
            branch, (place, index, least, most) = branch
            if place not in held:
                held[place] = Bounds(root[place].low.copy(), root[place].high.copy())
            low, high = held[place]
            low[index], high[index] = max(low[index], least), min(high[index], most)
        return *held.pop(graph.features), held

    def nearest(self, low: Array, high: Array) -> Rationals:
        """The point of the box that costs least."""
        assert self.variables.budget
        return self.variables.budget.center.maximum(Rationals(low, self.steps)).minimum(Rationals(high, self.steps))

    def middle(self, low: Array, high: Array) -> Rationals:
        return self.nearest(low, high) if self.variables.budget else Rationals((low + high) // 2, self.steps)

    def fits(self, low: Array, high: Array) -> bool:
        """Whether the box has a point within the budget. Once all pixels are spent, the others are fixed."""
        budget = self.variables.budget
        if budget is None:
            return True
        nearest = self.nearest(low, high)
        whole = nearest if self.variables.real else Rationals(nearest.numerators // nearest.denominator)
        if not self.problem.region.contains(self.variables.point(whole)):
            return False
        moved = np.unique(budget.pixel_of[(nearest - budget.center).numerators != 0])
        if not budget.power and len(moved) == budget.pixels:
            still, center = ~np.isin(budget.pixel_of, moved), budget.center
            scaled = multiply(center.numerators[still], self.steps)
            low[still], high[still] = scaled // center.denominator, -(-scaled // center.denominator)
        return True

    def bounds(self, low: Array, high: Array, held: dict[int, Bounds]) -> dict[int, Bounds] | None:
        """None if they close the branch."""
        bounds = interval_bounds(self.problem.graph, self._narrowed(low, high), held)
        output = bounds.get(self.problem.graph.output)
        return bounds if output and output.high[0] else None

    def _narrowed(self, low: Array, high: Array) -> Variables:
        """A real box needs a finer denominator than the budget has, so its bounds do without that."""
        variables, terms = self.variables, self.variables.terms
        ends = [np.append(end, end[variables.rung_of] >= variables.rung_at)[terms.columns] for end in (low, high)]
        products = [multiply(terms.weights, end).astype(object) for end in ends]
        origin = multiply(variables.origin, self.steps)
        least, most = (compact(origin + terms.fold(np.add, pick(*products))) for pick in (np.minimum, np.maximum))
        budget = None if variables.real else variables.budget
        return replace(variables, denominator=variables.denominator * self.steps, low=least, high=most, budget=budget)

    def split(self, low: Array, high: Array, bounds: dict[int, Bounds]) -> list[tuple[int, int, int, int]]:
        """The parts of a branch, of which the last is tried first. There are none at a point with no open neuron."""
        graph, real = self.problem.graph, self.variables.real
        wide = high - low > real
        steps = (place for place, node in graph.nodes.items() if isinstance(node, Step) and node.steps)
        place = next((place for place in steps if bounds[place].open.any()), None)
        if place is not None and (not wide.any() or (real and np.count_nonzero(bounds[place].open) <= _FEW_OPEN)):
            neuron = int(bounds[place].open.argmax())
            least, most = (int(end[neuron]) for end in bounds[place])
            return [(place, neuron, least, (least + most) // 2), (place, neuron, (least + most) // 2 + 1, most)]
        if not wide.any():
            return []
        at = int(np.argmax((high - low) * self.weight * wide))
        least, most, budget = int(low[at]), int(high[at]), self.variables.budget
        if budget and not (real or budget.power) and least <= (center := int(budget.center.numerators[at])) <= most:
            ranges = [(center, center), (least, center - 1), (center + 1, most)]
        else:
            ranges = [(least, (least + most) // 2), ((least + most) // 2 + (not real), most)]
        return [(graph.features, at, start, end) for start, end in ranges if start <= end]
