"""The sides of some planes, in exact arithmetic: is there a point on all of them?"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows
from bnnverify.solvers.real.exact import Decision, decide_exactly
from bnnverify.solvers.runtime.limits import Limits

_ROOMS = (Fraction(1, 1 << 6), Fraction(1, 1 << 12))  # As parts of each plane's largest weight.
_STEPS = 1 << 16  # A real value with room is rounded to so many, which float32 holds on the usual ranges.


class Inequalities(NamedTuple):
    """Row k's product with a point of the unit cube is at least `bounds[k]`, or more if `strict[k]`.

    A float32 run may see that much once it is `bands[k]` less. On a grid, variable v has `top[v]` steps.
    """

    weights: Array
    bounds: Rationals
    strict: Array
    bands: Rationals
    top: Array | None

    def relaxed(self, guess: Array, limits: Limits) -> Decision:
        """Over the reals, and with each band in its favour."""
        return self._decide(self.bounds - self.bands, _rounded(guess, _STEPS), limits)

    def point(self, guess: Array, limits: Limits) -> Decision:
        """Values of the variables: well inside if there is room, and within a band only if there are no others.

        Where there are none, the core has sides that cannot hold together. There is neither once time is up.
        """
        sizes, start = Rationals(np.abs(self.weights).max(axis=1, initial=0)), _rounded(guess, _STEPS)
        for index, room in enumerate(_ROOMS):
            roomy = self.bounds + self.bands + sizes * Rationals.from_fractions([room])
            if (point := self._decide(roomy, start, limits).point) is not None:
                point = _rounded(point.floats, _STEPS if self.top is None else self.top)
                if self._hold(self.bounds + self.bands, point):
                    return Decision(self._values(point))
            elif not index and (relaxed := self.relaxed(guess, limits)).point is None:
                return relaxed
        decision = self._complete(self.bounds, start, limits)
        if decision.core is not None and self.bands.numerators.any():
            decision = self._complete(self.bounds - self.bands, start, limits)
        return decision

    def _values(self, point: Rationals) -> Rationals:
        return point if self.top is None else Rationals((point * Rationals(self.top)).numerators // point.denominator)

    def _hold(self, bounds: Rationals, point: Rationals) -> bool:
        sums = Rationals(self.weights.astype(object) @ point.numerators.astype(object), point.denominator)
        return bool(np.where(self.strict, bounds < sums, bounds <= sums).all())

    def _decide(self, bounds: Rationals, guess: Rationals, limits: Limits) -> Decision:
        return decide_exactly(Rows.from_dense(self.weights), bounds, self.strict, guess, limits)

    def _complete(self, bounds: Rationals, guess: Rationals, limits: Limits) -> Decision:
        """On a grid, branch and bound. Each sum is a multiple of its steps' divisor, so its bound is rounded to one."""
        if (top := self.top) is None:
            return self._decide(bounds, guess, limits)
        weights = self.weights.astype(object)
        divisors = np.maximum(np.gcd.reduce(weights // top, axis=1, initial=0), 1)
        numerators = bounds.numerators.astype(object) + self.strict
        least = -(-numerators // (divisors * bounds.denominator)) * divisors
        rows = Rows.from_dense(np.concatenate([weights, np.diag(top), -np.diag(top)]))
        boxes = [(np.zeros_like(top), top)]
        while boxes:
            low, high = boxes.pop()
            ends = Rationals(np.concatenate([least, low, -high]))
            point, core = decide_exactly(rows, ends, np.zeros(len(ends), dtype=bool), guess, limits)
            if point is None:
                if core is None:
                    return Decision()
                continue
            guess, values = point, (point * Rationals(top)).fractions()
            variable = max(range(len(top)), key=lambda index: abs(values[index] - round(values[index])))
            if values[variable].denominator == 1:
                return Decision(self._values(point))
            above, below = low.copy(), high.copy()
            above[variable], below[variable] = math.ceil(values[variable]), math.floor(values[variable])
            boxes += [(above, high), (low, below)]
        return Decision(core=np.arange(len(least)))


def values_near(point: Array, top: Array | None) -> Rationals:
    """The values of the variables at a point of the unit cube, or near it."""
    return _rounded(point, _STEPS) if top is None else Rationals(np.rint(point * top).astype(np.int64).clip(0, top))


def _rounded(point: Array, steps: Array | int) -> Rationals:
    """The nearest point of a grid on the unit cube."""
    counts = np.broadcast_to(steps, point.shape).tolist()
    pairs = zip(point.tolist(), counts, strict=True)
    return Rationals.from_fractions(Fraction(min(round(value * count), count), count) for value, count in pairs)
