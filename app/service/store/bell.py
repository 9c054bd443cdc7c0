"""Hints that there is work in a lane, or that a job has ended. They save waiting for the next poll, and may be lost."""

import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg
import sqlalchemy as sa

from bnnverify.app.service.errors import Unavailable
from bnnverify.app.service.store.database import Database

_NOTIFY = sa.text("SELECT pg_notify('bnnverify', :topic)")


class Bell:
    """A topic is a lane or a job's id. On PostgreSQL every process hears it; on SQLite only this one does."""

    def __init__(self, database: Database) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._database = database
        self._closed = threading.Event()
        if database.shared:
            threading.Thread(target=self._listen, daemon=True).start()

    def ring(self, topic: str) -> None:
        if not self._database.shared:
            self._hear(topic)
            return
        with suppress(Unavailable), self._database.begin() as connection:
            connection.execute(_NOTIFY, {"topic": topic})

    def close(self) -> None:
        self._closed.set()

    def _hear(self, topic: str) -> None:
        if not self._closed.is_set():
            for listener in self.listeners:
                listener(topic)

    def _listen(self) -> None:
        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        while not self._closed.is_set():
            with suppress(psycopg.OperationalError), psycopg.connect(autocommit=True, **options) as connection:
                connection.execute("LISTEN bnnverify")
                for notice in connection.notifies():
                    self._hear(notice.payload)
            self._closed.wait(1)
