"""Networks to and from JSON values, as `layers` or as any graph of `nodes`. A round trip keeps the digest."""

from typing import Any, cast

import numpy as np
from pydantic import ValidationError

from bnnverify.formats.files import located
from bnnverify.formats.foreign import refuse_value
from bnnverify.formats.geometry import check_values
from bnnverify.formats.json_graph import read_nodes
from bnnverify.formats.json_parts import Incoming, one_or_each, read_domain, read_linear, read_pool
from bnnverify.formats.json_schema import LayerJson, NetworkJson, QuantizerJson
from bnnverify.formats.json_values import listed
from bnnverify.model.chain import Layer, chain, layers_of
from bnnverify.model.content import Content, content, header, linear_content, pool_content, shortest, steps_content
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.linear import Diagonal, filter_count
from bnnverify.model.network import MAX_WIDTH, Network, Normalizer
from bnnverify.model.nodes import Steps

__all__ = ["NetworkJson", "network_from_json", "network_to_json"]


def network_from_json(value: Any) -> Network:
    """The network that a parsed JSON value describes. NumPy arrays may stand for lists."""
    refuse_value(value)
    if not isinstance(value, dict | NetworkJson):
        raise InputError('a network in JSON is an object with "layers" or "nodes"')
    try:
        spec = NetworkJson.model_validate(value)
    except ValidationError as error:
        raise InputError.from_validation(error) from None
    shape = tuple(spec.input_shape or ())
    first = Incoming(shape, spec.channels_last and len(shape) == 3)
    if first.size > MAX_WIDTH:
        raise LimitError(f"input_shape: more inputs than the limit of {MAX_WIDTH}")
    span: Any = None if spec.range == "required" else spec.range or "paper"
    about = spec.channels_last, span, spec.output, spec.arithmetic, spec.argmax_of, spec.integers
    if spec.layers:
        layers = _layers(spec.layers, first)
        first = first if shape else Incoming((layers[0].linear.inputs,))
        check_values(first.size)
        network = chain(first.shape, layers, _front(spec, first.size), *about)
    else:
        network = Network(shape, read_nodes(spec.nodes or (), first), *about)
    channels = first.cube()[0] if len(shape) == 3 else 1
    if isinstance(span, tuple) and isinstance(span[0], tuple) and len(span) not in (1, channels, network.inputs):
        raise InputError(f"range: {len(span)} pairs for {network.inputs} inputs in {channels} channel(s)")
    return network


def _layers(specs: list[LayerJson], incoming: Incoming) -> list[Layer]:
    layers, values = [], 0
    for index, spec in enumerate(specs):
        with located(f"layers[{index}]"):
            layers.append(layer := _layer(spec, incoming))
            check_values(values := values + layer.linear.outputs)
        incoming = Incoming.after(layer.pool or layer.linear)
    return layers


def _layer(spec: LayerJson, incoming: Incoming) -> Layer:
    linear = read_linear(spec, incoming)
    pool = None
    if spec.pool:
        with located("pool"):
            pool = read_pool(spec.pool, Incoming.after(linear))
    scale = np.ones(1) if spec.scale is None else np.atleast_1d(spec.scale)
    bias = np.zeros(1) if spec.bias is None else np.atleast_1d(spec.bias)
    layer = Layer(linear, scale, bias, cast(Any, spec.zero), pool)
    filters = filter_count(linear)
    for name, given in (("bias", spec.bias), ("scale", spec.scale)):
        if np.shape(given) == (1,) and filters > 1:  # More likely a slip than one value for all.
            raise InputError(f"{name} has 1 value for {filters} rows of weights; a bare number serves all")
    return layer


def _front(spec: NetworkJson, inputs: int) -> Steps | Normalizer | None:
    if spec.quantizer and spec.normalizer:
        raise InputError("give a quantizer or a normalizer, not both")
    if spec.quantizer:
        with located("quantizer"):
            return _quantizer(spec.quantizer, inputs)
    if spec.normalizer:
        scale, shift = spec.normalizer.scale, spec.normalizer.shift
        return Normalizer(
            one_or_each(scale, inputs, "normalizer.scale"), one_or_each(shift, inputs, "normalizer.shift")
        )
    return None


def _quantizer(spec: QuantizerJson, inputs: int) -> Steps:
    thresholds, values = np.atleast_2d(spec.thresholds, spec.values)
    if spec.table is None and len(thresholds) > 1:
        raise InputError("table: with several tables, say which one each input uses")
    return Steps(
        0, one_or_each(0 if spec.table is None else spec.table, inputs, "table"), thresholds, values, read_domain(spec)
    )


def network_to_json(network: Network, nodes: bool = False) -> dict[str, Any]:
    """A value for `json.dumps`. A chain of signs gets the shorter form `layers`, unless `nodes` is asked for."""
    layers = None if nodes or any(getattr(node, "rounding", None) for node in network.nodes) else layers_of(network)
    if not layers or any(isinstance(layer.linear, Diagonal) for layer in layers):
        return _plain(content(network))
    value = header(network)
    if isinstance(front := network.front, Normalizer):
        value["normalizer"] = {"scale": shortest(front.scale), "shift": shortest(front.shift)}
    elif front:
        value["quantizer"] = steps_content(front) | ({"table": front.table} if len(front.thresholds) > 1 else {})
    return _plain(value | {"layers": [_layer_content(layer) for layer in layers]})


def _layer_content(layer: Layer) -> Content:
    value = linear_content(layer.linear)
    value["bias"] = layer.shift.squeeze() if filter_count(layer.linear) > 1 else layer.shift
    if len(layer.scale) > 1 or layer.scale[0] != 1:
        value["scale"] = layer.scale.squeeze()
    if layer.zero != 1:
        value["zero"] = layer.zero
    return value | ({"pool": pool_content(layer.pool)} if layer.pool else {})


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype == bool else listed(np.asarray(value))
    return value
