"""Share the positions among threads, give the plain sweep those that the compiled one leaves, and collect."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from threading import Event
from typing import TYPE_CHECKING

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Patch, Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Interval, Progress
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import in_order
from bnnverify.solvers.searches.findings import Findings
from bnnverify.solvers.sweep.compiled import Compiled
from bnnverify.solvers.sweep.failing import FailingCells
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE
from bnnverify.solvers.sweep.plain import Expired, plain_failure
from bnnverify.solvers.sweep.problem import Failure, SweepProblem

if TYPE_CHECKING:
    from bnnverify.solvers.events.engine import Events

ENGINE = "sweep"

_EVENTS_SLICE = 16  # Positions.


def sweep(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: str, limits: Limits) -> Findings:
    """The positions at which some colour breaks the goal's label. The patch is grey, or has one fixed colour."""
    problem, total = SweepProblem(network, image, patch, goal), len(patch.positions)
    compiled = Compiled.of(problem)
    events = None if compiled else _events(problem)
    run = _Sweep(problem, compiled, events, report, limits, np.full(total, UNSURE, dtype=np.int8))
    length = compiled.slice_length() if compiled else _EVENTS_SLICE if events else 1
    if total <= length:
        run.decide(slice(0, total))
    else:
        run.share([slice(start, min(start + length, total)) for start in range(0, total, length)])
    return run.findings()


def _events(problem: SweepProblem) -> "Events | None":
    from bnnverify.solvers.events.engine import Events

    return Events.of(problem)


@dataclass
class _Sweep:
    """Threads write to `verdicts` and `intervals`, each for its own positions. What stays UNSURE is undecided."""

    problem: SweepProblem
    compiled: Compiled | None
    events: "Events | None"  # For a network that is no binary chain.
    report: str
    limits: Limits
    verdicts: Array
    intervals: dict[Position, list[Interval]] = field(default_factory=dict)
    colors: dict[Position, Fraction] = field(default_factory=dict)

    def share(self, slices: list[slice]) -> None:
        """Decide the slices on all threads. They are taken in order, so `first` finds the same with any number."""
        stop, total = Event(), len(self.verdicts)
        self.limits = self.limits.until(stop)
        with closing(in_order(self.decide, slices, min(self.limits.threads, len(slices)), stop)) as decided:
            for part in decided:
                if self.limits.expired() or (self.report == "first" and FAILS in self.verdicts[part]):
                    break
                self.limits.report(Progress(done=part.stop, total=total))

    def decide(self, part: slice) -> slice:
        if self.limits.expired():
            return part
        patch, first_only = self.problem.patch, self.report == "first"
        verdicts = quick = self.verdicts[part]
        if self.compiled:
            quick, color = self.compiled.verdicts(patch.positions[part], first_only)
            verdicts[:] = np.minimum(quick, UNSURE) if self.report == "intervals" else quick
            if color is not None:
                self.colors[patch.corners[part.start + quick.argmax()]] = color
        elif self.events:
            quick = self.events.verdicts(patch.positions[part], self.limits)
            verdicts[:] = np.minimum(quick, UNSURE) if self.report == "intervals" else quick
        with suppress(Expired):
            for index in (verdicts == UNSURE).nonzero()[0].tolist():
                if first_only and FAILS in verdicts[:index]:
                    break
                verdicts[index] = self._examine(patch.corners[part.start + index], quick[index] == FAILS)
        return part

    def _examine(self, position: Position, fails: bool) -> int:
        """The verdict of a position that is still open, or that `fails` and lacks its intervals."""
        if self.limits.expired():
            raise Expired
        if fails and self.compiled and (traced := FailingCells.of(self.compiled, position, labelled=True)):
            self.intervals[position] = traced.intervals()
            return FAILS
        failure = self._failure(position, self.limits)
        if failure:
            self.colors[position], self.intervals[position] = failure
        return FAILS if failure else SAFE

    def _failure(self, position: Position, limits: Limits | None) -> Failure | None:
        return self.events.failure(position, limits) if self.events else plain_failure(self.problem, position, limits)

    def findings(self) -> Findings:
        failing, undecided = (
            self.problem.patch.corners[self.verdicts == verdict].tolist() for verdict in (FAILS, UNSURE)
        )
        if failing and self.report == "first":
            failing, undecided = failing[:1], []
        color = self.problem.color(self._color(failing[0])) if failing else ()
        return Findings(ENGINE, failing, undecided, None, color, self.intervals if self.report == "intervals" else None)

    def _color(self, position: Position) -> Fraction:
        if position in self.colors:
            return self.colors[position]
        if self.compiled and (traced := FailingCells.of(self.compiled, position)):
            return traced.color()
        if failure := self._failure(position, None):
            return failure.color
        raise EngineError(f"the two sweeps disagree at position {list(position)}")
