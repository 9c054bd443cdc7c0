"""Many problems under one time-out, so that a hard one does not starve the easy ones after it."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event
from typing import NamedTuple

from bnnverify.model.results import Progress, Reason
from bnnverify.solvers.runtime.limits import Answer, Limits, first_reason
from bnnverify.solvers.runtime.threads import in_order

_FIRST_SLICE = 0.5
_GROWTH = 4


class Rounds(NamedTuple):
    """The answers by problem. One that is in neither had no turn."""

    decided: dict[int, Answer]
    undecided: dict[int, Answer]

    @property
    def reason(self) -> Reason:
        return first_reason(answer.reason for answer in self.undecided.values())


def in_rounds(attempt: Callable[[int, Limits], Answer], count: int, limits: Limits, first: bool) -> Rounds:
    """Decide problems `0..count - 1` as far as time allows; with `first`, up to one with a point.

    Each round gives every open problem a slice of time: its fair share of what is left, or more as rounds go by.
    """
    rounds, left, least = Rounds({}, {}), list(range(count)), _FIRST_SLICE
    while left and not limits.expired():
        threads, stop = min(limits.threads, len(left)), Event()
        seconds = max(least, limits.remaining() * threads / len(left))
        last = seconds >= limits.remaining()
        share = replace(limits.until(stop), threads=limits.threads // threads)
        with closing(in_order(partial(_slice, attempt, share, seconds), left, threads, stop)) as results:
            for index, answer in zip(left, results, strict=True):
                if answer.decided:
                    rounds.decided[index] = answer
                    rounds.undecided.pop(index, None)
                    limits.report(Progress(done=len(rounds.decided), total=count))
                elif answer.reason:
                    rounds.undecided[index] = answer
                if first and answer.point is not None:
                    return rounds
        final = {index for index, answer in rounds.undecided.items() if answer.reason == "rounding"}
        left = [index for index in left if not (last or index in rounds.decided or index in final)]
        least = seconds * _GROWTH
    return rounds


def _slice(attempt: Callable[[int, Limits], Answer], limits: Limits, seconds: float, index: int) -> Answer:
    return Answer("none") if limits.expired() else attempt(index, limits.within(seconds))


def engines(answers: Iterable[Answer]) -> str:
    """The engines that gave these answers, as one name."""
    return "+".join(sorted({answer.engine for answer in answers})) or "none"
