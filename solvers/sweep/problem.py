"""What one sweep is asked, and what it says of a failing position."""

from fractions import Fraction
from typing import NamedTuple

from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Axis, Patch
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Interval


class SweepProblem(NamedTuple):
    """The patch has one axis, or else a fixed value on each."""

    network: Network
    image: Rationals
    patch: Patch
    goal: ClassGoal

    @property
    def axis(self) -> Axis:
        return self.patch.axes[0]

    def color(self, value: Fraction) -> list[Fraction]:
        """The colour that has this value on the first axis."""
        return [value, *(axis.low for axis in self.patch.axes[1:] if axis.low is not None)]


class Failure(NamedTuple):
    """A colour from inside the widest failing cell, and all failing colours if they were asked for."""

    color: Fraction
    intervals: list[Interval]
