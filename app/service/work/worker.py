"""The two workflows that DBOS runs, and the retries around a part."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from dbos import DBOS
from dbos import error as dbos_error

from bnnverify.app.service import metrics
from bnnverify.app.service.errors import Closing, Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.pool import Pool
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import queue
from bnnverify.app.service.store.bell import Bell
from bnnverify.app.service.store.jobs import Answer, Jobs
from bnnverify.app.service.store.queue import LANES, LONG, NEW
from bnnverify.app.service.work import solver
from bnnverify.app.service.work.attempt import Attempt, Overdue
from bnnverify.model.errors import BnnVerifyError, EngineError
from bnnverify.solvers.runtime.child import Child, Crashed

CRASHES = 4  # Of solvers on one image, before the job fails.
RECOVERIES = 10  # Of one part from dead workers, before the job fails.

_BACKLOG = 64  # Head starts that may wait for a solver. Further jobs are left to any worker.
_SHORT = 0.2  # Seconds of solving after which a job is a long one,
_PATIENT = 2  # or these, if it would have to start again later and nobody is waiting for its solver.
_HANDOVER = 0.1  # Seconds for this worker's own long lane to take over a job, before it is left to any worker.

Run = Generator[float, None, None]


class _HeadStart(NamedTuple):
    future: Future[None]
    due: float  # When its ticket comes due.


class _Interrupted(BaseException):
    """DBOS records every `Exception` as a workflow's end. This leaves the workflow to be run again."""


