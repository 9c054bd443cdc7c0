"""The clock of time-outs. It stands still while kernels compile, so that no query pays for that."""

import threading
import time

_lock = threading.Lock()
_depth = 0
_state: tuple[float | None, float] = None, 0.0  # Since when it stands, and for how long it had stood before.


def now() -> float:
    """Seconds from an arbitrary start."""
    since, stood = _state
    return (since or time.monotonic()) - stood


def pause() -> None:
    """Stop the clock until the matching `resume`. Pauses may nest and overlap."""
    global _depth, _state
    with _lock:
        _state = _state[0] or time.monotonic(), _state[1]
        _depth += 1


def resume() -> None:
    global _depth, _state
    with _lock:
        _depth -= 1
        if not _depth:
            _state = None, time.monotonic() - now()
