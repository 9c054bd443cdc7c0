"""Engines on several threads, of which the first to decide stops the others."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from threading import Event

from bnnverify.solvers.runtime.limits import Answer, Limits

Engine = Callable[[Limits], Answer]


def race(engines: Sequence[Engine], limits: Limits) -> Answer:
    """Give each engine a thread and an equal part of the memory."""
    if len(engines) == 1:
        return engines[0](limits)
    stop = Event()
    share = replace(limits.until(stop), threads=1, memory=limits.memory // len(engines))
    with ThreadPoolExecutor(len(engines)) as pool:
        try:
            answers = (future.result() for future in as_completed([pool.submit(engine, share) for engine in engines]))
            return next((answer for answer in answers if answer.decided), Answer("none"))
        finally:
            stop.set()
