"""Interval bounds, in exact integers: which neurons keep one sign over the whole region."""

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.steps import Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.linear import Linear
from bnnverify.model.rationals import FLOAT32_EXACT, Array


def interval_signs(steps: list[Step], variables: Variables) -> list[Array]:
    """Per step and neuron, before the pool: +1 or -1 where that is its sign everywhere, else 0."""
    return propagate(steps, [_first_signs(steps[0], variables)])


def propagate(steps: list[Step], known: list[Array]) -> list[Array]:
    """Extend the signs of the first few steps to all of them."""
    signs = list(known)
    for before, step in zip(steps[len(known) - 1 :], steps[len(known) :], strict=False):
        signs.append(_signs(*_interval(step.weights, before.pooled(signs[-1])[None]), step.cuts()))
    return signs


def _interval(weights: IntegerMap, given: Array) -> tuple[Array, Array]:
    """The least and the greatest sums over signs, of which 0 is an unknown one. Small sums are exact as float32."""
    maps: tuple[Linear, Linear] | tuple[IntegerMap, IntegerMap] = weights, weights.absolute
    if weights.size < FLOAT32_EXACT:
        maps, given = (weights.float32, weights.absolute.float32), given.astype(np.float32)
    middle = maps[0].apply(given)[0]
    if given.all():
        return middle, middle
    spread = maps[1].apply(1 - given * given)[0]
    return middle - spread, middle + spread


def _signs(low: Array, high: Array, cuts: Array) -> Array:
    return (low >= cuts).view(np.int8) - (high < cuts).view(np.int8)


def _first_signs(step: Step, variables: Variables) -> Array:
    """The ends of a sum's interval are whole even over the reals, so rounded thresholds decide them."""
    twice_middle = step.weights.apply((variables.low + variables.high)[None])[0]
    twice_spread = step.weights.absolute.apply((variables.high - variables.low)[None])[0]
    cuts = step.cuts(variables.denominator)
    signs = _signs((twice_middle - twice_spread) // 2, (twice_middle + twice_spread) // 2, cuts)
    if variables.budget:
        undecided = np.flatnonzero(signs == 0)
        signs[undecided] = _signs(*variables.budget.reach(step.weights, undecided), cuts[undecided])
    return signs
