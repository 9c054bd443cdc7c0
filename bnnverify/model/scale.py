"""The options `range` and `levels`, spread over a network's inputs."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.network import Network, Range
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.model.rationals import Array, Rationals, compact, multiply

FLOAT32_ROUNDING = 2.0**-22  # A few roundings, relative to the ends of the range.


def check_domain(network: Network, low: float | Fraction, high: float | Fraction, option: str) -> None:
    """Refuse inputs beyond the table of the network's quantiser."""
    if isinstance(front := network.front, Steps) and (low < front.domain[0] or high > front.domain[1]):
        raise UnsupportedError(f"{option}: inputs must lie in {list(front.domain)}, where the quantiser is known")


@dataclass(frozen=True, eq=False)
class Scale:
    """The low and high end of each input, None if unbounded; and its step, None if inputs are real."""

    low: Rationals | None
    high: Rationals | None
    step: Rationals | None

    @classmethod
    def of(cls, network: Network, span: Range, levels: int | None = None, option: str = "range") -> "Scale":
        """Spread a range over the inputs. `option` names it in messages."""
        channels = network.grid.shape[2]
        spans: list = [(-math.inf, math.inf)] if span == "unbounded" else list(span)
        if not isinstance(spans[0], tuple):
            spans = [span]
        if len(spans) not in (1, channels):
            raise InputError(f"{option}: {len(spans)} pairs for an input with {channels} channel(s)")
        check_domain(network, min(low for low, _ in spans), max(high for _, high in spans), option)
        if levels and (span == "unbounded" or any(low == high for low, high in spans)):
            raise InputError(f"levels: need a bounded {option} whose low is below its high")
        if span == "unbounded":
            return cls(None, None, None)
        which = network.channel_of % len(spans)
        low, high = (Rationals.from_fractions(ends)[which] for ends in zip(*spans, strict=True))
        steps = [(high - low) / (levels - 1) for low, high in spans] if levels else None
        return cls(low, high, Rationals.from_fractions(steps)[which] if steps else None)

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
        assert self.low is not None and self.step is not None
        return self.low + self.step * Rationals(np.rint((values - self.low.floats) / self.step.floats).astype(np.int64))

    def describe(self, at: int) -> str:
        """The range of one input, for messages."""
        low, high = self.ends("this")
        return f"[{low.fraction(at)}, {high.fraction(at)}]"
