"""The table of Keras and Larq layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bnnverify.formats.keras.quantizers import QUANTIZERS, Config, named, quantize
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import windows
from bnnverify.formats.tracing.layers import matmul
from bnnverify.formats.tracing.outputs import Head, ranked
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array


class Saved(NamedTuple):
    """One layer of a file. `place` names it in messages."""

    kind: str
    place: str
    config: Config
    weights: list[Array]

    def variables(self, *present: bool) -> list[Any]:
        """The weights, with None for each one that the settings leave out."""
        if len(self.weights) != sum(present):
            raise InputError(f"the file has {len(self.weights)} arrays of weights for it, not {sum(present)}")
        given = iter(self.weights)
        return [next(given) if flag else None for flag in present]

    @property
    def channels_first(self) -> bool:
        return self.config.get("data_format") == "channels_first"


def _activate(signal: Any, spec: str | Config | None, place: str) -> Any:
    match named(spec or "linear")[0]:
        case "linear":
            return signal
        case "softmax" | "log_softmax" as output:
            return ranked(signal, output, -1)
        case "sigmoid":
            return ranked(signal, "sigmoid", None)
        case "relu":
            return ops.clip(signal, ops.constant(0), None, place)
        case "hard_tanh":
            return ops.clip(signal, ops.constant(-1), ops.constant(1), place)
    return quantize(signal, spec)


def _weighted(signal: Signal, layer: Saved, summed: Callable[[Any, Any], Any], axis: int) -> Any:
    """Quantise the input and the kernel, sum, add the bias along an axis, and activate."""
    config = layer.config
    kernel, bias = layer.variables(True, bool(config.get("use_bias", True)))
    quantized = quantize(signal, config.get("input_quantizer"))
    result = summed(quantized, quantize(kernel, config.get("kernel_quantizer") or config.get("depthwise_quantizer")))
    if bias is not None:
        result = ops.combine(np.add, result, ops.along(bias, axis, result.ndim))
    return _activate(result, config.get("activation"), layer.place)


def _dense(signal: Signal, layer: Saved) -> Any:
    return _weighted(signal, layer, lambda given, kernel: matmul(given, kernel, layer.place), -1)


def _with_channels_first(signal: Signal, layer: Saved, operator: Callable[[Signal], Signal]) -> Signal:
    if layer.channels_first:
        return operator(signal)
    return operator(signal.rearranged(lambda x: np.moveaxis(x, -1, 1))).rearranged(lambda x: np.moveaxis(x, 1, -1))


def _window(layer: Saved, size: list[int]) -> windows.Window:
    dilation = layer.config.get("dilation_rate", [1] * len(size))
    causal = [(size[0] - 1) * dilation[0], 0]
    paddings: Config = {"valid": [0, 0] * len(size), "same": "same", "causal": causal}
    padding = paddings[layer.config.get("padding", "valid")]
    return windows.Window(size, layer.config.get("strides") or size, dilation, padding)


def _conv(signal: Signal, layer: Saved) -> Any:
    """Larq quantises first and then pads, so the padding is `pad_values` itself."""

    def summed(given: Signal, kernel: Array) -> Signal:
        if "Depthwise" in layer.kind:
            kernel = kernel.reshape(*kernel.shape[:-2], 1, -1)
        filters = np.moveaxis(kernel, (-1, -2), (0, 1))
        window, fill = _window(layer, list(kernel.shape[:-2])), float(ops.constant(layer.config.get("pad_values", 0)))
        return _with_channels_first(given, layer, lambda x: windows.convolve(x, filters, window, layer.place, fill))

    return _weighted(signal, layer, summed, 1 if layer.channels_first else -1)


def _max_pool(signal: Signal, layer: Saved) -> Any:
    return _with_channels_first(signal, layer, lambda x: windows.max_pool(x, _window(layer, layer.config["pool_size"])))


def _global_max_pool(signal: Signal, layer: Saved) -> Any:
    pooled = _with_channels_first(signal, layer, lambda x: windows.max_pool(x, _window(layer, list(x.shape[2:]))))
    return pooled if layer.config.get("keepdims") else pooled.rearranged(lambda x: x.reshape(1, -1))


def _batch_norm(signal: Signal, layer: Saved) -> Any:
    config = layer.config
    (axis,) = np.atleast_1d(config.get("axis", -1)).tolist()
    gamma, beta, mean, variance = layer.variables(config.get("scale", True), config.get("center", True), True, True)
    parts = (ops.constant(1) if gamma is None else gamma, ops.constant(0) if beta is None else beta, mean, variance)
    gamma, beta, mean, variance = (ops.along(part, axis, signal.ndim) for part in parts)
    return ops.batch_norm(signal, gamma, beta, mean, variance, config.get("epsilon", 1e-3))


def _flatten(signal: Signal, layer: Saved) -> Any:
    return signal.rearranged(lambda x: (np.moveaxis(x, 1, -1) if layer.channels_first else x).reshape(1, -1))


def _reshape(signal: Signal, layer: Saved) -> Any:
    return signal.rearranged(lambda x: x.reshape(1, *layer.config["target_shape"]))


def _permute(signal: Signal, layer: Saved) -> Any:
    return signal.rearranged(lambda x: x.transpose(0, *layer.config["dims"]))


def _zero_padding(signal: Signal, layer: Saved) -> Any:
    widths = [(0, 0), (0, 0), *map(tuple, np.reshape(layer.config["padding"], (signal.ndim - 2, 2)).tolist())]
    return _with_channels_first(signal, layer, lambda x: x.padded(widths, ops.constant(0)))


def _rescaling(signal: Signal, layer: Saved) -> Any:
    scaled = ops.combine(np.multiply, signal, ops.constant(layer.config["scale"]))
    return ops.combine(np.add, scaled, ops.constant(layer.config.get("offset", 0)))


def _activation(signal: Signal, layer: Saved) -> Any:
    return _activate(signal, layer.config["activation"], layer.place)


def _softmax(signal: Signal, layer: Saved) -> Any:
    return ranked(signal, "softmax", layer.config.get("axis", -1))


def _quantizer(signal: Signal, layer: Saved) -> Any:
    return QUANTIZERS[layer.kind](signal, layer.config)


IDLE = {"InputLayer", "Dropout", "SpatialDropout1D", "SpatialDropout2D", "GaussianNoise", "GaussianDropout"}
LAYERS: dict[str, Callable[[Signal, Saved], Signal | Head]] = {
    **dict.fromkeys(("Dense", "QuantDense"), _dense),
    **dict.fromkeys(("Conv1D", "Conv2D", "QuantConv1D", "QuantConv2D"), _conv),
    **dict.fromkeys(("DepthwiseConv2D", "QuantDepthwiseConv2D"), _conv),
    **dict.fromkeys(("MaxPooling1D", "MaxPooling2D"), _max_pool),
    **dict.fromkeys(("GlobalMaxPooling1D", "GlobalMaxPooling2D"), _global_max_pool),
    **dict.fromkeys(("ZeroPadding1D", "ZeroPadding2D"), _zero_padding),
    **dict.fromkeys(QUANTIZERS, _quantizer),
    "Activation": _activation,
    "BatchNormalization": _batch_norm,
    "Flatten": _flatten,
    "Permute": _permute,
    "Rescaling": _rescaling,
    "Reshape": _reshape,
    "Softmax": _softmax,
}
