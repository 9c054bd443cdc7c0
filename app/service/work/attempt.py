"""One turn of one part: it runs in a solver process, and in another after a kill or a crash."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bnnverify.app.service import metrics
from bnnverify.app.service.errors import Full, Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.jobs import Jobs, ResultRow
from bnnverify.app.service.work import solver
from bnnverify.model.errors import EngineError
from bnnverify.model.results import Progress, Result
from bnnverify.solvers.runtime.child import Crashed, OutOfMemory, Stopped
from bnnverify.solvers.runtime.pool import RUNTIME, ChildPool
from bnnverify.solvers.runtime.watchdog import Overdue, Pulse, watched

CRASHES = 4  # Of solvers on one image, before the job fails.
_TICK = 0.1  # Seconds between two looks at the job, which any process may have cancelled.


class Attempt:
    """`patience()` is how many seconds of solving it may have. `completed` says that it stored the last result."""

    def __init__(
        self, settings: Settings, pool: ChildPool, jobs: Jobs, job: str, start: int, patience: Callable[[], float]
    ) -> None:
        self.completed = False
        self._settings, self._pool, self._jobs, self._patience = settings, pool, jobs, patience
        self._job, self._start = job, start
        self._so_far: dict[int, Result] = {}  # By offset: what stands if the solver is killed.
        self._next: int | None = None  # The offset after the last result, once there is one.
        self._crashes, self._spent, self._looked = 0, 0.0, time.monotonic()
        self._progress: Progress | None = None
        self._shown: object = self

    def run(self) -> bool:
        """Whether the part is done with. Raises `Unavailable`, or what must fail the job."""
        killed: dict[str, Any] | None = None  # What the result of the image at a kill must say.
        while not self.completed:
            try:
                if killed is None:
                    return self._call("solve", self._must_stop)
                self._give_up(**killed)
                killed = None
            except (Overdue, OutOfMemory) as kill:
                if killed is not None:  # Not even that fits in the limits.
                    raise
                killed = {"seconds": kill.seconds if isinstance(kill, Overdue) else self._spent, "reason": kill.reason}
                metrics.KILLS.inc()
                self._warn(kill)
            except Stopped:
                return False
            except Crashed as error:
                metrics.CRASHES.inc()
                self._warn(error)
                self._crashes += 1
                if self._crashes == CRASHES:
                    raise EngineError(f"{error}, {CRASHES} times in a row") from None
        return True

    def _call(self, function: str, stop: Callable[[], bool] = lambda: False) -> Any:
        grace, memory = self._settings.grace, self._settings.memory + RUNTIME
        with self._pool.borrow() as child:
            target = f"{solver.__name__}:{function}"
            return watched(child, target, [self._job, self._start], grace, memory, self._hear, stop)

    def _give_up(self, seconds: float, reason: str) -> None:
        place, result = self._next or self._start, None
        if place not in self._so_far:
            place, result = self._call("give_up") or (place, None)
        if result := self._so_far.get(place, result):
            changes = {"seconds": seconds, "reason": result.reason and reason}
            self._store([ResultRow.of(place, result.model_copy(update=changes))])

    def _hear(self, pulse: Pulse) -> None:
        self._spent = pulse.spent
        rows = []
        for news in pulse.news:
            if isinstance(news, ResultRow):
                rows.append(news)
            elif isinstance(news, Progress):
                self._progress = news
            else:
                self._so_far.update([news])
        if rows:
            self._store(rows)

    def _store(self, rows: list[ResultRow]) -> None:
        self.completed |= self._jobs.add(self._job, rows)
        metrics.count_results(row.verdict for row in rows)
        self._crashes, self._next = 0, rows[-1].place + 1
        for row in rows:
            self._so_far.pop(row.place, None)

    def _must_stop(self) -> bool:
        if time.monotonic() < self._looked + _TICK:
            return False
        self._looked, progress, active = time.monotonic(), self._progress, True
        with suppress(Full, Unavailable):
            if progress is self._shown:
                active = self._jobs.is_active(self._job)
            else:
                active = self._jobs.update(self._job, state="running", progress=progress and progress.model_dump_json())
                self._shown = progress
        return not active or self._spent > self._patience()

    def _warn(self, error: Exception) -> None:
        log.warning("Job %s: %s", self._job, error, extra={"job": self._job})
