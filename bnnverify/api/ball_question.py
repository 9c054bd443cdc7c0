"""What the queries about the points near an image share: the image on its grid, the units and the radius."""

import math
from fractions import Fraction
from functools import partial
from typing import TypeVar

import numpy as np

from bnnverify.api.defaults import whole_steps
from bnnverify.api.image_question import ImageQuestion
from bnnverify.model.ball import POWERS, Ball
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import BallOptions
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.scale import FLOAT32_ROUNDING, spelled

Q = TypeVar("Q", bound=BallOptions)

_CHUNK = 1 << 20  # Values checked at once.
_UNIT_BITS = 1 << 24  # In one exact number per input, over a denominator that suits all units.


class BallQuestion(ImageQuestion[Q]):
    def __init__(self, network: Network, query: Q, images: Images | None) -> None:
        super().__init__(network, query, images)
        if query.norm == "l0":
            self.scale.ends("l0")
        self.unit = None if query.unit is None else _units(network, query.unit)
        self.grid = self.scale.mixed or self.scale
        self.off_grid = self.grid.step is not None and not (
            self.images.pixels.dtype == np.uint8 and isinstance(levels := self.query.levels, int) and levels % 255 == 1
        )
        if self.off_grid:
            self._check_grid()
        if self.scale.step is not None and query.norm != "l0" and query.radius and self.unit is None:
            meant = partial(whole_steps, network, self.scale) if POWERS[query.norm] is None else self._nearby_size
            self.query = self.query.model_copy(update={"radius": meant(query.radius)})

    def _nearby_size(self, radius: Fraction) -> Fraction:
        """The radius, or where rounding has left it just short of some points of the grid, one that reaches them."""
        ball = self.ball(self.image(0))
        assert ball.grain
        size = math.ceil(ball.size(radius) / ball.grain) * ball.grain
        near = ball.size(radius) < size <= ball.size(radius * (1 + Fraction(FLOAT32_ROUNDING)))
        return ball.radius(size, up=True) if near else radius

    def _check_grid(self) -> None:
        count = max(1, _CHUNK // self.network.inputs)
        for start in range(0, len(self.images), count):
            values = self.images.points(slice(start, start + count), self.scale).floats
            wrong = np.abs(values - self.grid.nearest(values).floats) > self.scale.slack
            if wrong.any():
                image, at = np.argwhere(wrong)[0].tolist()
                axis = self.grid.axis(at)
                assert axis.low is not None and axis.high is not None and axis.step is not None
                below = axis.low + (Fraction(values[image, at]) - axis.low) // axis.step * axis.step
                raise InputError(
                    f"{self.images.place(start + image, at)} is {values[image, at]:g}, which is not one of the "
                    f"{(axis.high - axis.low) // axis.step + 1} levels; "
                    f"the nearest valid values are {spelled(below)} and {spelled(below + axis.step)}"
                )

    def points(self, which: slice | Array) -> Rationals:
        points = super().points(which)
        return self.grid.nearest(points.floats) if self.off_grid else points

    def ball(self, image: Rationals) -> Ball:
        return Ball(self.network, image, self.scale, self.query.norm, self.unit)


def _units(network: Network, units: tuple[Fraction, ...]) -> Rationals:
    if len(units) != network.inputs:
        raise InputError(f"unit: {len(units)} numbers for a network with {network.inputs} inputs")
    common = 1
    for unit in set(units) - {0}:
        common = math.lcm(common, unit.numerator, unit.denominator)
        if common.bit_length() * len(units) > _UNIT_BITS:
            raise LimitError("unit: too many different long numbers for exact arithmetic; round them to fewer digits")
    return Rationals.from_fractions(units)
