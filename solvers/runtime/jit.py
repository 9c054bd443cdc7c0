"""How kernels are compiled: once, cached on disk, without the GIL, and with a word to the user.

Every name of numba's that is not public stands in this file, and `tests/runtime/test_jit.py` fails if one moves.
"""

import logging
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core import cgutils, codegen, compiler, config, event, serialize
from numba.core.runtime import rtsys
from numba.core.typing import templates

from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.fingerprint import fingerprint

__all__ = ["cgutils", "kernel", "lean", "outlined", "templates"]

F = TypeVar("F", bound=Callable[..., Any])

_KEPT_SECONDS = 30 * 24 * 3600  # Another version of a kernel may belong to another installation.


class _InnerLibrary(codegen.JITCodeLibrary):
    """The code of a function that only kernels call. It is optimised and made machine code as their part alone.

    Numba would do both for each function with all that it calls, which takes most of a deep kernel's compile time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Of all symbols, numba looks up only the function's environment."""
        self._finalize_dynamic_globals()
        names = [symbol.name for symbol in self._final_module.global_variables if "NumbaEnv" in symbol.name]
        self._codegen._add_module(
            llvmlite.binding.parse_assembly("".join(f'@"{name}" = common global ptr null\n' for name in names))
        )
        self._codegen._engine.finalize_object()
        self._finalized = True


class _InnerCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": _InnerCompiler,
}


def kernel(function: F) -> F:
    """Compile a function that Python calls. Division by zero and indices are not checked."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _Cache(dispatcher)
    return cast(F, dispatcher)


def lean(function: F) -> F:
    """Compile a function that only kernels call, and that allocates nothing and returns no array.

    LLVM inlines it into them, and it is cached as their part. It counts no references. Numba would do so atomically
    for each array in each tuple that is passed on, which costs more than a whole layer.
    """
    return cast(F, numba.njit(forceinline=True, **_INNER)(function))


def outlined(function: F) -> F:
    """Like `lean`, for a long function that is seldom called, and is not worth compiling again for each caller."""
    return cast(F, numba.njit(**_INNER)(function))


def _folders() -> list[Path]:
    """Kernels are read from any of these, and written to the first that takes them."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    return [platformdirs.user_cache_path("bnnverify") / "kernels", Path(__file__).with_name("__pycache__")]


class _Cache:
    """One file for each kernel and signature, named by its fingerprint. One that cannot be read is made anew."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._stem = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__name__}"

    def _name(self, signature: Any, codegen: Any) -> str:
        tools = sys.version, numba.__version__, np.__version__, vars(config)["BOUNDSCHECK"], int(vars(config)["OPT"])
        return f"{self._stem}-{fingerprint((self._dispatcher, signature, codegen.magic_tuple(), tools))[:32]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it needs to compile, which takes longer than a whole small query.

        So a kernel must not call BLAS or LAPACK, which that import would bind.
        """
        rtsys.initialize(context)
        name = self._name(signature, context.codegen())
        for folder in _folders():
            with suppress(Exception):
                return compiler.CompileResult._rebuild(context, *pickle.loads((folder / name).read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # Its code holds addresses of this process.
            return
        name, data = self._name(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        if not any(self._write(folder / name, data) for folder in _folders()):
            _say_once("Compiled kernels cannot be saved. Set NUMBA_CACHE_DIR to a directory that can be written.")

    def _write(self, path: Path, data: bytes) -> bool:
        """Other processes see the whole file or none."""
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            for other in path.parent.glob(f"{self._stem}-*"):
                with suppress(OSError):
                    if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                        other.unlink()
            try:
                partial.write_bytes(data)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            return True
        return False


@cache
def _say_once(message: str) -> None:
    logging.getLogger("bnnverify").warning(message)


class _StopClock(event.Listener):
    """Numba holds its compiler lock both to compile and to load from the cache."""

    def on_start(self, event: event.Event) -> None:
        clock.pause()

    def on_end(self, event: event.Event) -> None:
        clock.resume()


class _Announce(event.Listener):
    def on_start(self, event: event.Event) -> None:
        _say_once("Compiling kernels for this machine. This happens once, and counts against no time-out.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compiler_lock", _StopClock())
event.register("numba:compile", _Announce())
