"""The durable queue, which is DBOS's. It holds only a job's id and an offset; the rest is in our tables.

There are two lanes. A job with one result starts in `NEW`, where it may run for a moment. If that is not enough
it moves to `LONG`, as the parts of a data set do from the start. So long work never holds up a short job.

Taking a ticket from DBOS costs more than most short jobs do. So a process that accepts a job and has a worker
gets a *head start*: the ticket is queued with a delay, the worker begins at once, and the ticket is withdrawn
if that works out. If the process dies, the ticket comes due like any other.
"""

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.tables import FORMAT

NEW, LONG = LANES = "new", "long"  # Each names both a queue and its workflow.

HEAD_START = 4  # Seconds.

_NAME = "bnnverify"
_VERSION = f"format-{FORMAT}"  # DBOS runs only its own version's work, so this must outlive a release.
_NEW_AT_ONCE = 8
_POLL = 0.5  # Seconds. The bell wakes a lane at once, so this only makes up for a lost ring.


def launch(database: Database, settings: Settings, worker: str) -> None:
    """Start DBOS in this process, under a name that no other process has had."""
    DBOS(
        config={
            "name": _NAME,
            "system_database_url": database.engine.url.render_as_string(hide_password=True),
            "system_database_engine": database.engine,
            "application_version": _VERSION,
            "executor_id": worker,
            "serializer": DBOSPortableJSONSerializer(),
            "use_listen_notify": False,
            "log_level": "WARNING",
        }
    )
    DBOS.listen_queues(LANES if settings.worker else [])
    DBOS.launch()
    if settings.worker:
        for lane, at_once in ((NEW, _NEW_AT_ONCE), (LONG, settings.long_slots)):
            DBOS.register_queue(lane, worker_concurrency=at_once, polling_interval_sec=_POLL)


def client(database: Database) -> DBOSClient:
    """Access to the queue without running DBOS."""
    return DBOSClient(
        system_database_engine=database.engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=_NAME,
        retry_connection_errors=False,
        lazy=True,
    )


def ticket(lane: str, job: str, start: int = 0, turn: int = 1, delay: float = 0) -> EnqueueOptions:
    """How to queue a part of a job, once per lane. Lower turns go first, so data sets take turns with each other."""
    options: EnqueueOptions = {
        "queue_name": lane,
        "workflow_name": lane,
        "workflow_id": f"{job}:{lane}:{start}",
        "app_version": _VERSION,
        "priority": turn,
    }
    if delay:
        options["delay_seconds"] = delay
    return options


def job_of(workflow_id: str) -> str:
    return workflow_id.partition(":")[0]
