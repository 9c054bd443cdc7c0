"""The durable queue, which is DBOS's. It holds only a job's id and an offset; the rest is in our tables.

There are two lanes. `LONG` has the workers' slots, and takes data sets and any job for which a slot is free. Other
jobs get a short `TRIAL` on a spare solver, so that long work never holds up a short job. One that needs more
starts again in `LONG`.
"""

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.database import Database

TRIAL, LONG = LANES = "new", "long"  # Each names both a queue and its workflow.

_NAME = "bnnverify"
_VERSION = "format-1"  # DBOS runs only its own version's work, so this changes only if tickets do.
_TRIALS = 16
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
        for lane, at_once in ((TRIAL, _TRIALS), (LONG, settings.long_slots)):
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


def ticket(lane: str, job: str, start: int = 0, turn: int = 1) -> EnqueueOptions:
    """How to queue a part of a job, once per lane. Lower turns go first, so data sets take turns with each other."""
    return {
        "queue_name": lane,
        "workflow_name": lane,
        "workflow_id": f"{job}:{lane}:{start}",
        "app_version": _VERSION,
        "priority": turn,
    }


def job_of(workflow_id: str) -> str:
    return workflow_id.partition(":")[0]
