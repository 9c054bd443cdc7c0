"""From what may happen in some float32 run to a verdict. Every engine is run through here.

The search with bands comes first, as its refutation covers exact arithmetic too. A point that it finds counts only if
it, or one nearby, meets the goal exactly. Failing that the exact search decides between a witness and `rounding`.
If not every run confirms the witness, one more search looks for a better one.
"""

from collections.abc import Callable
from dataclasses import replace

from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.goals import Goal
from bnnverify.model.network import Arithmetic, Network
from bnnverify.model.region import Region
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.firming import firm
from bnnverify.solvers.searches.mixed import branch

_RETRY, _PATIENCE = 0.25, 2  # The search for a better witness gets these seconds, and so many times the first one's.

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
    start, first = clock.now(), possible(network, region, goal, limits, solve)
    if first.point is None or limits.options.arithmetic != "float32":
        return first
    answer, (point, sure) = first, firm(network, region, goal, first.point, limits)
    if point is None:
        answer = solve(Problem(network, region, goal), limits.named("exact"))
        if answer.refuted:
            return Answer(answer.engine, reason="rounding", borderline=first.point)
        if answer.point is None:
            return answer
        point, sure = firm(network, region, goal, answer.point, limits)
    if not (sure or limits.proof) and (problem := posed(network, region, goal, "float32")):
        options = limits.options.model_copy(update={"seed": limits.options.seed + 1})
        again = replace(limits, options=options).within(_RETRY + _PATIENCE * (clock.now() - start))
        other = solve(replace(problem, clear=True), again)
        if other.point is not None and (better := firm(network, region, goal, other.point, limits)).sure:
            return other._replace(point=better.point)
    return answer if point is None else answer._replace(point=point)
