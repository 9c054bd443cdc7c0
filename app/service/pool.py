"""A fixed number of warm child processes, lent to one thread at a time and replaced when they die."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bnnverify.app.service.errors import Closing
from bnnverify.app.service.logs import log
from bnnverify.app.service.settings import Settings
from bnnverify.model.errors import BnnVerifyError
from bnnverify.solvers.runtime.child import Child

_RUNTIME = 512 << 20  # What the interpreter and the libraries may take, on top of the setting `memory`.


class Pool:
    """Each child first runs `prepare(settings)` of `module`. `memory` is the most that one may hold."""

    def __init__(self, module: str, settings: Settings, size: int) -> None:
        self.memory = settings.memory + _RUNTIME
        self.closed = False
        self.waiting = 0  # Threads that want a child.
        self._module, self._settings = module, settings
        self._idle: list[Child] = []
        self._changed = threading.Condition()
        for _ in range(size):
            self._add()

    @contextmanager
    def borrow(self) -> Iterator[Child]:
        """The child that was used last, whose caches are the warmest. Waits until one is free."""
        while not (child := self._take()).alive:
            self._add()
        try:
            yield child
        finally:
            if child.alive and child.resident() < _RUNTIME + self._settings.memory // 2:
                self._give(child)
            else:  # Allocators seldom give memory back, and the next job is owed its share.
                child.kill()
                self._add()

    def close(self) -> None:
        """Kill the idle children. The others die when they are given back."""
        with self._changed:
            self.closed = True
            self._changed.notify_all()
        for child in self._idle:
            child.kill()

    def _take(self) -> Child:
        with self._changed:
            self.waiting += 1
            self._changed.wait_for(lambda: self._idle or self.closed)
            self.waiting -= 1
            if self.closed:
                raise Closing("the service is shutting down")
            return self._idle.pop()

    def _give(self, child: Child) -> None:
        with self._changed:
            if self.closed:
                child.kill()
            else:
                self._idle.append(child)
                self._changed.notify()

    def _add(self) -> None:
        threading.Thread(target=self._start, daemon=True).start()

    def _start(self) -> None:
        while not self.closed:
            child = None
            try:
                child = Child()
                child.call(f"{self._module}:prepare", [self._settings], lambda: self.closed)
                return self._give(child)
            except (BnnVerifyError, OSError) as error:
                if child:
                    child.kill()
                if not self.closed:
                    log.warning("A child process did not start: %s", error)
                    time.sleep(0.5)
        return None
