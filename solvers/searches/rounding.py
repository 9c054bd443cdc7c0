"""From what may happen in some float32 run to a verdict. Every engine is run through here.

The search with bands comes first, as its refutation covers exact arithmetic too. A point that it finds counts only if
it, or one nearby, meets the goal exactly. Failing that the exact search decides between a witness and `rounding`.
"""

from collections.abc import Callable

from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.goals import Goal
from bnnverify.model.network import Arithmetic, Network
from bnnverify.model.region import Region
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.firming import firm
from bnnverify.solvers.searches.mixed import branch

Solve = Callable[[Problem, Limits], Answer]


def posed(
    network: Network, region: Region, goal: Goal, arithmetic: Arithmetic | None, sizes: Sizes | None = None
) -> Problem | None:
    """The problem whose refutation is a proof in this arithmetic. There is none where a run may overflow.

    `sizes` replace the region's, where the proof is to be about other points.
    """
    if region.some_steps is not None:
        raise UnsupportedError("levels: one formula cannot hold both real inputs and inputs with levels")
    if arithmetic != "float32":
        return Problem(network, region, goal)
    bands = Bands(network, sizes or Sizes.of_region(region))
    return Problem(network, region, goal, bands.stairs, bands.possible(goal)) if bands.finite else None


def possible(network: Network, region: Region, goal: Goal, limits: Limits, solve: Solve = decide) -> Answer:
    """A proof in the options' arithmetic, or a point at which a run may meet the goal."""
    if problem := posed(network, region, goal, limits.options.arithmetic):
        return solve(problem, limits)
    return Answer("bounds", Problem(network, region, goal).any_point())


def settle(network: Network, region: Region, goal: Goal, limits: Limits, solve: Solve = decide) -> Answer:
    """A proof in the options' arithmetic, or a point that meets the goal exactly, and if it can be in every run."""
    if region.some_steps is not None:
        return branch(region, lambda box, named: settle(network, box, goal, named, solve), limits)
    answer = possible(network, region, goal, limits, solve)
    if answer.point is None or limits.options.arithmetic != "float32":
        return answer
    if (point := firm(network, region, goal, answer.point, limits)) is not None:
        return answer._replace(point=point)
    exact = solve(Problem(network, region, goal), limits.named("exact"))
    if exact.refuted:
        return Answer(exact.engine, reason="rounding", borderline=answer.point)
    if exact.point is not None and (point := firm(network, region, goal, exact.point, limits)) is not None:
        return exact._replace(point=point)
    return exact
