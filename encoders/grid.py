"""The user's own points of a discrete region, which counts are about. Lowering merges those that share a level."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bnnverify.encoders.cells import QuantizerCells
from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.variables import Variables, variables
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Array
from bnnverify.model.region import Region
from bnnverify.model.rows import Rows, offsets


@per_network
def bare(network: Network) -> Network:
    """A network with the same inputs and no front, so that its variables are a region's own."""
    return replace(network, nodes=(network.nodes[0], Steps.sign(0, network.inputs)))


@dataclass(frozen=True, eq=False)
class Grid:
    """Each of `variables` counts the steps of one of the region's variables that can move."""

    network: Network
    region: Region

    @cached_property
    def variables(self) -> Variables:
        return variables(bare(self.network), self.region)

    @cached_property
    def moving(self) -> Array:
        """Which of the region's variables those are."""
        return np.flatnonzero((self.region.high - self.region.low).numerators)

    @cached_property
    def cells(self) -> tuple[Array, Rows | None]:
        """The variable behind each of the network's own `Variables`, and the values at which that one goes up.

        Without a quantiser the two are the same.
        """
        if not isinstance(self.network.front, Steps):
            return np.arange(len(self.moving)), None
        cells = QuantizerCells.of(self.network.front, self.region)
        live, firsts = np.flatnonzero(cells.top), cells.first_steps()
        return np.searchsorted(self.moving, live), Rows(offsets(cells.top[live]), firsts, firsts)


def counted_circuit(problem: Problem) -> Circuit:
    """A circuit that accepts one assignment for each point that meets the goal, also once it is `boolean`.

    Its inputs are those of the `Grid`, widened to all that their binary digits can spell. Gates rule out the excess.
    """
    grid = Grid(problem.network, problem.region)
    top, budget, (behind, firsts) = grid.variables.top, grid.variables.budget, grid.cells
    builder = Builder((1 << np.frexp(top)[1].astype(np.int64)) - 1)

    def each(columns: Array, weight: int, thresholds: Array) -> Array:
        ones = np.ones_like(columns)
        return builder.add(Rows(offsets(ones), columns, weight * ones), thresholds)

    capped = np.flatnonzero(top & (top + 1))
    musts = [*each(capped, -1, -top[capped]), *([budget.add_gates(builder)] if budget else [])]
    if problem.settled < 0:
        musts.append(builder.add_one([], [], 1))
    elif not problem.settled:
        circuit, ones = problem.residual.circuit, np.ones_like(behind)
        inputs = Rows(offsets(ones), behind, ones)
        if firsts is not None:
            passed = each(np.repeat(behind, firsts.lengths), 1, firsts.weights)
            inputs = Rows(firsts.starts, passed, np.ones_like(passed))
        nodes = np.zeros(circuit.gates, dtype=np.int64)
        terms = Rows.stack([inputs, Rows(np.arange(circuit.gates + 1), nodes, nodes + 1)])
        for start, end in pairwise(circuit.blocks):
            rows = circuit.rows.take(np.arange(start, end)).substituted(terms)
            terms.columns[len(inputs.columns) :][start:end] = builder.add(rows, circuit.thresholds[start:end])
        musts.append(terms.columns[-1])
    builder.add_one(musts, [1] * len(musts), len(musts))
    return builder.finish()
