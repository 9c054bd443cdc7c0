"""One changed grey pixel is a 1×1 occlusion, so it goes to the sweep."""

from dataclasses import replace

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.goals import ClassGoal
from bnnverify.model.patch import Axis, Patch
from bnnverify.solvers.runtime.limits import Answer, Limits


def as_patch(problem: Problem) -> Patch | None:
    """The occlusion that asks the same, if there is one."""
    network, region, goal = problem.network, problem.region, problem.goal
    budget, ends = region.budget, [region.low, region.high, *([] if region.step is None else [region.step])]
    if not (budget and budget.limit == 1 and not budget.power and isinstance(goal, ClassGoal) and not goal.wanted):
        return None
    if (
        (problem.bands is not None and problem.loosened is None)
        or network.grid.shape[2] > 1
        or len(np.unique(budget.pixel_of)) < network.inputs
    ):
        return None
    if any((values.numerators != values.numerators[0]).any() for values in ends):
        return None
    positions = np.argwhere(np.ones(network.grid.shape[:2], dtype=bool))
    return Patch((1, 1), positions, "grey", (Axis(*(values.fraction(0) for values in ends)),))


def sweep_pixel(problem: Problem, limits: Limits) -> Answer:
    """The problem must be one `as_patch`. The sweep has bands of its own, for the same arithmetic."""
    from bnnverify.solvers.sweep import sweep

    network, image, patch = problem.network, problem.region.base, as_patch(problem)
    assert patch and isinstance(problem.goal, ClassGoal)
    options = limits.options.model_copy(update={"arithmetic": "exact" if problem.bands is None else "float32"})
    found = sweep(network, image, patch, problem.goal, "first", replace(limits, options=options))
    if found.position:
        return Answer(found.engine, patch.painted(network, image, found.position, found.color))
    return Answer(found.engine, refuted=not found.undecided, reason=found.reason)
