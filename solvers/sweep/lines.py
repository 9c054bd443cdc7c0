"""Every node as an exact linear function of the window's colour, which it is from one event to the next."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.binary_chain import first_step
from bnnverify.encoders.graph import Affine, Reader, RealSum, Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.lowering import lower
from bnnverify.model.evaluate import exact_ramp
from bnnverify.model.nodes import Extreme, Ramp, Steps, at_most
from bnnverify.model.patch import Position
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals, quotients
from bnnverify.solvers.sweep.cells import Cut
from bnnverify.solvers.sweep.problem import SweepProblem


class _Line(NamedTuple):
    """Values at one colour, and their slopes by the colour."""

    values: Rationals
    slopes: Rationals

    @classmethod
    def flat(cls, values: Rationals) -> "_Line":
        return cls(values, Rationals(np.zeros(len(values), dtype=np.int64)))

    def mapped(self, weights: IntegerMap) -> "_Line":
        values = _mapped(weights, self.values)
        return _Line(values, _mapped(weights, self.slopes)) if self.slopes.numerators.any() else _Line.flat(values)

    def take(self, which: Array) -> "_Line":
        return _Line(self.values[which], self.slopes[which])

    def less(self, other: "_Line") -> "_Line":
        return _Line(self.values - other.values, self.slopes - other.slopes)

    def times(self, factors: Rationals) -> "_Line":
        return _Line(self.values * factors, self.slopes * factors)


def _mapped(weights: IntegerMap, values: Rationals) -> Rationals:
    return Rationals(weights.apply(values.numerators[None])[0], values.denominator)


@dataclass(eq=False)
class Lines:
    """The window at one position."""

    problem: SweepProblem
    position: Position
    _first_sums: dict[IntegerMap, _Line] = field(default_factory=dict)

    def painted(self, color: Fraction) -> Rationals:
        network, image, patch, *_ = self.problem
        return patch.painted(network, image, self.position, self.problem.color(color))

    @cached_property
    def features(self) -> _Line:
        """At colour 0, in a network without a quantiser."""
        at_zero, at_one = (self.problem.network.features(self.painted(Fraction(color))) for color in (0, 1))
        return _Line(at_zero, at_one - at_zero)

    def first_sums(self, weights: IntegerMap) -> _Line:
        if weights not in self._first_sums:
            self._first_sums[weights] = self.features.mapped(weights)
        return self._first_sums[weights]

    def breakpoints(self, neurons: Array) -> list[Cut]:
        """Where these neurons of a binary chain's first step flip, each of which must have a slope."""
        step = first_step(self.problem.network)
        offsets, slopes = (part.fractions() for part in self.first_sums(step.weights).take(neurons))
        kinds = step.which[neurons].tolist()
        return [Cut((step.thresholds[k] - a) / b, after=b < 0) for k, a, b in zip(kinds, offsets, slopes, strict=True)]

    def cell_at(self, color: Fraction) -> tuple[Cut | None, Cut | None, list[int]]:
        """Cuts on both sides of a colour between which nothing changes, and the classes that share the lead there."""
        walk = _Pass(self, color)
        leaders = walk.leaders()
        return max(walk.openings, default=None), min(walk.closings, default=None), leaders


