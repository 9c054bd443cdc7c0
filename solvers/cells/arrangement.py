"""A problem's first layer as hyperplanes over any few of its variables: in floats for the walk, and exactly."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.encoders.graph import Step
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array, Rationals, compact, magnitude, multiply
from bnnverify.solvers.cells.inequalities import Inequalities
from bnnverify.solvers.cells.planes import Inputs
from bnnverify.solvers.kernel.bits import WORD, aligned
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.sweep.layout import Layout, later_bands, layout_of, place_of, tail_of
from bnnverify.solvers.sweep.shapes import SignGrid
from bnnverify.solvers.sweep.window import LANES

_EXACT = 1 << 51  # Sums below this are exact as floats, and so are their halves.
_LARGEST = 1 << 1000
_RESOLUTION = 20  # Bits in the span of a real variable, so that rounding a threshold to a whole number costs little.
_FINEST = 1 << 20  # A grid of more steps is walked as if it were real.


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Features are taken times `denominator`. The first layer has the `sums` at the `base`.

    Input i follows the problem's variable `variable_of[i]`, or none if that is -1. From its lowest value to its
    highest, the feature goes from `start[i]` to `start[i] + span[i]`, counted from the base.
    """

    problem: Problem
    base: Rationals
    layout: Layout
    tail: Tail
    step: Step
    denominator: int
    variable_of: Array
    start: Array
    span: Array
    sums: Array

    @classmethod
    def of(cls, problem: Problem, base: Rationals) -> "Arrangement | None":
        """None if the kernels cannot hold the network or its numbers. The variables must have no rungs."""
        variables, terms = problem.variables, problem.variables.terms
        if (tables := _tables(problem, base)) is None:
            return None
        variable_of = np.full(len(variables.origin), -1)
        variable_of[terms.owners] = terms.columns
        moved = multiply(terms.weights, variables.top[terms.columns])
        span = np.zeros(len(variable_of), dtype=moved.dtype)
        span[terms.owners] = moved
        features = problem.network.features(base)
        denominator = math.lcm(variables.denominator, features.denominator)
        if variables.real:
            denominator <<= max(_RESOLUTION - magnitude(span).bit_length(), 0)
        at_base, factor = features.over(denominator), denominator // variables.denominator
        start, span = compact(multiply(variables.origin, factor) - at_base), multiply(span, factor)
        sums = tables[2].weights.apply(at_base[None])[0]
        arrangement = cls(problem, base, *tables, denominator, variable_of, start, span, sums)
        return arrangement if arrangement._reach < _LARGEST else None

    @cached_property
    def _reach(self) -> int:
        """No sum moves this far."""
        return max(self.step.weights.size, 1) * (magnitude(self.start) + magnitude(self.span)) + 1

    @cached_property
    def inputs(self) -> Inputs:
        """What the walk reads."""
        variables, reach, shape = self.problem.variables, self._reach, SignGrid.of(self.step)
        needs = (_floats(cuts - self.sums) for cuts in self.step.band_cuts(self.denominator))
        possible, sure = (aligned(shape.arranged(need, LANES, 1).ravel()) for need in needs)
        top = np.append(variables.top, 1)[self.variable_of].astype(np.float64)
        grid = not variables.real and top.max() <= _FINEST
        # Each term is rounded three times and each partial sum once. Thresholds and the ends take a few more.
        error = 0.0 if reach < _EXACT else (len(top) + 32) * 2.0**-52
        start, span = self.start.astype(np.float64), self.span.astype(np.float64)
        return Inputs(start, span, top, possible, sure, not grid, error)

    def sides(self, support: Array, variable_of: Array, bits: Array, fires: Array) -> Inequalities:
        """The inequalities that give the signs at `bits` these values, over the support's unit cube."""
        step, shape = self.step, SignGrid.of(self.step)
        places, channels = np.divmod(bits, shape.words * WORD)
        neurons, width = channels * shape.places + places, int(variable_of.max()) + 1
        inputs = support[support >= 0]
        moves = np.zeros((len(inputs), width + 1), dtype=np.result_type(self.start, self.span))
        moves[np.arange(len(inputs)), variable_of[support >= 0]] = self.span[inputs]
        moves[:, width] = self.start[inputs]
        column_of = np.full(len(self.start), -1)
        column_of[inputs] = np.arange(len(inputs))
        rows = step.weights.rows(neurons)
        rows = rows._replace(columns=column_of[rows.columns]).keep(column_of[rows.columns] >= 0)
        matrix = rows.to_dense(len(inputs)) @ moves.astype(np.int64 if self._reach < _EXACT else object)
        thresholds = Rationals.from_fractions(step.thresholds[kind] for kind in step.which[neurons].tolist())
        bounds = thresholds * Rationals.from_fractions([self.denominator]) - Rationals(self.sums[neurons])
        signs = np.where(fires, 1, -1)
        bands = np.zeros(len(bits)) if step.band is None else step.band[neurons]
        return Inequalities(
            compact(matrix[:, :width] * signs[:, None]),
            (bounds - Rationals(compact(matrix[:, width]))) * Rationals(signs),
            ~fires,
            Rationals.from_floats(np.minimum(bands, np.finfo(float).max))
            * Rationals.from_fractions([self.denominator]),
            self.top(support, variable_of),
        )

    def top(self, support: Array, variable_of: Array) -> Array | None:
        """The steps of each of a support's variables, unless they are real. One that moves nothing has a single one."""
        variables, (own, owners) = self.problem.variables, self._moving(support, variable_of)
        top = np.ones(variable_of.max() + 1, dtype=np.int64)
        top[own] = variables.top[owners]
        return None if variables.real else top

    def _moving(self, support: Array, variable_of: Array) -> tuple[Array, Array]:
        """For each input that moves, the support's variable and the problem's."""
        moving = (support >= 0) & (self.variable_of[support] >= 0)
        return variable_of[moving], self.variable_of[support[moving]]

    def point(self, support: Array, variable_of: Array, values: Rationals) -> Rationals:
        """The base, with the support's variables at these values."""
        variables, (own, owners) = self.problem.variables, self._moving(support, variable_of)
        lowest = Rationals(np.zeros_like(variables.top))
        whole = variables.point(lowest.replaced(owners, values[own]))
        # An input whose feature never changes is in no support, but may share its variable with one that is.
        moved = np.union1d(support[support >= 0], np.flatnonzero((whole - variables.point(lowest)).numerators))
        return self.base.replaced(moved, whole[moved])


def _tables(problem: Problem, base: Rationals) -> tuple[Layout, Tail, Step] | None:
    """Behind the first layer, the tables have the network's float32 bands, which all problems share."""
    network, region, bands = problem.network, problem.region, None
    if not binary_chain(network):
        return None
    step = first_step(network)
    if problem.bands is not None:
        bands = later_bands(
            network, max(np.abs(part.floats).max(initial=0) for part in (base, region.low, region.high))
        )
        if problem.loosened is None or not bands.ends.margins.max() < math.inf:
            return None
        step = step.banded(problem.bands[place_of(network, step)])
    layout, tail = layout_of(network, bands), tail_of(network, problem.goal, bands)
    return None if layout is None or tail is None else (layout, tail, step)


def _floats(needs: Array) -> Array:
    """Whole numbers of any size. Those that no sum can reach stay out of reach."""
    return (np.clip(needs, -_LARGEST, _LARGEST) if needs.dtype == object else needs).astype(np.float64)
