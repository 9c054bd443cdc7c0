"""Jobs and their results. A job leaves the active states once, and after that nothing about it changes.

Any part of a job may run twice, so storing a result a second time does nothing. The statements that every job
runs are built once, which is most of SQLAlchemy's cost.
"""

import json
import math
import time
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from bnnverify.app.service.errors import Full, NotFound, Unavailable
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.packing import pack_text, unpack_text
from bnnverify.app.service.store.tables import files, jobs, parts, results
from bnnverify.model.results import Result

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
Row = sa.Row[*tuple[Any, ...]]

ACTIVE_STATES = ("queued", "running")
ACTIVE = sa.or_(*(jobs.c.state == state for state in ACTIVE_STATES))

_DELETED = "deleted"
KEPT = jobs.c.state != _DELETED
_BATCH = 200  # Rows that one step removes, which keeps the write lock and SQLite's log short.
_THAT = sa.and_(jobs.c.id == sa.bindparam("job"), KEPT)
_ONLY_RESULT = sa.and_(results.c.job == jobs.c.id, results.c.place == 0, jobs.c.total == 1)
_READ = sa.select(jobs, results.c.result).outerjoin(results, _ONLY_RESULT).where(_THAT)
_IS_ACTIVE = sa.select(jobs.c.id).where(_THAT, ACTIVE)
_UPDATE = jobs.update().where(_THAT, ACTIVE)
_LOCK = _UPDATE.values(state="running").returning(jobs.c.total, jobs.c.verdicts)
_DELETE = jobs.update().values(state=_DELETED, key=None)
_DOOMED = sa.select(jobs.c.id).where(jobs.c.state == _DELETED)


def _purging(table: sa.Table) -> sa.Delete:
    key = list(table.primary_key)
    return table.delete().where(sa.tuple_(*key).in_(sa.select(*key).where(key[0].in_(_DOOMED)).limit(_BATCH)))


_PURGE = [_purging(table) for table in (results, files, parts, jobs)]


class ResultRow(NamedTuple):
    """A result as it is stored, with its image's offset within the job."""

    place: int
    verdict: str
    result: bytes

    @classmethod
    def of(cls, place: int, result: Result) -> "ResultRow":
        return cls(place, result.verdict.value, pack_text(result.model_dump_json()))