class _Pass:
    """One pass over the lowered graph. Each comparison that it makes narrows the cell."""

    def __init__(self, lines: Lines, color: Fraction) -> None:
        self.lines, self.color, self.body = lines, color, lower(lines.problem.network)
        self.openings: list[Cut] = []
        self.closings: list[Cut] = []
        self.levels: dict[int, Array] = {}
        self.real: dict[int, _Line] = {}
        network, patch = lines.problem.network, lines.problem.patch
        self.quantized = isinstance(front := network.front, Steps)
        if isinstance(front, Steps):
            self.real[self.body.features] = _Line.flat(network.features(lines.painted(color)))
            edges = np.unique(front.thresholds[np.unique(front.table[patch.inputs(network, lines.position)])])
            for cut in (Cut(Fraction(edge)) for edge in edges[np.isfinite(edges)].tolist()):
                (self.openings if cut.color <= color else self.closings).append(cut)

    def leaders(self) -> list[int]:
        for place, node in self.body.nodes.items():
            if isinstance(node, Step):
                self.levels[place] = self._step(node)
            elif isinstance(node, RealSum):
                values, slopes = zip(*map(self._affine, node.terms), strict=True)
                self.real[place] = _Line(sum(values[1:], values[0]), sum(slopes[1:], slopes[0]))
            elif isinstance(node, Extreme) and place in self.body.codings:
                self.levels[place] = node.pool.apply(self.levels[node.source][None])[0]
            else:
                given = self._values(node.source)
                self.real[place] = self._ramp(node, given) if isinstance(node, Ramp) else self._pool(node.pool, given)
        scores = self._affine(self.body.head)
        lone = len(scores.values) == 1
        if lone:  # Its classes are ordered as the score and its opposite.
            scores = scores.take(np.zeros(2, dtype=np.int64)).times(Rationals(np.array([1, -1])))
        leads = scores.take(np.full(len(scores.values), scores.values.numerators.argmax())).less(scores)
        tied = leads.values.numerators == 0
        self._keep(leads, ~tied)
        self._keep(leads.take(tied).times(Rationals(np.array([-1]))), False)
        return [1 - 2 * index if lone else index for index in np.flatnonzero(tied).tolist()]

    def _keep(self, line: _Line, strict: Array | bool, divisors: Array | int = 1) -> None:
        """Narrow the cell to where all `values / divisors` stay at least 0, or above it."""
        values, slopes = line
        for side, cuts in ((1, self.openings), (-1, self.closings)):
            if len(moving := np.flatnonzero(slopes.numerators * side > 0)):
                tops = values.numerators[moving].astype(object) * slopes.denominator
                bottoms = (slopes.numerators.astype(object) * divisors)[moving] * (side * values.denominator)
                distances = quotients(tops, bottoms)  # Rounding keeps their order.
                after = np.broadcast_to(strict, len(values))[moving] ^ (side < 0)
                for index in np.flatnonzero(distances == distances.min()).tolist():
                    cuts.append(Cut(self.color - side * Fraction(tops[index], bottoms[index]), bool(after[index])))

    def _at_color(self, line: _Line) -> _Line:
        return line._replace(values=line.values + line.slopes * Rationals.from_fractions([self.color]))

    def _values(self, place: int) -> _Line:
        if place in self.real:
            return self.real[place]
        if place == self.body.features:
            return self._at_color(self.lines.features)
        if coding := self.body.codings.get(place):
            gain, base = (Rationals.from_fractions([value]) for value in (coding.gain, coding.base))
            return _Line.flat(Rationals(self.levels[place]) * gain + base)
        step = self.body.nodes[place]
        assert isinstance(step, Step) and step.steps
        return _Line.flat(step.steps.exact_values[step.steps.table, self.levels[place]])

    def _sums(self, reader: Reader) -> _Line:
        if reader.reads == "features" and not self.quantized:
            return self._at_color(self.lines.first_sums(reader.weights))
        whole = reader.reads == "levels"
        given = _Line.flat(Rationals(self.levels[reader.source])) if whole else self._values(reader.source)
        return given.mapped(reader.weights)

    def _affine(self, affine: Affine) -> _Line:
        values, slopes = self._sums(affine).times(affine.factor[affine.which])
        return _Line(values + affine.shift[affine.which], slopes)

    def _step(self, step: Step) -> Array:
        """An infinite threshold is lowered to a very large one, which an unbounded colour must still not reach."""
        assert step.steps
        sums, tops = self._sums(step), np.isfinite(step.steps.thresholds).sum(axis=1)[step.steps.table]
        levels = np.minimum(at_most(step.kind_cuts(sums.values.denominator), step.which, sums.values.numerators), tops)
        for side, crossed in ((1, levels - 1), (-1, levels)):
            at = np.flatnonzero((sums.slopes.numerators != 0) & (crossed >= 0) & (crossed < tops))
            (values, slopes), kinds = sums.take(at), step.which[at]
            divisors = step.denominators[kinds]
            beyond = values.numerators * divisors - step.numerators[kinds, crossed[at]] * values.denominator
            line = _Line(
                Rationals(beyond * side, values.denominator), Rationals(slopes.numerators * side, slopes.denominator)
            )
            self._keep(line, step.strict[kinds, crossed[at]] ^ (side < 0), divisors)
        return levels

    def _ramp(self, ramp: Ramp, given: _Line) -> _Line:
        pieces = np.zeros(ramp.size, dtype=np.int64)
        for kinks in ramp.kinks[ramp.table].T:
            beyond = given._replace(values=given.values - Rationals.from_floats(kinks))
            pieces += (passed := beyond.values.numerators >= 0)
            self._keep(beyond.times(Rationals(np.where(passed, 1, -1))), False)
        slopes = Rationals.from_floats(ramp.slopes[ramp.table, pieces]) * given.slopes
        return _Line(exact_ramp(ramp, np.arange(ramp.size), given.values), slopes)

    def _pool(self, pool: Pool, given: _Line) -> _Line:
        members = pool.rows(np.arange(pool.outputs))
        owners = members.owners
        directions = Rationals(np.where(pool.minimum[owners // pool.sliding.places], -1, 1))
        under = given.take(members.columns).times(directions)
        wins = np.flatnonzero(under.values.numerators == members.fold(np.maximum, under.values.numerators)[owners])
        winners = wins[np.unique(owners[wins], return_index=True)[1]]
        self._keep(under.take(winners[owners]).less(under), False)
        return given.take(members.columns[winners])
