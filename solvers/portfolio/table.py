"""The table of engines. Rows are asked in order, so what is cheap to try comes first.

Times are nominal seconds. Bytes are peaks, measured and rounded up.
"""

from bnnverify.solvers.enumeration import engine as enumeration
from bnnverify.solvers.portfolio.engine import Does, Engine, Turn
from bnnverify.solvers.portfolio.shape import Needs, Shape, Trait
from bnnverify.solvers.runtime.costs import STEP, WEIGHT

_ENUMERABLE, _PRUNABLE = 1e10, 1e16  # Points that enumeration finishes by itself, and with luck in its bounds.
_THIN_LEAD = 0.01  # Nearly every thin circuit falls within this, which is about what enumeration takes to set up.

_DECIDES = Does.FINDS | Does.PROVES
_DISCRETE = Trait.GRID | Trait.BUDGET | Trait.RUNGS | Trait.REAL_VALUES | Trait.BANDS


def _falsifier(shape: Shape) -> Turn:
    """Where the circuit is costly to build, the falsifier first gets a few times that cost."""
    costly = Trait.REAL in shape.traits or not shape.quick
    small = shape.cube or shape.few_points or shape.few_halfspaces
    return Turn(1, lead=4 * shape.weights * WEIGHT if costly and not small else 0)


def _cnf(shape: Shape) -> Turn:
    return Turn(alone=0) if shape.clausal else Turn(1 if shape.thin else 0)


def _cdcl(shape: Shape) -> Turn:
    return Turn(2, lead=_THIN_LEAD) if shape.thin else Turn(0 if shape.cube else 0.25 if shape.levels else 1)


def _halfspaces(shape: Shape) -> Turn:
    budget = shape.problem.variables.budget
    linear = Trait.REAL in shape.traits or (shape.levels and (not budget or budget.power))
    return Turn(3 if linear else 0, first=True)


def _enumeration(shape: Shape) -> Turn:
    plan = None if shape.cube else enumeration.plan(shape.problem)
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
    "falsifier": Engine(
        "falsifier",
        "falsify.engine:falsifier",
        Does.FINDS,
        _DISCRETE | Trait.REAL,
        lambda shape: Needs(),
        _falsifier,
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
        _DECIDES,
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
        _DECIDES,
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
        lambda shape: Turn(1 if (shape.levels or shape.thin) and not shape.cube else 0),
        outside=True,
    ),
}
