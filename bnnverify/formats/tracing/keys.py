"""Sources whose values can be counted off, so that a step can be put where the file's float32 operators put it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from bnnverify.model.rationals import Array

MAX_WHOLE = 1 << 30


class Keys(NamedTuple):
    """The keys `-last` to `last` number a source's values in order.

    A float32 has its bits for a key, with 0 for both zeros. A whole number is its own key. Real values have none.
    """

    kind: Literal["float32", "whole", "real"]
    last: int

    @classmethod
    def up_to(cls, largest: float | None) -> "Keys":
        """For whole numbers of at most this size, or else for real ones."""
        return REAL if largest is None or largest >= MAX_WHOLE else cls("whole", int(largest))

    def floats(self, keys: Array) -> Array:
        """The float32s that keys stand for."""
        if self.kind == "whole":
            return keys.astype(np.float32)
        return np.abs(keys).astype(np.int32).view(np.float32) * np.sign(keys).astype(np.float32)

    def first(self, passes: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
        """The first key at which each of some rising tests of a float32 holds, or the last key plus 1."""
        failing = np.full(shape, -self.last - 1)
        for bit in reversed(range((2 * self.last + 1).bit_length())):
            further = np.minimum(failing + (1 << bit), self.last)
            failing = np.where(passes(self.floats(further)), failing, further)
        return failing + 1

    def placed(self, cuts: Array, first: Array) -> Array:
        """Thresholds near these cuts that are reached from the `first` keys on.

        Between two float32s a threshold lies midway, so that a real input gets the level of its nearest one. Between
        whole numbers it moves as little as it must, but far enough that folding a sum's offset in cannot undo it.
        """
        early, late = first <= -self.last, first > self.last
        if self.kind == "float32":
            below, above = (self.floats(np.clip(key, -self.last, self.last)) for key in (first - 1, first))
            return np.where(early, -np.inf, np.where(late, np.inf, (below.astype(np.float64) + above) / 2))
        room = (self.last + 1) * 2.0**-40
        moved = np.clip(cuts.real, np.where(early, -np.inf, first - 1 + room), np.where(late, np.inf, first - room))
        moved = np.where((cuts == first) | (cuts == first - 1 + 1j), cuts.real, moved)
        # The two cuts of a sign that is 0 at a whole number must both lie on it.
        around = (cuts.real[:, 1:] == cuts.real[:, :-1]) & (first[:, 1:] == first[:, :-1] + 1)
        moved[:, 1:][around] = moved[:, :-1][around] = first[:, :-1][around]
        tied = (
            (cuts.real[:, 1:] == cuts.real[:, :-1]) & (first[:, 1:] == first[:, :-1]) & (moved[:, 1:] != moved[:, :-1])
        )
        moved[:, 1:][tied] = moved[:, :-1][tied] = np.clip(cuts.real, first - 1 + room, first - room)[:, 1:][tied]
        return moved


FLOAT32 = Keys("float32", int(np.finfo(np.float32).max.view(np.int32)))
REAL = Keys("real", 0)
