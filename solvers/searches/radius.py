"""The smallest radius with a violation, bracketed from both sides so that a time-out leaves useful bounds.

Proofs are easy far below that radius and witnesses far above it. So each round gives every probe a slice of
time, and bisects up to the lowest probe that ran out of it and down to the highest. Slices grow from round to
round. What one radius shows carries over: a proof covers all smaller radii, and a witness is first moved
towards the image and then counts at its own distance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.ball import Ball
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.goals import ClassGoal, meets
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Bracket, Progress, Reason
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits

_FIRST_SLICE = 0.25
_GROWTH = 3
_MOST_SIZES = 1 << 40  # Unlike units can make a grid's distances as good as real.
_BATCH = 32  # Pixels tried at once when a witness is shrunk.


class Smallest(NamedTuple):
    """`robust` says that the whole range has no violation."""

    bracket: Bracket
    witness: Answer | None
    proof: Answer | None
    robust: bool
    reason: Reason | None  # Of the last radius that stayed open.


def smallest_radius(
    ball: Ball, goal: ClassGoal, tolerance: Fraction, limits: Limits, keep: Callable[[Smallest], None] = lambda _: None
) -> Smallest:
    """The image itself must not meet the goal. `tolerance` matters only where distances are real.

    `keep` hears of every gain.
    """
    exact = bool(ball.grain and (ball.unit is None or ball.widest <= ball.grain * _MOST_SIZES))
    search = _Search(ball, goal, exact, ball.grain if exact and ball.grain else tolerance, limits, keep)
    seconds = _FIRST_SLICE
    while search.low < search.high and not limits.expired():
        search.round(seconds)
        seconds *= _GROWTH
    return search.smallest()


@dataclass
class _Search:
    """Balls are numbered. All below `low` are robust, and `high` has a witness unless it is past `last`.

    If `exact`, their sizes are the multiples of `unit`, and no point lies between two. Otherwise their radii are.
    """

    ball: Ball
    goal: ClassGoal
    exact: bool
    unit: Fraction
    limits: Limits
    keep: Callable[[Smallest], None]
    low: int = 1
    witness: Answer | None = None
    proof: Answer | None = None
    reason: Reason | None = None
    hard: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.last = self._number(self.ball.widest)
        self.high = self.last + 1

    def _size(self, number: int) -> Fraction:
        return number * self.unit if self.exact else self.ball.size(number * self.unit)

    def _number(self, size: Fraction) -> int:
        """The first ball that is at least so large."""
        if self.exact or self.ball.norm != "l2":
            return math.ceil(size / self.unit)
        return math.isqrt(math.ceil(size / self.unit**2) - 1) + 1 if size else 0

    def bracket(self) -> Bracket:
        """Between two multiples of a real unit nothing is known, so the lower end is the last robust one."""
        lower = self._size(min(self.low if self.exact else self.low - 1, self.last))
        upper = self._size(self.high) if self.witness else None
        squares = {"lower_squared": lower, "upper_squared": upper} if self.ball.norm == "l2" else {}
        return Bracket(lower=self.ball.radius(lower, False), upper=upper and self.ball.radius(upper, True), **squares)

    def smallest(self) -> Smallest:
        return Smallest(self.bracket(), self.witness, self.proof, self.low > self.last, self.reason)

    def round(self, seconds: float) -> None:
        self.hard = []
        while not self.limits.expired() and (probes := self._probes()):
            for probe in probes:
                if self.low <= probe < self.high:
                    self._try(probe, seconds if self.high - self.low > 1 else math.inf)

    def _probes(self) -> list[int]:
        """Radii span orders of magnitude and the answer is mostly small, so middles are geometric."""
        hard = [probe for probe in self.hard if self.low <= probe < self.high]
        if not hard:
            middle = math.isqrt(self.low * (self.high - 1))
            return [min(middle, 2 * self.low - 1) if self.exact else middle] if self.low < self.high else []
        # Closing in on the hard radii to less than an eighth of their span would not pay.
        margin = (max(hard) - min(hard)) // 8
        gaps = [(self.low, min(hard) - 1), (max(hard) + 1, self.high - 1)]
        return [math.isqrt(start * end) for start, end in gaps if end - start >= margin]

    def _try(self, probe: int, seconds: float) -> None:
        problem = Problem(self.ball.network, self.ball.of_size(self._size(probe)), self.goal)
        radius = self.ball.radius(self._size(probe), True)
        answer = decide(problem, self.limits.within(seconds).named(f"radius-{float(radius):.9g}"))
        if answer.point is not None:
            point = _shrink(self.ball, self.goal, answer.point, self.limits)
            self.high, self.witness = self._number(self.ball.size_at(point)), answer._replace(point=point)
        elif answer.refuted:
            self.low, self.proof = probe + 1, answer
        else:
            self.hard.append(probe)
            self.reason = answer.reason
        if answer.decided:
            self.keep(self.smallest())
        done = self.last - (self.high - self.low)
        self.limits.report(Progress(done=done, total=self.last, radius=self.bracket()))


def _shrink(ball: Ball, goal: ClassGoal, point: Rationals, limits: Limits) -> Rationals:
    """A witness with as many of its pixels put back as it can spare, one at a time, where that brings it nearer."""
    if ball.norm == "linf":
        return point
    pixel_of = ball.network.pixel_of
    values, image, denominator = point.align(ball.image)
    untried = np.unique(pixel_of[values != image])
    while len(untried) and not limits.expired():
        trials = np.where(pixel_of == untried[:_BATCH, None], image, values)
        outcomes = evaluate_batch(ball.network, Rationals(trials, denominator))
        spare = next((index for index, outcome in enumerate(outcomes) if meets(goal, outcome)), None)
        if spare is not None:
            values = trials[spare]
        untried = untried[_BATCH if spare is None else spare + 1 :]
    return Rationals(values, denominator)
