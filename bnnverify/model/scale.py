"""The options `range` and `levels`, spread over a network's inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import Network, Range
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Array, Rationals, ceil_div, compact, multiply, to_float

FLOAT32_ROUNDING = 2.0**-22  # A few roundings, relative to the ends of the range.
_DENOMINATOR_BITS = 1 << 13

Counts = int | tuple[int, ...] | None  # How many levels all inputs have, or each, where 0 is real.


def check_domain(network: Network, low: float | Fraction, high: float | Fraction, option: str) -> None:
    """Refuse inputs beyond the table of the network's quantiser."""
    if isinstance(front := network.front, Steps) and (low < front.domain[0] or high > front.domain[1]):
        raise UnsupportedError(f"{option}: inputs must lie in {list(front.domain)}, where the quantiser is known")


def check_whole(network: Network, values: Rationals, option: str) -> None:
    """Refuse values that the integer input of a network cannot take."""
    if network.integers:
        low, high = network.integers
        if (
            values.numerators % values.denominator
        ).any() or not low <= values.floats.min() <= values.floats.max() <= high:
            raise InputError(f"{option}: the network's input is an integer, so its values are whole, {low} to {high}")


@dataclass(frozen=True, eq=False)
class Scale:
    """The low and high end of each input, None if unbounded; and its step, None if inputs are real.

    Among inputs with steps, those that are `loose` are real, and their steps mean nothing. If such an input moves, the
    scale itself is real, and has the one with steps as `mixed`.
    An input of an integer type is `whole`, and always has steps.
    """

    low: Rationals | None
    high: Rationals | None
    step: Rationals | None
    loose: Array | None = None
    whole: bool = False
    mixed: "Scale | None" = None

    @classmethod
    def of(
        cls, network: Network, span: Range, levels: Counts = None, option: str = "range", frozen: Array | None = None
    ) -> "Scale":
        """Spread a range and its levels over the inputs. `option` names it in messages."""
        scale = cls._spread(network, span, levels, option, frozen)
        if not network.integers:
            return scale
        low, high = scale.ends("an integer input")
        step = Rationals(np.ones(network.inputs, dtype=np.int64))
        scale = scale.mixed or scale
        if scale.step is not None:
            step = scale.step if scale.loose is None else scale.step.replaced(scale.loose, step[:1])
        for values, name in ((low, option), (high, option), (low + step * Rationals((low < high) * 1), "levels")):
            check_whole(network, values, name)
        return cls(low, high, step, whole=True)

    @classmethod
    def _spread(cls, network: Network, span: Range, levels: Counts, option: str, frozen: Array | None) -> "Scale":
        channels = network.grid.shape[2]
        spans: list = [(-math.inf, math.inf)] if span == "unbounded" else list(span)
        if not isinstance(spans[0], tuple):
            spans = [span]
        if len(spans) not in (1, channels, network.inputs):
            raise InputError(f"{option}: {len(spans)} pairs for {network.inputs} inputs in {channels} channel(s)")
        if isinstance(levels, tuple) and len(levels) != network.inputs:
            raise InputError(f"levels: {len(levels)} entries for a network with {network.inputs} inputs")
        check_domain(network, min(low for low, _ in spans), max(high for _, high in spans), option)
        per_input = len(spans) not in (1, channels)
        if levels and (span == "unbounded" or (not per_input and any(low == high for low, high in spans))):
            raise InputError(f"levels: need a bounded {option} whose low is below its high")
        if span == "unbounded":
            return cls(None, None, None)
        which = np.arange(network.inputs) if per_input else network.channel_of % len(spans)
        low, high = (_exact(ends, option)[which] for ends in zip(*spans, strict=True))
        if not levels:
            return cls(low, high, None)
        counts, still = np.broadcast_to(levels, network.inputs), high <= low
        moving = ~still if frozen is None else ~still & ~frozen
        if not counts.all() and not counts[moving].any():
            return cls(low, high, None)
        distinct, which = np.unique(counts, return_inverse=True) if np.ndim(levels) else (counts[:1], 0 * which)
        shares = _exact([Fraction(1, max(count - 1, 1)) for count in distinct.tolist()], "levels")[which]
        step = ((high - low) * shares).replaced(still, Rationals(np.ones(1, dtype=np.int64)))
        grid = cls(low, high, _reduced(step), None if counts.all() else counts == 0)
        return grid if counts[moving].all() else cls(low, high, None, mixed=grid)

    @cached_property
    def some_steps(self) -> Rationals | None:
        """Where the scale is mixed: the step of each input that has levels, and 0 for the others."""
        if (grid := self.mixed) is None:
            return None
        assert grid.step is not None and grid.loose is not None
        return grid.step * Rationals(~grid.loose * 1)

    def ends(self, purpose: str) -> tuple[Rationals, Rationals]:
        """Low and high, for a `purpose` that cannot do without them."""
        if self.low is None or self.high is None:
            raise InputError(f"range: {purpose} needs a bounded range")
        return self.low, self.high

    @cached_property
    def _bytes(self) -> tuple[Array, Array, int]:
        """The numerators of byte 0 and of one step, in a type that holds byte 255 too, and their denominator."""
        low, high = self.ends("an 8-bit image")
        origin, step, denominator = low.align((high - low) * Rationals.from_fractions([Fraction(1, 255)]))
        kind = np.result_type(origin, multiply(step, 255), high.over(denominator))
        return origin.astype(kind), step.astype(kind), denominator

    def from_bytes(self, pixels: Array) -> Rationals:
        """Value k becomes `low + k × (high - low) / 255`."""
        origin, step, denominator = self._bytes
        numerators = pixels.astype(step.dtype) * step + origin
        return Rationals(compact(numerators) if step.dtype == object else numerators, denominator)

    @cached_property
    def slack(self) -> Array:
        """How far float32 rounding may have moved a value of each input."""
        low, high = self.ends("a grid")
        return FLOAT32_ROUNDING * np.maximum(np.abs(low.floats), np.abs(high.floats))

    @cached_property
    def accepted(self) -> tuple[Array, Array]:
        """The floats that count as inside the range: its ends, or those ends as float32 holds them."""
        largest = np.array([np.finfo(float).max])
        if self.low is None or self.high is None:
            return -largest, largest
        low, high = self.low.floats, self.high.floats
        with np.errstate(over="ignore"):
            low, high = np.minimum(low, low.astype(np.float32)), np.maximum(high, high.astype(np.float32))
        return np.maximum(low, -largest), np.minimum(high, largest)

    def axis(self, at: int) -> Axis:
        """The values of one input."""
        low, high, step = (None if part is None else part.fraction(at) for part in (self.low, self.high, self.step))
        return Axis(low, high, step)

    def nearest(self, values: Array) -> Rationals:
        """The points of the grid that are nearest to [..., inputs] floats within the range."""
        assert self.low is not None and self.high is not None and self.step is not None
        near = self.low + self.step * Rationals(np.rint((values - self.low.floats) / self.step.floats).astype(np.int64))
        if self.loose is None:
            return near
        inside = Rationals.from_floats(values).maximum(self.low).minimum(self.high)
        return near.replaced((..., self.loose), inside[..., self.loose])

    def describe(self, at: int) -> str:
        """The range of one input, for messages."""
        low, high = self.ends("this")
        return f"[{spelled(low.fraction(at))}, {spelled(high.fraction(at))}]"


def spelled(value: Fraction) -> str:
    """A number for messages: a decimal where that is exact and shorter than the fraction."""
    decimal = repr(to_float(value))
    return (
        decimal
        if len(decimal) < len(str(value)) and "inf" not in decimal and Fraction(decimal) == value
        else str(value)
    )


def _exact(values: Sequence[Fraction], option: str) -> Rationals:
    common = 1
    for denominator in {value.denominator for value in values}:
        if (common := math.lcm(common, denominator)).bit_length() > _DENOMINATOR_BITS:
            raise LimitError(f"{option}: too many different long fractions for exact arithmetic; round them")
    return Rationals.from_fractions(values)


def _reduced(values: Rationals) -> Rationals:
    common = math.gcd(values.denominator, int(np.gcd.reduce(values.numerators)))
    return Rationals(compact(ceil_div(values.numerators, common)), values.denominator // common)
