"""Connections to SQLite or PostgreSQL, and the version stamp."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite

from bnnverify.app.service.errors import Unavailable
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import tables
from bnnverify.model.errors import InputError

_SET_UP_LOCK = 0x626E6E
_FROZEN = 15  # Seconds after which PostgreSQL frees the locks of a process that hangs in a transaction.


class Database:
    """With `accepting`, a commit on SQLite survives a power cut. Other work can be redone, so it need not wait."""

    def __init__(self, settings: Settings, accepting: bool = False) -> None:
        self.shared = settings.database_url is not None
        self._directory = settings.data_dir
        options: dict[str, Any] = {"hide_parameters": True, "pool_size": 8, "max_overflow": 16, "pool_use_lifo": True}
        if settings.database_url:
            url = _postgresql(settings.database_url.get_secret_value())
            self.engine = sa.create_engine(url, pool_pre_ping=True, **options)
            statements = [f"SET idle_in_transaction_session_timeout = '{_FROZEN}s'"]
        else:
            url = sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / "bnnverify.sqlite"))
            self.engine = sa.create_engine(url, connect_args={"isolation_level": "IMMEDIATE", "timeout": 30}, **options)
            synchronous = "FULL" if accepting else "NORMAL"
            pragmas = ["foreign_keys=ON", f"synchronous={synchronous}", f"journal_size_limit={64 << 20}"]
            statements = [f"PRAGMA {pragma}" for pragma in pragmas]

        @sa.event.listens_for(self.engine, "connect")
        def configure(connection: Any, record: Any) -> None:
            for statement in statements:
                connection.execute(statement)
            connection.commit()

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """A transaction. On SQLite it starts at the first write, so write before reading what must not change."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"the database is unavailable: {cause}") from None

    def upsert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can be given an ON CONFLICT clause."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    def set_up(self) -> None:
        """Create the tables, or refuse a store that a newer release has written."""
        if not self.shared:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
        with self.begin() as connection:
            if self.shared:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SET_UP_LOCK)))
            else:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            tables.stamp.create(connection, checkfirst=True)
            found = connection.scalar(sa.select(tables.stamp.c.format))
            if found is None:
                tables.metadata.create_all(connection)
                connection.execute(tables.stamp.insert().values(format=tables.FORMAT))
            elif found > tables.FORMAT:
                raise InputError(
                    f"the store has format {found}, but this release reads only format {tables.FORMAT}: "
                    "upgrade bnnverify, or use another data directory or database"
                )


def _postgresql(text: str) -> sa.URL:
    """No message repeats the text, which holds a password."""
    wrong = InputError("settings.database_url: give postgresql://user:password@host/database, with @ written as %40")
    try:
        url = sa.make_url(text)
    except (exc.ArgumentError, ValueError):
        raise wrong from None
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise wrong
    return url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
