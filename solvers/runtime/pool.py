"""Warm child processes, lent to one thread at a time."""

import atexit
import logging
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from bnnverify.model.errors import BnnVerifyError
from bnnverify.solvers.runtime.child import Child, Crashed, Stopped

RUNTIME = 512 << 20  # Bytes that the interpreter and the libraries may take, on top of a limit on memory.
INTERPRETER = 96 << 20  # Of those, for a child that holds an outside solver.


class Closed(BnnVerifyError):
    """The pool was closed before a call could end."""


class ChildPool:
    """Without a `size`, a child is started whenever none is idle.

    With one, so many are started ahead and replaced as they die, and each first runs the call `prepare`. A child
    that holds more than `keep` bytes after a call is replaced too, since allocators seldom give memory back.
    """

    def __init__(
        self, size: int = 0, prepare: tuple[str, Sequence[Any]] = ("os:getpid", ()), keep: int = RUNTIME
    ) -> None:
        self.waiting = 0  # Threads that want a child.
        self._size, self._prepare, self._keep = size, prepare, keep
        self._idle: list[Child] = []
        self._all: weakref.WeakSet[Child] = weakref.WeakSet()
        self._closed = False
        self._changed = threading.Condition()
        for _ in range(size):
            self._replace()

    @contextmanager
    def borrow(self) -> Iterator[Child]:
        """The child that was used last, whose caches are the warmest."""
        while not (child := self._take()).alive:
            self._replace()
        try:
            yield child
        except Crashed:
            self._check()
            raise
        finally:
            if child.alive and child.resident() < self._keep:
                self._give(child)
            else:
                child.kill()
                self._replace()

    def close(self, busy: bool = True) -> None:
        """Kill the idle children, and unless told otherwise the `busy` ones, whose calls then raise `Closed`."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            children = list(self._all if busy else self._idle)
        for child in children:
            child.kill()

    def _check(self) -> None:
        if self._closed:
            raise Closed("bnnverify is shutting down")

    def _new(self) -> Child:
        child = Child()
        with self._changed:
            self._all.add(child)
        return child

    def _take(self) -> Child:
        with self._changed:
            self.waiting += 1
            self._changed.wait_for(lambda: self._idle or self._closed or not self._size)
            self.waiting -= 1
            self._check()
            if self._idle:
                return self._idle.pop()
        return self._new()

    def _give(self, child: Child) -> None:
        with self._changed:
            if self._closed:
                child.kill()
            else:
                self._idle.append(child)
                self._changed.notify()

    def _replace(self) -> None:
        if self._size:
            threading.Thread(target=self._start, daemon=True).start()

    def _start(self) -> None:
        while not self._closed:
            try:
                child = self._new()
                child.call(*self._prepare)
                return self._give(child)
            except (BnnVerifyError, OSError) as error:
                if not self._closed:
                    logging.getLogger(__name__).warning("A child process did not start: %s", error)
                    time.sleep(0.5)
        return None


_pools: defaultdict[str, ChildPool] = defaultdict(ChildPool)  # By target, so that its imports are warm too.
os.register_at_fork(after_in_child=_pools.clear)


def borrow(target: str) -> AbstractContextManager[Child]:
    """An idle child that has run this target before, or a new one."""
    return _pools[target].borrow()


def call(
    target: str,
    arguments: Sequence[Any] = (),
    stop: Callable[[], bool] = lambda: False,
    memory: int | None = None,
    progress: Callable[[Any], None] | None = None,
) -> Any:
    """`Child.call` on an idle child, or on a new one. Any thread may call it."""
    if stop():
        raise Stopped("the solver was stopped")
    with borrow(target) as child:
        return child.call(target, arguments, stop, memory, progress)


@atexit.register
def _close() -> None:
    """Busy children end with their lifeline, so that their threads see no error on the way out."""
    for pool in list(_pools.values()):
        pool.close(busy=False)
