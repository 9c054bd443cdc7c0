"""Child processes, for native code that only a kill can stop.

Pebble and multiprocessing do not fit: their children import the caller's main script again, which breaks a
script without a `__main__` guard, and a pool's worker may not have children of its own. So a child is a plain
subprocess with a socket. Only this program's own objects are pickled over it.

A child also holds the reading end of a *lifeline*, a pipe to which nothing is ever written. When the parent
ends in any way, Linux closes the pipe and kills the child, even inside code that never releases the GIL.
Elsewhere an orphan ends with its call, and memory is not watched.
"""

import fcntl
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Literal

from bnnverify.model.errors import BnnVerifyError, EngineError

_TICK = 0.01  # Seconds between two looks at the stop condition and the memory.
_HEAD, _PIECE = 8, 1 << 18  # Bytes of the length before a reply, and of one read.
NUDGE = signal.SIGUSR1  # It stays pending in a child until the child looks for it.
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from bnnverify.solvers.runtime.child import _serve; _serve()"


class Stopped(BnnVerifyError):
    """The child was killed before it answered."""

    reason: Literal["timeout", "memory"] = "timeout"


class OutOfMemory(Stopped):
    """The child went past its memory limit."""

    reason = "memory"


class Crashed(EngineError):
    """The child died during a call."""


class Child:
    """A process that runs one call at a time, and is killed by any call that does not run to its end."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        handles = theirs.fileno(), watched.fileno()
        # The child inherits the mask. Ctrl-C is then the parent's alone, whatever handler a solver installs.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, NUDGE})
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, handles), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=handles,
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            )
            _living.add(self)
        finally:
            theirs.close()
            watched.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def resident(self) -> int:
        """The bytes of memory that it holds, or 0 where the system does not say."""
        try:
            return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        except OSError:
            return 0

    def call(
        self,
        target: str,
        arguments: Sequence[Any] = (),
        stop: Callable[[], bool] = lambda: False,
        memory: int | None = None,
        progress: Callable[[Any], None] | None = None,
    ) -> Any:
        """Return `function(*arguments)` for the target `"module:function"`.

        With `progress`, the function also gets a keyword `progress`, whose messages are passed to it. Raises
        `Stopped` once `stop()` is true, `OutOfMemory` past `memory` bytes, the function's own `BnnVerifyError`,
        `EngineError` for any other exception, and `Crashed` if the process dies.
        """
        try:
            self._exchange(self._connection.send, (sys.path, _directory()))
            self._exchange(self._connection.send, (target, arguments, progress is not None))
            weighed, received = time.monotonic(), bytearray()
            while True:
                if self._exchange(self._receive, received):
                    kind, value = pickle.loads(received[_HEAD:])
                    received.clear()
                    if kind != "progress":
                        break
                    if progress:
                        progress(value)
                if stop():
                    raise Stopped("the solver was stopped")
                if memory is not None and time.monotonic() >= weighed + _TICK:
                    weighed = time.monotonic()
                    if self.resident() > memory:
                        raise OutOfMemory(f"the solver needed more than the memory limit of {memory / 2**20:,.0f} MiB")
        except BaseException:
            self.kill()
            raise
        if kind == "error":
            raise value
        return value

    def nudge(self) -> None:
        self._process.send_signal(NUDGE)

    def kill(self) -> None:
        """End the process and wait for it. Another thread may do so during a call, which then fails."""
        self._process.kill()
        self._process.wait()

    def _receive(self, received: bytearray) -> bool:
        """Add what has come of a message, and say whether it is whole. A child may hang halfway through sending one."""
        while missing := _HEAD + int.from_bytes(received[:_HEAD]) * (len(received) >= _HEAD) - len(received):
            if not self._connection.poll(_TICK):
                return False
            if not (piece := os.read(self._connection.fileno(), min(missing, _PIECE))):
                raise EOFError
            received += piece
        return True

    def _exchange(self, operation: Callable[..., Any], *message: Any) -> Any:
        try:
            return operation(*message)
        except (EOFError, OSError):
            status = self._process.wait()
            cause = f"{signal.strsignal(-status)} (signal {-status})" if status < 0 else f"exit status {status}"
            raise Crashed(f"the solver's process crashed: {cause}") from None


def _directory() -> str:
    """The working directory, or nothing if it has been deleted."""
    with suppress(OSError):
        return str(Path.cwd())
    return ""


_living: weakref.WeakSet[Child] = weakref.WeakSet()


def _disown() -> None:
    """A fork must neither talk to its parent's children nor keep them alive."""
    for child in _living:
        child._connection.close()
        child._lifeline.close()


os.register_at_fork(after_in_child=_disown)


def _serve() -> None:
    """The child's whole life."""
    handle, lifeline = map(int, sys.argv[1:3])
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if Connection(os.dup(lifeline)).poll():  # The parent ended before the signal was armed.
        return
    connection, replies, sending = Connection(handle), socket.socket(fileno=os.dup(handle)), threading.Lock()

    def send(kind: str, value: Any) -> None:
        data = pickle.dumps((kind, value))
        with sending:
            replies.sendall(len(data).to_bytes(_HEAD) + data)

    try:
        while True:
            sys.path[:], directory = connection.recv()  # Either may have changed since the child began.
            with suppress(OSError):
                os.chdir(directory)
            send(*_run(connection.recv_bytes(), lambda message: send("progress", message)))
    except (EOFError, ConnectionError):
        return


def _run(request: bytes, progress: Callable[[Any], None]) -> tuple[str, Any]:
    try:
        target, arguments, reports = pickle.loads(request)
        module, name = target.split(":")
        function = getattr(importlib.import_module(module), name)
        return "value", function(*arguments, progress=progress) if reports else function(*arguments)
    except BnnVerifyError as error:
        return "error", error
    except MemoryError:
        return "error", OutOfMemory("the solver ran out of memory")
    except Exception as error:
        failure = EngineError(f"the solver failed: {type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return "error", failure
