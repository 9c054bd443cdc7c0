"""An occlusion: a window, the positions that it takes, and what it may show."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region

Position = tuple[int, int]


@dataclass(frozen=True)
class Axis:
    """The values that one colour component takes. None is unbounded, or for `step`, real."""

    low: Fraction | None
    high: Fraction | None
    step: Fraction | None = None

    def __contains__(self, value: Fraction) -> bool:
        if (self.low is not None and value < self.low) or (self.high is not None and value > self.high):
            return False
        return self.step is None or self.low is None or not (value - self.low) % self.step


@dataclass(frozen=True, eq=False)
class Patch:
    """A window of `size` at each of `positions` ([P, 2], row by row). It does not depend on the image.

    - `grey`: all values in the window are equal. There is one axis.
    - `color`: all pixels in the window are equal. There is one axis per channel.
    - `free`: every value moves on its own, along its channel's axis.

    A fixed colour has axes whose low and high are equal.
    """

    size: tuple[int, int]
    positions: Array
    fill: Literal["grey", "color", "free"]
    axes: tuple[Axis, ...]

    @cached_property
    def corners(self) -> Array:
        """The positions as an array of `Position` tuples."""
        return np.fromiter(map(tuple, self.positions.tolist()), dtype=object)

    def inputs(self, network: Network, position: Position) -> Array:
        """[height, width, channels]: the inputs under the window."""
        (row, column), (height, width) = position, self.size
        return network.grid[row : row + height, column : column + width]

    def painted(self, network: Network, image: Rationals, position: Position, color: Sequence[Fraction]) -> Rationals:
        """The image with the window in one colour, which has a value per axis."""
        return image.replaced(self.inputs(network, position), Rationals.from_fractions(color))

    def region(self, network: Network, image: Rationals, position: Position) -> Region:
        """All that the window can make of the image at one position."""
        lows = [axis.low for axis in self.axes if axis.low is not None]
        highs = [axis.high for axis in self.axes if axis.high is not None]
        steps = [axis.step for axis in self.axes if axis.step is not None]
        if not len(lows) == len(highs) == len(self.axes):
            raise InputError("range: this occlusion needs a bounded range or color_range")
        inputs = self.inputs(network, position).ravel()
        axis_of = np.arange(len(inputs)) % len(self.axes)
        free = self.fill == "free"
        axes = axis_of if free else np.arange(len(self.axes))
        return Region(
            image,
            inputs,
            np.arange(len(inputs)) if free else axis_of,
            Rationals.from_fractions(lows)[axes],
            Rationals.from_fractions(highs)[axes],
            Rationals.from_fractions(steps)[axes] if steps else None,
        )
