"""The operators of QONNX and FINN."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bnnverify.formats.onnx import arithmetic, shapes, sums
from bnnverify.formats.onnx.node import Node, Operator, Patches, Result
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import windows
from bnnverify.formats.tracing.signal import Signal, Value, rearrange
from bnnverify.formats.tracing.staircase import Function
from bnnverify.model.errors import InputError, UnsupportedError

# Older Brevitas exports put their operators in the standard domain.
DOMAINS = ("", "finn", "finn.custom_op.general", "onnx.brevitas", "qonnx.custom_op.general")
_ROUNDINGS: dict[str, Function] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "DOWN": np.trunc,
    "UP": lambda x: np.copysign(np.ceil(np.abs(x)), x),
    "HALF_UP": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}


def _floats(node: Node) -> Value:
    if (value := node.value()).dtype != np.float32:
        raise UnsupportedError(f"it computes in {value.dtype}; export the network in float32")
    return value


def _bipolar_quant(node: Node) -> Result:
    return ops.combine(np.multiply, ops.bipolar(_floats(node)), ops.constant(node.constant(1)))


def _quant(node: Node) -> Result:
    """The integer quantiser. With one signed bit it is a sign."""
    scale, zero = ops.constant(node.constant(1)), ops.constant(node.constant(2))
    bits, signed, narrow = float(node.constant(3).item()), node.get("signed", 1), node.get("narrow", 1)
    mode = node.get("rounding_mode", "ROUND").upper()
    if mode not in _ROUNDINGS or bits not in range(1, 33) or not {signed, narrow} <= {0, 1}:
        raise InputError(f"{bits:g} bits with these flags and the rounding mode {mode!r:.20} are not a quantiser")
    value = ops.combine(np.add, ops.combine(np.divide, _floats(node), scale), zero)
    if bits == 1 and signed:
        value = ops.bipolar(value)
    else:
        low, high = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
        value = ops.round_with(_ROUNDINGS[mode], ops.clip(value, ops.constant(low), ops.constant(high)))
    return ops.combine(np.multiply, ops.subtract(value, zero), scale)


def _multi_threshold(node: Node) -> Result:
    """A matrix has its channels last, whatever the layout says."""
    value, thresholds = _floats(node), node.constant(1)
    layout = "NC" if value.ndim == 2 else node.get("data_layout") or ("NWC" if value.ndim == 3 else "NC")
    axis = layout.find("C") if len(thresholds) > 1 else 0
    if thresholds.ndim != 2 or not thresholds.size or axis < 0 or len(thresholds) not in (1, value.shape[axis]):
        raise InputError(f"thresholds of shape {list(thresholds.shape)} do not fit an input of {list(value.shape)}")
    count = ops.count_reached(value, thresholds, ops.along(np.arange(len(thresholds)), axis, value.ndim))
    count = ops.combine(np.multiply, count, ops.constant(node.get("out_scale", 1)))
    return ops.combine(np.add, count, ops.constant(node.get("out_bias", 0)))


def _channels_first(value: Value) -> Value:
    return rearrange(value, lambda x: np.moveaxis(x, -1, 1))


def _channels_last(operator: Callable[[Node], Result], moved: int = 1) -> Operator:
    """A standard operator whose result and first `moved` inputs have their channels last."""

    def wrapped(node: Node) -> Result:
        inputs = [*(_channels_first(node.value(position)) for position in range(moved)), *node.inputs[moved:]]
        result = operator(replace(node, inputs=inputs))
        assert isinstance(result, Signal | np.ndarray)
        return rearrange(result, lambda x: np.moveaxis(x, 1, -1))

    return wrapped


def _im2col(node: Node) -> Result:
    sizes = node.get("kernel_size"), node.get("stride"), node.get("dilations", [1, 1]), node.get("pad_amount", [0] * 4)
    image = node.signal().rearranged(lambda x: x.transpose(0, 3, 1, 2))
    return Patches(image, windows.Window(*sizes), node.get("pad_value", 0))


def _xnor_popcount(node: Node) -> Result:
    """How many bits agree: half of the product as signs, plus half of their number."""

    def signs(bits: Value) -> Value:
        return ops.combine(np.add, ops.combine(np.multiply, bits, ops.constant(2)), ops.constant(-1))

    left, weights = node.inputs[0], node.floats(1)
    if isinstance(left, Patches) and isinstance(image := signs(left.image), Signal):
        product = sums.product(node, Patches(image, left.window, 2 * left.fill - 1), signs(weights))
    else:
        product = sums.product(node, signs(node.value()), signs(weights))
    return ops.combine(np.multiply, ops.combine(np.add, product, ops.constant(len(weights))), ops.constant(0.5))


OPERATORS: dict[str, Operator] = {
    "BipolarQuant": _bipolar_quant,
    "DebugMarker": shapes.identity,
    "Im2Col": _im2col,
    "IntQuant": _quant,
    "MaxPoolNHWC": _channels_last(sums.max_pool),
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "XnorPopcountMatMul": _xnor_popcount,
}
CHANNELS_LAST: dict[str, Operator] = {
    "BatchNormalization": _channels_last(arithmetic.batch_norm),
    "Conv": _channels_last(sums.conv, 2),
    "MaxPool": _channels_last(sums.max_pool),
}
