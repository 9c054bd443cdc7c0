"""Run an ONNX graph on a symbolic input, and collect the network that it computes."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto

from bnnverify.formats.files import located
from bnnverify.formats.onnx.external import Beside
from bnnverify.formats.onnx.messages import element_type, parse_model
from bnnverify.formats.onnx.operators import OPSETS
from bnnverify.formats.onnx.run import Run
from bnnverify.formats.tracing.budget import tracing
from bnnverify.formats.tracing.outputs import Head, finish
from bnnverify.formats.tracing.signal import MAX_SIGNAL, Signal
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import Network

MAX_NODES = 20_000


def parse_onnx(data: bytes, beside: Beside | None = None, unquantized: bool = False) -> Network:
    """The network in an ONNX file, whose external data is among the files `beside` it."""
    model = parse_model(data)
    graph, opset = model.graph, _opset(model)
    if len(graph.node) > MAX_NODES:
        raise LimitError(f"the graph has more nodes than the limit of {MAX_NODES}")
    constants = {message.name for message in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in constants]
    if len(inputs) != 1:
        raise UnsupportedError(f"the graph has {len(inputs)} inputs, but a network has one")
    _check_names(graph, inputs[0].name)
    with located(f"input {inputs[0].name!r:.100}"):
        declared = inputs[0].type.tensor_type
        readings = list(
            _readings(declared.shape.dim, element_type(declared.elem_type), _annotated(graph, inputs[0].name))
        )
    failures = []
    for signal, shape in readings:
        try:
            return _network(graph, Run(model, opset, beside, inputs[0].name, signal), shape, unquantized)
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _opset(model: ModelProto) -> int:
    versions = {entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")} or {OPSETS[1]}
    if len(versions) > 1:
        raise InputError(f"the file names several versions of the standard operator set: {sorted(versions)!s:.60}")
    if not OPSETS[0] <= (opset := versions.pop()) <= OPSETS[1]:
        raise UnsupportedError(f"the operator set is {opset}, but only {OPSETS[0]} to {OPSETS[1]} are read")
    return opset


def _check_names(graph: GraphProto, start: str) -> None:
    seen = {start}
    outputs = (name for message in graph.node for name in message.output if name)
    for name in (*(message.name for message in graph.initializer), *outputs):
        if name in seen:
            raise InputError(f"two values of the graph have the name {name!r:.100}")
        seen.add(name)


def _annotated(graph: GraphProto, name: str) -> tuple[int, int] | None:
    """The limits of the integer type that QONNX notes for a float tensor, and that its runtime enforces."""
    notes = (note for note in graph.quantization_annotation if note.tensor_name == name)
    kinds = [
        entry.value for note in notes for entry in note.quant_parameter_tensor_names if entry.key == "finn_datatype"
    ]
    kind = kinds[0] if kinds else ""
    if not (found := re.fullmatch(r"(U?)INT([1-9][0-9]?)", kind)):
        return {"BINARY": (0, 1), "TERNARY": (-1, 1)}.get(kind)
    low = 0 if found[1] else -(2 ** (int(found[2]) - 1))
    return low, low + 2 ** int(found[2]) - 1


def _readings(
    dimensions: Any, dtype: np.dtype, integers: tuple[int, int] | None
) -> Iterator[tuple[Signal, tuple[int, ...]]]:
    """The input, and its shape without the batch. A first axis of fixed size is a batch if the graph treats it so."""
    sizes = tuple(dimension.dim_value for dimension in dimensions)
    if not sizes or min(sizes[1:] or sizes) < 1:
        raise UnsupportedError("its shape must be fixed, apart from the batch size")
    if len(sizes) > 1:
        yield Signal.input((1, *sizes[1:]), max(1, sizes[0]), dtype, integers), sizes[1:]
    if len(sizes) == 1 or (sizes[0] > 1 and len(sizes) <= 3 and math.prod(sizes) <= MAX_SIGNAL):
        yield Signal.input(sizes, 1, dtype, integers), sizes


def _network(graph: GraphProto, run: Run, shape: tuple[int, ...], unquantized: bool) -> Network:
    """Several outputs are accepted if they are views of the same scores. The first one counts."""
    top_values = {message.output[0] for message in graph.node if message.op_type == "TopK" and message.output}
    outputs = [output for output in graph.output if output.name not in top_values]
    if not outputs:
        raise UnsupportedError("the graph gives the values of a TopK, but not its classes")
    heads = []
    for output in outputs:
        node = run.ending(output.name)
        with tracing(node.place):
            heads.append(node.inputs[0] if isinstance(node.inputs[0], Head) else Head(node.signal()))
            if heads[-1].scores is not heads[0].scores:
                raise UnsupportedError("it is a second set of scores, but a network has one")
    with tracing(f"output {outputs[0].name!r:.100}"):
        return finish(heads[0], shape, None, unquantized)
