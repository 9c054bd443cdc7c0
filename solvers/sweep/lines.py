"""Sums as exact linear functions of the window's colour, for a network without a quantiser."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import combinations

import numpy as np

from bnnverify.encoders.binary_chain import first_step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.lowering import lower
from bnnverify.model.network import Network
from bnnverify.model.patch import Patch, Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.sweep.cells import Cut


@dataclass(frozen=True, eq=False)
class Lines:
    """The window at one position."""

    network: Network
    image: Rationals
    patch: Patch
    position: Position

    @cached_property
    def _features(self) -> tuple[Array, int]:
        """The numerators of the features at colour 0 and of their slopes, as two rows, and their denominator."""
        painted = (self.patch.painted(self.network, self.image, self.position, [Fraction(c)]) for c in (0, 1))
        at_zero, at_one, denominator = Rationals.align(*map(self.network.features, painted))
        return np.stack([at_zero, at_one - at_zero]), denominator

    def _sums(self, weights: IntegerMap) -> Array:
        return weights.apply(self._features[0])

    def breakpoints(self, neurons: Array | None = None) -> list[Cut]:
        """Where these first-layer neurons flip, each of which must have a slope. By default, all that have one."""
        step = first_step(self.network)
        sums = self._sums(step.weights)
        neurons = np.flatnonzero(sums[1]) if neurons is None else neurons
        return [
            Cut((step.thresholds[kind] * self._features[1] - offset) / slope, after=slope < 0)
            for kind, offset, slope in zip(step.which[neurons].tolist(), *sums[:, neurons].tolist(), strict=True)
        ]

    def crossings(self) -> list[Cut]:
        """Without a hidden layer: both sides of each colour at which two scores meet, or a lone score meets 0."""
        head, denominator = lower(self.network).head, self._features[1]
        lines = [
            (
                head.factor.fraction(kind) * offset + head.shift.fraction(kind) * denominator,
                head.factor.fraction(kind) * slope,
            )
            for kind, offset, slope in zip(head.which.tolist(), *self._sums(head.weights).tolist(), strict=True)
        ]
        pairs = combinations(lines if len(lines) > 1 else [*lines, (Fraction(0), Fraction(0))], 2)
        colors = {(b[0] - a[0]) / (a[1] - b[1]) for a, b in pairs if a[1] != b[1]}
        return [Cut(color, after) for color in colors for after in (False, True)]
