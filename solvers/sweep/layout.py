"""Split a network into the sweep's three parts: first layer, cone and tail."""

from dataclasses import dataclass

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.encoders.comparisons import goal_steps
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv
from bnnverify.model.network import Network, per_network
from bnnverify.solvers.kernel.bits import WORD
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS, Gates, pack_gates, stage_gates
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.sweep.cone import Cone
from bnnverify.solvers.sweep.cone_builder import ConeBuilder
from bnnverify.solvers.sweep.first_layer import first_layer
from bnnverify.solvers.sweep.shapes import Shape, bit_of
from bnnverify.solvers.sweep.window import FirstLayer


@dataclass(frozen=True, eq=False)
class Layout:
    """`hidden` are the tail's layers before the scores. The tail's inputs have the shape `exit`."""

    first: FirstLayer
    cone: Cone
    hidden: list[Gates]
    exit: Shape


@per_network
def layout_of(network: Network) -> Layout | None:
    """None if the network is no binary chain, or is too large to be written out."""
    chain = binary_chain(network)
    if chain is None or (first := first_layer(network, step := first_step(network))) is None:
        return None
    builder, rest = ConeBuilder(Shape.of(step)), chain.stages[1:]
    if isinstance(step.weights.linear, Conv):
        rest = builder.take(rest)
    hidden = stage_gates(rest)
    if hidden is None or (hidden := _reading(hidden, builder.shape)) is None:
        return None
    return Layout(first, builder.finish(), hidden, builder.shape)


@per_network
def tail_of(network: Network, goal: ClassGoal) -> Tail | None:
    """The tail that follows the network's cone."""
    layout, chain = layout_of(network), binary_chain(network)
    if layout is None or chain is None:
        return None
    compared = stage_gates([*goal_steps(chain.head, [goal.formula(network.scores)], 1)])
    if compared is None or (not layout.hidden and (compared := _reading(compared, layout.exit)) is None):
        return None
    return pack_gates([*layout.hidden, *compared])


def _reading(layers: list[Gates], shape: Shape) -> list[Gates] | None:
    """The layers, with the first one reading words of this shape."""
    if not layers or shape.places == 1:
        return layers
    inputs = shape.places * shape.words * WORD
    if inputs * max(len(layers[0].weights), WORD) > 4 * MAX_WEIGHTS:
        return None
    return [layers[0].spread(bit_of(shape), inputs), *layers[1:]]
