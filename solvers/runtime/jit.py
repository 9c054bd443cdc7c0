"""How kernels are compiled: once, cached on disk, without the GIL, and with a word to the user."""

import fcntl
import hashlib
import logging
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from bnnverify.solvers.runtime import clock

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (bnnverify\.solvers\.[\w.]+) import", re.MULTILINE)


def kernel(function: F) -> F:
    """Compile a function that Python calls. Division by zero and indices are not checked."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


@cache
def _sources(module: str) -> str:
    """A hash of a module and of the solver modules that it imports names from."""
    text = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    imported = [_sources(name) for name in _IMPORT.findall(text) if name != __name__]
    return hashlib.sha256("".join([text, *imported]).encode()).hexdigest()


class _Cache(caching.FunctionCache):
    """Numba's own key covers only the kernel's file, and would keep running a callee that has since changed."""

    def _index_key(self, sig: Any, codegen: Any) -> tuple:
        return (*super()._index_key(sig, codegen), _sources(self._py_func.__module__))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it needs to compile, which takes longer than a whole small query.

        So a kernel must not call BLAS or LAPACK, which that import would bind.
        """
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Two processes that save at once could pick one file name, and leave a key naming the other's code."""
        with Path(__file__).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(sig, data)


class _StopClock(event.Listener):
    """Numba holds its compiler lock both to compile and to load from the cache."""

    def on_start(self, event: event.Event) -> None:
        clock.pause()

    def on_end(self, event: event.Event) -> None:
        clock.resume()


class _Announce(event.Listener):
    said = False

    def on_start(self, event: event.Event) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("bnnverify").warning(
                "Compiling kernels for this machine. This happens once, and counts against no time-out."
            )

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compiler_lock", _StopClock())
event.register("numba:compile", _Announce())
