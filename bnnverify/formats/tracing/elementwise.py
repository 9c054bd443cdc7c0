"""Elementwise operators, each written once for constants and for signals. Floats are float32."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bnnverify.formats.tracing import joining
from bnnverify.formats.tracing.closing import is_whole
from bnnverify.formats.tracing.curves import Curve
from bnnverify.formats.tracing.signal import Signal, Value, check_size, limits_of
from bnnverify.formats.tracing.staircase import Function, Staircase, cuts_at, tidy
from bnnverify.formats.tracing.tables import check_cuts
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

_FAR = 2.0**60  # Where the outermost steps are taken to end, so that a curve can be run there.


def constant(value: object) -> Array:
    """A number or an array as float32."""
    return np.asarray(value, dtype=np.float32)


def along(values: Array, axis: int, rank: int) -> Array:
    """One value, or one per index of an axis, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape([-1 if other == range(rank)[axis] else 1 for other in range(rank)])


def is_curve(value: object) -> bool:
    """Whether a value depends on the input and has not been through a comparison or a rounding since its last sum."""
    return isinstance(value, Signal) and isinstance(value.curves, Curve)


def pointwise(function: Function, *operands: Value) -> Value:
    """Any function of constants and of staircases on the same values."""
    signals = [operand for operand in operands if isinstance(operand, Signal)]
    if not signals:
        check_size(np.broadcast_shapes(*(operand.shape for operand in operands)))
        return np.asarray(function(*operands))
    first = signals[0]
    if any(map(is_curve, signals)) or not all(map(first.mirrors, signals)):
        what = "two values that depend on the input" if len(signals) > 1 else "these values"
        raise UnsupportedError(f"on {what} it is neither piecewise linear nor a staircase")
    joint, columns = first.refined(*(operand.kinds if isinstance(operand, Signal) else operand for operand in operands))
    steps = [
        operand.curves.take(column[:, 0])
        for operand, column in zip(operands, columns, strict=True)
        if isinstance(operand, Signal) and isinstance(operand.curves, Staircase)
    ]

    def on_rows(*values: Array) -> Array:
        given = iter(values)
        pairs = zip(operands, columns, strict=True)
        return function(*(next(given) if isinstance(operand, Signal) else column for operand, column in pairs))

    fills = [operand.fill if isinstance(operand, Signal) else operand for operand in operands]
    fill = None if first.fill is None else np.broadcast_to(function(*fills), joint.index.shape)
    return replace(joint, curves=steps[0].combined(on_rows, steps[1:]), fill=fill)


def _changed(
    signal: Signal, function: Function, change: Callable[..., Curve | Staircase | None], *marks: Array
) -> Signal:
    """`function(signal, *marks)`, which `change` does to the table. Where it gives None, it needs a fresh one."""
    refined, columns = signal.refined(*marks)
    if (curves := change(refined.curves, *columns)) is None:
        return _changed(joining.settled(signal), function, change, *marks)
    fill = None if refined.fill is None else function(refined.fill, *map(signal.for_one_sample, marks))
    return replace(refined, curves=curves, fill=fill)


def combine(operation: np.ufunc, left: Value, right: Value) -> Value:
    """`np.add`, `np.multiply`, `np.divide`, `np.minimum` or `np.maximum`."""
    if isinstance(left, np.ndarray) and isinstance(right, Signal) and operation is not np.divide:
        left, right = right, left
    if not isinstance(left, Signal):
        return pointwise(operation, left, right)
    alike = not is_curve(left) and (isinstance(right, np.ndarray) or (left.mirrors(right) and not is_curve(right)))
    if not alike and (odd := {left.dtype, right.dtype} - {np.dtype(np.float32)}):
        raise UnsupportedError(f"it computes in {odd.pop()}; export the network in float32")
    if isinstance(right, np.ndarray) and left.dtype == np.float32:
        return _changed(left, operation, lambda curves, column: curves.then(operation, column), right)
    if alike or operation in (np.multiply, np.divide):
        return pointwise(operation, left, right)
    if operation is np.add:
        assert isinstance(right, Signal)
        return joining.add(left, right)
    return combine(np.add, left, combine(operation, subtract(right, left), constant(0)))


def negate(value: Value) -> Value:
    if isinstance(value, Signal) and (is_curve(value) or value.dtype == np.float32):
        return combine(np.multiply, value, constant(-1))
    return pointwise(np.negative, value)


def subtract(left: Value, right: Value) -> Value:
    return combine(np.add, left, negate(right))


