"""The smallest radius with a violation, bracketed from both sides so that a time-out leaves useful bounds.

Proofs are easy far below that radius and witnesses far above it. So each round gives every probe a slice of
time, and bisects up to the lowest probe that ran out of it and down to the highest. Slices grow from round to
round. What one radius shows carries over: a proof covers all smaller radii, and a witness is first moved
towards the image and then counts at its own distance.

In float32 the search closes in on the first radius at which a run may fail. If no witness is found there or just
beyond, it goes on upwards in exact arithmetic, which can lower the bracket's upper end but not raise its lower one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.ball import Ball
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import ClassGoal, meets
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.results import Bracket, Progress, Reason
from bnnverify.model.runs import Runs, confirmed
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.firming import firm
from bnnverify.solvers.searches.rounding import possible, settle

_FIRST_SLICE = 0.25
_GROWTH = 3
_MOST_SIZES = 1 << 40  # Unlike units can make a grid's distances as good as real.
# A witness that every run confirms may lie at twice the radius, or further out by this part of the widest one.
_NEAR = 1000
_LAST_TRY = 1.0  # Seconds for finding one there.
_GRACE = 0.1  # Seconds past the time-out in which a witness may still be moved out of the bands.
_BATCH = 32  # Pixels tried at once when a witness is shrunk.


class Smallest(NamedTuple):
    """`robust` says that the whole range has no violation."""

    bracket: Bracket
    witness: Answer | None
    proof: Answer | None
    robust: bool
    reason: Reason | None  # Of the last radius that stayed open.
    borderline: Rationals | None


def smallest_radius(
    ball: Ball, goal: ClassGoal, tolerance: Fraction, limits: Limits, keep: Callable[[Smallest], None] = lambda _: None
) -> Smallest:
    """The image itself must not meet the goal. `tolerance` matters only where distances are real.

    `keep` hears of every gain.
    """
    exact = bool(ball.grain and (ball.unit is None or ball.widest <= ball.grain * _MOST_SIZES))
    search = _Search(ball, goal, exact, ball.grain if exact and ball.grain else tolerance, limits, keep)
    if limits.options.arithmetic != "float32":
        search.run()
    elif confirmed([evaluate(ball.network, ball.image)], [replace(goal, wanted=True)])[0]:
        search.run()
        search.find_witness()
    else:
        search.low, search.high, search.nearest = 0, 0, Answer("evaluation", ball.image)
        search.find_witness()
    return search.smallest()


@dataclass
class _Search:
    """Balls are numbered. All below `low` are robust, `high` is not, and `upper` has a witness, unless past `last`.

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
    nearest: Answer | None = None  # What showed that `high` is not robust.
    sure: bool = False  # Whether every float32 run confirms the witness.
    last_sure: tuple[int, Answer] | None = None  # The last witness of that kind, and its ball.
    proven: int | None = None  # Where `low` stood when the search turned from float32 to exact arithmetic.
    hard: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.last = self._number(self.ball.widest)
        self.high = self.upper = self.last + 1
        self.float32 = self.limits.options.arithmetic == "float32"

    def _size(self, number: int) -> Fraction:
        return number * self.unit if self.exact else self.ball.size(number * self.unit)

    def _number(self, size: Fraction) -> int:
        """The first ball that is at least so large."""
        if self.exact or self.ball.norm != "l2":
            return math.ceil(size / self.unit)
        return math.isqrt(math.ceil(size / self.unit**2) - 1) + 1 if size else 0

    def bracket(self) -> Bracket:
        """Between two multiples of a real unit nothing is known, so the lower end is the last robust one."""
        low = self.low if self.proven is None else self.proven
        lower = self._size(min(low if self.exact else max(low - 1, 0), self.last))
        upper = self._size(self.upper) if self.witness else None
        squares = {"lower_squared": lower, "upper_squared": upper} if self.ball.norm == "l2" else {}
        return Bracket(lower=self.ball.radius(lower, False), upper=upper and self.ball.radius(upper, True), **squares)

    def smallest(self) -> Smallest:
        refuted = self.low > self.last
        if refuted and self.proven is not None and self.nearest:
            return Smallest(self.bracket(), None, self.proof, False, "rounding", self.nearest.point)
        return Smallest(self.bracket(), self.witness, self.proof, refuted, self.reason, None)

    def run(self) -> None:
        seconds = _FIRST_SLICE
        while self.low < self.high and not self.limits.expired():
            self.round(seconds)
            seconds *= _GROWTH

    def find_witness(self) -> None:
        """After the search with bands: a witness as near as may be, and one that every run confirms if real."""
        if self.nearest is None or (self.sure and self.upper <= self.high):
            return
        banded = self.limits
        if not self._widen(self.nearest, self.high) and self.upper > self.high:
            options = self.limits.options.model_copy(update={"arithmetic": "exact"})
            self.limits = replace(self.limits, options=options).named("exact")
            self.proven, self.low, self.high = self.low, max(self.low, 1), self.upper
            self.run()
            if self.witness and not self.sure:
                self._widen(self.witness, self.upper)
        if self.sure or self.exact or not self.witness or banded.proof:
            return
        if self.last_sure and self.last_sure[0] <= 2 * self.upper:
            (self.upper, self.witness), self.sure = self.last_sure, True
            return
        region = self.ball.of_size(self._size(min(2 * self.upper, self.last)))
        answer = settle(self.ball.network, region, self.goal, banded.within(_LAST_TRY))
        if answer.point is not None:
            self._offer(region, answer, banded)

    def _widen(self, answer: Answer, start: int) -> bool:
        """Look near a point for a witness that every run confirms, in ever larger balls."""
        limits = replace(self.limits, deadline=max(self.limits.deadline, clock.now() + _GRACE))
        extra, near = 4, max(self.last // _NEAR, 4)
        while not self.exact and extra <= max(start, near):
            number = min(start + extra, self.last)
            if self.sure and self.upper <= number:
                return extra <= near
            if self._offer(self.ball.of_size(self._size(number)), answer, limits):
                return True
            extra *= 4
        return False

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
        region, radius = self.ball.of_size(self._size(probe)), self.ball.radius(self._size(probe), True)
        limits = self.limits.within(seconds).named(f"radius-{float(radius):.9g}")
        answer = possible(self.ball.network, region, self.goal, limits)
        if answer.point is not None:
            self.high, self.nearest = probe, answer
            self._offer(region, answer, self.limits)
        elif answer.refuted:
            self.low = probe + 1
            self.proof = answer if self.proven is None else self.proof
        else:
            self.hard.append(probe)
            self.reason = answer.reason
        if answer.decided:
            self.keep(self.smallest())
        done = self.last - (self.high - self.low)
        self.limits.report(Progress(done=done, total=self.last, radius=self.bracket()))

    def _offer(self, region: Region, answer: Answer, limits: Limits) -> bool:
        """Take an answer's point, or in float32 one near it, as the witness. True if every run confirms that."""
        network, point, sure = self.ball.network, answer.point, False
        assert point is not None
        if self.float32:
            point, sure = firm(network, region, self.goal, point, limits)
            if point is None:
                return False
        point = _shrink(self.ball, self.goal, point, sure, limits)
        number = self._number(self.ball.size_at(point))
        self.high = min(self.high, number)
        if number < self.upper or (sure and not self.sure):
            self.upper, self.witness, self.sure = number, answer._replace(point=point), sure
            self.last_sure = (number, self.witness) if sure else self.last_sure
        return sure


def _shrink(ball: Ball, goal: ClassGoal, point: Rationals, sure: bool, limits: Limits) -> Rationals:
    """A witness with as many of its pixels put back as it can spare, one at a time, where that brings it nearer.

    One that is `sure` stays outside the bands.
    """
    if ball.norm == "linf":
        return point
    pixel_of = ball.network.pixel_of
    values, image, denominator = point.align(ball.image)
    untried = np.unique(pixel_of[values != image])
    while len(untried) and not limits.expired():
        trials = np.where(pixel_of == untried[:_BATCH, None], image, values)
        outcomes = evaluate_batch(ball.network, Rationals(trials, denominator))
        runs = Runs(outcomes[0].evaluation) if sure else None
        meeting = (outcome.point for outcome in outcomes if meets(goal, outcome))
        spare = next((at for at in meeting if not runs or runs.confirm(at, goal)), None)
        if spare is not None:
            values = trials[spare]
        untried = untried[_BATCH if spare is None else spare + 1 :]
    return Rationals(values, denominator)
