"""All float32 runs on one input at once: does each of them meet a goal?

Mostly no value lies within its band, so that every run takes the exact levels. Otherwise the levels in question are
tried in turn, and once that makes too many cases, each value becomes an interval.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from bnnverify.model.bands import Bands, Sizes, power_above
from bnnverify.model.evaluate import Evaluation, Outcome, ramp_floats
from bnnverify.model.goals import Atom, ClassGoal, Formula, Goal, meets
from bnnverify.model.linear import per_neuron
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Extreme, Ramp, Steps, Sum
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rounding import OVERFLOW, rows

_MOST_CASES, _LEAST_CASES = 256, 4
_CASE_VALUES = 1 << 18  # In all the cases of the widest node.

Range = tuple[Array, Array]  # The middles and the radii of intervals, with a row for each case.


@per_network
def _widest(network: Network, size: float) -> Bands:
    """Bands for all inputs up to a power of two. Most points clear these, and then need none of their own."""
    return Bands(network, Sizes(np.full(1, size)))


@per_network
def _carried(network: Network) -> list[int]:
    """The real nodes that a sum or a ramp reads. A normaliser is left out, as a run may fold it into its reader."""
    read = {source for node in network.nodes if isinstance(node, Sum | Ramp) for source in node.sources}
    first = 2 if network.front else 1
    return [place for place in sorted(read) if place >= first and isinstance(network.nodes[place], Sum | Ramp)]


class Runs:
    """The runs on each point of a batch."""

    def __init__(self, evaluation: Evaluation, room: float = 1 / 16) -> None:
        self.evaluation, self.network, self._room = evaluation, evaluation.network, room

    @cached_property
    def bands(self) -> Bands:
        return Bands(self.network, Sizes.of_points(self.evaluation.points), self._assumed)

    @cached_property
    def _assumed(self) -> dict[int, Array]:
        """Bounds on the real values that sums and ramps read, with room for some levels to change."""
        sizes = ((place, np.abs(self.evaluation.values[place].floats)) for place in _carried(self.network))
        return {place: size + self._room * size.max(axis=1, keepdims=True) for place, size in sizes if self._room <= 1}

    def _first_doubts(self, bands: Bands) -> list[int]:
        """For each point, the first staircase on which runs may differ, or 0."""
        first = np.zeros(len(self.evaluation.points), dtype=np.int64)
        for place, band in reversed(bands.stairs.items()):
            values = self.evaluation.values[place]
            if values.clearance is None:
                first[(self._of_rounded(place, slice(None)) != values.floats).any(axis=1)] = place
            elif np.count_nonzero(clear := values.clearance > band) < clear.size:
                first[~(clear | (band == 0)).all(axis=1)] = place
        return first.tolist()

    @cached_property
    def _doubts(self) -> list[int]:
        return self._first_doubts(self.bands)

    def _of_rounded(self, place: int, points: slice) -> Array:
        """A staircase on the input as float32, which may lie across a threshold from the exact one."""
        node = self.network.nodes[place]
        assert isinstance(node, Steps)
        floats = self.evaluation.points.floats[points].astype(np.float32).astype(np.float64)
        return node.values[node.table, node.count(node.table, floats)]

    @cached_property
    def _steady(self) -> list[bool]:
        """For each point, whether it is evident that every run gives the exact class, and with no tie."""
        size = self.evaluation.values[0].size
        if len(self.evaluation.points) == 1 and size < OVERFLOW:
            widest = _widest(self.network, power_above(size))
            if self._leading(widest)[0] and not self._first_doubts(widest)[0]:
                return [True]
        if not self._finite:
            return [False] * len(self.evaluation.points)
        return [lead and not doubt for lead, doubt in zip(self._leading(self.bands), self._doubts, strict=True)]

    def _leading(self, bands: Bands) -> list[bool]:
        """For each point, whether its class is clear of the scores' bands."""
        if not bands.finite or bands.saturation < math.inf:
            return [False] * len(self.evaluation.points)
        gap = bands.ends.gap
        if self.network.scores == 1:
            return [abs(score) > gap for (score,) in self.evaluation.scores]
        return [lead > gap for _, lead in self.evaluation.leads]

    @cached_property
    def _finite(self) -> bool:
        return self.bands.finite and self.evaluation.values[0].size < OVERFLOW

    def agree(self, point: int) -> bool:
        """True only if every run on a point gives its exact class."""
        return self._steady[point] or self.confirm(point, ClassGoal(Outcome(self.evaluation, point).label, True))

    def confirm(self, point: int, goal: Goal) -> bool:
        """True only if every run on a point meets the goal."""
        if isinstance(goal, ClassGoal) and self._steady[point]:
            return meets(goal, Outcome(self.evaluation, point))
        if not self._finite:
            return len(self.evaluation.points) > 1 and self._alone(point, self._room).confirm(0, goal)
        scores = self.evaluation.values[-1].floats[point : point + 1]
        ranges = self._scores(point) if self._doubts[point] else (scores, np.zeros_like(scores))
        if ranges is None:
            return self._alone(point, 16 * self._room).confirm(0, goal)
        failure = replace(goal, wanted=not goal.wanted) if isinstance(goal, ClassGoal) else goal.negated()
        return not _may_hold(self.bands.possible(failure), *ranges).any()

    def _alone(self, point: int, room: float) -> "Runs":
        return Runs(Evaluation(self.network, self.evaluation.points[point : point + 1]), room)

    def _scores(self, point: int) -> Range | None:
        """Cases of the exact scores that cover all the levels that runs may take. None if one leaves its room."""
        nodes, first = self.network.nodes, self._doubts[point]
        most = min(max(_CASE_VALUES // max(node.size for node in nodes), _LEAST_CASES), _MOST_CASES)
        last_use = {source: place for place, node in enumerate(nodes) for source in node.sources}
        known = (values.floats[point : point + 1] for values in self.evaluation.values[:first])
        ranges = {place: (floats, np.zeros_like(floats)) for place, floats in enumerate(known)}
        for place, node in enumerate(nodes[first:], first):
            given = [ranges[source] for source in node.sources]
            ranges = {at: found for at, found in ranges.items() if last_use.get(at, 0) > place}
            if isinstance(node, Sum):
                ranges[place] = self._sum(place, node, given)
            elif isinstance(node, Ramp):
                ranges[place] = (
                    ramp_floats(node, given[0][0]),
                    given[0][1] * np.abs(node.slopes).max(axis=1)[node.table],
                )
            elif isinstance(node, Extreme):
                middles, radii = given[0]
                ranges[place] = _between(node.pool.apply(middles - radii), node.pool.apply(middles + radii))
            elif isinstance(node, Steps) and node.source == 0:
                rounded = self._of_rounded(place, slice(point, point + 1))
                floats = np.repeat(rounded, len(given[0][0]), axis=0)
                ranges[place] = floats, np.zeros_like(floats)
            elif isinstance(node, Steps):
                band = self.bands.stairs[place]
                middles, radii = given[0][0], given[0][1] + (band if band.ndim == 1 else band[point % len(band)])
                low, high = (node.count(node.table, end) for end in (middles - radii, middles + radii))
                low, high, cases = _split(low, high, most)
                ranges = {at: (found[0][cases], found[1][cases]) for at, found in ranges.items()}
                ranges[place] = _between(*_value_range(node, low, high))
            limit = self._assumed.get(place)
            if limit is not None and (np.abs(ranges[place][0]) + ranges[place][1] > limit[point]).any():
                return None
        return ranges[len(nodes) - 1]

    def _sum(self, place: int, node: Sum, given: list[Range]) -> Range:
        middles = per_neuron(node.terms[0].linear, node.shift)
        radii = np.zeros((len(given[0][0]), node.size))
        for term, absolute, (middle, radius) in zip(node.terms, rows(self.network)[place].terms, given, strict=True):
            middles = middles + term.linear.apply(middle) * per_neuron(term.linear, term.scale)
            if radius.any():
                radii += absolute.apply(radius)
        return middles, radii


def _between(low: Array, high: Array) -> Range:
    return (low + high) / 2, (high - low) / 2


def _split(low: Array, high: Array, most: int) -> tuple[Array, Array, Array]:
    """Ranges of levels, cut into at most `most` cases, and the row that each case comes from."""
    cases = np.arange(len(low))
    while len(cut := np.flatnonzero((low < high).any(axis=1))[: most - len(low)]):
        at = (low[cut] < high[cut]).argmax(axis=1)
        rest_low, rest_high = low[cut], high[cut]
        rest_low[np.arange(len(cut)), at] += 1
        high[cut, at] = low[cut, at]
        low, high, cases = np.vstack([low, rest_low]), np.vstack([high, rest_high]), np.append(cases, cases[cut])
    return low, high, cases


def _value_range(node: Steps, low: Array, high: Array) -> tuple[Array, Array]:
    least = most = node.values[node.table, low]
    for step in range(1, int((high - low).max()) + 1):
        values = node.values[node.table, np.minimum(low + step, high)]
        least, most = np.minimum(least, values), np.maximum(most, values)
    return least, most


def _may_hold(formula: Formula, middles: Array, radii: Array) -> Array:
    """Per case, whether some scores within the intervals may meet a formula."""
    if not isinstance(formula, Atom):
        found = np.full(len(middles), formula.every)
        for part in formula.parts:
            found = (np.logical_and if formula.every else np.logical_or)(found, _may_hold(part, middles, radii))
        return found
    numbers = Rationals.from_fractions([formula.constant, *(factor for _, factor in formula.terms)])
    scores = [score for score, _ in formula.terms]
    constant, factors = numbers.floats[0], numbers.floats[1:]
    best = middles[:, scores] + radii[:, scores] * np.sign(factors)
    values, size = best @ factors + constant, np.abs(best) @ np.abs(factors) + abs(constant)
    found = values > 0
    for case in np.flatnonzero(~(np.abs(values) > size * 2.0**-30 + 2.0**-900)).tolist():
        terms = zip(formula.terms, best[case].tolist(), strict=True)
        value = sum((factor * Fraction(score) for (_, factor), score in terms), formula.constant)
        found[case] = value > 0 if formula.strict else value >= 0
    return found


def confirmed(outcomes: Sequence[Outcome], goals: Sequence[Goal]) -> list[bool]:
    """For points of one batch: true only where every float32 run meets that point's goal."""
    runs = Runs(outcomes[0].evaluation) if outcomes else None
    return [runs.confirm(outcome.point, goal) for outcome, goal in zip(outcomes, goals, strict=True) if runs]
