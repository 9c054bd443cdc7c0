"""One pass over the nodes that a graph's outputs need.

A straight-through estimator adds a surrogate to a staircase and takes it away again. The surrogate may be of any
shape, so a node that cannot be followed is only refused once an output depends on it.
"""

from collections.abc import Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from bnnverify.formats.onnx import qonnx, signatures
from bnnverify.formats.onnx.external import Beside
from bnnverify.formats.onnx.messages import attribute, tensor
from bnnverify.formats.onnx.node import Node, Operator, Result
from bnnverify.formats.onnx.operators import OPERATORS
from bnnverify.formats.tracing.addends import Addends
from bnnverify.formats.tracing.budget import TraceLimit, tracing
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, UnsupportedError

_SIGNS = {"Add": (1, 1), "Sub": (1, -1), "Neg": (-1,)}
_SMALL = 4096


class Run:
    """Values that are computed alike go by the first one's name."""

    def __init__(self, model: ModelProto, opset: int, beside: Beside | None, start: str, signal: Signal) -> None:
        self._opset, self._beside, self._budget = opset, beside, TraceLimit()
        self._functions = {(function.domain, function.name) for function in model.functions}
        self._values: dict[str, Result | UnsupportedError] = {start: signal}
        self._origins, self._same = {start: f"input {start!r:.100}"}, {start: start}
        self._first: dict[Any, Sequence[str]] = {}
        self._addends = Addends(self._values)
        nodes, wanted = _needed(model.graph)
        for message in model.graph.initializer:
            if message.name in wanted:
                with tracing(place := f"initializer {message.name!r:.100}"):
                    self._set(message.name, values := tensor(message, beside), place)
                    self._budget.charge(values, [])
                if values.size <= _SMALL:
                    key = values.dtype, values.shape, values.tobytes()
                    self._same[message.name] = self._first.setdefault(key, [message.name])[0]
        for number, message in nodes:
            name = f"{message.name!r:.200}" if message.name else f"{number} with output {message.output[0]!r:.100}"
            self._step(message, f"node {name} ({message.op_type!s:.60})")

    def ending(self, output: str) -> Node:
        """A stand-in for a node that takes an output of the graph."""
        value = self._values.get(name := self._same.get(output, ""))
        if isinstance(value, UnsupportedError):
            raise value
        return Node(f"output {output!r:.100}", self._opset, [value], [self._origins.get(name, "")], {})

    def _set(self, name: str, value: Result | UnsupportedError | None, place: str) -> None:
        if name and value is not None:
            self._values[name], self._origins[name], self._same[name] = value, place, name

    def _step(self, message: NodeProto, place: str) -> None:
        if missing := [name for name in message.input if name and name not in self._same]:
            raise InputError(f"{place}: its input {missing[0]!r:.100} is no supported result of an earlier node")
        names = [self._same.get(name, "") for name in message.input]
        settings = [entry.SerializeToString() for entry in message.attribute]
        key = message.domain, message.op_type, *map(bool, message.output), *names, *settings
        if (first := self._first.setdefault(key, list(message.output))) != list(message.output):
            pairs = zip(message.output, first, strict=True)
            self._same |= {name: self._same[twin] for name, twin in pairs if twin in self._same}
            return
        inputs = [self._values.get(name) for name in names]
        results: list[Any] = [value for value in inputs if isinstance(value, UnsupportedError)][:1]
        try:
            results = results * len(message.output) or self._apply(message, place, names)
        except UnsupportedError as error:
            results = [error] * len(message.output)
            with tracing(place):
                self._budget.charge(None, inputs)
        for name, result in zip(message.output, results, strict=False):
            self._set(name, result, place)
        standard = message.domain in ("", "ai.onnx") and (message.domain, message.op_type) not in self._functions
        if standard and message.op_type == "Identity" and len(names) == 1 and names[0] and not settings:
            self._same[message.output[0]] = names[0]
        elif standard and len(signs := _SIGNS.get(message.op_type, ())) == len(names) > 0 and not settings:
            step = self._addends.cancelled(message.output[0], names, signs)
            if step is not None:
                self._values[message.output[0]] = step

    def _apply(self, message: NodeProto, place: str, names: list[str]) -> list[Result | None]:
        inputs: list[Any] = [self._values.get(name) for name in names]
        with tracing(place):
            operator, signature = self._operator(message)
            signatures.check(message, signature, (getattr(value, "dtype", None) for value in inputs))
            attributes = {entry.name: attribute(entry, self._beside) for entry in message.attribute}
            outputs = len(message.output) if message.op_type == "Split" else sum(map(bool, message.output))
            origins = [self._origins.get(name, "") for name in names]
            found = operator(Node(place, self._opset, inputs, origins, attributes, outputs))
            results: list[Result | None] = found if isinstance(found, list) else [found]
            for result in results:
                self._budget.charge(result, inputs)
        return results

    def _operator(self, message: NodeProto) -> tuple[Operator, signatures.Signature]:
        domain, kind = "" if message.domain == "ai.onnx" else message.domain, message.op_type
        if {(domain, kind), (message.domain, kind)} & self._functions or message.overload:
            raise UnsupportedError(
                "the file defines this operator as a function of its own; "
                "expand those with onnx.inliner.inline_local_functions"
            )
        if not domain and kind in OPERATORS:
            return OPERATORS[kind], signatures.standard(kind, self._opset)
        if domain in qonnx.DOMAINS and kind in qonnx.OPERATORS:
            return qonnx.OPERATORS[kind], signatures.QONNX[kind]
        if domain == "qonnx.custom_op.channels_last" and kind in qonnx.CHANNELS_LAST:
            return qonnx.CHANNELS_LAST[kind], signatures.standard(kind, self._opset)
        where = f" of the domain {domain!r:.60}" if domain else ""
        raise UnsupportedError(f"this operator{where} is not supported, and nothing is approximated")


def _needed(graph: GraphProto) -> tuple[list[tuple[int, NodeProto]], set[str]]:
    """The nodes that the outputs depend on, with their numbers, and the names that those read."""
    wanted = {output.name for output in graph.output}
    nodes = []
    for number, message in reversed(list(enumerate(graph.node))):
        if wanted.intersection(message.output):
            wanted.update(filter(None, message.input))
            nodes.append((number, message))
    return nodes[::-1], wanted
