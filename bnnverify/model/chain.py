"""A shorthand for the commonest graph: affine layers with a sign, and perhaps a pool, between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.linear import Linear, identity
from bnnverify.model.network import Network, Normalizer
from bnnverify.model.nodes import Extreme, Input, Node, Steps, Sum, Term
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array


@dataclass(frozen=True, eq=False)
class Layer:
    """`scale × linear(x) + shift`; then, unless this is the last layer, its sign and the pool. `zero` is sign(0)."""

    linear: Linear
    scale: Array
    shift: Array
    zero: Literal[-1, 0, 1] = 1
    pool: Pool | None = None

    @property
    def outputs(self) -> int:
        """How many values the next layer gets."""
        return (self.pool or self.linear).outputs


def chain(
    input_shape: tuple[int, ...],
    layers: Sequence[Layer],
    front: Steps | Normalizer | None = None,
    *rest: Any,
    **named: Any,
) -> Network:
    """The network of these layers. The other arguments are those of `Network`."""
    if not layers:
        raise InputError("layers: a network needs at least one layer")
    if layers[-1].pool:
        raise UnsupportedError("the last layer has a pool, but only signs can be pooled")
    nodes: list[Node] = [Input(math.prod(input_shape))]
    if isinstance(front, Normalizer):
        if not (np.isfinite(front.scale).all() and np.isfinite(front.shift).all()):
            raise InputError("a normalisation must not hold NaN or infinity")
        nodes.append(Sum((Term(0, identity(len(front.scale)), front.scale),), front.shift))
    elif front:
        nodes.append(front)
    if nodes[-1].size != nodes[0].size:
        raise InputError(f"the input stage covers {nodes[-1].size} inputs, not {nodes[0].size}")
    for index, layer in enumerate(layers):
        linear, pool = layer.linear, layer.pool
        try:
            if linear.inputs != nodes[-1].size and nodes[0].size > 0:
                raise InputError(f"takes {linear.inputs} values but is given {nodes[-1].size}")
            nodes.append(Sum((Term(len(nodes) - 1, linear, layer.scale),), layer.shift))
            if pool and pool.inputs != linear.outputs:
                raise InputError(f"the pool takes {pool.inputs} values, but the layer has {linear.outputs} neurons")
        except InputError as error:
            raise InputError(f"layers[{index}]: {error}") from None
        if index + 1 < len(layers):
            nodes.append(Steps.sign(len(nodes) - 1, linear.outputs, layer.zero))
        if pool:
            nodes.append(Extreme(len(nodes) - 1, pool))
    return Network(input_shape, tuple(nodes), *rest, **named)


def layers_of(network: Network) -> tuple[Layer, ...] | None:
    """The layers that `chain` would make this network from, or None if it is no such chain."""
    layers: list[Layer] = []
    first = 2 if network.front else 1
    for place, node in enumerate(network.nodes[first:], first):
        before = network.nodes[place - 1]
        if node.sources != (place - 1,):
            return None
        if isinstance(node, Sum) and (place == first or not isinstance(before, Sum)):
            layers.append(Layer(node.terms[0].linear, node.terms[0].scale, node.shift))
        elif isinstance(node, Steps) and layers and isinstance(before, Sum) and (zero := _zero(node)) is not None:
            layers[-1] = replace(layers[-1], zero=zero)
        elif isinstance(node, Extreme) and layers and isinstance(before, Steps):
            layers[-1] = replace(layers[-1], pool=node.pool)
        else:
            return None
    return tuple(layers) if isinstance(network.nodes[-1], Sum) else None


def _zero(steps: Steps) -> Any:
    """sign(0), if the staircase is a sign."""
    for zero in (1, -1, 0):
        sign = Steps.sign(0, 1, zero)
        if all(
            np.array_equal(getattr(steps, name), getattr(sign, name)) for name in ("thresholds", "values", "strict")
        ):
            return zero
    return None
