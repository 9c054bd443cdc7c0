"""One process's hold on the store and the queue, with or without a worker. `serve` and `worker` each have one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from bnnverify.app.service.errors import Full, Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import queue
from bnnverify.app.service.store.bell import Bell
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs
from bnnverify.app.service.work.janitor import Janitor
from bnnverify.app.service.work.worker import Worker


class Replica(NamedTuple):
    settings: Settings
    database: Database
    jobs: Jobs
    bell: Bell
    janitor: Janitor


@contextmanager
def running(settings: Settings) -> Iterator[Replica]:
    """On leaving: take no more work, kill the solvers, and hand their parts back, in that order."""
    database = Database(settings)
    database.set_up()
    jobs, bell = Jobs(database), Bell(database)
    worker = Worker(settings, database, jobs, bell) if settings.worker else None
    janitor = Janitor(settings, database, jobs, bell)
    with ExitStack() as stack:
        stack.callback(database.close)
        stack.callback(_resign, janitor)
        if worker:
            stack.callback(worker.close)
        stack.callback(DBOS.destroy, destroy_registry=True)
        stack.callback(janitor.stop)
        stack.callback(bell.close)
        queue.launch(database, settings, janitor.name)
        janitor.start()
        if worker:
            worker.start()
        yield Replica(settings, database, jobs, bell, janitor)


def _resign(janitor: Janitor) -> None:
    try:
        janitor.resign()
    except (Full, Unavailable, SQLAlchemyError) as error:
        log.warning("Other workers will recover this one's jobs, as it could not hand them back: %s", error)
