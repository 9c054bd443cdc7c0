"""Run a saved Keras model on a symbolic input, and collect the network that it computes."""

from collections import Counter
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from bnnverify.formats.keras.layers import LAYERS
from bnnverify.formats.keras.operations import OPERATIONS, SIGNS, floating
from bnnverify.formats.keras.saved import Config, LayerConfig, Saved, accounted, check_origin, plain
from bnnverify.formats.keras.weights import Shelf, Store
from bnnverify.formats.keras.wiring import MODELS, LayerOutput, name_of, tensors_in, wiring, with_values
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.addends import Addends
from bnnverify.formats.tracing.budget import TraceLimit, tracing
from bnnverify.formats.tracing.outputs import Head, finish
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import Network

MAX_CALLS = 20_000
_INPUT_TYPES = ("float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
_OPERATORS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")


def parse_keras(data: bytes, unquantized: bool = False) -> Network:
    """The network in a .h5 or a .keras file. No code in it is run."""
    with closing(Store(data)) as store:
        with tracing("the model"):
            model = plain(store.config)
            shape, dtype = _input(model)
            signal = Signal.input((1, *shape), dtype=np.dtype(dtype))
        trace = _Trace(store)
        results = trace.model(model, store.shelf(), [signal], "the model")
    with tracing("the output"):
        if len(results) != 1:
            raise UnsupportedError(f"the model has {len(results)} outputs, but only one is supported")
        head = results[0] if isinstance(results[0], Head) else Head(results[0])
        return finish(head, shape, False if trace.channels_first else None, unquantized)


def _config(model: Config) -> Config:
    """Before Keras 2.2.3, a Sequential model was saved as the bare list of its layers."""
    if (kind := model["class_name"]) not in MODELS:
        raise UnsupportedError(
            f"{kind!r:.60} is a class of its own, but only Sequential and functional models are read"
        )
    check_origin(model, "keras")
    return {"layers": model["config"]} if isinstance(model["config"], list) else model["config"]


def _input(model: Config) -> tuple[tuple[int, ...], str]:
    """The shape of a sample, and its type."""
    config = _config(model)
    if (count := sum(entry["class_name"] == "InputLayer" for entry in config["layers"])) > 1:
        raise UnsupportedError(f"it has {count} inputs, but only one is supported")
    first = config["layers"][0]
    if first["class_name"] in MODELS:
        return _input(first)
    given = first["config"]
    shape = tuple(
        (given.get("batch_input_shape") or given.get("batch_shape") or config.get("build_input_shape") or ())[1:]
    )
    if not shape or not all(isinstance(size, int) for size in shape):
        raise UnsupportedError("its input must have a fixed shape, apart from the batch size")
    dtype = given.get("dtype") if first["class_name"] == "InputLayer" else None
    if (dtype := dtype or "float32") not in _INPUT_TYPES:
        raise UnsupportedError(f"its input is {dtype!s:.40}, which is neither float32 nor an integer type")
    return shape, dtype


class _Trace:
    def __init__(self, store: Store) -> None:
        self._store, self._budget, self._calls = store, TraceLimit(), 0
        self._operands: dict[int, Any] = {}  # Kept alive, so that their ids stay their own.
        self._addends = Addends(self._operands)
        self.channels_first = False

    def model(self, model: Config, shelf: Shelf, inputs: list[Any], place: str) -> list[Any]:
        """The outputs of a model, which may lie within another."""
        with tracing(place), accounted(_config(model)) as settings:
            settings.skip("build_input_shape")
            entries = settings.get("layers")
            shelves = dict(zip(map(name_of, entries), shelf.split(entries), strict=True))
            by_name = {name_of(entry): entry for entry in entries}
            if not all(isinstance(entry["class_name"], str) for entry in entries):
                raise InputError("one of its layers has no class")
            graph = None
            if model["class_name"] != "Sequential":
                graph = wiring(entries, settings.get("input_layers"), settings.get("output_layers"))
                values = {tensor[:2]: [value] for tensor, value in zip(graph.inputs, inputs, strict=True)}
            elif len(by_name) < len(entries):
                raise InputError("two of its layers have one name")
        if graph is None:
            for name, entry in by_name.items():
                inputs = self._call(entry, shelves[name], [inputs[0] if len(inputs) == 1 else inputs], {})
            return inputs
        for key in list(values):
            with tracing(place):
                entry = by_name[key[0]]
            values[key] = self._call(entry, shelves[key[0]], values[key], {})
        readers = Counter(tensor[:2] for tensor in tensors_in([list(graph.calls.values()), graph.outputs]))

        def take(tensor: LayerOutput) -> Any:
            """A signal is large, so it is dropped after its last reader."""
            readers[key := tensor[:2]] -= 1
            return (values[key] if readers[key] else values.pop(key))[tensor.result]

        for (name, number), call in graph.calls.items():
            with tracing(place):
                args, kwargs = with_values(call, take)
            values[name, number] = self._call(by_name[name], shelves[name], args, kwargs)
        with tracing(place):
            return with_values(graph.outputs, take)

    def _call(self, entry: Config, shelf: Shelf, args: list[Any], kwargs: Config) -> list[Any]:
        """The results of one call of a layer, a nested model or an operator."""
        kind = entry["class_name"]
        place = f"layer {name_of(entry)!r:.100} ({kind:.60})"
        is_operator = kind in _OPERATORS or str(entry.get("module")).startswith("keras.src.ops.")
        with tracing(place):
            self._calls += 1
            if self._calls > MAX_CALLS:
                raise LimitError(f"the model has more layers than the limit of {MAX_CALLS}")
            kwargs = {key: value for key, value in kwargs.items() if value is not None and key != "name"}
            if kwargs.pop("training", False):
                raise UnsupportedError("it is called in training mode")
            if not is_operator and (len(args) != 1 or kwargs.keys() - {"mask"} or any(kwargs.get("mask", ()))):
                raise UnsupportedError("it is called with a mask or a second argument")
            inputs = args[0] if isinstance(args[0], list) else args
            if kind == "InputLayer":
                return [_entering(entry, args[0])]
            if kind not in MODELS:
                result = (
                    self._operation(entry, place, args, kwargs)
                    if is_operator
                    else self._layer(entry, place, shelf, args[0])
                )
                results = result if isinstance(result, list) else [result]
                for value in results:
                    self._budget.charge(value, inputs)
                return results
        return self.model(entry, shelf, inputs, place)

    def _operation(self, entry: Config, place: str, args: list[Any], kwargs: Config) -> Any:
        check_origin(entry, "keras")
        name = entry["class_name"]
        if name not in _OPERATORS:
            kwargs = LayerConfig(entry["config"]).rest() | kwargs
        elif name == "TensorFlowOpLayer":
            name, args = _graph_operator(entry["config"], args[0] if isinstance(args[0], list) else args)
        else:
            with accounted(entry["config"] | {"dtype": None}) as settings:  # It computes in its arguments' type.
                name = settings.get("function").removeprefix("compat.v1.")
        if name not in OPERATIONS:
            raise UnsupportedError(f"the operator {name!r:.60} is not supported")
        args, kwargs = _continued(args, place), {key: _continued(value, place) for key, value in kwargs.items()}
        result = OPERATIONS[name](place, *args, **kwargs)
        return self._summed(result, [*args, *kwargs.values()], SIGNS.get(OPERATIONS[name], ()))

    def _summed(self, result: Any, operands: list[Any], signs: tuple[int, ...]) -> Any:
        """The result of adding or subtracting, or the staircase that is left of it."""
        if len(operands) != len(signs):
            return result
        self._operands |= {id(value): value for value in (*operands, result)}
        step = self._addends.cancelled(id(result), list(map(id, operands)), signs)
        return result if step is None else step

    def _layer(self, entry: Config, place: str, shelf: Shelf, value: Any) -> Any:
        if (kind := LAYERS.get(name := entry["class_name"])) is None:
            reason = ": it holds Python code, which is never run" if name == "Lambda" else ""
            if name in OPERATIONS:
                reason = "; if it is an operator of Keras 3, save the model as .keras, which says so"
            raise UnsupportedError(f"this kind of layer is not supported{reason}")
        check_origin(entry, kind.library)
        if isinstance(value, list) != (kind.takes == "several"):
            raise InputError(f"it takes {'one tensor' if isinstance(value, list) else 'a list of tensors'}")
        members = shelf.members()
        if members and not kind.weighted:
            raise InputError(f"the file has {len(members)} arrays of weights for it, not 0")
        with accounted(entry["config"]) as settings:
            layer = Saved(name, place, settings, len(members), partial(self._store.values, members))
            self.channels_first |= entry["config"].get("data_format") == "channels_first"
            if isinstance(value, Head) and kind.takes == "moved" and not name.startswith(("Zero", "Cropping")):
                return value._replace(scores=kind.apply(value.scores, layer))
            value = _continued(value, place)
            if kind.takes == "several":
                result = kind.apply(list(map(floating, value)), layer)
                return self._summed(result, value, {"Add": (1,) * len(value), "Subtract": (1, -1)}.get(name, ()))
            if kind.takes == "cast" or value.dtype.kind == "f":
                value = ops.cast(value, np.float32)
            return kind.apply(floating(value) if kind.takes == "floats" else value, layer)


def _entering(entry: Config, value: Any) -> Any:
    """An input layer casts what it is given to its own type."""
    check_origin(entry, "keras")
    scores = value.scores if isinstance(value, Head) else value
    with accounted(entry["config"] | {"dtype": None}) as settings:
        settings.skip("batch_shape", "sparse", "ragged", "optional")
    if (dtype := entry["config"].get("dtype") or "float32") == scores.dtype.name:
        return value
    if dtype != "float32":
        raise UnsupportedError(f"it casts to {dtype!s:.40}, but only float32 is followed")
    return ops.cast(value, np.float32)


def _continued(value: Any, place: str) -> Any:
    """What seemed the end of the network, now that a layer reads it."""
    if isinstance(value, list):
        return [_continued(part, place) for part in value]
    if not isinstance(value, Head):
        return value
    if value.output != "sigmoid":
        raise UnsupportedError(f"it follows a {value.output}, which must end the network")
    return ops.sigmoid(value.scores, f"the sigmoid before {place}")


def _graph_operator(config: Config, tensors: list[Any]) -> tuple[str, list[Any]]:
    """Before TensorFlow 2.4, an operator was saved as a node of the graph, with its constants by their places."""
    with accounted(config) as settings:
        node, args = settings.get("node_def"), list(tensors)
        for at, value in sorted((int(at), value) for at, value in (settings.get("constants", None) or {}).items()):
            args.insert(at, value)
    if unknown := [name for name in node.get("attr", ()) if name not in ("T", "Tshape") and not name.startswith("_")]:
        raise UnsupportedError(f"its attribute {unknown[0]!r:.60} is not supported")
    return node["op"], args
