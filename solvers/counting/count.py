"""The choice between a walk, a proof that one class has all points, plain evaluation and sampling."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Event
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.comparisons import graph_of
from bnnverify.encoders.graph import Graph
from bnnverify.encoders.grid import Grid
from bnnverify.encoders.lowering import lower
from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.goals import ClassGoal, Goal
from bnnverify.model.network import Network
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.runs import confirmed
from bnnverify.solvers.counting.points import Sampler, batch_of, every_point
from bnnverify.solvers.counting.walking import Walk, planned
from bnnverify.solvers.counting.ways import MAX_LIMIT, ways
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import in_order
from bnnverify.solvers.searches.rounding import possible

_MOST_CLASSES = 48  # The walk compares every two.
_MOST_SUMS = 1 << 13
_FOR_EXACT = 0.85  # Of the time. The rest is for sampling, should a count not end.
_FOR_PROOF = 0.25
_FEW_POINTS = 64  # So few are evaluated in less time than a walk takes to set up.


class Division(NamedTuple):
    """Points by class, in the order of `Network.labels`, and those that meet the goal: of all, or of samples.

    At most `rounding` of all points may be judged otherwise by a float32 run. A real region counts as one point.
    """

    engine: str
    by_class: list[int]
    meeting: int
    sampled: bool = False
    rounding: int = 0


def count_points(
    network: Network,
    region: Region,
    goal: ClassGoal,
    samples: int | None,
    limits: Limits,
    keep: Callable[[Division], None],
) -> Division:
    """Sampling goes on to the limits, or to so many `samples`. `keep` hears of those so far."""
    counter = _Counter(network, region, goal, limits)
    return counter.exactly() or counter.sampled(samples, limits, keep)


@dataclass(eq=False)
class _Outputs(Problem):
    """A problem with an output for each of `goals`."""

    goals: tuple[Goal, ...] = ()

    @cached_property
    def graph(self) -> Graph:
        return self.banded(graph_of(self.network, *self.goals))


def _never_close(network: Network, bands: Bands) -> bool:
    """Whether no two scores, at any whole sums, are so close that rounding could change their order."""
    body = lower(network)
    head, margin = body.head, 2 * float(bands.margins.max())
    reach = head.weights.size * body.codings[head.source].top if head.reads == "levels" else _MOST_SUMS
    if reach >= _MOST_SUMS or bands.saturation < math.inf:
        return False
    values = head.factor.floats[head.which, None] * np.arange(-reach, reach + 1) + head.shift.floats[head.which, None]
    values = np.vstack([values, 0 * values]) if network.scores == 1 else values
    order = np.argsort(values, axis=None)
    gaps = np.diff(values.ravel()[order])[np.diff(order // values.shape[1]) != 0]
    size = np.abs(values).max() + np.abs(head.shift.floats).max()
    return not margin or bool((gaps > margin + size * 2.0**-48).all())


@dataclass(eq=False)
class _Counter:
    network: Network
    region: Region
    goal: ClassGoal
    limits: Limits

    def __post_init__(self) -> None:
        self.grid, self.float32 = Grid(self.network, self.region), self.limits.options.arithmetic == "float32"
        self.real, self.sampler = self.grid.variables.real, Sampler(self.grid)

    @cached_property
    def total(self) -> int | None:
        budget = self.grid.variables.budget
        return 1 if self.real else None if budget and budget.limit > MAX_LIMIT else ways(self.grid.variables)[-1]

    def exactly(self) -> Division | None:
        if self.total is None:
            return None
        limits = self.limits.within(_FOR_EXACT * self.limits.remaining())
        if not self.real and self.total <= _FEW_POINTS:
            return self._evaluated(limits)
        if not self.real and self.network.scores <= _MOST_CLASSES and (found := self._walked(limits)):
            return found
        start = clock.now()
        trial = self.sampled(batch_of(self.network), limits, lambda _: None)
        each = (clock.now() - start) / max(sum(trial.by_class), 1)
        if found := self._proved(trial, limits.within(_FOR_PROOF * limits.remaining())):
            return found
        quick = not self.real and self.total < limits.remaining() * limits.threads / max(each, 1e-6)
        return self._evaluated(limits) if quick else None

    def _walked(self, limits: Limits) -> Division | None:
        """With bands each class is counted wherever it may win. If that comes to no more than all, none is in doubt."""
        assert self.total is not None
        classes = [ClassGoal(label, True) for label in self.network.labels]
        sides = [self.goal, replace(self.goal, wanted=True)] if self.goal.alone else []
        exact = _Outputs(self.network, self.region, self.goal, goals=(*classes, *sides[:1]))
        counts, rounding = None, 0
        if self.float32 and not (bands := Bands(self.network, Sizes.of_region(self.region))).finite:
            rounding = self.total
        elif self.float32:
            goals: tuple[Goal, ...] = (*classes, *sides)
            goals = goals if _never_close(self.network, bands) else tuple(map(bands.possible, goals))
            banded = _Outputs(self.network, self.region, self.goal, bands.stairs, goals=goals)
            if (counts := self._counts(banded, limits)) is None:
                return None
            excess = sum(counts) - self.total * (2 if sides else 1)
            rounding, counts = min(excess, self.total), None if excess else counts
        if (counts := counts or self._counts(exact, limits)) is None:
            return None
        by_class = counts[: len(classes)]
        return Division(
            "enumeration", by_class, counts[len(classes)] if sides else self._meeting(by_class), False, rounding
        )

    def _meeting(self, by_class: list[int]) -> int:
        """Where ties do not count."""
        pairs = zip(self.network.labels, by_class, strict=True)
        return sum(count for label, count in pairs if self.goal.rival([label]) is not None)

    def _counts(self, problem: Problem, limits: Limits) -> list[int] | None:
        assert self.total is not None
        low, high = problem.bounds[problem.graph.output]
        counts = np.array([self.total * int(level) for level in low], dtype=object)
        if (low == high).all():
            return list(counts)
        walk: Walk | None = planned(problem, self.grid, limits)
        if walk is None or walk.seconds > 2 * limits.remaining() * limits.threads:
            return None
        if (found := walk.counts(limits)) is None:
            return None
        counts[low != high] = found
        return list(counts)

    def _proved(self, trial: Division, limits: Limits) -> Division | None:
        """If all samples are of one class, that may be so for every point."""
        assert self.total is not None
        if np.count_nonzero(trial.by_class) != 1:
            return None
        label = self.network.labels[int(np.argmax(trial.by_class))]
        answer = possible(self.network, self.region, ClassGoal(label, False, self.goal.alone), limits)
        by_class = [self.total * (other == label) for other in self.network.labels]
        return Division(answer.engine, by_class, self._meeting(by_class)) if answer.refuted else None

    def _judge(self, points: Rationals, float32: bool = False) -> Counter[tuple[int, bool, bool]]:
        """How many points have each class, meet the goal, and are sure of both."""
        outcomes = evaluate_batch(self.network, points) if len(points) else []
        judged = [(leaders[0], self.goal.rival(leaders) is not None) for leaders in (one.leaders() for one in outcomes)]
        sure = [True] * len(judged)
        if float32:
            sure = confirmed(outcomes, [ClassGoal(label, True) for label, _ in judged])
        if float32 and self.goal.alone:
            sides = confirmed(outcomes, [replace(self.goal, wanted=not meets) for _, meets in judged])
            sure = list(map(min, sure, sides))
        return Counter((*pair, is_sure) for pair, is_sure in zip(judged, sure, strict=True))

    def _summed(self, engine: str, kinds: Counter[tuple[int, bool, bool]]) -> Division:
        def count(test: Callable[[int, bool, bool], bool]) -> int:
            return sum(number for kind, number in kinds.items() if test(*kind))

        classes = Counter[int]()
        for (label, _, _), number in kinds.items():
            classes[label] += number
        by_class = [classes[label] for label in self.network.labels]
        meeting, doubtful = count(lambda _, meets, __: meets), count(lambda _, __, sure: not sure)
        return Division(engine, by_class, meeting, engine == "sampling", doubtful)

    def _evaluated(self, limits: Limits) -> Division | None:
        batches = itertools.takewhile(lambda _: not limits.expired(), every_point(self.grid, batch_of(self.network)))
        judged = in_order(partial(self._judge, float32=self.float32), batches, limits.threads, Event())
        kinds = sum(judged, Counter[tuple[int, bool, bool]]())
        return self._summed("evaluation", kinds) if kinds.total() == self.total else None

    def sampled(self, most: int | None, limits: Limits, keep: Callable[[Division], None]) -> Division:
        """Each batch has a seed of its own, so that the number of threads does not bear on the samples."""
        kinds, size, kept = Counter[tuple[int, bool, bool]](), batch_of(self.network), clock.now()
        size = min(size, most or size)
        limits, left = limits.until(stop := Event()), most or math.inf

        def draw(number: int) -> Rationals:
            return self.sampler.draw(np.random.default_rng([limits.options.seed, number]), size)

        def judge(number: int) -> Counter[tuple[int, bool, bool]]:
            return Counter() if limits.expired() else self._judge(draw(number))

        numbers: Iterable[int] = itertools.takewhile(lambda _: not limits.expired(), itertools.count())
        with closing(in_order(judge, numbers, limits.threads, stop)) as results:
            for number, found in enumerate(results):
                kinds += found if found.total() <= left else self._judge(draw(number)[: int(left)])
                if (left := left - found.total()) <= 0:
                    break
                if clock.now() - kept > 1:
                    keep(self._summed("sampling", kinds))
                    kept = clock.now()
        return self._summed("sampling", kinds)
