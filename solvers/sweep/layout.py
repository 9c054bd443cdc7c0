"""Split a network into the sweep's three parts: first layer, cone and tail."""

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.encoders.comparisons import goal_steps
from bnnverify.encoders.graph import Affine, Step
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.goals import Atom, ClassGoal, Formula, Goal, Junction
from bnnverify.model.linear import Conv
from bnnverify.model.network import Network, per_network
from bnnverify.solvers.kernel.bits import WORD
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS, Gates, pack_gates, stage_gates
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.sweep.cone import Cone
from bnnverify.solvers.sweep.cone_builder import ConeBuilder
from bnnverify.solvers.sweep.first_layer import first_layer
from bnnverify.solvers.sweep.shapes import SignGrid, bit_of
from bnnverify.solvers.sweep.window import FirstLayer

# Reads "some run may meet the goal" and "every run does", and is unknown where only the first holds.
_BETWEEN = Gates(np.ones((1, 2), dtype=np.int8), np.array([2]), np.array([1]))


@dataclass(frozen=True, eq=False)
class Layout:
    """`hidden` are the tail's layers before the scores. The tail's inputs have the shape `exit`."""

    first: FirstLayer
    cone: Cone
    hidden: list[Gates]
    exit: SignGrid


def place_of(network: Network, step: Step) -> int:
    """The place of a stage's staircase in the network."""
    return next(place for place, node in enumerate(network.nodes) if node is step.steps)


def later_bands(network: Network, size: float) -> Bands:
    """The bands behind a binary chain's first layer, on inputs up to a size. As a rule, all sizes share one object."""
    shared, first = _bands_within(network, None), place_of(network, first_step(network))
    if not any(shared.varies[first + 1 :]):
        return shared
    return _bands_within(network, 2.0 ** math.frexp(size)[1] if size < 2.0**200 else math.inf)


@per_network
def _bands_within(network: Network, size: float | None) -> Bands:
    return Bands(network, None if size is None else Sizes(np.full(network.inputs, size)))


def layout_of(network: Network, bands: Bands | None = None) -> Layout | None:
    """None if the network is no binary chain, or is too large to be written out. `bands` are `later_bands`."""
    return _layout(network, bands)


@per_network
def _layout(network: Network, bands: Bands | None) -> Layout | None:
    if (chain := binary_chain(network)) is None:
        return None
    step, rest = first_step(network), chain.stages[1:]
    if bands:
        rest = [part.banded(bands.band(place_of(network, part))) if isinstance(part, Step) else part for part in rest]
        if all(map(operator.is_, rest, chain.stages[1:])):
            return layout_of(network)
    if (first := first_layer(network)) is None:
        return None
    builder = ConeBuilder(SignGrid.of(step))
    if isinstance(step.weights.linear, Conv):
        rest = builder.take(rest)
    hidden = stage_gates(rest)
    if hidden is None or (hidden := _reading(hidden, builder.shape)) is None:
        return None
    return Layout(first, builder.finish(), hidden, builder.shape)


def tail_of(network: Network, goal: Goal, bands: Bands | None = None) -> Tail | None:
    """The tail that follows the cone. With bands, its verdict is +1 or -1 only if that of every float32 run is."""
    return _tail(network, goal, bands)


@per_network
def _tail(network: Network, goal: Goal, bands: Bands | None) -> Tail | None:
    layout, chain = layout_of(network, bands), binary_chain(network)
    if layout is None or chain is None:
        return None
    formula = goal.formula(network.scores) if isinstance(goal, ClassGoal) else goal
    formulas: list[Formula] = [formula]
    if bands:
        met: dict[Hashable, Atom] = {}
        both = bands.possible(goal), bands.possible(formula.negated()).negated()
        formulas = list(dict.fromkeys(_sharing(chain.head, one, met) for one in both))
    compared = stage_gates([*goal_steps(chain.head, formulas, 1)])
    if compared and len(formulas) > 1:
        compared.append(_BETWEEN)
    if compared is None or (not layout.hidden and (compared := _reading(compared, layout.exit)) is None):
        return None
    return pack_gates([*layout.hidden, *compared])


def _sharing(head: Affine, formula: Formula, met: dict[Hashable, Atom]) -> Formula:
    """The formula, with an atom that was met before wherever the head's whole sums cannot tell the two apart."""
    if isinstance(formula, Junction):
        return Junction(formula.every, tuple(_sharing(head, part, met) for part in formula.parts))
    step = goal_steps(head, [formula], 1)[0]
    row = step.weights.rows(np.arange(1))
    key = formula.strict, *(tuple(part.tolist()) for part in (row.columns, row.weights, step.cuts()))
    return met.setdefault(key, formula)


def _reading(layers: list[Gates], shape: SignGrid) -> list[Gates] | None:
    """The layers, with the first one reading words of this shape."""
    if not layers or shape.places == 1:
        return layers
    inputs = shape.places * shape.words * WORD
    if inputs * max(len(layers[0].weights), WORD) > 4 * MAX_WEIGHTS:
        return None
    return [layers[0].spread(bit_of(shape), inputs), *layers[1:]]
