"""What a job asks: written once when it is accepted, and read back part by part."""

import json
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from bnnverify.api.task import Task
from bnnverify.app.service.errors import Busy, Conflict, NotFound
from bnnverify.app.service.store import networks
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import ACTIVE, ACTIVE_STATES, KEPT, Row, missing
from bnnverify.app.service.store.networks import NetworkFile
from bnnverify.app.service.store.packing import pack, unpack
from bnnverify.app.service.store.tables import heartbeats, inputs, jobs, parts, results, sources, stamp
from bnnverify.model.cnf import Cnf
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import QUERIES, Query

_JOB, _PLACE = sa.bindparam("job", type_=sa.Text), sa.bindparam("place", type_=sa.Integer)
_TWIN = sa.select(jobs.c.id, jobs.c.fingerprint).where((jobs.c.id == _JOB) | (jobs.c.key == sa.bindparam("key")))
_SLOTS = sa.select(sa.func.sum(heartbeats.c.slots)).scalar_subquery()
_WAITING = sa.select(sa.func.count(), sa.func.sum(jobs.c.total) <= _SLOTS).where(ACTIVE)
_ONE_AT_A_TIME = sa.select(stamp).with_for_update()
_START = sa.select(sa.func.max(parts.c.start)).where(parts.c.job == _JOB, parts.c.start <= _PLACE).correlate(None)
_READ = (
    sa.select(jobs.c.kind, jobs.c.state, jobs.c.total, inputs.c.options, parts.c.start, parts.c.images)
    .add_columns(sources.c.place, sources.c.origin, sources.c.digest)
    .select_from(jobs)
    .join(inputs, inputs.c.job == jobs.c.id)
    .outerjoin(sources, sources.c.job == jobs.c.id)
    .outerjoin(parts, sa.and_(parts.c.job == jobs.c.id, parts.c.start == _START.scalar_subquery()))
    .where(jobs.c.id == _JOB, KEPT)
    .order_by(sources.c.place)
)


class Identity(NamedTuple):
    """A new job's id, and the Idempotency-Key and hash of its request if it has them."""

    id: str
    key: str | None = None
    fingerprint: str | None = None


class Part(NamedTuple):
    """A job's question, with the images from offset `start` to `stop`. Without images it has one result."""

    sources: tuple[NetworkFile, ...]
    query: Query
    images: Images | None
    start: int = 0
    total: int = 1  # Results in the whole job.
    active: bool = True
    certificate: bool = False

    @property
    def stop(self) -> int:
        return self.start + (len(self.images) if self.images else 1)

    def load(self) -> list[Network | Cnf]:
        return [networks.load(source, self.query.kind == "verify") for source in self.sources]

    def task(self, memory: int, directory: str = ".") -> Task:
        """Only solving it writes to the `directory` of certificates."""
        first, *others = self.load()
        second = next((other for other in others if isinstance(other, Network)), None)
        certificate = directory if self.certificate else None
        return Task(first, self.query, self.images, memory=memory, second=second, certificate=certificate)


def split(images: Images | None) -> dict[int, bytes]:
    """Packed parts by their offsets. √n parts of √n images keep many workers busy at little cost for the queue."""
    if images is None:
        return {}
    if len(images) == 1:
        return {0: pack(images)}
    size = math.isqrt(len(images))
    return {start: pack(images.select(slice(start, start + size))) for start in range(0, len(images), size)}


def twin(connection: sa.Connection, identity: Identity) -> str | None:
    """The job that an earlier try at the same request made."""
    row = connection.execute(_TWIN, {"job": identity.id, "key": identity.key}).first()
    if row and row.fingerprint != identity.fingerprint:
        raise Conflict(f"Idempotency-Key: job {row.id} has this key and another request")
    return row.id if row else None


def write(
    connection: sa.Connection, identity: Identity, request: str, whole: Part, pieces: dict[int, bytes], most: int
) -> bool:
    """Store a job, unless `most` are active already, and say whether a slot is sure to be free for it.

    Raises `IntegrityError` if it has a twin.
    """
    job = {"job": identity.id}
    about = {"kind": whole.query.kind, "total": whole.total, "request": request, "verdicts": "{}"}
    connection.execute(jobs.insert(), identity._asdict() | about | {"state": "queued", "created": time.time()})
    options = whole.query.model_dump(mode="json", exclude_none=True) | {"certificate": whole.certificate}
    connection.execute(inputs.insert(), job | {"options": json.dumps(options)})
    for place, source in enumerate(whole.sources):
        if source.origin == "stored":
            networks.hold(connection, source.digest)
        row = {"place": place, "origin": source.origin, "digest": source.digest}
        connection.execute(sources.insert(), job | row | {"file": None if source.origin == "stored" else source.read()})
    if pieces:
        connection.execute(parts.insert(), [job | {"start": at, "images": data} for at, data in pieces.items()])
    if connection.dialect.name == "postgresql":  # SQLite has only one writer anyway.
        connection.execute(_ONE_AT_A_TIME)
    active, has_slot = connection.execute(_WAITING).one()
    if active > most:
        raise Busy(f"the queue is full: the limit is {most} unfinished jobs")
    return bool(has_slot)


def read(database: Database, job: str, place: int) -> Part:
    """The part that holds the image at an offset."""

    def read_file(which: int) -> bytes:
        query = sa.select(sources.c.file).where(sources.c.job == job, sources.c.place == which)
        with database.begin() as connection:
            if (file := connection.scalar(query)) is None:
                raise missing(job)
        return file

    def source(row: Row) -> NetworkFile:
        if row.origin == "stored":
            return NetworkFile.stored(database, row.digest)
        return NetworkFile(row.origin, row.digest, partial(read_file, row.place))

    with database.begin() as connection:
        if not (rows := connection.execute(_READ, {"job": job, "place": place}).all()):
            raise missing(job)
    row = rows[0]
    if place >= row.total:
        raise NotFound(f"offset: the job's last is {row.total - 1}")
    options = json.loads(row.options)
    certificate = options.pop("certificate", False)
    return Part(
        tuple(map(source, rows)),
        QUERIES[row.kind].parse(options),
        row.images and unpack(row.images),
        row.start or 0,
        row.total,
        row.state in ACTIVE_STATES,
        certificate,
    )


def whole(database: Database, job: str) -> Part:
    """A job about images, with all of them."""
    part = read(database, job, 0)
    with database.begin() as connection:
        packed = connection.scalars(sa.select(parts.c.images).where(parts.c.job == job).order_by(parts.c.start)).all()
    if not packed or sum(map(len, pieces := list(map(unpack, packed)))) < part.total:  # It is being deleted.
        raise missing(job)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("pixels", "labels", "indices", "lines")
        if getattr(pieces[0], name) is not None
    }
    return part._replace(images=replace(pieces[0], **joined))


def unsolved(database: Database, job: str, start: int) -> Part | None:
    """What is left of a part of an active job. A part's results are stored in order, so that is its tail."""
    part = read(database, job, start)
    if not part.active:
        return None
    if part.total == 1:
        return part
    stored = sa.select(sa.func.count()).where(results.c.job == job, results.c.place.between(start, part.stop - 1))
    with database.begin() as connection:
        done = connection.execute(stored).scalar_one()
    assert part.images
    rest = part.images.select(slice(done, None))
    return part._replace(images=rest, start=start + done) if len(rest) else None
