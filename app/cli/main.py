"""The table of commands, and what becomes of an error. Nothing slow is imported before Ctrl-C is in hand."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

BAD_INPUT = 2
FAILURE = 70  # Not 1, which means a violation.
INTERRUPTED = 130

_interrupted = threading.Event()

# Each command is the function of its name in this module.
COMMANDS = {
    "inspect": "inspect",
    "predict": "predict",
    "sat": "sat",
    "occlusion": "attack",
    "robustness": "attack",
    "certify": "certify",
    "count": "count",
    "compare": "compare",
    "verify": "verify",
    "check": "check",
    "supports": "supports",
    "reduce": "reduce",
    "encode": "encode",
    "bench": "bench",
    "serve": "serve",
    "worker": "serve",
    "warm": "warm",
}


def run(words: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        from bnnverify.app.cli.application import application
        from bnnverify.app.cli.words import join_ranges

        application(COMMANDS, words[0] if words else None)(join_ranges(words), prog_name="bnnverify")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        # A library that is interrupted while it loads may raise anything in place of KeyboardInterrupt.
        return INTERRUPTED if _interrupted.is_set() else _report(error)
    return 0


def _report(error: Exception) -> int:
    import traceback

    from bnnverify.model.errors import BnnVerifyError, InputError

    if isinstance(error, OSError) and error.strerror:
        print("error:", *([f"{error.filename}:"] if error.filename else []), error.strerror, file=sys.stderr)
    elif isinstance(error, MemoryError):
        print("error: the machine ran out of memory", file=sys.stderr)
    elif isinstance(error, BnnVerifyError | OSError):
        print(f"error: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    return BAD_INPUT if isinstance(error, InputError | OSError) else FAILURE


def _interrupt(*_: Any) -> None:
    _interrupted.set()
    raise KeyboardInterrupt


def _unraisable(details: Any) -> None:
    """Python prints and drops an interrupt that strikes in a finaliser, as imports run many. So it is sent again."""
    if issubclass(details.exc_type, KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(details)


def main() -> None:
    """The entry point."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Threads are ours to spend, and idle ones spin.
    listening = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if listening:
            signal.signal(signal.SIGINT, _interrupt)
            sys.unraisablehook = _unraisable
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    if listening:  # Only Python's own clean-up is left, where an exception would be printed.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(status)
