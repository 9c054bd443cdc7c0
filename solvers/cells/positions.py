"""A window at many positions, as the supports of one arrangement.

Rounds give every open position more and more cells, so that a hard one does not hide a violation after it. Between
them, climbs look for one where the walk would come to it late.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from threading import Event
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.encoders.variables import Variables
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Patch
from bnnverify.model.rationals import Array
from bnnverify.model.results import Progress
from bnnverify.solvers.cells import FEW_VARIABLES, FINE_STEPS, NAME
from bnnverify.solvers.cells.arrangement import Arrangement
from bnnverify.solvers.cells.climb import Climbs
from bnnverify.solvers.cells.walker import Found, Walker
from bnnverify.solvers.runtime.costs import STEP
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.threads import in_order
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE

_FIRST_CELLS = 1 << 6  # Of a position in one round.
_LAST_CELLS = 1 << 21  # After that round the other engines get their turn,
_LAST_FEWER = 1 << 9  # or after this one where they are as likely to be quicker.
_CHUNK = 1 << 14  # Cells that one thread takes at a time.

_FIRST_STEPS, _STEPS, _PICKS = 16, 256, 32  # Each position has one short climb, and then some have longer ones.
_CELLS_PER_STEP = 8  # A step costs about three cells.


class _Outcome(NamedTuple):
    """Of work on some positions."""

    part: Array
    verdicts: Array
    found: list[Found]
    cells: float


_Work = Callable[[Walker, Array, bool, Limits], _Outcome]


class Positions:
    """A position's verdict is SAFE, FAILS once it has a point in `found`, or else UNSURE."""

    def __init__(self, arrangement: Arrangement, supports: Array, variable_of: Array) -> None:
        self.arrangement, self.supports, self.variable_of = arrangement, supports, variable_of
        self.verdicts, self.bookmarks = np.full(len(supports), UNSURE, np.int8), np.zeros(len(supports), np.uint64)
        self.points = np.full((len(supports), variable_of.max() + 1), 0.5, dtype=np.float32)
        self.leads = np.full(len(supports), -np.inf)
        self.found: dict[int, Found] = {}
        self._idle: list[Walker] = []
        self._credit = 0.0  # Steps of climbing.

    @classmethod
    def of(cls, everywhere: Problem, patch: Patch) -> "Positions | None":
        """`everywhere` lets every input move as it would under the window. None if the walk cannot take it."""
        network, free = everywhere.network, patch.fill == "free"
        if len(everywhere.variables.rung_of) or (not free and isinstance(network.front, Steps)):
            return None
        if patch.variables(network) > FEW_VARIABLES and not _is_fine(everywhere.variables):
            return None  # Most cells would hold no point of the grid.
        if (arrangement := Arrangement.of(everywhere, everywhere.region.base)) is None:
            return None
        moving = arrangement.variable_of[network.grid] >= 0
        if not free and (moving != moving[0, 0]).any():
            return None
        windows = np.lib.stride_tricks.sliding_window_view(network.grid, (*patch.size, network.grid.shape[2]))
        supports = np.ascontiguousarray(windows[*patch.positions.T].reshape(len(patch.positions), -1))
        variable_of = np.arange(supports.shape[1]) % patch.variables(network)
        return cls(arrangement, supports, variable_of)

    def walk(self, first: bool, limits: Limits) -> dict[int, Answer]:
        """The positions that are safe or have a point that meets the goal exactly.

        With `first` it ends at one such point, which is the same on any number of threads.
        """
        stop = Event()
        for work, chunks in self._plan(np.random.default_rng(limits.options.seed)):
            task = partial(self._on_a_walker, work, first, limits.until(stop))
            with closing(in_order(task, chunks, min(limits.threads, len(chunks)), stop)) as done:
                if any((self._keep(outcome, limits) and first) or limits.expired() for outcome in done):
                    break
        safe = dict.fromkeys(np.flatnonzero(self.verdicts == SAFE).tolist(), Answer(NAME, refuted=True))
        return safe | {index: Answer(NAME, found.point) for index, found in self.found.items() if found.exact}

    def _plan(self, rng: np.random.Generator) -> Iterator[tuple[_Work, list[Array]]]:
        """What to do next, and on which positions, in chunks for the threads.

        Both kinds of work favour the positions that have come nearest to the goal. Rank r is climbed with a chance
        of about 1 / r, and gets 1 / r² of the cells that all get in a round on top of its own.
        """
        fine, cells = _is_fine(self.arrangement.problem.variables), _FIRST_CELLS
        last = _LAST_CELLS if fine and self.variable_of.max() < FEW_VARIABLES else _LAST_FEWER
        while cells <= last and len(left := self._ranked()):
            allowed = np.full(len(self.verdicts), cells)
            allowed[left] += cells * len(left) // np.arange(1, len(left) + 1) ** 2 * (cells > _FIRST_CELLS)
            yield partial(self._tour, allowed), _chunks(left, allowed[left], _CHUNK)
            if cells == _FIRST_CELLS:
                yield self._climbs(self._ranked(), _FIRST_STEPS, rng)
            while self._credit >= _STEPS * _PICKS and len(left := self._ranked()):
                self._credit -= _STEPS * _PICKS
                ranks = np.unique(((len(left) + 1) ** rng.random(_PICKS)).astype(np.int64)) - 1
                yield self._climbs(left[ranks], _STEPS, rng)
            cells *= 2

    def _ranked(self) -> Array:
        left = np.flatnonzero(self.verdicts == UNSURE)
        return left[np.argsort(-self.leads[left], kind="stable")]

    def _climbs(self, positions: Array, steps: int, rng: np.random.Generator) -> tuple[_Work, list[Array]]:
        work = partial(self._climb, steps, int(rng.integers(1 << 62)))
        return work, _chunks(positions, np.full(len(positions), steps), _CHUNK // _CELLS_PER_STEP)

    def _on_a_walker(self, work: _Work, first: bool, limits: Limits, part: Array) -> _Outcome:
        try:
            walker = self._idle.pop()
        except IndexError:
            walker = Walker(self.arrangement, self.variable_of)
        outcome = work(walker, part, first, limits)
        self._idle.append(walker)
        return outcome

    def _tour(self, allowed: Array, walker: Walker, part: Array, first: bool, limits: Limits) -> _Outcome:
        tour, found, seconds = walker.tour(self.supports[part], allowed[part]), [], 0.0
        tour.bookmarks[:] = self.bookmarks[part]
        for event in walker.run(tour, limits):
            if not isinstance(event, Found):
                seconds += event
                continue
            found.append(event)
            if first and event.exact:
                break
        self.bookmarks[part] = tour.bookmarks
        return _Outcome(part, tour.verdicts, found, seconds / (walker.cell_steps * STEP))

    def _climb(self, steps: int, seed: int, walker: Walker, part: Array, first: bool, limits: Limits) -> _Outcome:
        climbs = Climbs(self.supports[part], self.variable_of, steps, self.points[part], self.leads[part], seed)
        found = list(islice(walker.climb(climbs), 1 if first else None))
        self.points[part], self.leads[part] = climbs.points, climbs.leads
        return _Outcome(part, self.verdicts[part], found, 0)

    def _keep(self, outcome: _Outcome, limits: Limits) -> bool:
        """Whether it has a point that meets the goal exactly."""
        self.verdicts[outcome.part] = outcome.verdicts
        for found in outcome.found:
            position = int(outcome.part[found.support])
            self.found[position], self.verdicts[position] = found, FAILS
        self._credit += outcome.cells / _CELLS_PER_STEP
        limits.report(Progress(done=int(np.count_nonzero(self.verdicts)), total=len(self.verdicts)))
        return any(found.exact for found in outcome.found)


def _is_fine(variables: Variables) -> bool:
    return bool(variables.real or variables.top.max(initial=0) >= FINE_STEPS)


def _chunks(positions: Array, work: Array, size: int) -> list[Array]:
    """Runs of positions with about so much work each."""
    starts = np.flatnonzero(np.diff((work.cumsum() - work) // size)) + 1
    return np.split(positions, starts) if len(positions) else []
