"""One node of a graph, with the values of its inputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bnnverify.formats.tracing.outputs import Head
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array


class Uncast(NamedTuple):
    """An input that is not float32 yet."""

    signal: Signal
    dtype: np.dtype


class Surplus(NamedTuple):
    """`step - ramp`, which a straight-through estimator adds to the ramp again."""

    step: Signal
    ramp: Signal


class Squashed(NamedTuple):
    """The tanh of a signal. It has the signal's sign, and nothing else about it is known exactly."""

    signal: Signal
    place: str


class Holed(NamedTuple):
    """A ramp that is being overwritten with constants, as by `y[x >= 0] = 1`. The steps are NaN where it is left."""

    steps: Signal
    place: str


Result = Value | Head | Uncast | Surplus | Squashed | Holed


@dataclass(frozen=True)
class Node:
    """`place` names the node in messages. An omitted optional input is None."""

    place: str
    opset: int
    inputs: list[Result | None]
    attributes: dict[str, Any]
    outputs: int = 1

    def given(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def value(self, position: int = 0) -> Value:
        """An input that is a constant or a signal."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if value is None:
            raise InputError(f"its input {position} is missing")
        if isinstance(value, Head):
            raise UnsupportedError(f"it follows a {value.output}, which must end the network")
        if isinstance(value, Uncast):
            raise UnsupportedError(f"it takes the input as {value.dtype}; export the network in float32")
        if isinstance(value, Surplus):
            raise UnsupportedError("it takes the difference of a sign and a real value, which is not binarized")
        if isinstance(value, Squashed | Holed):
            raise UnsupportedError(f"it takes the result of {value.place} without a sign, so it is not binarized")
        return value

    def signed(self) -> Value:
        """The first input, where only its sign matters."""
        return self.inputs[0].signal if isinstance(self.inputs[0], Squashed) else self.value()

    def values(self) -> list[Value]:
        return [self.value(position) for position in range(len(self.inputs))]

    def signal(self, position: int = 0) -> Signal:
        """An input that must depend on the network's input."""
        if not isinstance(value := self.value(position), Signal):
            raise UnsupportedError(f"its input {position} is a constant")
        return value

    def constant(self, position: int) -> Array:
        """An input that must not depend on the network's input."""
        if isinstance(value := self.value(position), Signal):
            raise UnsupportedError(f"its input {position} must be a constant, but depends on the network's input")
        return value

    def floats(self, position: int) -> Array:
        """A float32 constant."""
        if (value := self.constant(position)).dtype != np.float32:
            raise UnsupportedError(f"its input {position} is {value.dtype}; export the network in float32")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        return self.attributes.get(name, default)

    def integers(self, name: str, position: int) -> list[int] | None:
        """A list that older operator sets give as an attribute, and newer ones as an input."""
        return self.constant(position).ravel().tolist() if self.given(position) else self.get(name)
