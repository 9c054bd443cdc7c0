"""Many problems under one time-out, so that a hard one does not starve the easy ones after it."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event

from bnnverify.model.results import Progress
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.threads import in_order

_FIRST_SLICE = 0.5
_GROWTH = 4


def in_rounds(attempt: Callable[[int, Limits], Answer], count: int, limits: Limits, first: bool) -> dict[int, Answer]:
    """The answers to those of problems `0..count - 1` that were decided; with `first`, up to one with a point.

    Each round gives every open problem a slice of time: its fair share of what is left, or more as rounds go by.
    """
    answers: dict[int, Answer] = {}
    least = _FIRST_SLICE
    while (left := [index for index in range(count) if index not in answers]) and not limits.expired():
        threads, stop = min(limits.threads, len(left)), Event()
        seconds = max(least, limits.remaining() * threads / len(left))
        share = replace(limits.until(stop), threads=limits.threads // threads)
        with closing(in_order(partial(_slice, attempt, share, seconds), left, threads, stop)) as results:
            for index, answer in zip(left, results, strict=True):
                if answer.decided:
                    answers[index] = answer
                    limits.report(Progress(done=len(answers), total=count))
                if first and answer.point is not None:
                    return answers
        least = seconds * _GROWTH
    return answers


def _slice(attempt: Callable[[int, Limits], Answer], limits: Limits, seconds: float, index: int) -> Answer:
    return Answer("none") if limits.expired() else attempt(index, limits.within(seconds))


def engines(answers: Iterable[Answer]) -> str:
    """The engines that gave these answers, as one name."""
    return "+".join(sorted({answer.engine for answer in answers})) or "none"
