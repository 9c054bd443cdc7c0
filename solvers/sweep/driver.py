"""Share the positions among threads, give the plain sweep those that the compiled one leaves, and collect."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from threading import Event

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Patch, Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Interval, Progress
from bnnverify.solvers.findings import Findings
from bnnverify.solvers.limits import Limits
from bnnverify.solvers.sweep.compiled import Compiled
from bnnverify.solvers.sweep.job import Job
from bnnverify.solvers.sweep.judge import FAILS, SAFE, UNSURE
from bnnverify.solvers.sweep.plain import Expired, plain_failure
from bnnverify.solvers.threads import in_order

ENGINE = "sweep"


def sweep(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: str, limits: Limits) -> Findings:
    """The positions at which some colour breaks the goal's label. The patch is grey, or has one fixed colour."""
    job, stop = Job(network, image, patch, goal), Event()
    compiled = Compiled.of(job)
    run = _Run(job, compiled, report, limits.until(stop), np.full(len(patch.positions), UNSURE, dtype=np.int8))
    total, length = len(patch.positions), compiled.slice_length() if compiled else 1
    slices = [slice(start, min(start + length, total)) for start in range(0, total, length)]
    with closing(in_order(run.decide, slices, min(limits.threads, len(slices)), stop)) as decided:
        for part in decided:
            if report == "first" and FAILS in run.verdicts[part]:
                break
            if part.stop < total and not limits.expired():
                limits.report(Progress(done=part.stop, total=total))
    findings = run.findings()
    if compiled:
        compiled.close()
    return findings


@dataclass
class _Run:
    """Threads write to `verdicts` and `intervals`, each for its own positions. What stays UNSURE is undecided."""

    job: Job
    compiled: Compiled | None
    report: str
    limits: Limits
    verdicts: Array
    intervals: dict[Position, list[Interval]] = field(default_factory=dict)
    colors: dict[Position, Fraction] = field(default_factory=dict)

    def decide(self, part: slice) -> slice:
        if self.limits.expired():
            return part
        positions, hasty = self.job.patch.positions[part], self.report == "first"
        quick = self.compiled.verdicts(positions, hasty) if self.compiled else self.verdicts[part]
        verdicts = self.verdicts[part]
        verdicts[:] = np.minimum(quick, UNSURE) if self.report == "intervals" else quick
        with suppress(Expired):
            for index in np.flatnonzero(verdicts == UNSURE).tolist():
                if hasty and FAILS in verdicts[:index]:
                    break
                verdicts[index] = self._examine(tuple(positions[index].tolist()), quick[index] == FAILS)
        return part

    def _examine(self, position: Position, fails: bool) -> int:
        """The verdict of a position that is still open, or that `fails` and lacks its intervals."""
        if self.limits.expired():
            raise Expired
        if fails and self.compiled and (intervals := self.compiled.intervals(position)):
            self.intervals[position] = intervals
            return FAILS
        failure = plain_failure(self.job, position, self.report == "intervals", self.limits)
        if failure:
            self.colors[position], self.intervals[position] = failure
        return FAILS if failure else SAFE

    def _positions(self, verdict: int) -> list[Position]:
        return list(map(tuple, self.job.patch.positions[self.verdicts == verdict].tolist()))

    def findings(self) -> Findings:
        failing, undecided = self._positions(FAILS), self._positions(UNSURE)
        if failing and self.report == "first":
            failing, undecided = failing[:1], []
        point = self.job.painted(failing[0], self._color(failing[0])) if failing else None
        return Findings(ENGINE, failing, undecided, point, self.intervals if self.report == "intervals" else None)

    def _color(self, position: Position) -> Fraction:
        if self.compiled and (color := self.compiled.color(position)) is not None:
            return color
        if position in self.colors:
            return self.colors[position]
        if failure := plain_failure(self.job, position, False, None):
            return failure.color
        raise EngineError(f"the two sweeps disagree at position {list(position)}")
