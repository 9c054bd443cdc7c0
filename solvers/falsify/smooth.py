"""The lowered graph in float32, with `tanh` in place of each staircase. It only suggests points, so need not be exact.

Each node becomes a function of the values so far. It returns its own value, and the function that hands a gradient by
that value on to its sources.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bnnverify.encoders.bounds import Bounds
from bnnverify.encoders.graph import Connective, Reader, RealSum, Step
from bnnverify.encoders.problem import Problem
from bnnverify.model.linear import filter_count
from bnnverify.model.nodes import Extreme, Ramp, at_most
from bnnverify.model.rationals import Array, Rationals, compact
from bnnverify.solvers.falsify.adjoint import through_pool, transposed

_LARGE = 1 << 30  # Weights that add up to more are scaled down, so that their squares fit float32.

Values = dict[int, Array]
Result = tuple[Array, Callable[[Array], list[tuple[int, Array]]]]
Part = Callable[[Values, float], Result]  # At temperature 0 the staircases are true ones.


def _single(values: Array | float) -> Array:
    return np.asarray(values, dtype=np.float32)


class Smooth:
    """Takes `Space.shifts` to the margins of the goal's comparisons. `products` and `neurons` count one pass's work."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.graph = problem, problem.graph
        self.products = self.neurons = 0
        nodes = {place: node for place, node in self.graph.nodes.items() if not isinstance(node, Connective)}
        self.steps = {
            p: _Staircase(self, node, problem.bounds[p]) for p, node in nodes.items() if isinstance(node, Step)
        }
        self.last = self.steps.pop(next(reversed(nodes)))
        self.parts = {place: self.steps.get(place) or self._part(place) for place in list(nodes)[:-1]}
        self._tape: dict[int, Callable[[Array], list[tuple[int, Array]]]] = {}

    def hard(self, shifts: Array) -> Array:
        """The margins with true staircases."""
        return self.last.margins(self._run(shifts, 0))[0]

    def calibrate(self, shifts: Array) -> None:
        """Measure each neuron's margin in units of its spread, were its inputs independent and as in these samples."""
        values = self._run(shifts, 0)
        for step in (*self.steps.values(), self.last):
            step.calibrate(values)

    def forward(self, shifts: Array, temperature: float) -> Array:
        """The margins with each staircase softened. Remembers what `backward` needs."""
        margins, self._back = self.last.margins(self._run(shifts, temperature))
        return margins * self.last.gain

    def backward(self, by_margin: Array) -> Array:
        """A gradient by the margins of the last `forward`, as one by the features."""
        gradients = dict(self._back(by_margin * self.last.gain))
        for place, back in reversed(self._tape.items()):
            for source, gradient in back(gradients.pop(place)):
                gradients[source] = gradients[source] + gradient if source in gradients else gradient
        return gradients[self.graph.features]

    def _run(self, shifts: Array, temperature: float) -> Values:
        values = {self.graph.features: shifts}
        for place, part in self.parts.items():
            values[place], self._tape[place] = part(values, temperature)
        return values

    def real(self, place: int) -> Callable[[Values], tuple[Array, Array | float]]:
        """The function that gives a node's real values, and their slope by what is kept of it."""
        node, variables = self.graph.nodes.get(place), self.problem.variables
        if node is None:
            origin = _single(Rationals(variables.origin, variables.denominator).floats)
            return lambda values: (values[place] + origin, 1.0)
        if coding := self.graph.codings.get(place):
            return lambda values: (values[place] * float(coding.gain) + float(coding.base), float(coding.gain))
        if not isinstance(node, Step):
            return lambda values: (values[place], 1.0)
        assert node.steps
        table, rows = _single(np.pad(node.steps.values, ((0, 0), (0, 1)), "edge")), node.steps.table

        def interpolated(values: Values) -> tuple[Array, Array]:
            below = np.clip(np.nan_to_num(values[place]), 0, max(table.shape[1] - 3, 0)).astype(np.int64)
            slope = table[rows, below + 1] - table[rows, below]
            return table[rows, below] + slope * (values[place] - _single(below)), slope

        return interpolated

    def _part(self, place: int) -> Part:
        node = self.graph.nodes[place]
        if isinstance(node, RealSum):
            return self._sum(node)
        assert isinstance(node, Ramp | Extreme)
        source = node.source
        given = (lambda values: (values[source], 1.0)) if place in self.graph.codings else self.real(source)
        function = _ramp(node) if isinstance(node, Ramp) else _extreme(node)

        def part(values: Values, _: float) -> Result:
            inputs, slope = given(values)
            result, back = function(inputs)
            return result, lambda gradient: [(source, back(gradient) * slope)]

        return part

    def _sum(self, node: RealSum) -> Part:
        terms = [_Sums(self, term) for term in node.terms]
        factors = [
            Rationals(term.factor.numerators.astype(object) * sums.unit, term.factor.denominator).floats[term.which]
            for term, sums in zip(node.terms, terms, strict=True)
        ]
        shift = _single(
            sum(t.shift.floats[t.which] + f * s.origin for t, f, s in zip(node.terms, factors, terms, strict=True))
        )
        factors = list(map(_single, factors))

        def part(values: Values, _: float) -> Result:
            results = [(factor, *sums(values)) for factor, sums in zip(factors, terms, strict=True)]
            total = sum((factor * value for factor, value, _ in results), shift)
            return total, lambda gradient: [pair for factor, _, back in results for pair in back(gradient * factor)]

        return part


