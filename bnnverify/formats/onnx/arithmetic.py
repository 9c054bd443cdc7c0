"""Elementwise operators and quantisers."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bnnverify.formats.onnx.messages import element_type
from bnnverify.formats.onnx.node import Holed, Node, Result, Squashed, Surplus, Uncast
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.curves import Function, Steps
from bnnverify.formats.tracing.outputs import Head, ranked
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

Operator = Callable[[Node], Result]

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


def _dtype(value: Value) -> np.dtype:
    if isinstance(value, Signal):
        return value.curves.values.dtype if isinstance(value.curves, Steps) else np.dtype(np.float32)
    return value.dtype


def pointwise(function: Function, arity: int = 1) -> Operator:
    """An operator that may be used on constants and after a sign or a quantiser."""
    return lambda node: ops.pointwise(function, *map(node.value, range(arity)))


def comparison(function: Function) -> Operator:
    def operator(node: Node) -> Result:
        right = node.value(1)
        with_zero = isinstance(right, np.ndarray) and not right.any()
        return ops.compare(function, node.signed() if with_zero else node.value(), right)

    return operator


def rounding(function: Function) -> Operator:
    return lambda node: ops.round_with(function, node.value())


def sign(node: Node) -> Result:
    return ops.sign(node.signed())


def tanh(node: Node) -> Result:
    value = node.value()
    return Squashed(value, node.place) if isinstance(value, Signal) else np.asarray(np.tanh(value))


def where(node: Node) -> Result:
    if not any(isinstance(given, Holed) or ops.is_ramp(given) for given in node.inputs):
        return ops.pointwise(np.where, *map(node.value, range(3)))
    branches = [
        given.steps
        if isinstance(given, Holed)
        else ops.constant(np.nan)
        if ops.is_ramp(given)
        else node.value(position)
        for position, given in enumerate(node.inputs[1:], 1)
    ]
    result = ops.pointwise(np.where, node.signal(), *branches)
    assert isinstance(result, Signal) and isinstance(result.curves, Steps)
    holes = np.isnan(result.curves.values).any() or (result.fill is not None and np.isnan(result.fill).any())
    return Holed(result, node.place) if holes else result


def negate(node: Node) -> Result:
    return ops.negate(node.value())


def add(node: Node) -> Result:
    for surplus, other in (node.inputs, node.inputs[::-1]):
        if isinstance(surplus, Surplus) and other is surplus.ramp:
            return surplus.step
    return ops.combine(np.add, node.value(0), node.value(1))


def subtract(node: Node) -> Result:
    left, right = node.value(0), node.value(1)
    if isinstance(left, Signal) and isinstance(right, Signal) and left.mirrors(right):
        return Surplus(left, right) if ops.is_ramp(right) and not ops.is_ramp(left) else ops.subtract(left, right)
    return ops.subtract(left, right)


def multiply(node: Node) -> Result:
    return ops.combine(np.multiply, node.value(0), node.value(1))


def divide(node: Node) -> Result:
    left, right = node.value(0), node.value(1)
    if _dtype(left).kind == "f":
        return ops.combine(np.divide, left, right)
    return ops.pointwise(lambda first, second: (first - np.fmod(first, second)) // second, left, right)


def power(node: Node) -> Result:
    return ops.pointwise(lambda base, exponent: (base**exponent).astype(base.dtype), node.value(0), node.value(1))


def minimum(node: Node) -> Result:
    return reduce(lambda left, right: ops.clip(left, None, right, node.place), node.values())


def maximum(node: Node) -> Result:
    return reduce(lambda left, right: ops.clip(left, right, None, node.place), node.values())


def clip(node: Node) -> Result:
    limits = [None if node.get(name) is None else ops.constant(node.get(name)) for name in ("min", "max")]
    low, high = (node.value(position) if node.given(position) else limits[position - 1] for position in (1, 2))
    return ops.clip(node.value(), low, high, node.place)


def relu(node: Node) -> Result:
    return ops.clip(node.value(), np.zeros((), _dtype(node.value())), None, node.place)


def mean(node: Node) -> Result:
    """Of constants only: XNOR-Net scales each filter by its mean size."""
    axes = node.integers("axes", 1)
    if not axes and node.get("noop_with_empty_axes"):
        return node.floats(0)
    return np.asarray(node.floats(0).mean(tuple(axes) if axes else None, keepdims=bool(node.get("keepdims", 1))))


def _cast(node: Node, dtype: np.dtype) -> Result:
    first = node.inputs[0]
    if isinstance(first, Uncast) and dtype == np.float32:
        return first.signal
    if isinstance(first, Head) and (first.output == "argmax" or dtype == np.float32):
        return first
    value = node.value()
    if _dtype(value) == dtype:
        return value
    if dtype == np.bool_:
        return ops.compare(np.not_equal, value, ops.constant(0))
    if isinstance(value, Signal) and dtype.kind == "f" and dtype != np.float32:
        raise UnsupportedError(f"it computes in {dtype}, but only float32 is followed")
    return ops.pointwise(lambda x: x.astype(dtype), value)


def cast(node: Node) -> Result:
    return _cast(node, element_type(node.get("to")))


def cast_like(node: Node) -> Result:
    return _cast(node, _dtype(node.value(1)))


def batch_norm(node: Node) -> Result:
    if node.get("training_mode") or node.outputs > 1 or not node.get("spatial", 1):
        raise UnsupportedError("it is in training mode or not spatial; export the network in evaluation mode")
    value = node.value()
    gamma, beta, average, variance = (ops.along(node.floats(position), 1, value.ndim) for position in range(1, 5))
    return ops.batch_norm(value, gamma, beta, average, variance, node.get("epsilon", 1e-5))


def bipolar_quant(node: Node) -> Result:
    return ops.combine(np.multiply, ops.bipolar(node.signed()), node.floats(1))


def quant(node: Node) -> Result:
    """QONNX's integer quantiser. With one signed bit it is a sign."""
    scale, zero = node.floats(1), ops.constant(node.constant(2))
    bits, signed, narrow = float(node.constant(3).item()), node.get("signed", 1), node.get("narrow", 1)
    mode = node.get("rounding_mode", "ROUND").upper()
    if mode not in _ROUNDINGS or bits not in range(1, 33):
        raise InputError(f"{bits:g} bits with the rounding mode {mode!r:.20} are not a quantiser")
    value = ops.combine(np.add, ops.combine(np.divide, node.value(), scale), zero)
    if bits == 1 and signed:
        value = ops.bipolar(value)
    else:
        low, high = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
        value = ops.round_with(_ROUNDINGS[mode], ops.clip(value, ops.constant(low), ops.constant(high), ""))
    return ops.combine(np.multiply, ops.subtract(value, zero), scale)


