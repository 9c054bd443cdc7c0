"""What the choice of engines goes by."""

import math
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain
from bnnverify.encoders.graph import Step
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.residual import first_steps
from bnnverify.model.linear import Sparse
from bnnverify.model.nodes import Steps
from bnnverify.solvers import cells
from bnnverify.solvers.runtime import costs
from bnnverify.solvers.runtime.limits import Limits

_THIN = 40  # Weights per gate.
_QUICK = 1 << 16  # Weights left.
_FEW_BITS = 22
_FEW_SIGNS = 200


class Trait(Flag):
    """What a problem may have, and an engine has to handle. No engine accepts a new one until its row says so."""

    GRID = auto()  # Whole variables.
    REAL = auto()
    BUDGET = auto()
    RUNGS = auto()  # A quantiser with uneven steps.
    REAL_VALUES = auto()  # The features reach the goal by more than steps on their sums: by a shortcut or a ramp.
    BANDS = auto()  # Steps that may go either way in float32.


class Needs(NamedTuple):
    """The peak of memory, and the nominal seconds of a set-up that cannot be interrupted."""

    bytes: float = 0
    seconds: float = 0

    def plus(self, other: "Needs") -> "Needs":
        return Needs(self.bytes + other.bytes, self.seconds + other.seconds)

    def in_time(self, limits: Limits) -> bool:
        """Whether the set-up ends before the limits do, even at half the nominal speed."""
        return 2 * self.seconds < limits.remaining()


@dataclass(eq=False)
class Shape:
    """Facts about an open problem. Only `thin` and `clausal` build its residual circuit."""

    problem: Problem

    @cached_property
    def traits(self) -> Trait:
        variables, graph = self.problem.variables, self.problem.graph
        traits = Trait.REAL if variables.real else Trait.GRID
        for trait, present in (
            (Trait.BUDGET, variables.budget),
            (Trait.RUNGS, len(variables.rung_of)),
            (Trait.REAL_VALUES, first_steps(graph) is None),
            (Trait.BANDS, any(step.band is not None for step in self._steps)),
        ):
            traits |= trait if present else traits
        return traits

    @property
    def complete(self) -> bool:
        """Whether some method is sure to decide the problem, given the time and the memory."""
        return Trait.REAL | Trait.REAL_VALUES not in self.traits

    @property
    def weights(self) -> int:
        return self.problem.weights

    @cached_property
    def _steps(self) -> list[Step]:
        return [node for node in self.problem.graph.nodes.values() if isinstance(node, Step)]

    @property
    def digits(self) -> int:
        """The weights, once each variable is written in binary. This is at most what they come to."""
        return self.weights * int(self.problem.variables.top.max(initial=1)).bit_length()

    @property
    def circuit(self) -> Needs:
        """What building the residual circuit takes."""
        return Needs(64 * self.weights, 0 if "residual" in vars(self.problem) else self.weights * costs.WEIGHT)

    @property
    def quick(self) -> bool:
        """Whether the circuit costs less to build than a few steps of the falsifier on the whole network."""
        return self.weights <= _QUICK or all(isinstance(step.weights.linear, Sparse) for step in self._steps)

    @cached_property
    def levels(self) -> bool:
        """Whether the variables are grids over a real first layer, so that linear programs describe them well."""
        return not isinstance(self.problem.network.front, Steps) and self.problem.variables.top.max(initial=1) > 1

    @cached_property
    def dimension(self) -> float:
        """How many variables move at once, if the cell walk can take them and they are real or nearly so."""
        variables, budget = self.problem.variables, self.problem.variables.budget
        count = budget.pixels * np.bincount(budget.pixel_of).max() if budget else len(variables.top)
        if not 0 < count <= cells.MAX_VARIABLES or len(variables.rung_of) or (budget and budget.power):
            return math.inf
        fine = variables.real or variables.top.max() >= cells.FINE_STEPS
        return int(count) if fine and binary_chain(self.problem.network) else math.inf

    @property
    def few_variables(self) -> bool:
        """Whether the cell walk is the quickest engine."""
        return self.dimension <= cells.FEW_VARIABLES

    @cached_property
    def halfspaces(self) -> float:
        """How many thresholds on sums of the features the bounds leave open."""
        if (steps := first_steps(self.problem.graph)) is None:
            return math.inf
        return sum(int((high - low).sum()) for low, high in map(self.problem.bounds.__getitem__, steps))

    @property
    def few_points(self) -> bool:
        """Whether a complete engine will be through before a falsifier could pay for its set-up."""
        variables = self.problem.variables
        if variables.real:
            return False
        bits, budget = np.log2(variables.top + 1.0), variables.budget
        if budget:
            return budget.pixels * np.logaddexp2.reduce(np.bincount(budget.pixel_of, bits)) <= _FEW_BITS
        return bits.sum() <= _FEW_BITS

    @property
    def few_halfspaces(self) -> bool:
        """Whether branching on the first layer's open signs mostly ends sooner than a turn of the falsifier."""
        return (self.problem.variables.real or self.levels) and self.halfspaces <= _FEW_SIGNS

    @cached_property
    def thin(self) -> bool:
        """Whether gates read few nodes. Their reasons are then short, which is when learnt clauses are of use."""
        circuit = self.problem.residual.circuit
        return len(circuit.rows.columns) <= _THIN * circuit.gates and not self.levels

    @cached_property
    def clausal(self) -> bool:
        """Whether the network is in effect a formula: most of it is open, and all of that is ORs and ANDs of bits.

        The little that bounds leave of a trained network may be so too, but that is not worth a child process.
        """
        circuit = self.problem.residual.circuit
        if circuit.budget or circuit.top.max(initial=1) > 1 or 2 * circuit.gates < sum(s.size for s in self._steps):
            return False
        return bool(np.any(circuit.logic, axis=0).all())
