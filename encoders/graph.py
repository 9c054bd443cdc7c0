"""The lowered graph, which all engines work on: integer weights, exact thresholds, and levels `0..top`.

A node is kept under its place in the network. Sums that only a staircase or the goal reads are folded into those, so
a binarized network is left with steps and pools alone. `Ramp` and `Extreme` are the network's own.
"""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.model.nodes import Extreme, Ramp, Steps
from bnnverify.model.rationals import Array, Rationals, ceil_div, compact, quotients, to_float, whole_numbers

# What weights multiply: the features, a node's levels, or its real values.
Reads = Literal["features", "levels", "values"]

FEW_LEVELS = 3  # Up to this `top`, the cuts of all neurons are kept written out.
_KEPT = 8  # Denominators whose cuts are remembered.
_UP = 1 + 2.0**-48  # Covers the few roundings in converting a band.


@dataclass(frozen=True, eq=False)
class Reader:
    """Whole-number weights over one earlier node. Convolutions pad with zeros."""

    source: int
    reads: Reads
    weights: IntegerMap

    @property
    def size(self) -> int:
        return self.weights.linear.outputs

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class Affine(Reader):
    """Neuron j is `factor[k] × sum + shift[k]`, where k is its kind, `which[j]`."""

    factor: Rationals
    shift: Rationals
    which: Array


@dataclass(frozen=True, eq=False)
class RealSum:
    """A sum whose real value is needed: on a shortcut, or before a ramp, a pool or another sum."""

    terms: tuple[Affine, ...]

    @property
    def size(self) -> int:
        return self.terms[0].size

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(term.source for term in self.terms)


