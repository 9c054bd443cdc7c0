"""The walk as an engine: a small box is one support, and an L0 ball has one for each choice of pixels."""

import itertools
from collections.abc import Iterator
from threading import Event

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array
from bnnverify.solvers.cells import NAME
from bnnverify.solvers.cells.arrangement import Arrangement
from bnnverify.solvers.cells.walker import Found, Walker
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, race
from bnnverify.solvers.sweep.pending import SAFE

_ALL_CELLS = 1 << 62


def search_cells(problem: Problem, limits: Limits) -> Search | Answer:
    """With several threads and supports this blocks, and each thread takes its share of them."""
    budget = problem.variables.budget
    base = problem.region.base if budget else problem.point(np.zeros_like(problem.variables.top))
    if (arrangement := Arrangement.of(problem, base)) is None:
        return Answer(NAME)
    if not budget:
        support = np.flatnonzero(arrangement.variable_of >= 0)
        return _search(Walker(arrangement, arrangement.variable_of[support]), iter([support[None]]), limits)
    pixels = _pixels(arrangement)
    count, stop = min(budget.pixels, len(pixels)), Event()
    searches = [
        _search(
            Walker(arrangement, np.arange(count * pixels.shape[1])),
            _choices(pixels, count, part, limits.threads),
            limits.until(stop),
        )
        for part in range(limits.threads)
    ]
    if limits.threads == 1:
        return searches[0]
    answers = race(searches, limits, stop, wins=lambda answer: answer.point is not None)
    found = next((answer for answer in answers if answer.point is not None), None)
    return found or Answer(NAME, refuted=all(answer.refuted for answer in answers))


def _pixels(arrangement: Arrangement) -> Array:
    """The inputs of each pixel that can move, filled up with -1."""
    budget, inputs = arrangement.problem.variables.budget, np.flatnonzero(arrangement.variable_of >= 0)
    assert budget
    owners = budget.pixel_of[arrangement.variable_of[inputs]]
    lengths = np.unique(owners, return_counts=True)[1]
    table = np.full((len(lengths), lengths.max()), -1)
    table[np.arange(table.shape[1]) < lengths[:, None]] = inputs[np.argsort(owners, kind="stable")]
    return table


def _choices(pixels: Array, count: int, part: int, parts: int) -> Iterator[Array]:
    """The supports of so many pixels, a chunk at a time. Each of `parts` callers gets its own."""
    for others in itertools.islice(itertools.combinations(range(len(pixels) - 1), count - 1), part, None, parts):
        last = pixels[others[-1] + 1 if others else 0 :]
        yield np.hstack([np.broadcast_to(pixels[list(others)].ravel(), (len(last), len(others) * last.shape[1])), last])


def _search(walker: Walker, chunks: Iterator[Array], limits: Limits) -> Search:
    for supports in chunks:
        tour = walker.tour(supports, np.full(len(supports), _ALL_CELLS))
        for event in walker.run(tour, limits):
            if isinstance(event, Found):
                return Answer(NAME, event.point)
            yield event
        if (tour.verdicts != SAFE).any():
            return Answer(NAME)
    return Answer(NAME, refuted=True)
