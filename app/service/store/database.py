"""Connections to SQLite or PostgreSQL, and the version stamp."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite

from bnnverify.app.service.errors import Full, Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import migration, tables
from bnnverify.app.service.store.room import LOG_BYTES, Room
from bnnverify.model.errors import InputError

_SET_UP_LOCK = 0x626E6E
_FROZEN = 15  # Seconds after which PostgreSQL frees the locks of a process that hangs in a transaction.
_STILL_FULL = 60  # Seconds for which PostgreSQL's disk is taken to be full after it said so.
_PAGES = 100  # That SQLite gives back in one step.
_POOL: dict[str, Any] = {"hide_parameters": True, "pool_size": 8, "max_overflow": 16, "pool_use_lifo": True}


class Database:
    def __init__(self, settings: Settings) -> None:
        self.shared = settings.database_url is not None
        self._directory = settings.data_dir
        self._room = None if self.shared else Room(settings.data_dir)
        self._full_until = 0.0
        if settings.database_url:
            url = _postgresql(settings.database_url.get_secret_value())
            self.engine = sa.create_engine(url, pool_pre_ping=True, **_POOL)
            sa.event.listen(self.engine, "connect", _configure_postgresql)
            sa.event.listen(self.engine, "handle_error", self._notice)
        else:
            self.engine = self._sqlite("NORMAL")

    @property
    def full(self) -> bool:
        return self._room.full if self._room else time.monotonic() < self._full_until

    @contextmanager
    def begin(self, durable: bool = False, adding: int | None = None) -> Iterator[sa.Connection]:
        """A transaction. On SQLite it starts at the first write, so write before reading what must not change.

        What a caller is told has happened must be `durable`, and so survive a power cut; other work can be redone.
        `adding` is how many bytes it will store. 0 is never refused, and has room even on a full disk.
        """
        if self._room and adding is not None:
            self._room.check(adding)
        try:
            with (self._durable if durable else self.engine).begin() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            if _is_full(cause := getattr(error, "orig", error)):
                raise Full from None
            raise Unavailable("the database is unavailable: " + str(cause).partition("\n")[0]) from None

    def upsert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can be given an ON CONFLICT clause."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    def shrink(self) -> bool:
        """Give some of SQLite's free pages back to the disk, and say whether there are more."""
        if not self._room:
            return False
        with self._raw() as connection:
            (free,) = connection.execute("PRAGMA freelist_count").fetchone()
            if free >= _PAGES or self.full:
                connection.executescript(f"PRAGMA incremental_vacuum({_PAGES})")
                if free >= 2 * _PAGES and connection.execute("PRAGMA auto_vacuum").fetchone()[0]:
                    return True
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            self._room.reserve()
        return False

    def set_up(self) -> None:
        """Create or migrate the tables, or refuse a store that a newer release has written."""
        if not self.shared:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
        with self.begin(durable=True, adding=0) as connection:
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
            elif found == 1:
                log.info("Migrating the store to format %d", tables.FORMAT)
                migration.from_format_1(connection)
                connection.execute(tables.stamp.update().values(format=tables.FORMAT))
            elif found > tables.FORMAT:
                raise InputError(
                    f"the store has format {found}, but this release reads only format {tables.FORMAT}: "
                    "upgrade bnnverify, or use another data directory or database"
                )
        if self._room:
            with self._raw() as raw:  # Only a rebuilt file can shrink. Without room for that, the next start tries.
                if not raw.execute("PRAGMA auto_vacuum").fetchone()[0]:
                    raw.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            self._room.reserve()

    def close(self) -> None:
        self.engine.dispose()
        self._durable.dispose()

    @cached_property
    def _durable(self) -> sa.Engine:
        return self.engine if self.shared else self._sqlite("FULL")

    def _sqlite(self, synchronous: str) -> sa.Engine:
        url = sa.URL.create("sqlite", database=str(self._directory.absolute() / "bnnverify.sqlite"))
        engine = sa.create_engine(url, connect_args={"isolation_level": "IMMEDIATE", "timeout": 30}, **_POOL)
        # Some builds overwrite each freed page, so that a deletion would put all that it deletes into the log.
        script = (
            f"PRAGMA foreign_keys=ON; PRAGMA synchronous={synchronous}; PRAGMA secure_delete=FAST;"
            f"PRAGMA wal_autocheckpoint={LOG_BYTES // 4096}; PRAGMA journal_size_limit={2 * LOG_BYTES}"
        )
        sa.event.listen(engine, "connect", lambda connection, record: connection.executescript(script))
        sa.event.listen(engine, "handle_error", self._notice)
        return engine

    @contextmanager
    def _raw(self) -> Iterator[Any]:
        """SQLite's own connection, for upkeep that may as well happen later."""
        with suppress(sqlite3.OperationalError), closing(self.engine.raw_connection()) as connection:
            yield connection.driver_connection

    def _notice(self, context: sa.engine.ExceptionContext) -> None:
        """DBOS may be the first to find the disk full."""
        if _is_full(context.original_exception):
            self._full_until = time.monotonic() + _STILL_FULL
            if self._room:
                self._room.release()


def _is_full(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL or getattr(error, "sqlstate", "") == "53100"


def _configure_postgresql(connection: Any, record: Any) -> None:
    """A pooler gives a process id of its own. Behind one, settings and prepared statements would reach others."""
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
        connection.execute(f"SET idle_in_transaction_session_timeout = '{_FROZEN}s'")
    else:
        connection.prepare_threshold = None
    connection.commit()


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
