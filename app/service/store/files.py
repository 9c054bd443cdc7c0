"""What a job has written besides its results."""

import sqlalchemy as sa

from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import KEPT, missing
from bnnverify.app.service.store.tables import files, jobs


def save(database: Database, job: str, contents: dict[str, bytes]) -> None:
    """A file that the job has already stays as it is."""
    rows = [{"job": job, "name": name, "content": content} for name, content in contents.items()]
    try:
        with database.begin(adding=sum(map(len, contents.values()))) as connection:
            connection.execute(database.upsert(files).on_conflict_do_nothing(), rows)
    except sa.exc.IntegrityError:
        raise missing(job) from None


def read(database: Database, job: str, name: str) -> bytes | None:
    query = sa.select(files.c.content).join(jobs).where(files.c.job == job, files.c.name == name, KEPT)
    with database.begin() as connection:
        return connection.scalar(query)
