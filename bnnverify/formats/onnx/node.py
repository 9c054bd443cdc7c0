"""One node of a graph, with the values of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.outputs import Head
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.formats.tracing.windows import Window
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array


class Holed(NamedTuple):
    """A curve that is being overwritten with constants, as by `y[x >= 0] = 1`. The steps are NaN where it is left."""

    steps: Signal


class Patches(NamedTuple):
    """The windows over an image with its channels first, as FINN lays them out for a product of matrices."""

    image: Signal
    window: Window
    fill: float


Result = Value | Head | Holed | Patches
Operator = Callable[["Node"], Result | list[Result | None]]


@dataclass(frozen=True)
class Node:
    """`place` names the node in messages, and `origins` those that made its inputs. An omitted input is None."""

    place: str
    opset: int
    inputs: list[Result | None]
    origins: Sequence[str]
    attributes: dict[str, Any]
    outputs: int = 1

    def given(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def value(self, position: int = 0) -> Value:
        """An input that is a constant or a signal."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if value is None:
            raise InputError(f"its input {position} is missing")
        if isinstance(value, Head) and value.output == "sigmoid":
            return ops.sigmoid(value.scores, self.origins[position])
        if isinstance(value, Head):
            raise UnsupportedError(f"it follows a {value.output}, which must end the network")
        if isinstance(value, Holed):
            raise UnsupportedError(
                f"it takes the result of {self.origins[position]}, which is only in part a staircase"
            )
        if isinstance(value, Patches):
            raise UnsupportedError(f"it takes the result of {self.origins[position]}, which only weights may take")
        return value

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
