"""NumPy's BLAS is held to one thread during a query, so that the option `threads` is the whole truth."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_held = ExitStack()
_users = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """The setting is the whole process's, so the last query to leave restores it."""
    global _users
    with _lock:
        if not _users:
            _held.enter_context(_controller().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _held.close()
