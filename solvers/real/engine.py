"""The entry points: the tree search in kernels, its leaves in exact arithmetic, and truth tables beside it."""

from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import EngineError
from bnnverify.model.rationals import Rationals
from bnnverify.solvers import child
from bnnverify.solvers.limits import Answer, Limits
from bnnverify.solvers.real.boxes import FEW
from bnnverify.solvers.real.gates import Gates
from bnnverify.solvers.real.leaves import Leaf, Outcome, grid_point, realize
from bnnverify.solvers.real.refine import refine
from bnnverify.solvers.real.search import EXHAUSTED, LEAF, Tree, advance
from bnnverify.solvers.real.simplex import Program
from bnnverify.solvers.real.supports import Supports, advance_supports, restricted
from bnnverify.solvers.real.system import System, split
from bnnverify.solvers.search import Search, finish, interleaved
from bnnverify.solvers.witness import confirmed

ENGINE = "halfspaces"
_MOST_GAPS = 32  # Leaves of a grid that may wait for CP-SAT while the search looks for an easier one.
_TABLES_SHARE = 4.0  # Tables give up at once on most circuits, and win by far on the rest.


def solve_real(problem: Problem, limits: Limits) -> Answer:
    """Decide an open problem over real variables, or over a grid that has neither rungs nor an allowance."""
    return finish(search_real(problem, limits), limits, ENGINE)


def search_real(problem: Problem, limits: Limits) -> Search:
    """`solve_real` in slices. It gives up on other grids, and where its tables would not fit in memory."""
    variables = problem.variables
    if not variables.real and (variables.allowance or len(variables.rung_of)):
        return Answer(ENGINE)
    system, circuit = split(problem)
    if variables.allowance:
        return (yield from _answer(problem, ENGINE, _search_supports(problem, system, circuit, limits)))
    searches = [(_answer(problem, ENGINE, _search_box(system, circuit, limits)), 1.0)]
    if len(system.top) > FEW:
        searches.append((_answer(problem, "tables", refine(system, circuit, limits)), _TABLES_SHARE))
    answer = yield from interleaved(searches)
    return answer if answer.decided else Answer(ENGINE)


def _answer(problem: Problem, engine: str, search: Outcome) -> Search:
    try:
        outcome = yield from search
    except child.Stopped:
        return Answer(engine)
    if isinstance(outcome, bool):
        return Answer(engine, refuted=outcome)
    if (point := confirmed(problem, outcome)) is None:
        raise EngineError("a point that meets an accepted set of halfspaces fails the replay")
    return Answer(engine, point)


def _search_box(system: System, circuit: Circuit, limits: Limits) -> Outcome:
    if not Program.fits(system.rows.height, len(system.top), limits.memory):
        return False
    tree = Tree.of(system.planes, system.top, system.grid, Gates.of(circuit), probing=True)
    gaps: list[Leaf] = []
    status = LEAF
    while status != EXHAUSTED:
        status = advance(tree)
        if status == LEAF:
            if system.grid and (corner := tree.corner()) is not None:
                return Rationals(corner)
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
            yield tree.take_seconds()
    return True


def _search_supports(problem: Problem, system: System, circuit: Circuit, limits: Limits) -> Outcome:
    allowance = problem.variables.allowance
    assert allowance
    supports = Supports.of(system, allowance)
    if not Program.fits(system.rows.height, 3 * supports.width, limits.memory):
        return False
    tree = supports.tree(Gates.of(circuit))
    while (status := advance_supports(tree, supports)) != EXHAUSTED:
        if status == LEAF:
            free = supports.variables()
            leaf = Leaf(restricted(system, free, allowance.center), tree.literals())
            values, core = yield from realize(leaf, Program.allocate(len(leaf.literals), len(free)), limits)
            if values is not None:
                return allowance.center.replaced(free, values)
            if core is None:
                return False
            tree.exclude(core)
        yield tree.take_seconds()
    return True
