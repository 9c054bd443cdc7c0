"""One try at a part in one solver process: storing what it reports, and stopping it when that is due."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from bnnverify.app.service.errors import Closing, Unavailable
from bnnverify.app.service.pool import Pool
from bnnverify.app.service.store.jobs import Answer, Jobs
from bnnverify.app.service.work import solver
from bnnverify.app.service.work.solver import TICK, Report
from bnnverify.model.errors import BnnVerifyError, LimitError
from bnnverify.solvers.runtime.child import Child

_LOADING = 600  # Seconds in which a solver must have loaded a part that a reader could.
_PREPARING = 30  # Seconds for which a solver that imports or compiles may stay silent.
_CANCELLING = 0.25  # Seconds for a cancelled job's engines to stop by themselves, which keeps their process warm.
_DEFERRING = 1.5  # The same for a job that will start again later.


class Overdue(Exception):
    """The solver was killed, `seconds` into an image and past its time-out."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Attempt:
    """`store` takes the results as they come. `grace` is how long an engine may overrun before it is killed."""

    def __init__(
        self, pool: Pool, child: Child, jobs: Jobs, job: str, store: Callable[[list[Answer]], None], grace: float
    ) -> None:
        self._pool, self._child, self._jobs, self._job, self._store, self._grace = pool, child, jobs, job, store, grace
        self._report: Report | None = None
        self._heard = self._checked = time.monotonic()
        self._unwanted_since = math.inf

    def run(self, start: int) -> Iterator[float]:
        """Yield the current image's seconds after each report. However it ends, the solver is idle or dead."""
        shown, report = None, self._call("begin", self._job, start)
        try:
            for tick in itertools.count():
                if report.answers:
                    self._store(report.answers)
                if report.finished or self._unwanted():
                    return
                if report.progress != shown or tick % 10 == 0:  # A worker that gave the job up may write late.
                    shown = report.progress
                    self._jobs.update(self._job, state="running", progress=shown)
                yield report.spent
                report = self._call("poll")
        finally:
            if not report.finished and self._child.alive:
                deadline = min(self._unwanted_since + _CANCELLING, time.monotonic() + _DEFERRING)
                with suppress(BnnVerifyError):
                    self._child.call(f"{solver.__name__}:abandon", stop=lambda: time.monotonic() > deadline)

    def give_up(self, start: int, seconds: float) -> None:
        if answers := self._call("give_up", self._job, start, seconds).answers:
            self._store(answers)

    def _call(self, function: str, *arguments: Any) -> Report:
        self._heard = time.monotonic()
        self._report = self._child.call(f"{solver.__name__}:{function}", arguments, self._must_die, self._pool.memory)
        assert self._report
        return self._report

    def _must_die(self) -> bool:
        """Asked every few milliseconds. A solver inside native code may never report again."""
        if self._pool.closed:
            raise Closing("the worker is shutting down")
        silence = time.monotonic() - self._heard
        if self._report is None and silence > _LOADING:
            raise LimitError(f"loading the job took more than the limit of {_LOADING} s")
        if report := self._report:
            excused = _PREPARING if report.preparing else TICK
            if report.spent + max(silence - excused, 0) > report.timeout + self._grace:
                raise Overdue(report.spent + silence)
        return self._unwanted() and time.monotonic() > self._unwanted_since + _CANCELLING

    def _unwanted(self) -> bool:
        """Whether the job was cancelled, deleted or ended elsewhere. Any process may have done that."""
        now = time.monotonic()
        if self._unwanted_since > now >= self._checked + TICK:
            self._checked = now
            with suppress(Unavailable):
                if not self._jobs.is_active(self._job):
                    self._unwanted_since = now
        return self._unwanted_since <= now
