"""Elementwise operators, each written once for constants and for signals. Floats are float32."""

from dataclasses import replace

import numpy as np

from bnnverify.formats.tracing.curves import Function, Ramp, Steps, check_cuts
from bnnverify.formats.tracing.signal import Signal, Value, check_size
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.nodes import Steps as Quantizer
from bnnverify.model.rationals import Array


def constant(value: object) -> Array:
    """A number or an array as float32."""
    return np.asarray(value, dtype=np.float32)


def along(values: Array, axis: int, rank: int) -> Array:
    """One value, or one per index of an axis, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape([-1 if other == range(rank)[axis] else 1 for other in range(rank)])


def is_ramp(value: object) -> bool:
    """Whether a value depends on the input and has not been through a sign or a quantiser since its last sum."""
    return isinstance(value, Signal) and isinstance(value.curves, Ramp)


def pointwise(function: Function, *operands: Value) -> Value:
    """Any function of constants and of step functions of the same values."""
    signals = [operand for operand in operands if isinstance(operand, Signal)]
    if not signals:
        check_size(np.broadcast_shapes(*(operand.shape for operand in operands)))
        return np.asarray(function(*operands))
    first = signals[0]
    if not all(map(first.mirrors, signals)):
        raise UnsupportedError("it joins two branches, but only a chain of layers is supported")
    if any(map(is_ramp, signals)):
        raise UnsupportedError("on these values it is neither affine nor part of a sign")
    joint, columns = first.refined(*(operand.kinds if isinstance(operand, Signal) else operand for operand in operands))
    steps = [
        operand.curves.take(column[:, 0])
        for operand, column in zip(operands, columns, strict=True)
        if isinstance(operand, Signal) and isinstance(operand.curves, Steps)
    ]

    def on_rows(*values: Array) -> Array:
        given = iter(values)
        pairs = zip(operands, columns, strict=True)
        return function(*(next(given) if isinstance(operand, Signal) else column for operand, column in pairs))

    fills = [operand.fill if isinstance(operand, Signal) else operand for operand in operands]
    fill = None if first.fill is None else function(*fills).reshape(joint.index.shape)
    return replace(joint, curves=steps[0].combined(on_rows, steps[1:]), fill=fill)


def _extend(signal: Signal, operation: np.ufunc, operand: Array) -> Signal:
    if operand.dtype != np.float32:
        raise UnsupportedError(f"it computes in {operand.dtype}, but only float32 is followed")
    signal, (column,) = signal.refined(operand)
    assert isinstance(signal.curves, Ramp)
    fill = None if signal.fill is None else operation(signal.fill, operand)
    return replace(signal, curves=signal.curves.then(operation, column), fill=fill)


def combine(operation: np.ufunc, left: Value, right: Value) -> Value:
    """`np.add`, `np.multiply`, `np.divide`, `np.minimum` or `np.maximum`."""
    if is_ramp(right) and isinstance(left, np.ndarray) and operation is not np.divide:
        left, right = right, left
    if isinstance(left, Signal) and is_ramp(left) and isinstance(right, np.ndarray):
        return _extend(left, operation, right)
    return pointwise(operation, left, right)


def negate(value: Value) -> Value:
    return combine(np.multiply, value, constant(-1)) if is_ramp(value) else pointwise(np.negative, value)


def subtract(left: Value, right: Value) -> Value:
    return combine(np.add, left, negate(right))


def clip(value: Value, low: Value | None, high: Value | None, place: str) -> Value:
    """Keep a value within limits. `place` is blamed if no sign follows."""
    for operation, limit in ((np.maximum, low), (np.minimum, high)):
        if limit is not None:
            value = combine(operation, value, limit)
    if isinstance(value, Signal) and isinstance(value.curves, Ramp):
        return replace(value, curves=replace(value.curves, bend=value.curves.bend or place))
    return value


def compare(function: Function, left: Value, right: Value) -> Value:
    """A function of two values that depends only on their order."""
    if is_ramp(right) and isinstance(left, np.ndarray):
        return compare(lambda first, second: function(second, first), right, left)
    if not (isinstance(left, Signal) and is_ramp(left) and isinstance(right, np.ndarray)):
        return pointwise(function, left, right)
    if not np.isfinite(right).all():
        raise UnsupportedError("it compares with a number that is not finite")
    signal, (points,) = left.refined(right)
    assert isinstance(signal.curves, Ramp)
    fill = None if signal.fill is None else function(signal.fill, right)
    return replace(signal, curves=signal.curves.split(points, lambda values: function(values, points)), fill=fill)


def sign(value: Value) -> Value:
    """-1, 0 or 1."""
    return compare(lambda values, _: np.sign(values), value, constant(0))


def bipolar(value: Value) -> Value:
    """+1 from 0 on, else -1."""
    return compare(lambda values, zero: np.where(values >= zero, constant(1), constant(-1)), value, constant(0))


def round_with(rounding: Function, value: Value) -> Value:
    """A monotone rounding to whole numbers."""
    if isinstance(value, Signal) and isinstance(value.curves, Ramp):
        fill = None if value.fill is None else rounding(value.fill)
        return replace(value, curves=value.curves.rounded(rounding), fill=fill)
    return pointwise(rounding, value)


def count_reached(value: Value, thresholds: Array, channels: Array) -> Value:
    """How many thresholds are at most the value. `channels` gives each element's row of `thresholds`."""
    check_cuts(thresholds.size)
    ordered = np.sort(thresholds)
    if not np.isfinite(ordered).all():
        raise UnsupportedError("a threshold is not finite")
    tables = Quantizer(0, channels.ravel(), ordered, np.zeros((len(ordered), ordered.shape[1] + 1)))

    def count(values: Array, rows: Array) -> Array:
        return constant(tables.count(*np.broadcast_arrays(rows, values)))

    if not (isinstance(value, Signal) and is_ramp(value)):
        return pointwise(count, value, channels)
    signal, (rows,) = value.refined(channels)
    assert isinstance(signal.curves, Ramp)
    check_cuts(len(rows) * ordered.shape[1])
    fill = None if signal.fill is None else count(signal.fill, channels)
    return replace(signal, curves=signal.curves.split(ordered[rows[:, 0]], lambda x: count(x, rows)), fill=fill)


def batch_norm(value: Value, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float) -> Value:
    """Normalise with parameters that are shaped to broadcast.

    In float32 this is `x × a + (β - mean × a)` with `a = γ × (1 / √(variance + ε))`, as onnxruntime computes it.
    In float64 it is `(x - mean) × (γ / √(variance + ε)) + β`.
    """
    factor = gamma * (1 / np.sqrt(variance + constant(epsilon)))
    if not np.isfinite(factor).all():
        raise InputError("its variance plus epsilon must be positive, and its scale finite")
    result = combine(np.add, combine(np.multiply, value, constant(factor)), constant(beta - mean * factor))
    if not (isinstance(value, Signal) and isinstance(result, Signal) and is_ramp(value)):
        return result
    exact_factor = np.asarray(gamma / np.sqrt(variance.astype(np.float64) + float(constant(epsilon))))
    result, (rows, mean, exact_factor, beta) = result.refined(value.kinds, mean, exact_factor, beta)
    assert isinstance(value.curves, Ramp) and isinstance(result.curves, Ramp)
    line = value.curves.take(rows[:, 0]).line.plus(-mean).scaled(np.multiply, exact_factor).plus(beta)
    return replace(result, curves=replace(result.curves, line=line))
