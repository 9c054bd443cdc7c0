"""Networks to and from JSON values. A round trip keeps the digest."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic import ValidationError

from bnnverify.formats.files import located
from bnnverify.formats.foreign import refuse_value
from bnnverify.formats.geometry import bounded
from bnnverify.formats.json_schema import ConvJson, LayerJson, NetworkJson, PoolJson, QuantizerJson, SparseJson
from bnnverify.formats.json_values import listed
from bnnverify.model.chain import Layer, chain
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.linear import Conv, Dense, Linear, Sparse, filter_count
from bnnverify.model.network import MAX_WIDTH, Network, Normalizer
from bnnverify.model.nodes import Steps
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding

__all__ = ["NetworkJson", "network_from_json", "network_to_json"]


class _Incoming(NamedTuple):
    """What reaches a layer. The shape is empty before the first layer of a file without `input_shape`."""

    shape: tuple[int, ...]
    channels_last: bool = False

    def cube(self) -> tuple[int, int, int]:
        if len(self.shape) < 2:
            raise InputError("input: give [channels, height, width], since what comes before is flat")
        first, second, third = self.shape if len(self.shape) == 3 else (1, *self.shape)
        return (third, first, second) if self.channels_last else (first, second, third)


def network_from_json(value: Any) -> Network:
    """The network that a parsed JSON value describes. NumPy arrays may stand for lists."""
    refuse_value(value)
    if not isinstance(value, dict | NetworkJson):
        raise InputError('a network in JSON is an object with "layers"')
    try:
        spec = NetworkJson.model_validate(value)
    except ValidationError as error:
        raise InputError.from_validation(error) from None
    shape = tuple(spec.input_shape or ())
    incoming = _Incoming(shape, spec.channels_last and len(shape) == 3)
    layers = []
    for index, part in enumerate(spec.layers):
        with located(f"layers[{index}]"):
            layer = _layer(part, incoming)
        last = layer.pool or layer.linear
        incoming = _Incoming(last.output_shape if isinstance(last, Conv | Pool) else (last.outputs,))
        layers.append(layer)
    shape = shape or (layers[0].linear.inputs,)
    if math.prod(shape) > MAX_WIDTH:
        raise LimitError(f"input_shape: more inputs than the limit of {MAX_WIDTH}")
    channels = shape[-1 if spec.channels_last else 0] if len(shape) == 3 else 1
    if isinstance(spec.range, tuple) and isinstance(spec.range[0], tuple) and len(spec.range) not in (1, channels):
        raise InputError(f"range: {len(spec.range)} pairs for an input with {channels} channel(s)")
    span: Any = None if spec.range == "required" else spec.range or "paper"
    return chain(shape, tuple(layers), _front(spec, math.prod(shape)), spec.channels_last, span, spec.output)


def _layer(spec: LayerJson, incoming: _Incoming) -> Layer:
    linear = _linear(spec, incoming)
    pool = None
    if spec.pool:
        with located("pool"):
            pool = _pool(spec.pool, _Incoming(linear.output_shape if isinstance(linear, Conv) else ()))
    scale = np.ones(1) if spec.scale is None else np.atleast_1d(spec.scale)
    bias = np.zeros(1) if spec.bias is None else np.atleast_1d(spec.bias)
    layer = Layer(linear, scale, bias, cast(Any, spec.zero), pool)
    filters = filter_count(linear)
    for name, given in (("bias", spec.bias), ("scale", spec.scale)):
        if np.shape(given) == (1,) and filters > 1:  # More likely a slip than one value for all.
            raise InputError(f"{name} has 1 value for {filters} rows of weights; a bare number serves all")
    return layer


def _linear(spec: LayerJson, incoming: _Incoming) -> Linear:
    if (spec.weights is None) == (spec.sparse is None):
        raise InputError("give either weights or sparse")
    if np.ndim(spec.weights) == 4:
        with located("conv"):
            return _conv(spec.weights, spec.conv or ConvJson.model_validate({}), incoming)
    if spec.conv:
        raise InputError("weights: a convolution needs [filters][channels][rows][columns]")
    if spec.sparse:
        with located("sparse"):
            return _sparse(spec.sparse, incoming)
    return Dense(spec.weights)


def _sparse(spec: SparseJson, incoming: _Incoming) -> Sparse:
    rows = Rows(spec.starts, spec.columns, spec.weights)
    if len(rows.columns) != len(rows.weights):
        raise InputError(f"there are {len(rows.columns)} columns for {len(rows.weights)} weights")
    if rows.height < 1 or rows.starts[0] or rows.starts[-1] != len(rows.columns) or (rows.lengths < 0).any():
        raise InputError(f"starts must rise from 0 to the number of entries, {len(rows.columns)}")
    if not (spec.inputs or incoming.shape):
        raise InputError("give inputs, or the network's input_shape")
    sparse = Sparse(rows, spec.inputs or math.prod(incoming.shape))
    keys = np.sort(rows.owners * min(sparse.inputs, MAX_WIDTH) + rows.columns)
    if len(repeats := keys[1:][keys[1:] == keys[:-1]]):
        row, column = divmod(int(repeats[0]), sparse.inputs)
        raise InputError(f"row {row} names column {column} twice")
    return sparse.with_filters(rows.weights)


def _conv(weights: Array, spec: ConvJson, incoming: _Incoming) -> Conv:
    shape = spec.input or incoming.cube()
    sliding = bounded(Sliding(shape, weights.shape[2:], spec.stride, spec.padding, spec.dilation))
    channels_last = incoming.channels_last if spec.channels_last is None else spec.channels_last
    fill = _spread(0 if spec.pad_values is None else spec.pad_values, shape[0], "pad_values")
    return Conv(weights, sliding, channels_last, fill)


def _pool(spec: PoolJson, incoming: _Incoming) -> Pool:
    shape = spec.input or incoming.cube()
    sliding = bounded(Sliding(shape, spec.size, spec.stride or spec.size, spec.padding, spec.dilation))
    return Pool(sliding, np.array([False] * shape[0] if spec.minimum is None else spec.minimum, dtype=bool))


def _spread(values: Any, count: int, name: str) -> Array:
    if np.ndim(values) and len(values) != count:
        raise InputError(f"{name}: give one number or {count}, not {len(values)}")
    return np.full(count, values)


def _front(spec: NetworkJson, inputs: int) -> Steps | Normalizer | None:
    if spec.quantizer and spec.normalizer:
        raise InputError("give a quantizer or a normalizer, not both")
    if spec.quantizer:
        with located("quantizer"):
            return _quantizer(spec.quantizer, inputs)
    if spec.normalizer:
        scale, shift = spec.normalizer.scale, spec.normalizer.shift
        return Normalizer(_spread(scale, inputs, "normalizer.scale"), _spread(shift, inputs, "normalizer.shift"))
    return None


def _quantizer(spec: QuantizerJson, inputs: int) -> Steps:
    thresholds, values = np.atleast_2d(spec.thresholds, spec.values)
    if spec.table is None and len(thresholds) > 1:
        raise InputError("table: with several tables, say which one each input uses")
    low, high = spec.domain
    domain = (-math.inf if low is None else low, math.inf if high is None else high)
    if domain[0] > domain[1]:
        raise InputError("domain: low is above high")
    return Steps(0, _spread(0 if spec.table is None else spec.table, inputs, "table"), thresholds, values, domain)


def network_to_json(network: Network) -> dict[str, Any]:
    """A value for `json.dumps`. Fields at their defaults are left out."""
    value: dict[str, Any] = {"input_shape": [int(size) for size in network.input_shape]}
    if network.channels_last:
        value["channels_last"] = True
    if network.output != "scores":
        value["output"] = network.output
    if network.range != "paper":
        value["range"] = np.array(network.range or "required", dtype=object).astype(str).tolist()
    if isinstance(front := network.front, Normalizer):
        value["normalizer"] = {"scale": _shortest(front.scale), "shift": _shortest(front.shift)}
    elif front:
        value["quantizer"] = {"thresholds": listed(front.thresholds), "values": listed(front.values)}
        if len(front.thresholds) > 1:
            value["quantizer"]["table"] = front.table.tolist()
        if np.isfinite(front.domain).any():
            value["quantizer"]["domain"] = listed(np.array(front.domain))
    return value | {"layers": [_layer_to_json(layer) for layer in network.layers]}


def _shortest(values: Array) -> Any:
    return listed(values[0] if (values == values[0]).all() else values)


def _window_to_json(sliding: Sliding) -> dict[str, Any]:
    fields = {"input": "shape", "stride": "stride", "padding": "padding", "dilation": "dilation"}
    return {key: [int(size) for size in getattr(sliding, name)] for key, name in fields.items()}


def _layer_to_json(layer: Layer) -> dict[str, Any]:
    linear = layer.linear
    value: dict[str, Any] = {}
    if isinstance(linear, Sparse):
        value["sparse"] = {key: listed(part) for key, part in linear.filters._asdict().items()}
    else:
        value["weights"] = listed(linear.weights)
    if isinstance(linear, Conv):
        layout = {"channels_last": bool(linear.channels_last), "pad_values": _shortest(linear.constants)}
        value["conv"] = _window_to_json(linear.sliding) | layout
    value["bias"] = listed(layer.shift.squeeze() if filter_count(layer.linear) > 1 else layer.shift)
    if len(layer.scale) > 1 or layer.scale[0] != 1:
        value["scale"] = listed(layer.scale.squeeze())
    if layer.zero != 1:
        value["zero"] = int(layer.zero)
    if pool := layer.pool:
        size = [int(side) for side in pool.sliding.size]
        value["pool"] = _window_to_json(pool.sliding) | {"size": size, "minimum": pool.minimum.astype(bool).tolist()}
    return value
