"""An L1 ball as a box and one more halfspace. Each variable is split into its way up and its way down.

Going both ways at once only wastes the budget. On a grid the same halfspace bounds an L2 ball from outside, as a
whole number is at most its square.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.encoders.graded import GradedBudget
from bnnverify.model.rationals import INT64_ROOM, Rationals, magnitude, multiply
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.real.system import System


def within_budget(
    system: System, circuit: Circuit, budget: GradedBudget
) -> tuple[System, Circuit, Callable[[Rationals], Rationals]]:
    """The system and the circuit with the budget in them, and the way back to the values of the old variables."""
    assert budget.rates is not None
    count, center = len(system.top), budget.center
    rooms = np.stack([center.numerators, (Rationals(system.top) - center).over(center.denominator)], axis=1)
    rooms[np.bincount(system.rows.columns, minlength=count) == 0] = 0
    owners, sides = np.nonzero(rooms)
    rooms, directions = rooms[owners, sides], 2 * sides - 1
    top, steps = (rooms, directions) if system.grid else (np.ones_like(owners), rooms * directions)
    ways = Rows(offsets(np.bincount(owners, minlength=count)), np.arange(len(owners)), steps)

    # All is multiplied by the center's denominator, which is 1 on a grid.
    rows, unit = system.rows, Rationals.from_fractions([center.denominator])
    if magnitude(rows.weights) * magnitude(steps) >= INT64_ROOM:
        rows = rows._replace(weights=rows.weights.astype(object))
    spending = Rows(np.array([0, len(owners)]), ways.columns, -multiply(budget.rates[owners], np.abs(steps)))
    at_center = Rationals(system.rows.dot(center.numerators.astype(object)))

    def moved(cuts: Rationals) -> Rationals:
        lowest = Rationals.from_fractions([-budget.limit * center.denominator])
        mine, last, denominator = (cuts * unit - at_center).align(lowest)
        return Rationals(np.concatenate([mine, last]), denominator)

    def values(parts: Rationals) -> Rationals:
        changes = ways._replace(weights=steps.astype(object)).dot(parts.numerators.astype(object))
        return center + Rationals(changes, parts.denominator * center.denominator)

    bands = system.bands and (moved(system.bands[0]), moved(system.bands[1]))
    split = System(Rows.stack([rows.substituted(ways), spending]), moved(system.thresholds), top, system.grid, bands)
    return split, _with_one_more(circuit), values


def _with_one_more(circuit: Circuit) -> Circuit:
    """The circuit with a further input, which must be 1."""
    builder, columns = Builder(np.append(circuit.top, 1)), circuit.rows.columns
    rows = circuit.rows._replace(columns=columns + (columns >= circuit.inputs))
    for start, end in pairwise(circuit.blocks):
        builder.add(rows.take(np.arange(start, end)), circuit.thresholds[start:end], split=False)
    builder.add_one([circuit.inputs, circuit.inputs + circuit.gates], [1, 1], 2)
    return builder.finish()