def clip(value: Value, low: Value | None, high: Value | None) -> Value:
    """Keep a value within limits."""
    for operation, limit in ((np.maximum, low), (np.minimum, high)):
        if limit is not None:
            value = combine(operation, value, limit)
    return value


def leaky(value: Value, slope: Array) -> Value:
    """Multiply the negative values by a slope, as a PReLU does."""

    def function(values: Array, factor: Array) -> Array:
        return np.where(values < 0, values * factor, values)

    if isinstance(value, Signal) and is_curve(value):
        return _changed(value, function, Curve.leaky, slope)
    return pointwise(function, value, slope)


def absolute(value: Value) -> Value:
    return leaky(value, constant(-1)) if is_curve(value) else pointwise(np.abs, value)


def tanh(value: Value, place: str) -> Value:
    """Of a signal, only a staircase may follow it. `place` is blamed if none does."""
    if not (isinstance(value, Signal) and is_curve(value)):
        return pointwise(np.tanh, value)
    return _changed(value, np.tanh, lambda curve: None if curve.squash else curve.squashed(place))


def sigmoid(value: Value, place: str) -> Value:
    """As `tanh`."""
    if not is_curve(value):
        return pointwise(lambda values: 1 / (1 + np.exp(-values)), value)
    half = constant(0.5)
    return combine(np.add, combine(np.multiply, tanh(combine(np.multiply, value, half), place), half), half)


def compare(function: Function, left: Value, right: Value) -> Value:
    """A function of two values that depends only on their order."""
    if is_curve(right) and isinstance(left, np.ndarray):
        return compare(lambda first, second: function(second, first), right, left)
    if not (isinstance(left, Signal) and is_curve(left) and isinstance(right, np.ndarray)):
        return pointwise(function, left, right)
    if not np.isfinite(right).all() or left.dtype == np.float64:
        raise UnsupportedError("it compares with a number that is not a finite float32")

    def split(curve: Curve, points: Array) -> Staircase | None:
        points = points.astype(np.float64)
        values = function(points + (1 + np.abs(points)) * [-1, 0, 1], points)
        values = values.astype(curve.dtype) if values.dtype == np.float64 else values
        return curve.split(*tidy(np.hstack([cuts_at(points), cuts_at(points, True)]), values))

    return _changed(left, function, split, right)


def sign(value: Value) -> Value:
    """-1, 0 or 1."""
    return compare(lambda values, _: np.sign(values), value, constant(0))


def bipolar(value: Value) -> Value:
    """+1 from 0 on, else -1."""
    return compare(lambda values, zero: np.where(values >= zero, constant(1), constant(-1)), value, constant(0))


def round_with(rounding: Function, value: Value) -> Value:
    """A monotone rounding to whole numbers."""
    if isinstance(value, Signal) and is_curve(value):
        if value.dtype != np.float32:
            raise UnsupportedError(f"it computes in {value.dtype}; export the network in float32")
        return _changed(value, rounding, lambda curve: curve.rounded(rounding))
    return pointwise(rounding, value)


def count_reached(value: Value, thresholds: Array, channels: Array) -> Value:
    """How many thresholds are at most the value. `channels` gives each element's row of `thresholds`."""
    check_cuts(thresholds.size)
    ordered = np.sort(thresholds.astype(np.float64))
    if np.isnan(ordered).any():
        raise UnsupportedError("a threshold is not a number")

    def count(values: Array, rows: Array) -> Array:
        check_size((*np.broadcast_shapes(values.shape, rows.shape), ordered.shape[1]))
        return constant(np.count_nonzero(ordered[rows] <= values[..., None], axis=-1))

    def split(curve: Curve, rows: Array) -> Staircase | None:
        check_cuts(len(rows) * ordered.shape[1])
        levels = np.tile(constant(np.arange(ordered.shape[1] + 1)), (len(rows), 1))
        return curve.split(*tidy(cuts_at(ordered[rows[:, 0]]), levels))

    if isinstance(value, Signal) and is_curve(value):
        return _changed(value, count, split, channels)
    return pointwise(count, value, channels)


