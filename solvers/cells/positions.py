"""A window at many positions, as the supports of one arrangement.

Rounds give every open position more and more cells, so that a hard one does not hide a violation after it.
"""

from contextlib import closing
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Patch
from bnnverify.model.rationals import Array
from bnnverify.model.results import Progress
from bnnverify.solvers.cells import FEW_VARIABLES, FINE_STEPS, NAME
from bnnverify.solvers.cells.arrangement import Arrangement
from bnnverify.solvers.cells.walker import Found, Walker
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.threads import in_order
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE

_FIRST_CELLS, _GROWTH = 1 << 6, 4
_LAST_CELLS = 1 << 22  # Of a position in one round, before the other engines get their turn at it,
_LAST_FEWER = 1 << 12  # or where they are as likely to be quicker.
_CELLS_PER_SAMPLE = 32
_CHUNK = 1 << 14  # Cells that one thread takes at a time.


@dataclass(eq=False)
class Positions:
    """A position's verdict is SAFE, FAILS once it has a point in `found`, or else UNSURE."""

    arrangement: Arrangement
    supports: Array
    variable_of: Array
    verdicts: Array
    bookmarks: Array
    found: dict[int, Found] = field(default_factory=dict)
    _idle: list[Walker] = field(default_factory=list)

    @classmethod
    def of(cls, everywhere: Problem, patch: Patch) -> "Positions | None":
        """`everywhere` lets every input move as it would under the window. None if the walk cannot take it."""
        network, free = everywhere.network, patch.fill == "free"
        if len(everywhere.variables.rung_of) or (not free and isinstance(network.front, Steps)):
            return None
        if (arrangement := Arrangement.of(everywhere, everywhere.region.base)) is None:
            return None
        moving = arrangement.variable_of[network.grid] >= 0
        if not free and (moving != moving[0, 0]).any():
            return None
        windows = np.lib.stride_tricks.sliding_window_view(network.grid, (*patch.size, network.grid.shape[2]))
        count = len(patch.positions)
        supports = np.ascontiguousarray(windows[*patch.positions.T].reshape(count, -1))
        variable_of = np.arange(supports.shape[1]) % patch.variables(network)
        return cls(arrangement, supports, variable_of, np.full(count, UNSURE, np.int8), np.zeros(count, np.uint64))

    def walk(self, first: bool, limits: Limits) -> dict[int, Answer]:
        """The positions that are safe or have a point that meets the goal exactly.

        With `first` it ends at one such point, which is the same on any number of threads.
        """
        self._rounds(first, limits)
        safe = dict.fromkeys(np.flatnonzero(self.verdicts == SAFE).tolist(), Answer(NAME, refuted=True))
        return safe | {index: Answer(NAME, found.point) for index, found in self.found.items() if found.exact}

    def _rounds(self, first: bool, limits: Limits) -> None:
        variables, cells, stop = self.arrangement.problem.variables, _FIRST_CELLS, Event()
        suits = self.variable_of.max() < FEW_VARIABLES and (
            variables.real or variables.top.max(initial=0) >= FINE_STEPS
        )
        shared = limits.until(stop)
        while cells <= (_LAST_CELLS if suits else _LAST_FEWER) and len(left := np.flatnonzero(self.verdicts == UNSURE)):
            length = max(_CHUNK // cells, 1)
            chunks = [(left[start : start + length], cells) for start in range(0, len(left), length)]
            threads = min(limits.threads, len(chunks))
            with closing(in_order(lambda chunk: self._tour(*chunk, first, shared), chunks, threads, stop)) as tours:
                for part, verdicts, found in tours:
                    self.verdicts[part] = verdicts
                    self.found |= found
                    if limits.expired() or (first and any(point.exact for point in found.values())):
                        return
                    limits.report(Progress(done=int(np.count_nonzero(self.verdicts)), total=len(self.verdicts)))
            cells *= _GROWTH

    def _tour(self, part: Array, cells: int, first: bool, limits: Limits) -> tuple[Array, Array, dict[int, Found]]:
        try:
            walker = self._idle.pop()
        except IndexError:
            walker = Walker(self.arrangement, self.variable_of)
        tour = walker.tour(self.supports[part], cells, cells // _CELLS_PER_SAMPLE, limits.options.seed + cells)
        tour.bookmarks[:] = self.bookmarks[part]
        found = {}
        for event in walker.run(tour, limits):
            if isinstance(event, Found):
                found[int(part[event.support])], tour.verdicts[event.support] = event, FAILS
                if first and event.exact:
                    break
        self.bookmarks[part] = tour.bookmarks
        self._idle.append(walker)
        return part, tour.verdicts, found
