"""Split a network into the sweep's three parts: first layer, cone and tail."""

from dataclasses import dataclass

from bnnverify.encoders.comparisons import comparisons
from bnnverify.encoders.steps import lower
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv
from bnnverify.model.network import Network, per_network
from bnnverify.solvers.kernel.bits import WORD
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS, Gates, pack_gates, stage_gates, stages_of, tree_gates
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
    """None if the network has no hidden layer, or is too large to be written out."""
    steps = lower(network).steps
    first = first_layer(network, steps[0]) if steps else None
    if first is None:
        return None
    builder = ConeBuilder(Shape.of(steps[0]))
    rest = stages_of(steps)[1:]
    if isinstance(steps[0].weights.linear, Conv):
        rest = builder.take(rest)
    hidden = stage_gates(rest)
    if hidden is None or (hidden := _reading(hidden, builder.shape)) is None:
        return None
    return Layout(first, builder.finish(), hidden, builder.shape)


@per_network
def tail_of(network: Network, goal: ClassGoal) -> Tail | None:
    """The tail that follows the network's cone."""
    # As a formula, the comparisons are not kept. Over a wide layer they are far larger than the tail.
    layout, (last, tree) = layout_of(network), comparisons(network, goal.formula(network.scores))
    if layout is None or (compared := stage_gates([last])) is None:
        return None
    if not layout.hidden and (compared := _reading(compared, layout.exit)) is None:
        return None
    return pack_gates([*layout.hidden, *compared, *tree_gates([tree], len(last.which))])


def _reading(layers: list[Gates], shape: Shape) -> list[Gates] | None:
    """The layers, with the first one reading words of this shape."""
    if not layers or shape.places == 1:
        return layers
    inputs = shape.places * shape.words * WORD
    if inputs * max(len(layers[0].weights), WORD) > 4 * MAX_WEIGHTS:
        return None
    return [layers[0].spread(bit_of(shape), inputs), *layers[1:]]
