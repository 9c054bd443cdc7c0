"""The two workflows that DBOS runs, one for each lane of the queue."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from dbos import DBOS
from dbos import error as dbos_error

from bnnverify.app.service import metrics
from bnnverify.app.service.errors import Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import queue
from bnnverify.app.service.store.bell import Bell
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs
from bnnverify.app.service.store.queue import LANES, LONG, TRIAL
from bnnverify.app.service.work import solver
from bnnverify.app.service.work.attempt import Attempt
from bnnverify.model.errors import BnnVerifyError
from bnnverify.solvers.runtime.pool import RUNTIME, ChildPool, Closed

RECOVERIES = 10  # Of one part from dead workers, before the job fails.

_PATIENT, _HURRIED = 2, 0.2  # Seconds of a trial, without and with another job waiting for its solver.
_OUTAGE = 1  # Seconds between two tries while the database is away.


class _Interrupted(BaseException):
    """DBOS records every `Exception` as a workflow's end. This leaves the workflow to be run again."""


class Worker:
    """It has one solver more than slots, so one is always left for trials."""

    def __init__(self, settings: Settings, database: Database, jobs: Jobs, bell: Bell) -> None:
        self._settings, self._jobs, self._bell = settings, jobs, bell
        prepare = f"{solver.__name__}:prepare", [settings]
        self._pool = ChildPool(settings.long_slots + 1, prepare, RUNTIME + settings.memory // 2)
        self._warming = ChildPool()
        self._ending = threading.local()
        sa.event.listen(database.engine, "checkin", self._refill)
        for lane in LANES:
            self._register(lane)

    def start(self) -> None:
        """Call this once DBOS is launched."""
        self._bell.listeners.append(self._wake)
        if self._settings.warm:
            threading.Thread(target=self._warm, daemon=True).start()

    def close(self) -> None:
        self._pool.close()
        self._warming.close()

    def _register(self, lane: str) -> None:
        @DBOS.workflow(name=lane, max_recovery_attempts=RECOVERIES)
        def workflow(job: str, start: int) -> None:
            try:
                while not self._run(lane, job, start):
                    time.sleep(_OUTAGE)
            except Closed:
                raise _Interrupted from None
            finally:
                self._ending.lane = lane

    def _run(self, lane: str, job: str, start: int) -> bool:
        """Whether the turn is over. It is not while the database is away, at whatever point that was noticed."""
        try:
            try:
                self._turn(lane, job, start)
            except (Closed, Unavailable):
                raise
            except BnnVerifyError as error:
                if self._jobs.end(job, "failed", str(error)):
                    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
                    log.error("Job %s: %s", job, text, extra={"job": job})
                    self._ended(job, "failed")
        except Unavailable as error:
            log.warning("Job %s: %s", job, error, extra={"job": job})
            return False
        return True

    def _turn(self, lane: str, job: str, start: int) -> None:
        def patience() -> float:
            return math.inf if lane == LONG else _HURRIED if self._pool.waiting else _PATIENT

        attempt = Attempt(self._settings, self._pool, self._jobs, job, start, patience)
        finished = attempt.run()
        if attempt.completed:
            self._ended(job, "done")
        elif lane == TRIAL and not finished and self._jobs.update(job, state="queued", progress=None):
            DBOS.enqueue_workflow_with_options(queue.ticket(LONG, job, start), job, start)
            self._bell.ring(LONG)

    def _ended(self, job: str, state: str) -> None:
        self._bell.ring(job)
        metrics.JOBS.labels(state).inc()
        log.info("Job %s: %s", job, state, extra={"job": job, "state": state})

    def _wake(self, topic: str) -> None:
        """A trial that still waits for a solver will wake its lane later, when DBOS can fetch several at once."""
        if topic == LONG or (topic == TRIAL and not self._pool.waiting):
            with suppress(dbos_error.DBOSException):  # It has been shut down.
                DBOS.wake_queue(topic)

    def _refill(self, *connection: Any) -> None:
        """DBOS would see a free slot only at its next poll. It frees one as its thread has recorded the workflow."""
        self._wake(vars(self._ending).pop("lane", ""))

    def _warm(self) -> None:
        try:
            with suppress(Closed), self._warming.borrow() as child:
                child.call(f"{solver.__name__}:warm", [self._settings])
        except BnnVerifyError as error:
            log.warning("Kernels will be compiled when they are first used: %s", error)
        self._warming.close()
