"""The falsifier's three searches, in the order and proportion in which they pay."""

import itertools

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.solvers.falsify.descent import NAME, Descent
from bnnverify.solvers.limits import Answer, Limits
from bnnverify.solvers.search import Search, bounded, finish, interleaved
from bnnverify.solvers.shape import WEIGHT_BYTES, WEIGHT_SECONDS, is_quick, weights_left

_CLIMB_ROUNDS = 2
_CLIMB_SECONDS = 2e-8  # Per weight and round.
_HEAD_START = 0.02  # Nominal seconds of descent before annealing joins in.
_ANNEALING_SHARE = 1 / 3
_HEATS = np.geomspace(0.35, 0.05, 16).tolist()
_FIRST_WORK, _SLICE_WORK, _MOST_SLICES = 1 << 17, 1 << 22, 64  # Per heat. A unit takes about a nanosecond.


def falsify(problem: Problem, limits: Limits) -> Answer:
    """Look for a point of a problem that the bounds leave open, until the limits run out."""
    return finish(falsifier(problem, limits.options.seed, limits.memory), limits, NAME)


def falsifier(problem: Problem, seed: int, memory: int) -> Search:
    """The search in slices. It ends only with a point."""
    variables, weights = problem.variables, weights_left(problem)
    has_circuit = not variables.real and 2 * weights * WEIGHT_BYTES <= memory
    if has_circuit and not variables.allowance and is_quick(problem):
        from bnnverify.solvers.falsify.climb import climb

        values, found = climb(problem.residual.circuit, _CLIMB_ROUNDS, seed)
        if found:
            return Answer(NAME, problem.point(values))
        yield _CLIMB_ROUNDS * _CLIMB_SECONDS * weights
    descent = Descent(problem, np.random.default_rng(seed))
    search = descent.search()
    if not has_circuit:
        return (yield from search)
    answer = yield from bounded(search, _HEAD_START + 10 * weights * WEIGHT_SECONDS)
    if answer.decided:
        return answer
    return (yield from interleaved([(search, 1), (_annealing(problem, descent), _ANNEALING_SHARE)]))


def _annealing(problem: Problem, descent: Descent) -> Search:
    """Ever longer rounds, each from the best point that the descent has seen by then."""
    from bnnverify.solvers.falsify.anneal import Landscape, Walker, anneal

    circuit = problem.residual.circuit
    land = Landscape.of(circuit)
    for number in itertools.count():
        walker = Walker.at(circuit, land, np.rint(descent.best * descent.space.top).astype(np.int64))
        yield len(circuit.rows.columns) * WEIGHT_SECONDS
        work = min(_FIRST_WORK << min(number // 2, 20), _SLICE_WORK * _MOST_SLICES)
        for heat in _HEATS:
            for _ in range(max(work // _SLICE_WORK, 1)):
                if anneal(land, walker, heat, min(work, _SLICE_WORK), int(descent.rng.integers(1 << 31))):
                    return Answer(NAME, problem.point(walker.values[: circuit.inputs]))
                yield min(work, _SLICE_WORK) * 1e-9
    raise AssertionError
