"""The table of Keras, Larq and QKeras layers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from bnnverify.formats.keras import larq
from bnnverify.formats.keras.activations import activate, relu
from bnnverify.formats.keras.saved import Saved
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import joining, windows
from bnnverify.formats.tracing.layers import matmul
from bnnverify.formats.tracing.outputs import ranked
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array


def _biased(sums: Any, bias: Array | None, layer: Saved, axis: int) -> Any:
    layer.settings.skip("kernel_range", "depthwise_range", "bias_range")  # QKeras keeps these, and never reads them.
    if bias is None:
        layer.settings.skip("bias_quantizer")
    else:
        sums = ops.combine(np.add, sums, ops.along(activate(bias, layer, "bias_quantizer"), axis, sums.ndim))
    return activate(sums, layer, "activation")


def _dense(signal: Signal, layer: Saved) -> Any:
    kernel, bias = layer.variables(True, bool(layer.settings.get("use_bias", True)))
    layer.settings.expect("units", kernel.shape[-1])
    given = activate(signal, layer, "input_quantizer")
    return _biased(matmul(given, activate(kernel, layer, "kernel_quantizer"), layer.place), bias, layer, -1)


def _with_channels_first(signal: Signal, layer: Saved, operator: Callable[[Signal], Any]) -> Signal:
    if layer.channels_first:
        return operator(signal)
    return operator(signal.rearranged(lambda x: np.moveaxis(x, -1, 1))).rearranged(lambda x: np.moveaxis(x, 1, -1))


def _window(layer: Saved, size: list[int], dilation: list[int]) -> windows.Window:
    causal = [(size[0] - 1) * dilation[0], 0]
    paddings: dict[str, Any] = {"valid": [0, 0] * len(size), "same": "same", "causal": causal}
    padding = paddings[layer.settings.get("padding", "valid")]
    return windows.Window(size, layer.settings.get("strides", None) or size, dilation, padding)


def _convolved(signal: Signal, kernel: Array, layer: Saved, groups: int | None) -> Signal:
    """Without `groups` it is depthwise. Larq quantises first and then pads, so the padding is `pad_values` itself."""
    settings, size = layer.settings, list(kernel.shape[:-2])
    settings.expect("kernel_size", size)
    if kernel.shape[-2] * (groups or 1) != signal.shape[1 if layer.channels_first else -1]:
        raise InputError(f"a kernel of shape {list(kernel.shape)} does not fit an input of {list(signal.shape)}")
    if groups is None:
        settings.expect("depth_multiplier", kernel.shape[-1])
        settings.expect("groups", 1)
        kernel = kernel.reshape(*size, 1, -1)
    window = _window(layer, size, settings.get("dilation_rate", [1] * len(size)))
    filters, fill = np.moveaxis(kernel, (-1, -2), (0, 1)), float(ops.constant(settings.get("pad_values", 0)))
    return _with_channels_first(signal, layer, lambda x: windows.convolve(x, filters, window, layer.place, fill))


def _conv(signal: Signal, layer: Saved) -> Any:
    kernel, bias = layer.variables(True, bool(layer.settings.get("use_bias", True)))
    layer.settings.expect("filters", kernel.shape[-1])
    given, kernel = activate(signal, layer, "input_quantizer"), activate(kernel, layer, "kernel_quantizer")
    sums = _convolved(given, kernel, layer, layer.settings.get("groups", 1))
    return _biased(sums, bias, layer, 1 if layer.channels_first else -1)


def _depthwise(signal: Signal, layer: Saved) -> Any:
    kernel, bias = layer.variables(True, bool(layer.settings.get("use_bias", True)))
    given, kernel = activate(signal, layer, "input_quantizer"), activate(kernel, layer, "depthwise_quantizer")
    return _biased(_convolved(given, kernel, layer, None), bias, layer, 1 if layer.channels_first else -1)


def _separable(signal: Signal, layer: Saved) -> Any:
    kernel, mixing, bias = layer.variables(True, True, bool(layer.settings.get("use_bias", True)))
    layer.settings.expect("filters", mixing.shape[-1])
    given, kernel = activate(signal, layer, "input_quantizer"), activate(kernel, layer, "depthwise_quantizer")
    filters = np.moveaxis(activate(mixing, layer, "pointwise_quantizer"), (-1, -2), (0, 1))
    ones = [1] * (signal.ndim - 2)
    mix = partial(windows.convolve, weights=filters, window=windows.Window(ones, ones, ones, "same"), place=layer.place)
    sums = _with_channels_first(_convolved(given, kernel, layer, None), layer, mix)
    return _biased(sums, bias, layer, 1 if layer.channels_first else -1)


def _pool(signal: Signal, layer: Saved) -> Any:
    """An average leaves out the padding."""
    size = layer.settings.get("pool_size")
    window = _window(layer, size, [1] * len(size))
    if layer.kind.startswith("Max"):
        return _with_channels_first(signal, layer, lambda x: windows.max_pool(x, window))
    return _with_channels_first(signal, layer, lambda x: windows.average_pool(x, window))


def _global_pool(signal: Signal, layer: Saved) -> Any:
    how: Any = "max" if "Max" in layer.kind else "mean"
    axes = tuple(range(2, signal.ndim))
    pooled = _with_channels_first(signal, layer, lambda x: windows.reduce(x, how, axes))
    return pooled if layer.settings.get("keepdims", False) else pooled.rearranged(lambda x: x.reshape(1, -1))


def _shape_along(signal: Signal, axes: list[int]) -> list[int]:
    kept = np.arange(signal.ndim)[axes]
    return [size if axis in kept else 1 for axis, size in enumerate(signal.shape)]


def _batch_norm(signal: Signal, layer: Saved) -> Any:
    """Renormalisation and virtual batches change only the training, and what is saved."""
    settings = layer.settings
    settings.skip("momentum", "synchronized", "fused", "renorm_clipping", "renorm_momentum")
    axes = np.atleast_1d(settings.get("axis", -1)).tolist()
    if settings.get("virtual_batch_size", None):
        axes = [axis - 1 for axis in axes]  # The saved axes count the one that splits the batch.
    present = settings.get("scale", True), settings.get("center", True), True, True
    parts = layer.variables(*present, unused=3 * settings.get("renorm", False))
    shape = _shape_along(signal, axes)
    if [size for size in parts[2].shape if size > 1] != [size for size in shape if size > 1]:
        raise InputError(f"weights of shape {list(parts[2].shape)} do not fit its axis of {list(signal.shape)}")
    filled = zip(parts, (1, 0, 0, 1), strict=True)
    gamma, beta, mean, variance = (
        ops.constant(usual) if part is None else part.reshape(shape) for part, usual in filled
    )
    return ops.batch_norm(signal, gamma, beta, mean, variance, settings.get("epsilon", 1e-3))


def _normalization(signal: Signal, layer: Saved) -> Any:
    """Its mean and variance are either settings or, once adapted, weights."""
    axis, given = layer.settings.get("axis", -1), [layer.settings.get(name, None) for name in ("mean", "variance")]
    shape = _shape_along(signal, [] if axis is None else np.atleast_1d(axis).tolist())
    parts = layer.variables(True, True, unused=1) if given[0] is None else map(ops.constant, given)
    kept = [size for size in shape if size > 1]
    mean, variance = (np.broadcast_to(part.squeeze(), kept).reshape(shape) for part in parts)
    deviation = np.maximum(np.sqrt(variance), np.float32(1e-7))
    if layer.settings.get("invert", False):
        return ops.combine(np.add, ops.combine(np.multiply, signal, deviation), mean)
    return ops.combine(np.divide, ops.subtract(signal, mean), deviation)


def _rescaling(signal: Signal, layer: Saved) -> Any:
    scaled = ops.combine(np.multiply, signal, ops.constant(layer.settings.get("scale")))
    return ops.combine(np.add, scaled, ops.constant(layer.settings.get("offset", 0)))


def _relu(signal: Signal, layer: Saved) -> Any:
    layer.settings.expect("threshold", 0)  # Any other makes it jump.
    return relu(signal, layer.settings.get("negative_slope", 0), layer.settings.get("max_value", None))


def _leaky_relu(signal: Signal, layer: Saved) -> Any:
    return relu(signal, layer.settings.get("alpha" if "alpha" in layer.settings else "negative_slope"))


def _prelu(signal: Signal, layer: Saved) -> Any:
    layer.settings.skip("shared_axes")  # The slopes have size 1 along those.
    return relu(signal, layer.variables(True)[0])


def _flatten(signal: Signal, layer: Saved) -> Any:
    moved = layer.channels_first and signal.ndim > 1
    return signal.rearranged(lambda x: (np.moveaxis(x, 1, -1) if moved else x).reshape(1, -1))


def _reshape(signal: Signal, layer: Saved) -> Any:
    return signal.rearranged(lambda x: x.reshape(1, *layer.settings.get("target_shape")))


def _permute(signal: Signal, layer: Saved) -> Any:
    return signal.rearranged(lambda x: x.transpose(0, *layer.settings.get("dims")))


def _borders(signal: Signal, layer: Saved, key: str) -> list[Any]:
    borders = np.reshape(layer.settings.get(key), (signal.ndim - 2, 2))
    if (borders < 0).any():
        raise InputError(f"its {key} is negative")
    return list(map(tuple, borders.tolist()))


def _zero_padding(signal: Signal, layer: Saved) -> Any:
    widths = [(0, 0), (0, 0), *_borders(signal, layer, "padding")]
    return _with_channels_first(signal, layer, lambda x: x.padded(widths, np.zeros((), signal.dtype)))


def _cropping(signal: Signal, layer: Saved) -> Any:
    kept = [slice(before, -after or None) for before, after in _borders(signal, layer, "cropping")]
    return _with_channels_first(signal, layer, lambda x: x.rearranged(lambda values: values[:, :, *kept]))


def _merge(signals: list[Any], layer: Saved) -> Any:
    if len({signal.ndim for signal in signals}) > 1:
        raise UnsupportedError("it merges tensors of different ranks")
    if layer.kind == "Concatenate":
        return joining.concatenate(signals, layer.settings.get("axis", -1))
    if layer.kind == "Subtract":
        return ops.subtract(*signals)
    operation = {"Maximum": np.maximum, "Minimum": np.minimum, "Multiply": np.multiply}.get(layer.kind, np.add)
    result = reduce(partial(ops.combine, operation), signals)
    return ops.combine(np.divide, result, ops.constant(len(signals))) if layer.kind == "Average" else result


def _idle(signal: Signal, layer: Saved) -> Any:
    """Dropout, noise and augmentation act in training only, whatever their settings."""
    layer.settings.rest()
    return signal


class Kind(NamedTuple):
    """`takes` says what a layer does with integers: it casts them, only moves them, or would compute on them."""

    apply: Callable[[Any, Saved], Any]
    takes: Literal["cast", "moved", "floats", "several"] = "floats"
    library: str = "keras"

    @property
    def weighted(self) -> bool:
        """Whether it may have weights. Those of an idle layer are the state of its random numbers."""
        return self.apply in (_dense, _conv, _depthwise, _separable, _batch_norm, _normalization, _prelu, _idle)


def _each(names: str, *kind: Any) -> dict[str, Kind]:
    """A name that ends in `#` stands for its 1-D and 2-D forms."""
    return {name.replace("#", rank): Kind(*kind) for name in names.split() for rank in ("1D", "2D")}


def _weighted(prefix: str, library: str) -> dict[str, Kind]:
    forms = {"Dense": _dense, "Conv#": _conv, "DepthwiseConv#": _depthwise, "SeparableConv#": _separable}
    tables = (_each(prefix + name, apply, "cast", library) for name, apply in forms.items())
    return {name: kind for table in tables for name, kind in table.items()}


_AUGMENTATIONS = "Flip Rotation Translation Zoom Contrast Brightness Height Width Shear Hue Saturation Erasing"
LAYERS: dict[str, Kind] = {
    **_weighted("", "keras"),
    **_weighted("Quant", "larq"),
    **_weighted("Q", "qkeras"),
    **_each(" ".join(larq.QUANTIZERS), lambda x, layer: larq.QUANTIZERS[layer.kind](x, layer.settings), "cast", "larq"),
    **_each("MaxPooling# AveragePooling#", _pool),
    **_each("GlobalMaxPooling# GlobalAveragePooling#", _global_pool),
    **_each("Add Subtract Average Multiply Maximum Minimum Concatenate", _merge, "several"),
    **_each("Identity ActivityRegularization Dropout SpatialDropout# AlphaDropout", _idle, "moved"),
    **_each("GaussianNoise GaussianDropout", _idle, "moved"),
    **_each(" ".join(f"Random{name}" for name in _AUGMENTATIONS.split()), _idle, "cast"),
    **_each("ZeroPadding#", _zero_padding, "moved"),
    **_each("Cropping#", _cropping, "moved"),
    **_each("BatchNormalization BatchNormalizationV1 SyncBatchNormalization", _batch_norm, "cast"),
    "Activation": Kind(lambda x, layer: activate(x, layer, "activation")),
    "Flatten": Kind(_flatten, "moved"),
    "LeakyReLU": Kind(_leaky_relu),
    "Normalization": Kind(_normalization, "cast"),
    "PReLU": Kind(_prelu),
    "Permute": Kind(_permute, "moved"),
    "QActivation": Kind(lambda x, layer: activate(x, layer, "activation"), library="qkeras"),
    "ReLU": Kind(_relu),
    "Rescaling": Kind(_rescaling, "cast"),
    "Reshape": Kind(_reshape, "moved"),
    "Softmax": Kind(lambda x, layer: ranked(x, "softmax", *np.atleast_1d(layer.settings.get("axis", -1)).tolist())),
}