@dataclass(frozen=True, eq=False)
class Step(Reader):
    """A neuron's level is how many of the thresholds of its kind, `which[j]`, its sum has reached.

    Threshold i of kind k is `numerators[k, i] / denominators[k]`, in Python ints, and must be exceeded if `strict`.
    A sum of 1 is `units[k]` in the network's own terms, and `steps` is the staircase that gives each level's value.
    A float32 run may see a sum that is off by up to its `band`.
    """

    numerators: Array
    denominators: Array
    strict: Array
    which: Array
    units: Array
    steps: Steps | None = None
    band: Array | None = None
    _memo: dict[Any, Any] = field(default_factory=dict, repr=False)  # Shared by the banded copies.

    @classmethod
    def binary(cls, source: int, reads: Reads, weights: IntegerMap, thresholds: list[Fraction], **more: Any) -> "Step":
        """Each neuron fires from its own threshold on."""
        ratios = np.array([value.as_integer_ratio() for value in thresholds], dtype=object)
        strict, count = np.zeros((len(ratios), 1), dtype=bool), len(ratios)
        return cls(
            source, reads, weights, ratios[:, :1], ratios[:, 1], strict, np.arange(count), np.ones(count), **more
        )

    @property
    def top(self) -> int:
        return self.numerators.shape[1]

    @cached_property
    def thresholds(self) -> list[Fraction]:
        """The first threshold of each kind."""
        return list(map(Fraction, self.numerators[:, 0].tolist(), self.denominators.tolist()))

    @property
    def floats(self) -> Array:
        """The nearest floats to the thresholds."""
        return self._remembered("floats", lambda: quotients(self.numerators, self.denominators[:, None]))

    def cuts(self, denominator: int = 1, neurons: Any = slice(None), levels: Any = 0) -> Array:
        """The least whole sums that lift some neurons above these levels, with the source times `denominator`."""
        return self.kind_cuts(denominator)[self.which[neurons], levels]

    def band_cuts(self, denominator: int = 1, neurons: Any = slice(None), levels: Any = 0) -> tuple[Array, Array]:
        """As `cuts`, the sums from which that is *possible* in a float32 run, and from which it is *sure*."""
        cuts = self.cuts(denominator, neurons, levels)
        if self.band is None:
            return cuts, cuts
        beyond = self._beyond(denominator)[self.which[neurons], levels]
        reach = self.scaled_band(denominator, neurons) + (_UP - 1)
        ends = reach + beyond, reach - beyond + 1
        below, above = (whole_numbers(np.where(self.band[neurons] > 0, end, 0)) for end in ends)
        return cuts - below, cuts + above

    def scaled_band(self, denominator: int, neurons: Any) -> Any:
        """Some neurons' bands, if there are any, with the source times `denominator`."""
        if self.band is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(self.band[neurons] > 0, self.band[neurons] * (to_float(Fraction(denominator)) * _UP), 0)

    @property
    def distinct_share(self) -> float:
        """The share of its thresholds that a neuron's sums can tell apart."""
        if self.reads != "levels":
            return 1.0
        return self._remembered("share", lambda: (1 + (np.diff(self.kind_cuts(1)) != 0).sum(axis=1).mean()) / self.top)

    def all_band_cuts(self, denominator: int) -> tuple[Array, Array]:
        """`band_cuts` as [top, neurons], for a step of few levels."""
        if self.band is None:
            return self._remembered(("all", denominator), lambda: self._all_band_cuts(denominator))
        return self._whole_band_cuts if denominator == 1 else self._all_band_cuts(denominator)

    def banded(self, errors: Array) -> "Step":
        """The step with a band for these errors of its staircase's source. Bands that hold no sum are left out."""
        given, step = self._memo.get("banded", (None, self))
        if given is not errors:
            with np.errstate(over="ignore", divide="ignore"):
                spread = np.resize(errors, self.size)  # A step in unary has several copies of each neuron.
                band = np.divide(spread, self.units[self.which], out=np.zeros(self.size), where=spread != 0) * _UP
            step = replace(self, band=np.where(spread != 0, np.fmin(band + 2.0**-1000, np.inf), 0))
            if not spread.any() or (
                self.reads == "levels" and self.top <= FEW_LEVELS and np.equal(*step._whole_band_cuts).all()
            ):
                step = self
            self._memo["banded"] = errors, step
        return step

    @cached_property
    def _whole_band_cuts(self) -> tuple[Array, Array]:
        return self._all_band_cuts(1)

    def _all_band_cuts(self, denominator: int) -> tuple[Array, Array]:
        return self.band_cuts(denominator, slice(None), np.arange(self.top)[:, None])

    def kind_cuts(self, denominator: int) -> Array:
        """`cuts` as [kinds, top]."""
        return self._remembered(
            denominator,
            lambda: compact(ceil_div(self.numerators * denominator + self.strict, self.denominators[:, None])),
        )

    def _beyond(self, denominator: int) -> Array:
        """How far each cut lies above its threshold, from 0 to 1."""
        bottoms = self.denominators[:, None]
        return self._remembered(
            ("beyond", denominator),
            lambda: quotients(self.kind_cuts(denominator) * bottoms - self.numerators * denominator, bottoms),
        )

    def _remembered(self, key: Any, make: Any) -> Any:
        if (value := self._memo.get(key)) is None:
            if len(self._memo) >= 4 * _KEPT:
                self._memo.clear()
            value = self._memo[key] = make()
        return value


@dataclass(frozen=True, eq=False)
class Connective(Step):
    """Each neuron is the AND of its terms where `every` marks it, and else their OR. A weight of -1 negates one."""

    every: Array = field(kw_only=True)


Lowered = Step | RealSum | Ramp | Extreme


class Coding(NamedTuple):
    """A node's value is `base + gain × level`, for levels `0..top`. A level is `Σ copies[c] × copy c` in unary."""

    gain: Fraction
    base: Fraction
    top: int
    copies: tuple[int, ...] = (1,)


class Graph(NamedTuple):
    """`nodes` is in order, and ends with the `output`, which has a neuron for each goal.

    `features` is the place of the features. `codings` has the nodes whose values are evenly spaced levels.
    """

    features: int
    nodes: dict[int, Lowered]
    codings: dict[int, Coding]

    @property
    def output(self) -> int:
        return next(reversed(self.nodes))

    def has_levels(self, place: int) -> bool:
        """Whether a node is given by its level, not by its real value."""
        return place in self.codings or isinstance(self.nodes.get(place), Step)
