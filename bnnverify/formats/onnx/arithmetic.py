"""The standard elementwise operators and quantisers."""

import math
from functools import partial, reduce

import numpy as np

from bnnverify.formats.onnx.messages import element_type
from bnnverify.formats.onnx.node import Holed, Node, Operator, Result
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.outputs import Head, ranked
from bnnverify.formats.tracing.signal import Signal, limits_of
from bnnverify.formats.tracing.staircase import Function, Staircase
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array


def pointwise(function: Function, arity: int = 1) -> Operator:
    """An operator that may be used on constants and after a sign or a quantiser."""
    return lambda node: ops.pointwise(function, *map(node.value, range(arity)))


def comparison(function: Function) -> Operator:
    return lambda node: ops.compare(function, node.value(0), node.value(1))


def rounding(function: Function) -> Operator:
    return lambda node: ops.round_with(function, node.value())


def folding(operation: np.ufunc) -> Operator:
    """An operator that combines its inputs from left to right."""
    return lambda node: reduce(partial(ops.combine, operation), node.values())


def where(node: Node) -> Result:
    if not any(isinstance(given, Holed) or ops.is_curve(given) for given in node.inputs):
        return ops.pointwise(np.where, *map(node.value, range(3)))
    branches = [
        given.steps
        if isinstance(given, Holed)
        else ops.constant(np.nan)
        if ops.is_curve(given)
        else node.value(position)
        for position, given in enumerate(node.inputs[1:], 1)
    ]
    if not isinstance(condition := node.value(), Signal):
        raise UnsupportedError("it picks among real values that depend on the input")
    result = ops.pointwise(np.where, condition, *branches)
    assert isinstance(result, Signal) and isinstance(result.curves, Staircase)
    holes = np.isnan(result.curves.values).any() or (result.fill is not None and np.isnan(result.fill).any())
    return Holed(result) if holes else result


def divide(node: Node) -> Result:
    left, right = node.value(0), node.value(1)
    if left.dtype.kind == "f":
        return ops.combine(np.divide, left, right)

    def quotient(first: Array, second: Array) -> Array:
        if not second.all():
            raise UnsupportedError("it divides by zero")
        return (first - np.fmod(first, second)) // second

    return ops.pointwise(quotient, left, right)


def power(node: Node) -> Result:
    return ops.pointwise(lambda base, exponent: (base**exponent).astype(base.dtype), node.value(0), node.value(1))


def clip(node: Node) -> Result:
    limits = [None if node.get(name) is None else ops.constant(node.get(name)) for name in ("min", "max")]
    low, high = (node.value(position) if node.given(position) else limits[position - 1] for position in (1, 2))
    if any(limit is not None and math.prod(limit.shape) != 1 for limit in (low, high)):
        raise InputError("its limits must be single numbers")
    return ops.clip(node.value(), low, high)


def relu(node: Node) -> Result:
    return ops.clip(value := node.value(), np.zeros((), value.dtype), None)


def hard_sigmoid(node: Node) -> Result:
    value = ops.combine(np.multiply, node.value(), ops.constant(node.get("alpha", 0.2)))
    return ops.clip(ops.combine(np.add, value, ops.constant(node.get("beta", 0.5))), ops.constant(0), ops.constant(1))


def _cast(node: Node, dtype: np.dtype) -> Result:
    head = node.inputs[0]
    if not isinstance(head, Head) or (head.output == "sigmoid" and dtype != np.float32):
        return ops.cast(node.value(), dtype)
    largest = (limits_of(dtype) or (0, 2 ** (np.finfo(dtype).nmant + 1)))[1]
    if dtype != np.float32 and (head.output != "argmax" or head.scores.index.size - 1 > largest):
        raise UnsupportedError(f"{dtype} cannot hold all the results of the {head.output} before it")
    return head


def cast(node: Node) -> Result:
    return _cast(node, element_type(node.get("to")))


def cast_like(node: Node) -> Result:
    return _cast(node, node.value(1).dtype)


def batch_norm(node: Node) -> Result:
    if node.get("training_mode") or node.outputs > 1 or not node.get("spatial", 1):
        raise UnsupportedError("it is in training mode or not spatial; export the network in evaluation mode")
    value = node.value()
    gamma, beta, average, variance = (ops.along(node.floats(position), 1, value.ndim) for position in range(1, 5))
    return ops.batch_norm(value, gamma, beta, average, variance, node.get("epsilon", 1e-5))


def _scale_and_zero(node: Node, default: np.dtype, precision: int | None) -> tuple[Array, Array]:
    if node.get("block_size") or (precision and element_type(precision) != np.float32):
        raise UnsupportedError("only quantisation in float32 and without blocks is supported")
    zero = node.constant(2) if node.given(2) else np.zeros((), default)
    along = partial(ops.along, axis=node.get("axis", 1), rank=node.value().ndim)
    return along(node.floats(1)), along(zero)


def quantize_linear(node: Node) -> Result:
    dtype = element_type(node.get("output_dtype") or 2)
    scale, zero = _scale_and_zero(node, dtype, node.get("precision"))
    limits, shift = limits_of(zero.dtype), ops.constant(zero)
    if not limits or (node.get("output_dtype") and dtype != zero.dtype):
        raise UnsupportedError("its result must be of one integer type")
    value = ops.combine(np.divide, node.value(), scale)
    value = ops.clip(value, ops.constant(limits[0] - shift), ops.constant(limits[1] - shift))
    return ops.cast(ops.combine(np.add, ops.round_with(np.rint, value), shift), zero.dtype)


def dequantize_linear(node: Node) -> Result:
    scale, zero = _scale_and_zero(node, np.dtype(np.int8), node.get("output_dtype"))
    return ops.combine(np.multiply, ops.subtract(ops.cast(node.value(), np.float32), ops.constant(zero)), scale)


def log(node: Node) -> Result:
    if isinstance(head := node.inputs[0], Head) and head.output == "softmax":
        return ranked(head, "log_softmax", None)
    return ops.pointwise(np.log, node.value())
