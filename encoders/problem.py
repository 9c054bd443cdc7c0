"""One question, and its encodings in the order in which they are made. Each is made when first asked for."""

from dataclasses import dataclass
from functools import cached_property

from bnnverify.encoders.bounds import interval_signs
from bnnverify.encoders.comparisons import Comparisons, comparisons, truth
from bnnverify.encoders.residual import Residual, residual
from bnnverify.encoders.steps import Step, lower
from bnnverify.encoders.variables import Variables, variables
from bnnverify.model.goals import Goal
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region


@dataclass(eq=False)
class Problem:
    """Does some point of the region meet the goal?"""

    network: Network
    region: Region
    goal: Goal

    @cached_property
    def comparisons(self) -> Comparisons:
        return comparisons(self.network, self.goal)

    @cached_property
    def steps(self) -> list[Step]:
        """The hidden layers, and then the goal's comparisons."""
        return [*lower(self.network).steps, self.comparisons.step]

    @cached_property
    def variables(self) -> Variables:
        return variables(self.network, self.region)

    @cached_property
    def signs(self) -> list[Array]:
        """Per step and neuron: the sign that it has all over the region, or 0. Tighter bounds may replace it."""
        return interval_signs(self.steps, self.variables)

    @property
    def settled(self) -> int:
        """+1 if the signs show that every point meets the goal, -1 if that none does, else 0."""
        return int(truth(self.comparisons.tree, self.signs[-1]))

    @cached_property
    def residual(self) -> Residual:
        """What is left to decide where `settled` is 0."""
        return residual(self.steps, self.comparisons.tree, self.variables, self.signs)

    def point(self, values: Array) -> Rationals:
        """The point of the region at which integer variables take these values."""
        return self.variables.point(Rationals(values))

    def any_point(self) -> Rationals:
        """The base if it is in the region, else the lowest corner."""
        region = self.region
        return region.base if region.contains(region.base) else region.point(region.low)
