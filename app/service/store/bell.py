"""Hints that there is work in a lane, or that a job has ended. They save waiting for the next poll, and may be lost."""

import queue
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress

import psycopg
import sqlalchemy as sa

from bnnverify.app.service.store.database import Database
from bnnverify.model.errors import BnnVerifyError

_NOTIFY = sa.text("SELECT pg_notify('bnnverify', :text)")
_BATCH = 200  # Topics that fit in a notification's 8000 bytes.


class Bell:
    """A topic is a lane or a job's id. On PostgreSQL every process hears it; on SQLite only this one does."""

    def __init__(self, database: Database) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._database = database
        self._closed = threading.Event()
        self._name = uuid.uuid4().hex
        self._rung: queue.SimpleQueue[str] = queue.SimpleQueue()
        if database.shared:
            for target in (self._listen, self._notify):
                threading.Thread(target=target, daemon=True).start()

    def ring(self, topic: str) -> None:
        """It never waits. This process hears directly, since a pooler passes no notification on."""
        self._hear(topic)
        if self._database.shared:
            self._rung.put(topic)

    def close(self) -> None:
        self._closed.set()

    def _hear(self, topic: str) -> None:
        if not self._closed.is_set():
            for listener in self.listeners:
                listener(topic)

    def _notify(self) -> None:
        """All that was rung meanwhile goes in one notification, after the sender's name."""
        while True:
            topics = {self._rung.get(), *(self._rung.get() for _ in range(min(self._rung.qsize(), _BATCH)))}
            with suppress(BnnVerifyError), self._database.begin() as connection:
                connection.execute(_NOTIFY, {"text": " ".join([self._name, *topics])})

    def _listen(self) -> None:
        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        while not self._closed.is_set():
            with suppress(psycopg.OperationalError), psycopg.connect(autocommit=True, **options) as connection:
                connection.execute("LISTEN bnnverify")
                for notice in connection.notifies():
                    sender, *topics = notice.payload.split()
                    for topic in topics if sender != self._name else ():
                        self._hear(topic)
            self._closed.wait(1)