class Worker:
    """It has one solver more than long slots, so one is always left for short jobs."""

    def __init__(self, settings: Settings, jobs: Jobs, bell: Bell) -> None:
        self._settings, self._jobs, self._bell = settings, jobs, bell
        self._pool = Pool(solver.__name__, settings, settings.long_slots + 1)
        self._offers: dict[str, tuple[Run, threading.Event]] = {}
        self._long_runs: set[Run] = set()
        self._starter = ThreadPoolExecutor(settings.long_slots + 2)  # More than solvers, so the pool sees a wait.
        self._started: dict[str, _HeadStart] = {}
        self._freed = {lane: threading.Event() for lane in LANES}
        for lane, workflow in ((NEW, self._due), (LONG, self._long)):
            self._register(lane, workflow)

    def start(self) -> None:
        """Call this once DBOS is launched."""
        self._bell.listeners.append(self._wake)
        for lane in LANES:
            threading.Thread(target=self._refill, args=[lane], daemon=True).start()
        if self._settings.warm:
            threading.Thread(target=self._warm, daemon=True).start()

    def close(self) -> None:
        self._pool.close()

    def has_room(self) -> bool:
        return sum(not started.future.done() for started in list(self._started.values())) < _BACKLOG

    def head_start(self, job: str) -> None:
        """Begin a job whose ticket is not due yet."""
        self._started[job] = _HeadStart(self._starter.submit(self._new, job, 0), time.monotonic() + queue.HEAD_START)

    def withdraw_tickets(self) -> None:
        """Delete the tickets that head starts have made needless. One that is nearly due is left to find that out."""
        needless = []
        for job, (future, due) in list(self._started.items()):
            taken = future.done() and self._started.pop(job, None) is not None
            if taken and not future.exception() and time.monotonic() < due - 1:
                needless.append(queue.ticket(NEW, job)["workflow_id"])
        if needless:
            DBOS.delete_workflows(needless)

    def _register(self, lane: str, work: Callable[[str, int], None]) -> None:
        @DBOS.workflow(name=lane, max_recovery_attempts=RECOVERIES)
        def workflow(job: str, start: int) -> None:
            try:
                work(job, start)
            except Closing:
                raise _Interrupted from None
            finally:
                self._freed[lane].set()

    def _due(self, job: str, start: int) -> None:
        started = self._started.pop(job, None)
        if started is None or started.future.exception():
            self._new(job, start)

    def _new(self, job: str, start: int) -> None:
        """Run a job for a moment. If it goes on, the long lane takes it over, or starts it again later."""
        run = self._solve(job, start)
        if not any(map(self._is_long, run)):
            return
        taken = threading.Event()
        self._offers[job] = run, taken
        try:
            DBOS.enqueue_workflow_with_options(queue.ticket(LONG, job, start), job, start)
            self._wake(LONG)
            taken.wait(_HANDOVER if self._has_slot() else 0)
        finally:
            if self._offers.pop(job, None):
                run.close()
                with suppress(Unavailable):
                    self._jobs.update(job, state="queued", progress=None)
                self._bell.ring(LONG)

    def _is_long(self, spent: float) -> bool:
        return spent > (_SHORT if self._has_slot() or self._pool.waiting else _PATIENT)

    def _has_slot(self) -> bool:
        return len(self._long_runs) < self._settings.long_slots

    def _long(self, job: str, start: int) -> None:
        offer = self._offers.pop(job, None)
        run, taken = offer or (self._solve(job, start), threading.Event())
        taken.set()
        self._long_runs.add(run)
        try:
            for _ in run:
                pass
        finally:
            self._long_runs.remove(run)

    def _solve(self, job: str, start: int) -> Run:
        """Solve a part until it is done, or its job has ended. Another thread may carry on at any yield."""
        crashes, overdue = 0, None

        def store(answers: list[Answer]) -> None:
            nonlocal crashes
            crashes = 0
            metrics.count_results(answer.verdict for answer in answers)
            if self._jobs.add(job, answers):
                self._ended(job, "done")

        while True:
            try:
                with self._pool.borrow() as child:
                    attempt = Attempt(self._pool, child, self._jobs, job, store, self._settings.grace)
                    if overdue is None:
                        yield from attempt.run(start)
                        return
                    attempt.give_up(start, overdue)
                    overdue = None
            except Overdue as kill:
                overdue = kill.seconds
                metrics.KILLS.inc()
                log.warning("A solver overran the time-out of job %s and was killed", job, extra={"job": job})
            except Unavailable as error:
                log.warning("Job %s waits: %s", job, error, extra={"job": job})
                time.sleep(1)
            except Closing:
                raise
            except Crashed as error:
                metrics.CRASHES.inc()
                log.warning("Job %s: %s", job, error, extra={"job": job})
                if (crashes := crashes + 1) == CRASHES:
                    return self._fail(job, EngineError(f"{error}, {CRASHES} times in a row"))
            except BnnVerifyError as error:
                return self._fail(job, error)

    def _fail(self, job: str, error: BnnVerifyError) -> None:
        if self._jobs.end(job, "failed", str(error)):
            log.error("Job %s: %s", job, "\n".join([str(error), *getattr(error, "__notes__", ())]), extra={"job": job})
            self._ended(job, "failed")

    def _ended(self, job: str, state: str) -> None:
        self._bell.ring(job)
        metrics.JOBS.labels(state).inc()
        log.info("Job %s: %s", job, state, extra={"job": job, "state": state})

    def _wake(self, topic: str) -> None:
        if topic in LANES:
            with suppress(dbos_error.DBOSException):  # It has been shut down.
                DBOS.wake_queue(topic)

    def _refill(self, lane: str) -> None:
        """DBOS frees a slot a moment after the workflow returns and tells nobody, so wake the lane a few times."""
        freed = self._freed[lane]
        while freed.wait():
            freed.clear()
            for pause in (0.001, 0.002, 0.004, 0.008, 0.032):
                again = freed.wait(pause)  # The next part may be quicker than a pause.
                self._wake(lane)
                if again:
                    break

    def _warm(self) -> None:
        child = Child()
        try:
            child.call(f"{solver.__name__}:warm", [self._settings], lambda: self._pool.closed)
        except BnnVerifyError as error:
            if not self._pool.closed:
                log.warning("Kernels will be compiled when they are first used: %s", error)
        finally:
            child.kill()
