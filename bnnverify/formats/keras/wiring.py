"""Which layer reads which, in a functional model of Keras 2 or 3. A layer that is shared has several calls."""

from collections import defaultdict
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from bnnverify.formats.keras.saved import Config
from bnnverify.model.errors import InputError, UnsupportedError

MODELS = ("Sequential", "Functional", "Model")


class LayerOutput(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


class Call(NamedTuple):
    """A layer's arguments, among which are tensors."""

    args: list[Any]
    kwargs: Config


class Topology(NamedTuple):
    """`calls` has each call after those that it reads, under its layer's name and the number that tensors give it."""

    inputs: list[LayerOutput]
    calls: dict[tuple[str, int], Call]
    outputs: list[LayerOutput]


def name_of(entry: Config) -> str:
    return entry.get("name") or entry["config"]["name"]


def wiring(entries: list[Config], inputs: Any, outputs: Any) -> Topology:
    """From a model's `layers`, `input_layers` and `output_layers`."""
    by_layer = {name_of(entry): list(map(_call, entry["inbound_nodes"])) for entry in entries}
    if len(by_layer) < len(entries):
        raise InputError("two of its layers have one name")
    ends = [tensors_in(_decoded(part)) for part in (inputs, outputs)]
    if any(isinstance(part, dict) and len(part) > 1 for part in (inputs, outputs)):
        raise UnsupportedError("it has several named inputs or outputs")
    numbers = defaultdict(set)
    for tensor in tensors_in([list(by_layer.values()), ends]):
        numbers[tensor.layer].add(tensor.call)
    calls: dict[tuple[str, int], Call] = {}
    for entry in entries:
        # Some releases count a nested model's own making as its first call.
        name = name_of(entry)
        first = int(entry["class_name"] in MODELS and 0 not in numbers[name])
        calls |= {(name, number): call for number, call in enumerate(by_layer[name], first)}
    reads = {key: [tensor[:2] for tensor in tensors_in(call)] for key, call in calls.items()}
    try:
        order = [key for key in TopologicalSorter(reads).static_order() if key in calls]
    except CycleError:
        raise InputError("its layers read each other in a circle") from None
    return Topology(ends[0], {key: calls[key] for key in order}, ends[1])


def _is_reference(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _decoded(value: Any) -> Any:
    if _is_reference(value):
        return value[2] if value[0] == "_CONSTANT_VALUE" else LayerOutput(*value[:3])
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        return LayerOutput(*value["config"]["keras_history"])
    if isinstance(value, dict):
        return {key: _decoded(part) for key, part in value.items()}
    return [_decoded(part) for part in value] if isinstance(value, list) else value


def _call(node: Any) -> Call:
    """Keras 2 lists the tensors of the first argument, and repeats all other arguments with each."""
    if isinstance(node, dict) and "args" in node:
        return Call(_decoded(node["args"]), _decoded(node.get("kwargs", {})))
    references = [node] if _is_reference(node) else list(node.values()) if isinstance(node, dict) else node
    if not all(map(_is_reference, references)):
        raise UnsupportedError("a layer takes a nested structure of tensors")
    first = _decoded(references)
    return Call([first if len(first) > 1 else first[0]], _decoded((references[0][3:] or [{}])[0] or {}))


def with_values(value: Any, value_of: Callable[[LayerOutput], Any]) -> Any:
    """A nest of arguments with each tensor replaced."""
    if isinstance(value, LayerOutput):
        return value_of(value)
    if isinstance(value, dict):
        return {key: with_values(part, value_of) for key, part in value.items()}
    return [with_values(part, value_of) for part in value] if isinstance(value, list | Call) else value


def tensors_in(value: Any) -> list[LayerOutput]:
    found: list[LayerOutput] = []
    with_values(value, found.append)
    return found
