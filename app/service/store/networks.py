"""Uploaded networks, and the loading of what a job asks about."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import sqlalchemy as sa

from bnnverify.api.sources import load_subject
from bnnverify.app.service.errors import Conflict, NotFound
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import ACTIVE
from bnnverify.app.service.store.tables import jobs, networks, sources
from bnnverify.formats.files import Archive, located
from bnnverify.formats.formulas import parse_formula
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network

Origin = Literal["stored", "inline", "dimacs"]

_THAT = networks.c.id == sa.bindparam("network")
_HOLD = sa.select(networks.c.id).where(_THAT).with_for_update(read=True)


@dataclass(frozen=True)
class NetworkFile:
    """A network or a formula, named by the hash of its files. They are read only if it is not in the cache.

    `beside` gives a zip of the files that hold its external data, or nothing.
    """

    origin: Origin
    digest: str
    read: Callable[[], bytes] = field(compare=False)
    beside: Callable[[], bytes] = field(default=bytes, compare=False)

    @classmethod
    def of_file(cls, origin: Origin, file: bytes, others: dict[str, bytes] | None = None) -> "NetworkFile":
        digest, archive = hashlib.sha256(file), io.BytesIO()
        if others:
            with zipfile.ZipFile(archive, "w") as members:
                for name in sorted(others):
                    members.writestr(zipfile.ZipInfo(name), others[name])  # Without a time, so the id is fixed.
            digest = hashlib.sha256(digest.digest() + archive.getvalue())
        return cls(origin, digest.hexdigest(), lambda: file, archive.getvalue)

    @classmethod
    def stored(cls, database: Database, network: str) -> "NetworkFile":
        columns: tuple[sa.ColumnElement[Any], ...] = networks.c.file, sa.func.coalesce(networks.c.beside, b"")
        return cls("stored", network, *(partial(_read, database, column, network) for column in columns))


@lru_cache(maxsize=4)
def load(source: NetworkFile, unquantized: bool) -> Network | Cnf:
    """A cached network keeps what the engines derived from it, so its next query starts at once."""
    if unquantized:
        with suppress(InputError):  # Most files read the same either way, and then share one entry.
            return load(source, False)
    if source.origin == "dimacs":
        with located("dimacs"):
            return parse_formula(source.read())
    archive = Archive(beside) if (beside := source.beside()) else None
    return load_subject(
        source.read(), {name: archive.read(name) for name in archive.names}.get if archive else None, unquantized
    )


def save(database: Database, source: NetworkFile, summary: str) -> None:
    """A file that is stored already gets this release's summary."""
    file, beside = source.read(), source.beside()
    upsert = database.upsert(networks).on_conflict_do_update(index_elements=["id"], set_={"summary": summary})
    with database.begin(durable=True, adding=len(file) + len(beside)) as connection:
        connection.execute(upsert, {"id": source.digest, "file": file, "beside": beside or None, "summary": summary})


def summary(database: Database, network: str) -> str:
    return _read(database, networks.c.summary, network)


def hold(connection: sa.Connection, network: str) -> None:
    """Keep a network from being deleted until the transaction ends."""
    if not connection.scalar(_HOLD, {"network": network}):
        raise _missing(network)


def delete(database: Database, network: str) -> None:
    """Deleting first waits for any `hold`, so the check after it sees every job that has been accepted."""
    users = sa.select(jobs.c.id).join(sources).where(ACTIVE, sources.c.origin == "stored", sources.c.digest == network)
    with database.begin(durable=True, adding=0) as connection:
        if not connection.execute(networks.delete().where(_THAT), {"network": network}).rowcount:
            raise _missing(network)
        if job := connection.scalar(users.limit(1)):
            raise Conflict(f"network: job {job} still needs it; cancel the job or wait for it")
    while database.shrink():
        pass


def _read(database: Database, column: sa.ColumnElement[Any], network: str) -> Any:
    with database.begin() as connection:
        if (value := connection.scalar(sa.select(column).where(_THAT), {"network": network})) is None:
            raise _missing(network)
    return value


def _missing(network: str) -> NotFound:
    return NotFound(f"network: none is stored as {network!r:.70}; POST /networks gives an id")