def multi_threshold(node: Node) -> Result:
    value, thresholds = node.value(), node.constant(1)
    layout = node.get("data_layout") or ("NWC" if value.ndim == 3 else "NC")
    axis = layout.index("C") if len(thresholds) > 1 else 0
    if thresholds.ndim != 2 or not thresholds.size or len(thresholds) not in (1, value.shape[axis]):
        raise InputError(f"thresholds of shape {list(thresholds.shape)} do not fit an input of {list(value.shape)}")
    count = ops.count_reached(value, thresholds, ops.along(np.arange(len(thresholds)), axis, value.ndim))
    count = ops.combine(np.multiply, count, ops.constant(node.get("out_scale", 1)))
    return ops.combine(np.add, count, ops.constant(node.get("out_bias", 0)))


def _scale_and_zero(node: Node, default: np.dtype, precision: int | None) -> tuple[Array, Array]:
    if node.get("block_size") or (precision and element_type(precision) != np.float32):
        raise UnsupportedError("only quantisation in float32 and without blocks is supported")
    zero = node.constant(2) if node.given(2) else np.zeros((), default)
    along = partial(ops.along, axis=node.get("axis", 1), rank=node.value().ndim)
    return along(node.floats(1)), along(zero)


def quantize_linear(node: Node) -> Result:
    scale, zero = _scale_and_zero(node, element_type(node.get("output_dtype") or 2), node.get("precision"))
    limits, shift = np.iinfo(zero.dtype), ops.constant(zero)
    value = ops.combine(np.divide, node.value(), scale)
    value = ops.clip(value, ops.constant(limits.min - shift), ops.constant(limits.max - shift), "")
    return ops.pointwise(lambda x, y: (x + y).astype(zero.dtype), ops.round_with(np.rint, value), shift)


def dequantize_linear(node: Node) -> Result:
    scale, zero = _scale_and_zero(node, np.dtype(np.int8), node.get("output_dtype"))
    return ops.pointwise(lambda x, y, z: ops.constant(x.astype(np.int64) - y) * z, node.value(), zero, scale)


def log(node: Node) -> Result:
    if isinstance(head := node.inputs[0], Head) and head.output == "softmax":
        return ranked(head, "log_softmax", None)
    return ops.pointwise(np.log, node.value())
