"""NumPy's BLAS is held to one thread during a query, so that the option `threads` is the whole truth."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_before: list[tuple[LibController, int]] = []
_users = 0


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(library: LibController, count: int) -> None:
    """The thread that sets OpenBLAS's count would keep control of it, and all others would be ignored."""
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextmanager
def one_thread() -> Iterator[None]:
    """The setting is the whole process's, so the last query to leave restores it."""
    global _users
    with _lock:
        if not _users:
            _before[:] = [(library, count) for library in _libraries() if (count := library.get_num_threads()) > 1]
            for library, _ in _before:
                _set(library, 1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            for library, count in () if _users else _before:
                _set(library, count)
