"""Calls in a child process that is killed once it overruns its time-out.

Only the child knows how much of its time went into compiling and importing, which do not count. So it sends a
pulse with the time that it has left, and once it falls silent the parent's clock decides.
"""

import math
import pkgutil
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.child import NUDGE, Child, Stopped

PERIOD = 0.05  # Seconds between two pulses.
_PREPARING = 30  # Seconds for which a child that imports or compiles may stay silent.


class Overdue(Stopped):
    """The child was killed past its time-out, `seconds` after that began."""

    def __init__(self, seconds: float) -> None:
        super().__init__("the solver overran its time-out and was killed")
        self.seconds = seconds


class Pulse(NamedTuple):
    """`news` is what the function has told since the last one. `spent` and `left` are of its current time-out."""

    news: list[Any]
    spent: float
    left: float


class Watch:
    """The child's side, which the called function gets as the keyword `watch`. Any thread may use it."""

    def __init__(self, send: Callable[[Pulse], None]) -> None:
        self.stop = threading.Event()  # The parent wants the function to return.
        self._send = send
        self._news: deque[Any] = deque()
        self._timeout = clock.now(), math.inf
        self._last = clock.now(), time.monotonic(), len(sys.modules)
        self._imports: list[tuple[float, float]] = []

    def due(self, seconds: float) -> None:
        """Start a time-out, in place of the last. The parent hears at once of one that ends sooner."""
        before, self._timeout = self._timeout, (clock.now(), seconds)
        if sum(self._timeout) < sum(before):
            self._send(Pulse([], 0, seconds))

    def tell(self, message: Any) -> None:
        self._news.append(message)

    def pulse(self) -> Pulse:
        since, seconds = self._timeout
        news = [self._news.popleft() for _ in range(len(self._news))]
        then, wall_then, modules_then = self._last
        now, wall, modules = self._last = clock.now(), time.monotonic(), len(sys.modules)
        if modules != modules_then:
            self._imports.append((then, now))
        preparing = modules != modules_then or (wall - wall_then) - (now - then) > PERIOD / 2
        spent = now - since - sum(end - max(start, since) for start, end in self._imports if end > since)
        return Pulse(news, spent, seconds - spent + _PREPARING * preparing)


def watched(
    child: Child,
    target: str,
    arguments: Sequence[Any],
    grace: float,
    memory: int,
    hear: Callable[[Pulse], None] = lambda pulse: None,
    stop: Callable[[], bool] = lambda: False,
) -> Any:
    """`Child.call`, which also raises `Overdue` at `grace` seconds past a time-out.

    Once `stop()` is true the function is asked to return, and has `grace` for that too. A child that does stays
    warm. `hear` gets every pulse, and a last one before the function's value or error.
    """
    began = deadline = stopped = math.inf

    def heard(pulse: Pulse) -> None:
        nonlocal began, deadline
        began = time.monotonic() - pulse.spent
        hear(pulse)
        deadline = time.monotonic() + pulse.left + grace  # A slow `hear` must not count against the child.

    def must_die() -> bool:
        nonlocal stopped
        now = time.monotonic()
        if now > deadline:
            raise Overdue(now - began)
        if stopped > now and stop():
            stopped = now
            child.nudge()
        return now > stopped + grace

    return child.call(f"{__name__}:_run", [target, arguments], must_die, memory, heard)


def _run(target: str, arguments: Sequence[Any], progress: Callable[[Pulse], None]) -> Any:
    function, finished = pkgutil.resolve_name(target), threading.Event()
    watch = Watch(progress)
    _nudged()  # One that was meant for an earlier call.

    def beat() -> None:
        while not finished.wait(PERIOD):
            if _nudged():
                watch.stop.set()
            progress(watch.pulse())

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        return function(*arguments, watch=watch)
    finally:
        finished.set()
        thread.join()
        progress(watch.pulse()._replace(left=math.inf))


def _nudged() -> bool:
    return NUDGE in signal.sigpending() and signal.sigwait({NUDGE}) == NUDGE
