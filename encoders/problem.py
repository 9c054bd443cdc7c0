"""One question, and its encodings in the order in which they are made. Each is made when first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from bnnverify.encoders.bounds import Bounds, interval_bounds
from bnnverify.encoders.comparisons import graph_of
from bnnverify.encoders.graph import Graph, Step
from bnnverify.encoders.residual import Residual, residual, weights_left
from bnnverify.encoders.variables import Variables, variables
from bnnverify.model.goals import Formula, Goal
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region


@dataclass(eq=False)
class Problem:
    """Does some point of the region meet the goal?

    With `bands` for its staircases, by place, it is enough that a point may: each step can go either way in its band,
    and the scores need only meet the `loosened` goal.
    """

    network: Network
    region: Region
    goal: Goal
    bands: Mapping[int, Array] | None = None
    loosened: Formula | None = None
    clear: bool = False  # An engine may keep to points outside the bands, so that a refutation proves nothing.

    @cached_property
    def graph(self) -> Graph:
        return self.banded(graph_of(self.network, self.loosened or self.goal))

    def banded(self, graph: Graph) -> Graph:
        if self.bands is None:
            return graph
        steps = ((place, node) for place, node in graph.nodes.items() if isinstance(node, Step) and node.steps)
        banded = {place: step.banded(self.bands[place]) for place, step in steps}
        return graph._replace(nodes=graph.nodes | banded)

    @cached_property
    def variables(self) -> Variables:
        return variables(self.network, self.region)

    @cached_property
    def bounds(self) -> dict[int, Bounds]:
        return interval_bounds(self.graph, self.variables)

    @property
    def settled(self) -> int:
        """+1 if the bounds show that every point meets the goal, -1 if that none does, else 0."""
        low, high = self.bounds[self.graph.output]
        return int(low[0]) + int(high[0]) - 1

    @cached_property
    def weights(self) -> int:
        """About how many weights the residual circuit would have."""
        return weights_left(self.graph, self.variables, self.bounds)

    @cached_property
    def residual(self) -> Residual:
        """What is left to decide where `settled` is 0. Over the reals it exists only if there are `first_steps`."""
        return residual(self.graph, self.variables, self.bounds)

    def point(self, values: Array) -> Rationals:
        """The point of the region at which integer variables take these values."""
        return self.variables.point(Rationals(values))

    def any_point(self) -> Rationals:
        """The base if it is in the region, else the lowest corner."""
        region = self.region
        return region.base if region.contains(region.base) else region.point(region.low)
