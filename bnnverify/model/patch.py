"""An occlusion: a window, the positions that it takes, and what it may show."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals, compact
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

    A fixed colour has axes whose low and high are equal. A free value stays within `radius` of the image's, or on a
    grid within so many whole steps of the nearest value to that.
    """

    size: tuple[int, int]
    positions: Array
    fill: Literal["grey", "color", "free"]
    axes: tuple[Axis, ...]
    radius: Fraction | None = None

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

    def variables(self, network: Network) -> int:
        """How many values the window chooses at one position."""
        return self.size[0] * self.size[1] * network.grid.shape[2] if self.fill == "free" else len(self.axes)

    def region(self, network: Network, image: Rationals, position: Position) -> Region:
        """All that the window can make of the image at one position."""
        inputs, count = self.inputs(network, position).ravel(), self.variables(network)
        return Region(image, inputs, np.arange(len(inputs)) % count, *self._ends(image[inputs[:count]]))

    def everywhere(self, network: Network, image: Rationals) -> Region:
        """The box in which each input takes the values that it can under the window."""
        inputs = network.grid.ravel()
        return Region(image, inputs, np.arange(len(inputs)), *self._ends(image[inputs]))

    def _ends(self, values: Rationals) -> tuple[Rationals, Rationals, Rationals | None]:
        """The low and high ends and the steps for these values of the image, which take the axes in turn."""
        low, high, step = (
            None if None in part else Rationals.from_fractions(part)[np.arange(len(values)) % len(part)]
            for part in zip(*map(astuple, self.axes), strict=True)
        )
        if self.radius is None:
            if low is None or high is None:
                raise InputError("range: this occlusion needs a bounded range or color_range")
            return low, high, step
        reach = Rationals.from_fractions([self.radius])
        if step is not None and low is not None:
            (distances, steps, _), (reaches, units, _) = (values - low).align(step), reach.align(step)
            values = low + step * Rationals(compact((2 * distances + steps) // (2 * steps)))
            reach = step * Rationals(compact(reaches // units))
        if low is None or high is None:
            return values - reach, values + reach, step
        return (values - reach).maximum(low).minimum(values), (values + reach).minimum(high).maximum(values), step
