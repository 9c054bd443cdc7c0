"""From values of a problem's variables to a point that is known to meet its goal."""

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import meets
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region


def confirmed(problem: Problem, values: Rationals) -> Rationals | None:
    """The point at these values if it meets the goal exactly; as float32 if it is real and that does too."""
    exact = problem.variables.point(values)
    for point in (_as_float32(problem.region, exact), exact) if problem.variables.real else (exact,):
        if (
            point is not None
            and _affordable(problem.region, point)
            and meets(problem.goal, evaluate(problem.network, point))
        ):
            return point
    return None


def _affordable(region: Region, point: Rationals) -> bool:
    """Rounding may take a point out of an L1 or L2 ball."""
    return not (region.budget and region.budget.power) or region.contains(point)


def _as_float32(region: Region, point: Rationals) -> Rationals | None:
    """The point with each variable that has a choice at the nearest float32 within its ends."""
    values = region.values(point)
    with np.errstate(over="ignore"):
        floats = np.nan_to_num(values.floats.astype(np.float32))
        nearest = Rationals.from_floats(floats)
        floats = np.where(nearest < region.low, np.nextafter(floats, np.inf), floats)
        floats = np.where(region.high < nearest, np.nextafter(floats, -np.inf), floats)
    nearest = Rationals.from_floats(np.nan_to_num(floats))
    free = (region.low <= nearest) & (nearest <= region.high)
    if region.budget:
        free &= (values - region.values(region.base)).numerators != 0
    return region.point(values.replaced(free, nearest[free])) if free.any() else None