class Jobs:
    def __init__(self, database: Database) -> None:
        self._begin, self._shrink = database.begin, database.shrink
        self._insert = database.upsert(results).on_conflict_do_nothing().returning(results.c.place)

    def read(self, job: str) -> Row:
        """A job, with its `result` if it has just one."""
        with self._begin() as connection:
            if (row := connection.execute(_READ, {"job": job}).first()) is None:
                raise missing(job)
        return row

    def newest(self, state: JobState | None, offset: int, limit: int) -> Sequence[Row]:
        query = sa.select(jobs).where(KEPT).order_by(jobs.c.created.desc()).offset(offset).limit(limit)
        with self._begin() as connection:
            return connection.execute(query.where(jobs.c.state == state) if state else query).all()

    def results(self, job: str, offset: int, limit: int) -> tuple[list[str], int | None]:
        """Results from `offset` on, and the offset to ask for next.

        Parts finish out of order. While the job is active a page stops at the first gap, so that a reader who
        follows the offsets gets every result once.
        """
        state = self.read(job)
        query = sa.select(results).where(results.c.job == job, results.c.place >= offset).order_by(results.c.place)
        with self._begin() as connection:
            rows = connection.execute(query.limit(limit)).all()
        if state.state in ACTIVE_STATES:
            rows = [row for _, row in takewhile(lambda pair: pair[0] == pair[1].place, enumerate(rows, offset))]
        elif len(rows) < limit:
            return [unpack_text(row.result) for row in rows], None
        following = rows[-1].place + 1 if rows else offset
        return [unpack_text(row.result) for row in rows], following if following < state.total else None

    def other_results(self, job: str, known: Container[int]) -> Iterator[tuple[int, str]]:
        """The results so far whose places are not `known`, with those."""
        with self._begin() as connection:
            places = connection.scalars(sa.select(results.c.place).where(results.c.job == job)).all()
        places = [place for place in places if place not in known]
        for start in range(0, len(places), _BATCH):
            query = sa.select(results).where(results.c.job == job, results.c.place.in_(places[start : start + _BATCH]))
            with self._begin() as connection:
                rows = connection.execute(query).all()
            yield from ((row.place, unpack_text(row.result)) for row in rows)

    def verdicts(self, job: str, verdict: str | None, offset: int, limit: int) -> Sequence[Row]:
        """The places and verdicts of the results so far, from `offset` on."""
        self.read(job)
        query = sa.select(results.c.place, results.c.verdict).where(results.c.job == job, results.c.place >= offset)
        query = query.where(results.c.verdict == verdict) if verdict else query
        with self._begin() as connection:
            return connection.execute(query.order_by(results.c.place).limit(limit)).all()

    def count_active(self) -> dict[str, int]:
        query = sa.select(jobs.c.state, sa.func.count()).where(ACTIVE).group_by(jobs.c.state)
        with self._begin() as connection:
            return dict.fromkeys(ACTIVE_STATES, 0) | dict(connection.execute(query).all())

    def is_active(self, job: str) -> bool:
        with self._begin() as connection:
            return connection.scalar(_IS_ACTIVE, {"job": job}) is not None

    def update(self, job: str, **values: Any) -> bool:
        """Change a job, and say whether it was still active."""
        with self._begin() as connection:
            return bool(connection.execute(_UPDATE, {"job": job, **values}).rowcount)

    def end(self, job: str, state: JobState, error: str | None = None) -> bool:
        """Cancel or fail a job, and say whether it was still active. PostgreSQL's text cannot hold a NUL."""
        values = {"state": state, "finished": time.time(), "error": error and error.replace("\0", "")}
        with self._begin(durable=True, adding=0) as connection:
            return bool(connection.execute(_UPDATE, {"job": job, **values}).rowcount)

    def add(self, job: str, rows: Sequence[ResultRow]) -> bool:
        """Store results of an active job, and say whether they completed it."""
        with self._begin(adding=sum(len(row.result) for row in rows)) as connection:
            if (state := connection.execute(_LOCK, {"job": job}).first()) is None:
                return False
            values = [{"job": job, **row._asdict()} for row in rows]
            new = set(connection.scalars(self._insert, values))
            verdicts = Counter(json.loads(state.verdicts)) + Counter(row.verdict for row in rows if row.place in new)
            done = verdicts.total() == state.total
            ending = {"state": "done", "finished": time.time()} if done else {}
            connection.execute(_UPDATE, {"job": job, "verdicts": json.dumps(verdicts), **ending})
        return done

    def delete(self, job: str) -> None:
        """The job is gone at once. If this process dies before its rows are, any other removes them."""
        with self._begin(durable=True, adding=0) as connection:
            if not connection.execute(_DELETE.where(_THAT), {"job": job}).rowcount:
                raise missing(job)
        with suppress(Full, Unavailable):
            self.purge()

    def expire(self, before: float) -> None:
        """Delete some of the jobs that finished before a time."""
        old = sa.select(jobs.c.id).where(KEPT, jobs.c.created < before, jobs.c.finished < before).limit(_BATCH)
        with self._begin() as connection:
            connection.execute(_DELETE.where(jobs.c.id.in_(old)))

    def purge(self, seconds: float = math.inf) -> None:
        """Remove the rows of deleted jobs in small steps, and give their room back."""
        deadline = time.monotonic() + seconds
        with self._begin() as connection:
            steps = _PURGE if connection.scalar(_DOOMED.limit(1)) else []
        for step in steps:
            removed = _BATCH
            while removed == _BATCH:
                if time.monotonic() > deadline:
                    return
                with self._begin() as connection:
                    removed = connection.execute(step).rowcount
        while self._shrink() and time.monotonic() < deadline:
            pass


def missing(job: str) -> NotFound:
    return NotFound(f"id: there is no job {job!r:.40}")
