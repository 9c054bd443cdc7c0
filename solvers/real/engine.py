"""The entry points: the tree search in kernels, its leaves in exact arithmetic, and truth tables beside it."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from bnnverify.encoders.budget import LoweredBudget
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.graded import GradedBudget
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.real.gates import Slacks
from bnnverify.solvers.real.graded import within_budget
from bnnverify.solvers.real.leaves import Leaf, Outcome, grid_point, realize
from bnnverify.solvers.real.refine import refine
from bnnverify.solvers.real.search import EXHAUSTED, LEAF, Tree, advance
from bnnverify.solvers.real.simplex import Program
from bnnverify.solvers.real.system import System, split
from bnnverify.solvers.runtime import child, costs
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, interleaved
from bnnverify.solvers.runtime.witness import confirmed

ENGINE = "halfspaces"
_MOST_GAPS = 32  # Leaves of a grid that may wait for CP-SAT while the search looks for an easier one.
_LONG_SETUP = 1 << 22  # Weights. After fewer the first slice follows at once, and settles most problems.
FEW = 6  # Variables. So few leave the tables too many conflicts among halfspaces.
# After so many seconds, a search of so few halfspaces may yet end and takes more of the time. Any other gives way.
# Halfspaces that share few variables rule each other out less often, so fewer of them are within reach.
_SETTLED, _REACH, _SPARSE_REACH = 0.5, 70, 44
_TABLES_SHARE = 4.0  # Tables give up at once on most circuits, and win by far on the rest.


def search_real(problem: Problem, limits: Limits) -> Search:
    """Decide a problem over real variables, or over a grid without rungs. In L2 it may give up."""
    variables, budget = problem.variables, problem.variables.budget
    graded = budget if isinstance(budget, GradedBudget) and budget.rates is not None else None
    if not variables.real and ((budget and not graded) or len(variables.rung_of)):
        return Answer(ENGINE)
    system, circuit = split(problem)
    if len(system.rows.columns) + len(circuit.rows.columns) > _LONG_SETUP:
        yield _LONG_SETUP * costs.WEIGHT
    if budget and not graded:
        search = _search_pixels(system, circuit, budget, limits)
        return (yield from _answer(problem, ENGINE, search, lambda values: values))
    if graded and len(system.rows.columns) and (graded.power == 1 or system.grid):
        system, circuit, joined = within_budget(system, circuit, graded)
        return (yield from _answer(problem, ENGINE, _search_box(system, circuit, limits), joined))
    # A few open neurons of a convolution read few of the variables. The others stay in the middle.
    used = np.flatnonzero(np.bincount(system.rows.columns)) if len(system.rows.columns) else np.array([0])
    middle = Rationals(system.top // 2) if system.grid else Rationals(system.top, 2)
    middle = budget.center if budget else middle
    system, complete = system.over(used, middle), partial(middle.replaced, used)
    searches = [(_answer(problem, ENGINE, _search_box(system, circuit, limits), complete), 1.0)]
    if len(used) > FEW:
        searches.append((_answer(problem, "tables", refine(system, circuit, limits), complete), _TABLES_SHARE))
    return (yield from interleaved(searches))


def _answer(problem: Problem, engine: str, search: Outcome, complete: Callable[[Rationals], Rationals]) -> Search:
    """`complete` takes the values that the search finds to those of all variables."""
    try:
        outcome = yield from search
    except child.Stopped as stopped:
        return Answer(engine, reason=stopped.reason)
    if isinstance(outcome, bool):
        return Answer(engine, refuted=outcome)
    values = complete(outcome)
    if (point := confirmed(problem, values)) is None:  # Within bands a point need not meet the goal exactly.
        point = problem.variables.point(values)
    return Answer(engine, point if problem.region.contains(point) else None)


def _search_box(system: System, circuit: Circuit, limits: Limits) -> Outcome:
    gates = Slacks.of(circuit, limits.memory)
    if gates is None or not Program.fits(system.rows.height, len(system.top), limits.memory):
        raise child.OutOfMemory("the linear programs would not fit")
    tree = Tree.of(system.planes, len(system.top), gates)
    gaps: list[Leaf] = []
    status, spent = LEAF, 0.0
    hopeful = circuit.inputs - tree.choices <= (_REACH if len(tree.surrogate.matrix) else _SPARSE_REACH)
    while status != EXHAUSTED:
        status = advance(tree)
        if status == LEAF:
            leaf = Leaf(system, tree.literals())
            values, core = yield from realize(leaf, tree.program, limits)
            if values is not None:
                return values
            if core is not None:
                tree.exclude(core)
            elif system.grid:
                gaps.append(leaf)
            else:
                return False
        while len(gaps) > (0 if status == EXHAUSTED else _MOST_GAPS):
            if (values := grid_point(gaps.pop(), limits)) is not None:
                return values
        if status != EXHAUSTED:
            spent += (seconds := tree.take_seconds())
            yield seconds * (1 if spent < _SETTLED else 1 / 8 if hopeful else 3)
    return True


def _search_pixels(system: System, circuit: Circuit, budget: LoweredBudget, limits: Limits) -> Outcome:
    """An L0 ball as one box for each choice of pixels. The cell walk is far quicker where it applies."""
    for chosen in itertools.combinations(np.unique(budget.pixel_of), budget.pixels):
        free = np.flatnonzero(np.isin(budget.pixel_of, chosen))
        outcome = yield from _search_box(system.over(free, budget.center), circuit, limits)
        if outcome is not True:
            return False if outcome is False else budget.center.replaced(free, outcome)
        yield 300 * costs.CALL + (len(system.rows.columns) + len(circuit.rows.columns)) * costs.WEIGHT
    return True
