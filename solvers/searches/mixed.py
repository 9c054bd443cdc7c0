"""A box in which some variables are real and some have levels: branch and bound over boxes that are wholly real."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounds import engines


def branch(region: Region, solve: Callable[[Region, Limits], Answer], limits: Limits) -> Answer:
    """A box is split where its point lies between two levels, so each split loses no point of the region."""
    boxes, proofs, doubt, count = [replace(region, some_steps=None)], list[Answer](), None, 0
    while boxes:
        box, count = boxes.pop(), count + 1
        answer = solve(box, limits.named(f"part-{count}"))
        point = answer.borderline if answer.point is None else answer.point
        if answer.refuted:
            proofs.append(answer)
        elif point is not None and (halves := _halves(region, box, region.values(point))):
            boxes += halves
        elif answer.point is not None or point is None:
            return answer
        else:
            doubt = answer
        if boxes and limits.expired():
            return Answer(answer.engine, reason="timeout")
    return doubt or Answer(engines(proofs), refuted=True, files=tuple(file for proof in proofs for file in proof.files))


def _halves(region: Region, box: Region, values: Rationals) -> list[Region]:
    """The box below and above the value that is farthest from a level, the nearer one last; none if all are on one."""
    assert region.some_steps is not None
    stepped = np.flatnonzero(region.some_steps.numerators)
    distances, steps, denominator = (values - region.low)[stepped].align(region.some_steps[stepped])
    rests = distances % steps
    if not rests.any():
        return []
    at = int(np.argmax(np.minimum(rests, steps - rests) / steps + (rests != 0)))
    variable = stepped[at : at + 1]
    below = values[variable] - Rationals(rests[at : at + 1], denominator)
    lower = replace(box, high=box.high.replaced(variable, below))
    upper = replace(box, low=box.low.replaced(variable, below + region.some_steps[variable]))
    return [upper, lower] if 2 * rests[at] < steps[at] else [lower, upper]
