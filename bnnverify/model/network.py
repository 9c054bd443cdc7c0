"""The verified network. Each of its numbers is the exact rational that its float64 holds."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from fractions import Fraction
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar

import numpy as np

from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.inputs import Normalizer, Quantizer
from bnnverify.model.linear import Linear, filter_count
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals

MAX_WIDTH = 1 << 25  # Inputs, and neurons in one layer.
MAX_LAYERS = 1000

Span = tuple[Fraction, Fraction]
Range = Span | tuple[Span, ...] | Literal["unbounded"]
Output = Literal["scores", "softmax", "log_softmax", "sigmoid", "argmax"]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Layer:
    """`scale × linear(x) + shift`; then, unless this is the last layer, its sign and the pool.

    `scale` and `shift` each hold one value per neuron, per filter, or for all. `zero` is sign(0).
    """

    linear: Linear
    scale: Array
    shift: Array
    zero: Literal[-1, 0, 1] = 1
    pool: Pool | None = None

    def __post_init__(self) -> None:
        outputs, filters = self.linear.outputs, filter_count(self.linear)
        if outputs > MAX_WIDTH:
            raise LimitError(f"{outputs} neurons in one layer are more than the limit of {MAX_WIDTH}")
        for name, values in (("scale", self.scale), ("bias", self.shift)):
            if values.ndim != 1 or len(values) not in (1, filters, outputs):
                raise InputError(f"{name} has {values.size} values for {filters} rows of weights")
        for name, values in (("weights", self.linear.weights), ("scale", self.scale), ("bias", self.shift)):
            if values.dtype != np.float64 or not np.isfinite(values).all():
                raise InputError(f"{name} must be finite float64 numbers, not NaN or infinity")
        if self.pool and self.pool.inputs != outputs:
            raise InputError(f"the pool takes {self.pool.inputs} values, but the layer has {outputs} neurons")

    @property
    def outputs(self) -> int:
        """How many values the next layer gets."""
        return self.pool.outputs if self.pool else self.linear.outputs


@dataclass(frozen=True, eq=False)
class Network:
    """Layers over an input that is flat in the row-major order of `input_shape`.

    The shape is (inputs), (height, width), or has a channel axis first or, with `channels_last`, last.
    `range` is what a query without its own assumes. `None` obliges the query to give one, and "paper" stands
    for [-1, 1] in `sat` and unbounded elsewhere. `output` is what the file does with the scores at its
    end, which keeps their order. "argmax" gives class numbers instead.
    """

    input_shape: tuple[int, ...]
    layers: tuple[Layer, ...]
    front: Quantizer | Normalizer | None = None
    channels_last: bool = False
    range: Range | Literal["paper"] | None = None
    output: Output = "scores"
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not 1 <= len(self.input_shape) <= 3 or min(self.input_shape) < 1:
            raise InputError(f"input_shape: {list(self.input_shape)} must be one to three positive sizes")
        if self.inputs > MAX_WIDTH or len(self.layers) > MAX_LAYERS:
            raise LimitError(f"the limits are {MAX_WIDTH} inputs and {MAX_LAYERS} layers")
        if not self.layers:
            raise InputError("layers: a network needs at least one layer")
        if self.layers[-1].pool:
            raise UnsupportedError("the last layer has a pool, but only signs can be pooled")
        if self.front and self.front.inputs != self.inputs:
            raise InputError(f"the input stage covers {self.front.inputs} inputs, not {self.inputs}")
        width = self.inputs
        for index, layer in enumerate(self.layers):
            if layer.linear.inputs != width:
                raise InputError(f"layers[{index}]: takes {layer.linear.inputs} values but is given {width}")
            width = layer.outputs

    def __getstate__(self) -> dict[str, Any]:
        """Leave derived data behind when the network goes to a child process."""
        return self.__dict__ | {"_derived": {}}

    @cached_property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def scores(self) -> int:
        return self.layers[-1].outputs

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
        """What the first layer sees of [..., inputs] points."""
        return self.front.apply(points) if self.front else points

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the verified network, whatever file it came from."""
        digest = hashlib.sha256()
        _absorb(digest, self)
        return digest.hexdigest()


def _absorb(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        digest.update(f"array{value.shape}".encode())
        digest.update(np.ascontiguousarray(value + 0.0, dtype="<f8").data)  # Adding 0.0 turns -0.0 into 0.0.
    elif is_dataclass(value):
        digest.update(type(value).__name__.encode())
        _absorb(digest, tuple(getattr(value, part.name) for part in fields(value) if part.init))
    elif isinstance(value, tuple):
        digest.update(f"tuple{len(value)}".encode())
        for part in value:
            _absorb(digest, part)
    else:
        digest.update(f"{value};".encode())


def per_network(derive: Callable[..., T]) -> Callable[..., T]:
    """Remember `derive(network, *key)` for as long as the network lives. Keys must be few and hashable."""

    @wraps(derive)
    def remembered(network: Network, *key: Any) -> T:
        if (derive, key) not in network._derived:
            network._derived[derive, key] = derive(network, *key)
        return network._derived[derive, key]

    return remembered
