"""The choice of engines for one problem, from its shape alone.

What is cheap to try goes first. On one thread the engines then take turns by counted work, so that one seed
always gives the same answer. On several they race. Engines are imported late, as most of them load numba.
"""

from collections.abc import Iterator
from functools import partial

from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import LimitError
from bnnverify.solvers.cdcl import cdcl
from bnnverify.solvers.enumeration import enumerate_points, enumeration, points
from bnnverify.solvers.enumeration.table import tabulate
from bnnverify.solvers.falsify import falsifier
from bnnverify.solvers.portfolio import shape
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.race import Engine, race
from bnnverify.solvers.runtime.search import Search, bounded, finish, interleaved

_ENUMERABLE, _PRUNABLE = 1e10, 1e16  # Points that enumeration finishes by itself, and with luck in its bounds.
_PARTS = 4  # Of the memory, one each for the falsifier and for clause learning. The circuit needs room too.

# In nominal seconds:
_THIN_FIRST = 0.01  # Nearly every thin circuit falls within this, which is about what enumeration takes to set up.
_WORTHWHILE = 0.01  # A shorter try before an enumeration would mostly be set-up.
_ONE_THREAD = 0.03  # Before more threads start.
_NO_CHILD = 1.0  # Before a child process starts.

_Shares = list[tuple[Search, float]]


def decide(problem: Problem, limits: Limits) -> Answer:
    """Try the bounds, and then the engine that the options name. The answer is undecided once the limits run out."""
    engine, real = limits.options.engine, problem.variables.real
    if problem.settled and (real or not limits.proof):
        return Answer("bounds", problem.any_point()) if problem.settled > 0 else Answer("bounds", refuted=True)
    assert not real or not (limits.proof or engine in ("cnf", "cpsat")), "Task refuses real inputs for these"
    if limits.proof or engine == "cnf":
        return _cnf(problem, limits)
    if engine == "cpsat":
        return _cpsat(problem, limits)
    return next((answer for answer in _attempts(problem, limits) if answer.decided), Answer(engine))


def _attempts(problem: Problem, limits: Limits) -> Iterator[Answer]:
    """The answer of each stage in turn. The residual circuit is not built until the falsifier has had its turn."""
    options, weights = limits.options, shape.weights_left(problem)
    witnesses = falsifier(problem, options.seed, limits.memory // _PARTS)
    if 2 * weights * shape.WEIGHT_BYTES > limits.memory:  # Every complete engine needs that circuit.
        yield from _together(problem, [(witnesses, 1)], [], limits)
        return
    real, cube = problem.variables.real, shape.is_small_cube(problem)
    small = cube or shape.has_few_points(problem) or shape.has_few_halfspaces(problem)
    if (real or not shape.is_quick(problem, weights)) and not small:
        yield _run(bounded(witnesses, min(4 * weights * shape.WEIGHT_SECONDS, options.timeout / 4)), limits)
    if limits.expired():
        return
    if not real:
        yield tabulate(problem)
    if real or cube:
        yield from _together(problem, [(_halfspaces(problem, limits), 3), (witnesses, 1)], [], limits)
        return
    if options.engine == "auto" and shape.is_clausal(problem):
        yield _cnf_if_it_fits(problem, limits)
    if not limits.expired():
        yield from _on_grid(problem, witnesses, limits)


def _on_grid(problem: Problem, witnesses: Search, limits: Limits) -> Iterator[Answer]:
    circuit, levels = problem.residual.circuit, shape.has_levels(problem)
    thin = shape.is_thin(circuit) and not levels
    learning = cdcl(problem, limits.options.seed, limits.memory // _PARTS)
    shares: _Shares = [(witnesses, 1), (learning, 2 if thin else 0.25 if levels else 1)]
    if thin:
        yield _run(bounded(interleaved(shares), _THIN_FIRST), limits)
    if levels:
        shares.insert(0, (_halfspaces(problem, limits), 3))
    count = points(problem)
    if count <= _ENUMERABLE:
        seconds = min(count * shape.point_seconds(circuit), limits.options.timeout) / 8
        if seconds >= _WORTHWHILE:
            yield _run(bounded(interleaved(shares), seconds), limits)
        yield enumerate_points(problem, limits)
        return
    if count <= _PRUNABLE:
        shares.append((enumeration(problem), 1))
    children = [_cpsat] if levels else [_cnf_if_it_fits, _cpsat] if thin else []
    engines = [partial(child, problem) for child in children if limits.options.engine == "auto"]
    yield from _together(problem, shares, list(engines), limits)


def _together(problem: Problem, shares: _Shares, children: list[Engine], limits: Limits) -> Iterator[Answer]:
    """Run the searches to the end: at first on one thread, then on all, and at last beside child processes.

    Threads to spare get more falsifiers, with other seeds.
    """
    if limits.threads == 1:
        yield _run(interleaved(shares), limits)
        return
    yield _run(bounded(interleaved(shares), _ONE_THREAD), limits)
    spare = range(1, limits.threads - len(shares) + 1)
    shares += [
        (falsifier(problem, limits.options.seed + k, limits.memory // _PARTS // limits.threads), 1) for k in spare
    ]
    children = children[: limits.threads - 1]
    if children:
        yield race([partial(_run, bounded(lane, _NO_CHILD)) for lane in _lanes(shares, limits.threads)], limits)
    if not limits.expired():
        lanes = _lanes(shares, limits.threads - len(children))
        yield race([*(partial(_run, lane) for lane in lanes), *children], limits)


def _lanes(shares: _Shares, count: int) -> list[Search]:
    """The searches dealt out to so many threads, the one with the largest share alone if there is room."""
    first, *rest = sorted(shares, key=lambda share: -share[1])
    if count == 1:
        return [interleaved(shares)]
    return [interleaved([first]), *(interleaved(rest[lane :: count - 1]) for lane in range(count - 1))]


def _run(search: Search, limits: Limits) -> Answer:
    return finish(search, limits, limits.options.engine)


def _halfspaces(problem: Problem, limits: Limits) -> Search:
    from bnnverify.solvers.real import search_real

    return (yield from search_real(problem, limits))


def _cnf(problem: Problem, limits: Limits) -> Answer:
    from bnnverify.solvers.outside.cnf import solve_cnf

    return solve_cnf(problem, limits)


def _cnf_if_it_fits(problem: Problem, limits: Limits) -> Answer:
    """The engine counts clauses before it builds any."""
    try:
        return _cnf(problem, limits)
    except LimitError:
        return Answer("cnf")


def _cpsat(problem: Problem, limits: Limits) -> Answer:
    from bnnverify.solvers.outside.cpsat import solve_cpsat

    return solve_cpsat(problem, limits)
