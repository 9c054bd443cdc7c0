"""One memory limit for all the problems that a query's threads work on at once."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TICK = 0.01  # Seconds between two looks at the stop condition.


class Shares:
    """Each thread brings a share. A problem that needs more than its threads bring waits for the shares of others."""

    def __init__(self, total: int, threads: int) -> None:
        self.total, self._count = total, threads
        self._free = threading.Semaphore(threads)
        self._queue = threading.Lock()  # Two that gathered shares at once could wait for each other.

    @contextmanager
    def take(self, threads: int, wanted: float, stop: Callable[[], bool]) -> Iterator[int]:
        """The bytes that the caller may use: `wanted`, as far as the total allows. 0 if `stop()` comes first."""
        count, held = min(max(threads, math.ceil(wanted * self._count / max(self.total, 1))), self._count), 0
        try:
            if _acquire(self._queue, stop):
                try:
                    while held < count and _acquire(self._free, stop):
                        held += 1
                finally:
                    self._queue.release()
            yield self.total * count // self._count if held == count else 0
        finally:
            if held:
                self._free.release(held)


def _acquire(lock: "threading.Lock | threading.Semaphore", stop: Callable[[], bool]) -> bool:
    while not lock.acquire(timeout=_TICK):
        if stop():
            return False
    return True
