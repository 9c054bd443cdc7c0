"""Uploaded networks, and the loading of a job's subject."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import sqlalchemy as sa

from bnnverify.app.service.errors import Conflict, NotFound
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import ACTIVE
from bnnverify.app.service.store.tables import jobs, networks
from bnnverify.formats.dimacs import parse_dimacs
from bnnverify.formats.files import located
from bnnverify.formats.networks import parse_network
from bnnverify.model.cnf import Cnf
from bnnverify.model.network import Network

Source = Literal["stored", "inline", "dimacs"]

_THAT = networks.c.id == sa.bindparam("network")
_HOLD = sa.select(networks.c.id).where(_THAT).with_for_update(read=True)


@dataclass(frozen=True)
class NetworkFile:
    """A network or a formula, named by the hash of its file. `read` is called only if it is not in the cache."""

    source: Source
    digest: str
    read: Callable[[], bytes] = field(compare=False)

    @classmethod
    def of_file(cls, source: Source, file: bytes) -> "NetworkFile":
        return cls(source, hashlib.sha256(file).hexdigest(), lambda: file)

    @classmethod
    def stored(cls, database: Database, network: str) -> "NetworkFile":
        return cls("stored", network, lambda: _read(database, networks.c.file, network))


@lru_cache(maxsize=4)
def load(subject: NetworkFile) -> Network | Cnf:
    """A cached network keeps what the engines derived from it, so its next query starts at once."""
    file = subject.read()
    with located("dimacs" if subject.source == "dimacs" else "network"):
        return parse_dimacs(file) if subject.source == "dimacs" else parse_network(file)


def save(database: Database, network: str, file: bytes, summary: str) -> None:
    with database.begin() as connection:
        row = {"id": network, "file": file, "summary": summary}
        connection.execute(database.upsert(networks).on_conflict_do_nothing(), row)


def summary(database: Database, network: str) -> str:
    return _read(database, networks.c.summary, network)


def hold(connection: sa.Connection, network: str) -> None:
    """Keep a network from being deleted until the transaction ends."""
    if not connection.scalar(_HOLD, {"network": network}):
        raise _missing(network)


def delete(database: Database, network: str) -> None:
    """Deleting first waits for any `hold`, so the check after it sees every job that has been accepted."""
    users = sa.select(jobs.c.id).where(ACTIVE, jobs.c.source == "stored", jobs.c.subject == network).limit(1)
    with database.begin() as connection:
        if not connection.execute(networks.delete().where(_THAT), {"network": network}).rowcount:
            raise _missing(network)
        if job := connection.scalar(users):
            raise Conflict(f"network: job {job} still needs it; cancel the job or wait for it")


def _read(database: Database, column: sa.Column, network: str) -> Any:
    with database.begin() as connection:
        if (value := connection.scalar(sa.select(column).where(_THAT), {"network": network})) is None:
            raise _missing(network)
    return value


def _missing(network: str) -> NotFound:
    return NotFound(f"network: none is stored as {network!r:.70}; POST /networks gives an id")