class _Sums:
    """A reader's sums over `unit`. Those of the features lack their value at position 0, which is `origin`."""

    def __init__(self, smooth: Smooth, reader: Reader) -> None:
        weights, variables = reader.weights, smooth.problem.variables
        self.source, self.unit = reader.source, 1 if weights.size < _LARGE else weights.size
        if weights.largest == 1:  # The bounds have made these two already.
            self.linear, self.squared = weights.float32, weights.absolute.float32
        else:
            floats = Rationals(weights.linear.filters.weights, self.unit).floats.astype(np.float32)
            self.linear, self.squared = (
                weights.linear.with_filters(floats),
                weights.linear.with_filters(floats * floats),
            )
        self.back = transposed(self.linear)
        self.given = smooth.real(reader.source) if reader.reads == "values" else None
        self.denominator, self.whole_origin = 1, np.zeros(reader.size, dtype=np.int64)
        if reader.reads == "features":
            self.denominator, self.whole_origin = variables.denominator, weights.apply(variables.origin[None])[0]
        smooth.products += self.linear.weights.size * reader.size // filter_count(self.linear)
        smooth.neurons += reader.size

    @cached_property
    def origin(self) -> Array:
        return Rationals(self.whole_origin, self.denominator * self.unit).floats

    def inputs(self, values: Values) -> tuple[Array, Array | float | None]:
        return self.given(values) if self.given else (values[self.source], None)

    def __call__(self, values: Values) -> Result:
        inputs, slope = self.inputs(values)
        return self.linear.apply(inputs), lambda gradient: [
            (self.source, self.back(gradient) if slope is None else self.back(gradient) * slope)
        ]


class _Staircase:
    """A neuron's margin is its sum less the middle of its open thresholds, which lie within `width` of that.

    Over whole sums, a threshold is put halfway between two of them.
    """

    def __init__(self, smooth: Smooth, step: Step, bounds: Bounds) -> None:
        self.step, self.sums = step, _Sums(smooth, step)
        self.whole = step.reads == "levels" or (step.reads == "features" and not smooth.problem.variables.real)
        low, high = bounds
        self.low, self.half = _single(low), _single(high - low) / 2
        first = last = self._distances(np.minimum(low, step.top - 1))
        if step.top > 1:
            last = self._distances(np.maximum(high - 1, np.minimum(low, step.top - 1)))
        self.bias = _single(-first if step.top == 1 else -first / 2 - last / 2)
        self.width = _single(last - first) * 0.6 if (last > first).any() else None
        self.gain = np.ones(step.size, dtype=np.float32)

    def _distances(self, levels: Array) -> Array:
        """From the origin's sums to the thresholds above these levels."""
        step, sums = self.step, self.sums
        if not self.whole:
            return step.floats[step.which, levels] * (1 / sums.unit) - sums.origin
        twice = 2 * (step.cuts(sums.denominator, slice(None), levels) - sums.whole_origin) - 1
        return Rationals(compact(twice), 2 * sums.denominator * sums.unit).floats

    def calibrate(self, values: Values) -> None:
        variance = self.sums.squared.apply(self.sums.inputs(values)[0].var(axis=0)[None])[0]
        floor = 0.25 if self.step.reads == "levels" else 1e-30
        self.gain = 1 / np.sqrt(variance + variance.mean() / 16 + floor)

    def margins(self, values: Values) -> Result:
        sums, back = self.sums(values)
        sums += self.bias
        return sums, back

    def __call__(self, values: Values, temperature: float) -> Result:
        margins, back = self.margins(values)
        if not temperature:
            return self._levels(margins), back
        gain = self.gain / _single(temperature)
        if self.width is not None:
            gain = 1 / np.hypot(1 / gain, self.width)
        margins *= gain
        soft = np.tanh(margins, out=margins)
        return soft * self.half + (self.low + self.half), lambda by: back(by * (1 - soft * soft) * (gain * self.half))

    def _levels(self, margins: Array) -> Array:
        if self.width is None:
            return (margins >= 0) * (2 * self.half) + self.low
        totals = margins - self.bias + self.sums.origin
        return _single(at_most(self._thresholds, np.broadcast_to(self.step.which, totals.shape), totals))

    @cached_property
    def _thresholds(self) -> Array:
        step, sums = self.step, self.sums
        if not self.whole:
            return step.floats * (1 / sums.unit)
        return Rationals(2 * step.kind_cuts(sums.denominator) - 1, 2 * sums.denominator * sums.unit).floats


def _ramp(ramp: Ramp) -> Callable[[Array], tuple[Array, Callable[[Array], Array]]]:
    kinks, slopes, start = (_single(part[ramp.table].T) for part in (ramp.kinks, ramp.slopes, ramp.start))

    def function(inputs: Array) -> tuple[Array, Callable[[Array], Array]]:
        result, slope = start + slopes[0] * (inputs - kinks[0]), slopes[0]
        for kink, bend in zip(kinks, np.diff(slopes, axis=0), strict=True):
            result, slope = result + bend * np.maximum(inputs - kink, 0), slope + bend * (inputs > kink)
        return result, lambda gradient: gradient * slope

    return function


def _extreme(node: Extreme) -> Callable[[Array], tuple[Array, Callable[[Array], Array]]]:
    def function(inputs: Array) -> tuple[Array, Callable[[Array], Array]]:
        pooled = node.pool.apply(inputs)
        return pooled, lambda gradient: through_pool(node.pool, inputs, pooled, gradient)

    return function
