"""Engines as generators, so that several can share a thread and still give the same answer every time."""

import heapq
from collections.abc import Callable, Generator, Sequence
from threading import Event

from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.threads import in_order

# After each slice a search yields the seconds that it nominally took, reckoned from counted work and never from
# the clock. It returns its answer, which is undecided if it gives up.
Search = Generator[float, None, Answer]


def finish(search: Search, limits: Limits, engine: str) -> Answer:
    """Run a search until it ends or the limits do. In the second case the answer bears the name `engine`."""
    try:
        while not limits.expired():
            next(search)
    except StopIteration as end:
        return end.value
    finally:
        search.close()
    return Answer(engine)


def bounded(search: Search, seconds: float) -> Search:
    """The same search, giving up after so many nominal seconds. It can be taken up again afterwards."""
    try:
        while seconds > 0:
            spent = next(search)
            seconds -= spent
            yield spent
    except StopIteration as end:
        return end.value or Answer("none")  # A search that ended earlier has no value left.
    return Answer("none")


def interleaved(searches: Sequence[tuple[Search, float]]) -> Search:
    """Take turns, with work in proportion to each search's share, until one decides or all have given up."""
    queue = [(0.0, index) for index in range(len(searches))]
    last = Answer("none")
    while queue:
        used, index = heapq.heappop(queue)
        search, share = searches[index]
        try:
            spent = next(search)
        except StopIteration as end:
            if end.value and end.value.decided:
                return end.value
            last = end.value if end.value and end.value.reason else last
        else:
            heapq.heappush(queue, (used + spent / share, index))
            yield spent
    return last


def race(
    searches: Sequence[Search],
    limits: Limits,
    stop: Event,
    wins: Callable[[Answer], bool] = lambda answer: answer.decided,
) -> list[Answer]:
    """The answer of each search, on a thread of its own. One that `wins` or fails sets `stop` to end the others."""

    def run(search: Search) -> Answer:
        answer = None
        try:
            return (answer := finish(search, limits.until(stop), "none"))
        finally:
            if answer is None or wins(answer):
                stop.set()

    return list(in_order(run, searches, len(searches), stop))
