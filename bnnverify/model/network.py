"""The verified network: a directed acyclic graph of a few kinds of node."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar

import numpy as np

from bnnverify.model.content import content, digest_of
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.linear import Diagonal, per_neuron
from bnnverify.model.nodes import Input, Node, Steps, Sum, widths
from bnnverify.model.rationals import Array, Rationals

MAX_WIDTH = 1 << 25  # Values in one node.
MAX_LAYERS = 1000  # Sums.

Span = tuple[Fraction, Fraction]
Range = Span | tuple[Span, ...] | Literal["unbounded"]
Output = Literal["scores", "softmax", "log_softmax", "sigmoid", "argmax"]
Arithmetic = Literal["float32", "exact"]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Normalizer:
    """`scale × input + shift`, with one scale and one shift per input."""

    scale: Array
    shift: Array

    @cached_property
    def exact_scale(self) -> Rationals:
        return Rationals.from_floats(self.scale)

    @cached_property
    def exact_shift(self) -> Rationals:
        return Rationals.from_floats(self.shift)

    def apply(self, points: Rationals) -> Rationals:
        """The exact result for [..., inputs] points."""
        return points * self.exact_scale + self.exact_shift


@dataclass(frozen=True, eq=False)
class Network:
    """Each node reads earlier ones. The first is the input, and the last gives the scores.

    The input is flat in the row-major order of `input_shape`, which is (inputs), (height, width), or has a channel
    axis first or, with `channels_last`, last. `range` and `arithmetic` are what a query without its own assumes. A
    range of `None` obliges the query to give one, and "paper" stands for [-1, 1] in `sat` and unbounded elsewhere.
    `output` is what the file does with the scores at its end, which keeps their order. "argmax" gives class numbers,
    which the file finds by comparing the outputs that `argmax_of` names. A file whose input is of an integer type has
    `integers`, that type's limits, and no other inputs than the whole numbers between them.
    """

    input_shape: tuple[int, ...]
    nodes: tuple[Node, ...]
    channels_last: bool = False
    range: Range | Literal["paper"] | None = None
    output: Output = "scores"
    arithmetic: Arithmetic = "exact"
    argmax_of: Output = "scores"
    integers: tuple[int, int] | None = None
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not 1 <= len(self.input_shape) <= 3 or min(self.input_shape) < 1:
            raise InputError(f"input_shape: {list(self.input_shape)} must be one to three positive sizes")
        if self.inputs > MAX_WIDTH or sum(isinstance(node, Sum) for node in self.nodes) > MAX_LAYERS + 1:
            raise LimitError(f"the limits are {MAX_WIDTH} inputs and {MAX_LAYERS} layers")
        if len(self.nodes) < 2 or self.nodes[0] != Input(self.inputs):
            raise InputError("nodes: a network needs its input and at least one more node")
        for place, node in enumerate(self.nodes[1:], 1):
            if node.size > MAX_WIDTH:
                raise LimitError(f"{node.size} neurons in one layer are more than the limit of {MAX_WIDTH}")
            if not node.sources or not all(0 <= source < place for source in node.sources):
                raise InputError(f"node {place}: must read earlier nodes")
            for source, width in zip(node.sources, widths(node), strict=True):
                if width != self.nodes[source].size:
                    raise InputError(f"node {place}: takes {width} values but is given {self.nodes[source].size}")
        for node in self.nodes[1:]:
            if isinstance(node, Steps) and node is not self.front and any(map(math.isfinite, node.domain)):
                raise InputError("domain: only a quantiser through which all inputs pass may have one")

    def __getstate__(self) -> dict[str, Any]:
        """Leave derived data behind when the network goes to a child process."""
        return self.__dict__ | {"_derived": {}}

    @cached_property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def scores(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def front(self) -> Steps | Normalizer | None:
        """Node 1, if it alone reads the input and treats each value on its own. Its values are the *features*.

        Without such a node the inputs are the features. Behind a quantiser, every region is discrete.
        """
        node, later = self.nodes[1], self.nodes[2:]
        if not later or any(0 in other.sources for other in later):
            return None
        if isinstance(node, Sum) and len(node.terms) == 1 and isinstance(linear := node.terms[0].linear, Diagonal):
            parts = (per_neuron(linear, part) for part in (node.terms[0].scale, node.shift))
            return Normalizer(*parts) if (linear.weights == 1).all() else None
        return node if isinstance(node, Steps) and node.strict is None else None

    @property
    def labels(self) -> list[int]:
        """The classes: -1 and +1 for one score, else the scores' indices."""
        return [-1, 1] if self.scores == 1 else list(range(self.scores))

    @cached_property
    def grid(self) -> Array:
        """[height, width, channels]: the index of each input. A flat input is one row."""
        indices = np.arange(self.inputs).reshape(self.input_shape)
        if indices.ndim < 3:
            return np.atleast_2d(indices)[:, :, None]
        return indices if self.channels_last else indices.transpose(1, 2, 0)

    @cached_property
    def channel_of(self) -> Array:
        """The channel of each input."""
        return np.argsort(self.grid, axis=None) % self.grid.shape[2]

    @cached_property
    def pixel_of(self) -> Array:
        """The pixel (row × width + column) of each input."""
        return np.argsort(self.grid, axis=None) // self.grid.shape[2]

    def features(self, points: Rationals) -> Rationals:
        """The features of [..., inputs] points."""
        return self.front.apply(points) if self.front else points

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the verified network, whatever file it came from."""
        return digest_of(content(self))


def per_network(derive: Callable[..., T]) -> Callable[..., T]:
    """Remember `derive(network, *key)` for as long as the network lives. Keys must be few and hashable."""

    @wraps(derive)
    def remembered(network: Network, *key: Any) -> T:
        if (derive, key) not in network._derived:
            network._derived[derive, key] = derive(network, *key)
        return network._derived[derive, key]

    return remembered
