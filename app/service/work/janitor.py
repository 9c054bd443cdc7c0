"""Housekeeping, done by every process: the heartbeat, recovery from dead workers, and clearing up."""

import itertools
import threading
import time
import uuid

import sqlalchemy as sa
from dbos import DBOS, WorkflowStatus

from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import queue
from bnnverify.app.service.store.bell import Bell
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs
from bnnverify.app.service.store.tables import heartbeats
from bnnverify.app.service.work.worker import RECOVERIES

_BEATS_PER_LEASE = 6
_BATCH = 2000


class Janitor:
    """Taking a live worker for dead only makes some work run twice. `healthy` says whether the database answers."""

    def __init__(self, settings: Settings, database: Database, jobs: Jobs, bell: Bell) -> None:
        self.name = uuid.uuid4().hex
        self._settings, self._database, self._jobs, self._bell = settings, database, jobs, bell
        self._count = itertools.count()
        self._seen: dict[str, tuple[int, float]] = {}  # Each worker's last beat, and when it was first seen here.
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._beat()

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._beaten < self._settings.lease

    def start(self) -> None:
        """Call this once DBOS is launched."""
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def resign(self) -> None:
        """Hand this worker's parts back to their lanes. Unlike a recovery, that does not count against them."""
        client = queue.client(self._database)
        for held in client.list_workflows(status="PENDING", executor_id=self.name, load_input=False, load_output=False):
            client.resume_workflow(held.workflow_id, queue_name=held.queue_name)
        with self._database.begin() as connection:
            connection.execute(heartbeats.delete().where(heartbeats.c.worker == self.name))

    def _run(self) -> None:
        while not self._closed.wait(self._settings.lease / _BEATS_PER_LEASE):
            try:
                self._beat()
                self._tidy()
            except Exception as error:  # Jobs would be lost if this thread ended.
                log.warning("Housekeeping failed: %s", error)
                self._seen.clear()  # Nobody else could beat either.

    def _beat(self) -> None:
        beat, slots = {"beat": next(self._count)}, self._settings.long_slots * self._settings.worker
        upsert = self._database.upsert(heartbeats).values(worker=self.name, slots=slots, **beat)
        with self._database.begin(adding=0) as connection:
            connection.execute(upsert.on_conflict_do_update(index_elements=["worker"], set_=beat))
        self._beaten = time.monotonic()

    def _living(self) -> set[str]:
        """The workers whose beat changed within the lease. The others are struck off."""
        now = time.monotonic()
        with self._database.begin() as connection:
            beats = {row.worker: row.beat for row in connection.execute(sa.select(heartbeats))}
            known = {name: seen for name, seen in self._seen.items() if seen[0] == beats.get(name)}
            self._seen = {name: known.get(name, (beat, now)) for name, beat in beats.items()}
            dead = [name for name, (_, since) in self._seen.items() if now - since > self._settings.lease]
            if dead:
                connection.execute(heartbeats.delete().where(heartbeats.c.worker.in_(dead)))
        return beats.keys() - dead

    def _tidy(self) -> None:
        def listed(*statuses: str) -> list[WorkflowStatus]:
            return DBOS.list_workflows(status=list(statuses), load_input=False, load_output=False, limit=_BATCH)

        holders = {str(workflow.executor_id) for workflow in listed("PENDING")}
        if (dead := holders - self._living()) and (recovered := DBOS.recover_workflows(list(dead))):
            log.warning("Recovered %d part(s) of jobs from %d dead worker(s)", len(recovered), len(dead))
            for lane in queue.LANES:
                self._bell.ring(lane)
        ended = listed("SUCCESS", "ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
        for workflow in ended:
            if workflow.status != "SUCCESS":
                died = f"its worker died {RECOVERIES + 1} times while it ran"
                cause = "the worker failed; its log has the cause" if workflow.status == "ERROR" else died
                self._jobs.end(queue.job_of(workflow.workflow_id), "failed", cause)
        if ended:
            DBOS.delete_workflows([workflow.workflow_id for workflow in ended])
        if self._settings.keep_days:
            self._jobs.expire(time.time() - self._settings.keep_days * 86400)
        self._jobs.purge(self._settings.lease / _BEATS_PER_LEASE)
