"""The nodes that a trace has made so far. Many of them will be dropped or merged at its end."""

from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from bnnverify.model.nodes import Input, Node


class Trace:
    """`layers` names the file's node behind each sum with weights of its own. `integers` limits an integer input."""

    def __init__(self, inputs: int, integers: tuple[int, int] | None) -> None:
        self.nodes: list[Node] = [Input(inputs)]
        self.layers: dict[int, str] = {}
        self.integers = integers
        self._known: dict[Any, int] = {}

    def add(self, node: Node) -> "Source":
        self.nodes.append(node)
        return Source(self, len(self.nodes) - 1)

    def share(self, node: Node) -> "Source":
        """Add a small node once, however many readers close the signal that it comes from."""
        key = _key(node)
        if key not in self._known:
            self._known[key] = self.add(node).place
        return Source(self, self._known[key])


def _key(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if is_dataclass(value):
        return type(value), *(_key(getattr(value, part.name)) for part in fields(value))
    return tuple(map(_key, value)) if isinstance(value, tuple) else value


class Source(NamedTuple):
    """One node of a trace."""

    trace: Trace
    place: int

    @property
    def node(self) -> Node:
        return self.trace.nodes[self.place]

    @property
    def size(self) -> int:
        return self.node.size
