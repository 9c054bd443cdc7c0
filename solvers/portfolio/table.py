"""The table of engines. Rows are asked in order, so what is cheap to try comes first.

Times are nominal seconds. Bytes are peaks, measured and rounded up.
"""

import math

from bnnverify.encoders.graph import RealSum
from bnnverify.model.nodes import Ramp
from bnnverify.solvers.cells.size import table_bytes
from bnnverify.solvers.enumeration import engine as enumeration
from bnnverify.solvers.portfolio.engine import Does, Engine, Turn
from bnnverify.solvers.portfolio.shape import Needs, Shape, Trait
from bnnverify.solvers.runtime.costs import STEP, WEIGHT
from bnnverify.solvers.searches.pixel import as_patch

_ENUMERABLE, _PRUNABLE = 1e10, 1e16  # Points that enumeration finishes by itself, and with luck in its bounds.
_THIN_LEAD = 0.01  # Nearly every thin circuit falls within this, which is about what enumeration takes to set up.

_DECIDES = Does.FINDS | Does.PROVES
_DISCRETE = Trait.GRID | Trait.BUDGET | Trait.RUNGS | Trait.REAL_VALUES | Trait.BANDS


def _falsifier(shape: Shape) -> Turn:
    """Where the circuit is costly to build, the falsifier first gets a few times that cost."""
    costly = Trait.REAL in shape.traits or not shape.quick
    small = shape.few_variables or shape.few_points or shape.few_halfspaces
    return Turn(1, lead=4 * shape.weights * WEIGHT if costly and not small else 0)


def _cells(shape: Shape) -> Turn:
    """An L0 ball is shared among the threads. Each choice of pixels is cut by a part of the ball's halfspaces."""
    budget = shape.problem.variables.budget
    if not shape.few_variables:
        return Turn(3 if shape.dimension < math.inf else 0)
    if not budget:
        return Turn(12, lead=math.inf, first=True)
    supports = math.comb(int(budget.pixel_of.max()) + 1, budget.pixels)
    return Turn(alone=supports * (1 + shape.halfspaces / 16) ** shape.dimension * 100 * STEP)


def _splitting(shape: Shape) -> Turn:
    """Real values make a circuit large and hard, if there is one at all."""
    real = any(isinstance(node, RealSum | Ramp) for node in shape.problem.graph.nodes.values())
    return Turn(1 if real or not shape.complete else 0)


def _table_needs(shape: Shape) -> Needs:
    return Needs(table_bytes(shape.problem.network))


def _cnf(shape: Shape) -> Turn:
    return Turn(alone=0) if shape.clausal else Turn(1 if shape.thin else 0)


def _cdcl(shape: Shape) -> Turn:
    return Turn(2, lead=_THIN_LEAD) if shape.thin else Turn(0.25 if shape.levels else 1)


def _halfspaces(shape: Shape) -> Turn:
    budget = shape.problem.variables.budget
    linear = Trait.REAL in shape.traits or (shape.levels and (not budget or budget.power))
    return Turn(3 if linear else 0, first=True)


def _enumeration(shape: Shape) -> Turn:
    plan = enumeration.plan(shape.problem)
    if plan is None or plan.dials.points > _ENUMERABLE:
        return Turn(1 if plan and plan.dials.points <= _PRUNABLE else 0)
    seconds, budget = plan.dials.points * enumeration.point_steps(plan.layers) * STEP, shape.problem.variables.budget
    # Near the least radius in L1 or L2 the falsifier seldom finds what the walk does early, so that does not wait.
    return Turn(6) if budget and budget.power and seconds > 1 else Turn(alone=seconds)


def _enumeration_needs(shape: Shape) -> Needs:
    plan = enumeration.plan(shape.problem)
    entries = enumeration.table_entries(plan.layers, plan.dials) if plan else 0
    return Needs(96 * entries, entries * WEIGHT)


ENGINES = {
    "one pixel": Engine(
        "sweep",
        "searches.pixel:sweep_pixel",
        _DECIDES,
        _DISCRETE | Trait.REAL,
        _table_needs,
        lambda shape: Turn(alone=0 if as_patch(shape.problem) else None),
        circuit=False,
    ),
    "falsifier": Engine(
        "falsifier",
        "falsify.engine:falsifier",
        Does.FINDS,
        _DISCRETE | Trait.REAL,
        lambda shape: Needs(16 * sum(node.size for node in shape.problem.graph.nodes.values())),
        _falsifier,
        circuit=False,
    ),
    "cells": Engine(
        "cells",
        "cells.engine:search_cells",
        _DECIDES,
        Trait.GRID | Trait.REAL | Trait.BUDGET | Trait.BANDS,
        _table_needs,
        _cells,
        circuit=False,
    ),
    "splitting": Engine(
        "splitting",
        "splitting.engine:splitting",
        _DECIDES,
        _DISCRETE | Trait.REAL,
        lambda shape: Needs(),
        _splitting,
        circuit=False,
    ),
    "truth table": Engine(
        "enumeration",
        "enumeration.table:tabulate",
        _DECIDES,
        _DISCRETE,
        lambda shape: Needs(),
        lambda shape: Turn(alone=0),
    ),
    "cnf": Engine(
        "cnf",
        "outside.cnf:solve_cnf",
        _DECIDES | Does.CERTIFIES,
        _DISCRETE,
        lambda shape: Needs(150 * shape.weights),  # The least. It counts its clauses before it builds any.
        _cnf,
        outside=True,
    ),
    "cdcl": Engine(
        "cdcl",
        "cdcl.engine:cdcl",
        _DECIDES,
        _DISCRETE,
        lambda shape: Needs(80 * shape.digits, shape.digits * WEIGHT),
        _cdcl,
    ),
    "halfspaces": Engine(
        "halfspaces",
        "real.engine:search_real",
        _DECIDES,
        Trait.GRID | Trait.REAL | Trait.BUDGET | Trait.BANDS,
        lambda shape: Needs(64 * shape.weights, shape.weights * WEIGHT),
        _halfspaces,
    ),
    "enumeration": Engine(
        "enumeration",
        "enumeration.engine:enumerate_or_search",
        _DECIDES | Does.COUNTS,
        _DISCRETE,
        _enumeration_needs,
        _enumeration,
    ),
    "cpsat": Engine(
        "cpsat",
        "outside.cpsat:solve_cpsat",
        _DECIDES,
        _DISCRETE,
        lambda shape: Needs(150 * shape.weights),
        lambda shape: Turn(1 if shape.levels or shape.thin else 0),
        outside=True,
    ),
}
