"""The clock of time-outs. It stands still while kernels compile, so that no query pays for that."""

import threading
import time

_lock = threading.Lock()
_depth = 0
_since = 0.0
_stood = 0.0


def now() -> float:
    """Seconds from an arbitrary start."""
    with _lock:
        return (_since if _depth else time.monotonic()) - _stood


def pause() -> None:
    """Stop the clock until the matching `resume`. Pauses may nest and overlap."""
    global _depth, _since
    with _lock:
        if not _depth:
            _since = time.monotonic()
        _depth += 1


def resume() -> None:
    global _depth, _stood
    with _lock:
        _depth -= 1
        if not _depth:
            _stood += time.monotonic() - _since
