"""Adam on the smoothed network, in NumPy, in rounds that each cool from smooth to nearly hard.

A batch of positions climbs at once, each leaning towards other parts of the goal. Rounds grow longer, and take
turns in style: wide layers reward a slow cooling, and narrow ones bold steps that try many corners.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array
from bnnverify.solvers.falsify.aim import Aim
from bnnverify.solvers.falsify.smooth import Smooth
from bnnverify.solvers.falsify.space import Space
from bnnverify.solvers.runtime.costs import CALL, ENTRY, PRODUCT
from bnnverify.solvers.runtime.limits import Answer
from bnnverify.solvers.runtime.search import Search

NAME = "falsifier"

_SAMPLES = 4  # Random corners that show how much each neuron varies.
_BATCH_PRODUCTS, _MAX_BATCH = 1 << 22, 8
_FIRST_STEPS, _MAX_STEPS = 24, 400
_MEMORY = 0.9  # Of Adam's second moment.


class _Style(NamedTuple):
    """Temperatures are in units of a neuron's spread, and the stride in units of a variable's range."""

    hot: float
    cold: float
    stride: float
    momentum: float
    sharpness: float  # Of the goal's soft minima and maxima.
    leaning: float


_STYLES = (
    _Style(4, 0.5, 0.25, 0.5, 0.5, 2),
    _Style(1, 0.4, 0.3, 0.5, 2, 2),
    _Style(6, 0.3, 0.125, 0.5, 1, 4),
    _Style(0.6, 0.2, 0.4, 0.9, 2, 1),
)


class Descent:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.rng = rng
        with np.errstate(all="ignore"):  # Numbers past float32 only make for poor suggestions.
            self.space, self.smooth = Space(problem), Smooth(problem)
            self.smooth.calibrate(self.space.shifts(self.space.rounded(self._random(_SAMPLES).round())))
        self.aim = Aim(problem)
        products, neurons = self.smooth.products, self.space.size + self.smooth.neurons
        self.batch = min(max(_BATCH_PRODUCTS // max(products, 1), 1), _MAX_BATCH)
        self.seconds = (
            50 * CALL * (len(self.smooth.steps) + 2) + (PRODUCT * products + 10 * ENTRY * neurons) * self.batch
        )

    def search(self) -> Search:
        """It goes on until it finds a point."""
        number = 0
        while True:
            steps = min(_FIRST_STEPS << min(number // 2, 8), _MAX_STEPS)
            positions = self._round(_STYLES[number % len(_STYLES)], steps, fresh=not number)
            for _ in range(steps):
                with np.errstate(all="ignore"):
                    rounded = self.space.rounded(next(positions))
                    nearness = self.aim.soft(self.smooth.hard(self.space.shifts(rounded)), 1)[0]
                row = int(nearness.argmax())
                if nearness[row] >= 0 and (point := self.space.confirmed(rounded[row])) is not None:
                    return Answer(NAME, point)
                yield self.seconds
            number += 1

    def _random(self, count: int) -> Array:
        return self.rng.random((count, self.space.size), dtype=np.float32)

    def _round(self, style: _Style, steps: int, fresh: bool) -> Iterator[Array]:
        """The positions after each step."""
        space, smooth = self.space, self.smooth
        position = space.center + (space.rounded(self._random(self.batch)) - space.center) * (0.2 if fresh else 0.7)
        leaning = style.leaning * self.rng.standard_normal((self.batch, len(smooth.last.gain)), dtype=np.float32)
        leaning[0] *= not fresh
        mean, square = np.zeros_like(position), np.zeros_like(position)
        for step, temperature in enumerate(np.geomspace(style.hot, style.cold, steps).tolist(), 1):
            margins = smooth.forward(space.shifts(position), temperature)
            by_margin = self.aim.soft(margins + leaning, style.sharpness)[1]
            gradient = space.gradient(position, smooth.backward(by_margin))
            mean += (gradient - mean) * (1 - style.momentum)
            if space.variables.budget:  # Frank-Wolfe: move towards the best corner that the budget has.
                position = position + (space.variables.budget.corner(mean) - position) * style.stride
            else:
                square += (gradient * gradient - square) * (1 - _MEMORY)
                stride = style.stride * (1 - _MEMORY**step) ** 0.5 / (1 - style.momentum**step)
                position = position + stride * mean / (np.sqrt(square) + 1e-30)
            position = np.fmin(np.fmax(position, 0), 1)  # Unlike `clip`, these drop NaN.
            yield position
