"""Run an ONNX graph on a symbolic input, and collect the network that it computes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bnnverify.formats.files import located
from bnnverify.formats.onnx.messages import attribute, element_type, parse_model, tensor
from bnnverify.formats.onnx.node import Node, Result, Uncast
from bnnverify.formats.onnx.operators import DOMAINS, OPSETS
from bnnverify.formats.tracing.budget import Budget, tracing
from bnnverify.formats.tracing.outputs import Head, finish
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import Network

MAX_NODES = 20_000


def parse_onnx(data: bytes) -> Network:
    """The network in an ONNX file."""
    model = parse_model(data)
    graph = model.graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=OPSETS[1])
    if not OPSETS[0] <= opset <= OPSETS[1]:
        raise UnsupportedError(f"the operator set is {opset}, but only {OPSETS[0]} to {OPSETS[1]} are read")
    if len(graph.node) > MAX_NODES:
        raise LimitError(f"the graph has more nodes than the limit of {MAX_NODES}")
    constants: dict[str, Result] = {}
    for message in graph.initializer:
        with located(f"initializer {message.name!r:.100}"):
            constants[message.name] = tensor(message)
    inputs = [entry for entry in graph.input if entry.name not in constants]
    if len(inputs) != 1:
        raise UnsupportedError(f"the graph has {len(inputs)} inputs, but a network has one")
    with located(f"input {inputs[0].name!r:.100}"):
        dtype = element_type(inputs[0].type.tensor_type.elem_type)
        readings = list(_readings(inputs[0].type.tensor_type.shape.dim))
    failures = []
    for signal, shape in readings:
        try:
            start = signal if dtype == np.float32 else Uncast(signal, dtype)
            return _network(graph, _run(graph, opset, constants | {inputs[0].name: start}), shape)
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _readings(dimensions: Any) -> Iterator[tuple[Signal, tuple[int, ...]]]:
    """The input, and its shape without the batch. A first axis of fixed size is a batch if the graph treats it so."""
    sizes = tuple(dimension.dim_value for dimension in dimensions)
    if not sizes or min(sizes[1:] or sizes) < 1:
        raise UnsupportedError("its shape must be fixed, apart from the batch size")
    if len(sizes) > 1:
        yield Signal.input((1, *sizes[1:]), max(1, sizes[0])), sizes[1:]
    if len(sizes) == 1 or (sizes[0] > 1 and len(sizes) <= 3):
        yield Signal.input(sizes), sizes


def _needed(graph: Any) -> list[tuple[int, Any]]:
    """The nodes that the outputs depend on, with their numbers."""
    wanted = {output.name for output in graph.output}
    nodes = []
    for number, message in reversed(list(enumerate(graph.node))):
        if wanted.intersection(message.output):
            wanted.update(filter(None, message.input))
            nodes.append((number, message))
    return nodes[::-1]


def _run(graph: Any, opset: int, values: dict[str, Result]) -> dict[str, Result]:
    budget = Budget()
    for number, message in _needed(graph):
        name = f"{message.name!r:.200}" if message.name else f"{number} with output {message.output[0]!r:.100}"
        place = f"node {name} ({message.op_type!s:.60})"
        with tracing(place):
            operator = DOMAINS.get(message.domain, {}).get(message.op_type)
            if operator is None:
                domain = f" of the domain {message.domain!r:.60}" if message.domain else ""
                raise UnsupportedError(f"this operator{domain} is not supported, and nothing is approximated")
            if missing := [name for name in message.input if name and name not in values]:
                raise InputError(f"its input {missing[0]!r:.100} is no supported result of an earlier node")
            inputs = [values[name] if name else None for name in message.input]
            attributes = {entry.name: attribute(entry) for entry in message.attribute}
            result = operator(Node(place, opset, inputs, attributes, sum(map(bool, message.output))))
            budget.charge(result, inputs)
        values |= dict.fromkeys(message.output[1:] if message.op_type == "TopK" else message.output[:1], result)
    return values


def _network(graph: Any, values: dict[str, Result], shape: tuple[int, ...]) -> Network:
    """Several outputs are accepted if they are views of the same scores. The first one counts."""
    top_values = {message.output[0] for message in graph.node if message.op_type == "TopK" and message.output}
    outputs = [output for output in graph.output if output.name not in top_values]
    if not outputs:
        raise UnsupportedError("the graph gives the values of a TopK, but not its classes")
    heads = []
    for output in outputs:
        with tracing(f"output {output.name!r:.100}"):
            value = values.get(output.name)
            heads.append(value if isinstance(value, Head) else Head(Node("", 0, [value], {}).signal()))
            if heads[-1].scores is not heads[0].scores:
                raise UnsupportedError("it is a second set of scores, but a network has one")
    with tracing(f"output {outputs[0].name!r:.100}"):
        return finish(heads[0], shape)
