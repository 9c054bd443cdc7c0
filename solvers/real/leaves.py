"""Literals that the circuit accepts: is there a point at which they all hold?"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Builder
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.real.exact import Decision, decide_exactly
from bnnverify.solvers.real.rounding import rounded
from bnnverify.solvers.real.simplex import FEASIBLE, REFUTED, RUNNING, Program, load, solve
from bnnverify.solvers.real.system import IMPOSSIBLE, System
from bnnverify.solvers.runtime import pool
from bnnverify.solvers.runtime.costs import CALL, SLICE, STEP
from bnnverify.solvers.runtime.limits import Limits

_MARGINS = (2.0**-5, 2.0**-8, 2.0**-12, 2.0**-20, 0.0)  # As parts of each sum's range.
_GUESS_STEPS = 1 << 40

# A search that returns values of the variables that meet the goal, True if there are none, or False if it gives up.
Outcome = Generator[float, None, Rationals | bool]


class Leaf(NamedTuple):
    """Values of the variables are wanted at which all `literals` hold."""

    system: System
    literals: Array


def realize(leaf: Leaf, program: Program, limits: Limits) -> Generator[float, None, Decision]:
    """Values well inside the leaf and clear of its bands if there is room, or literals that cannot all hold.

    There is neither if time is up, or on a grid if rounding fails: see `grid_point`.
    """
    literals = leaf.literals[leaf.system.planes.demands[leaf.literals ^ 1] < IMPOSSIBLE]
    yield 1000 * CALL
    if (yield from _pose(program, leaf.system, literals, 0.0)) == REFUTED:
        return Decision(core=program.core())
    for system in leaf.system.preferences:
        last = system is leaf.system
        wanted = literals if last else literals[system.rows.lengths[literals >> 1] > 0]
        for margin in _MARGINS:
            if (status := (yield from _pose(program, system, wanted, margin))) == FEASIBLE:
                break
        if last or status == FEASIBLE:
            decision = yield from _exactly(system, wanted, program.point() / 2 + 0.5, limits)
            if last or decision.point is not None:
                break
    return decision


def _pose(program: Program, system: System, literals: Array, margin: float) -> Generator[float, None, int]:
    program.literals[: len(literals)] = literals
    load(program, system.planes, len(literals), margin)
    while (status := solve(program, system.planes, SLICE)) == RUNNING:
        yield SLICE * STEP
    return status


def _exactly(system: System, literals: Array, position: Array, limits: Limits) -> Generator[float, None, Decision]:
    """From a position in the unit cube that meets the literals in floats."""
    rows, bounds = system.inequalities(literals)
    if system.grid:
        values = yield from rounded(system, literals, position)
        return Decision(Rationals(values) if (bounds <= Rationals(rows.dot(values.astype(object)))).all() else None)
    guess = Rationals(np.rint(position * _GUESS_STEPS).astype(np.int64), _GUESS_STEPS)
    point, core = decide_exactly(rows, bounds, literals % 2 == 1, guess, limits)
    return Decision(point, None if core is None else literals[core])


def grid_point(leaf: Leaf, limits: Limits) -> Rationals | None:
    """Whole values in the leaf, or None if there are none, from CP-SAT. Raises `Stopped` at the limits."""
    rows, bounds = leaf.system.inequalities(leaf.literals)
    builder = Builder(leaf.system.top)
    nodes = builder.add(rows, bounds.numerators)
    builder.add_one(nodes, np.ones_like(nodes), len(nodes))
    arguments = (builder.finish(), 1, limits.options.seed)
    values = pool.call(
        "bnnverify.solvers.outside.cpsat:search", arguments, limits.expired, limits.memory + pool.INTERPRETER
    )
    return None if values is None else Rationals(values)