def cast(value: Value, dtype: type | np.dtype) -> Value:
    """The same values in another type, with fractions cut off for an integer one."""
    dtype, limits = np.dtype(dtype), limits_of(np.dtype(dtype))
    if value.dtype == dtype:
        return value
    if dtype == np.bool_:
        return compare(np.not_equal, value, constant(0))
    if isinstance(value, Signal) and not limits and dtype != np.float32:
        raise UnsupportedError(f"it computes in {dtype}; export the network in float32")
    if isinstance(value, Signal) and isinstance(curve := value.curves, Curve):
        if not limits or (limits[0] < 0 and limits_of(curve.dtype) and curve.keys.last <= limits[1]):
            return _changed(value, lambda values: values.astype(dtype), lambda curve: replace(curve, dtype=dtype))
        value = round_with(np.trunc, cast(value, np.float32) if limits_of(curve.dtype) else value)

    def convert(values: Array) -> Array:
        numbers = np.trunc(values.astype(np.float64))
        if limits and not ((limits[0] <= numbers) & (numbers <= limits[1])).all():
            raise UnsupportedError(f"a value does not fit into {dtype}")
        return values.astype(dtype)

    return pointwise(convert, value)


def batch_norm(value: Value, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float) -> Value:
    """Normalise with parameters that are shaped to broadcast.

    In float32 this is `x × a + (β - mean × a)` with `a = γ × (1 / √(variance + ε))`, as onnxruntime computes it.
    In float64 it is `(x - mean) × (γ / √(variance + ε)) + β`.
    """
    factor = constant(gamma * (1 / np.sqrt(variance + constant(epsilon))))
    shift = constant(beta - mean * factor)
    if not (np.isfinite(factor).all() and np.isfinite(shift).all()):
        raise InputError("its variance plus epsilon must be positive, and its numbers finite")
    if not (isinstance(value, Signal) and is_curve(value)):
        return combine(np.add, combine(np.multiply, value, factor), shift)
    exact_factor = np.asarray(gamma / np.sqrt(variance.astype(np.float64) + float(constant(epsilon))))
    marks = factor, shift, mean.astype(np.float64), exact_factor, beta.astype(np.float64)
    return _changed(value, lambda values, factor, shift, *_: values * factor + shift, Curve.normalized, *marks)


@np.errstate(all="ignore")
def _has_sign_of(step: Signal, surrogate: object, sign: int) -> bool:
    """Whether a surrogate, times a sign, is nowhere on the other side of 0 from a staircase.

    A monotone one is tried near both ends of each step.
    """
    if not (isinstance(surrogate, Signal) and is_curve(surrogate) and surrogate.mirrors(step)):
        return False
    own, other = np.unique(np.stack([step.kinds.ravel(), surrogate.kinds.ravel()]), axis=1)
    steps, curve = step.curves.take(own), surrogate.curves.take(other)
    assert isinstance(steps, Staircase) and isinstance(curve, Curve)
    steps = steps.on_source()
    cuts = np.pad(steps.cuts.real, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)).clip(-_FAR, _FAR)
    inset, used = (np.abs(cuts) + steps.line.drift.constants) * 2.0**-20, cuts[:, :-1] < cuts[:, 1:]
    ends = (curve.run(points.astype(np.float32)) for points in ((cuts + inset)[:, :-1], (cuts - inset)[:, 1:]))
    return curve.directions() is not None and not any((used & (sign * end * steps.values < 0)).any() for end in ends)


def straight_through(step: Signal, surrogate: object, sign: int = 1) -> Signal:
    """`(step - y) + y`, where y is the surrogate times a sign. That is the staircase up to rounding.

    Float32 gets a whole level exactly if y has its sign and is below 2²⁴.
    A surrogate that is not followed is taken to be no larger than 1 or the staircase.
    """
    steps = step.curves
    assert isinstance(steps, Staircase)
    top = float(np.abs(steps.values).max(axis=1).min())
    if not top or (is_whole(steps.values) and _has_sign_of(step, surrogate, sign)):
        return step
    slope, size = 0.0, max(1.0, float(np.abs(steps.values).max()))
    if isinstance(surrogate, Signal) and isinstance(curve := surrogate.curves, Curve) and not curve.squash:
        scales, bends = np.abs(steps.line.scale), curve.bends
        slope = float(np.abs(curve.line.scale).max() / np.min(scales, where=scales > 0, initial=np.inf))
        reach = float(slope * np.abs(steps.line.intercept).max() + np.abs(curve.line.intercept).max())
        outer = float(np.abs(bends.slopes[:, [0, -1]]).max()) if bends else 1.0
        inner = float(np.abs(bends.heights).max() + outer * np.abs(bends.kinks).max()) if bends else 0.0
        slope, size = outer * slope, outer * reach + inner
    return replace(step, curves=replace(steps, bypass=(slope / top, size / top)))
