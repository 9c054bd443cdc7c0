"""Work spread over threads. Kernels and child processes run without the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event, Thread
from typing import TypeVar

from bnnverify.solvers.runtime import clock

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 32  # Items per thread that may finish before an earlier, slower one.
_TICK = 0.02  # Seconds.


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[T], R], items: Iterable[T], threads: int, stop: Event, delay: float = 0.0, ahead: int = _AHEAD
) -> Generator[R, None, None]:
    """`map`, on several threads. `stop` is set if the caller leaves early, and `work` should then end soon.

    A result may come `delay` seconds late. Waking the caller for each of many quick ones slows the threads down.
    """
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()

    def take() -> R:
        if delay and not pending[0].done():
            wait([pending[len(pending) // 2]], delay)
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= threads * ahead:
                yield take()
        while pending:
            yield take()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def in_time(work: Callable[[], R], expired: Callable[[], bool], grace: float) -> R | None:
    """What `work` returns, or None at `grace` seconds after `expired()`. It is then left to end by itself."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    last = clock.now()
    while not wait([future], _TICK).done:
        if not expired():
            last = clock.now()
        elif clock.now() > last + grace:
            return None
    return future.result()
