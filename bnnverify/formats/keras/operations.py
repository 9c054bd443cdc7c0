"""Operators that a functional model applies outside any layer, such as `x + y`.

Parameters have the names that TensorFlow or Keras 3 gives them, so that a call with any other argument is refused.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from bnnverify.formats.keras.activations import relu
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import joining, windows
from bnnverify.formats.tracing.outputs import ranked
from bnnverify.formats.tracing.signal import Signal, Value, rearrange
from bnnverify.model.errors import UnsupportedError

Operation = Callable[..., Any]  # The first argument is the place to blame.


def _value(given: Any) -> Value:
    return floating(given) if isinstance(given, Signal) else ops.constant(given)


def floating(signal: Signal) -> Signal:
    """Refuse arithmetic on integers, which wraps around."""
    if signal.dtype != np.float32:
        raise UnsupportedError(f"it computes in {signal.dtype}, but only float32 is followed")
    return signal


def _unary(function: Callable[[Value], Any]) -> Operation:
    return lambda _, x: function(_value(x))


def _binary(function: Callable[[Value, Value], Value]) -> Operation:
    return lambda _, x, y: function(_value(x), _value(y))


def _cast(_: str, x: Signal, dtype: str) -> Value:
    if dtype != "float32":
        raise UnsupportedError(f"it casts to {dtype!s:.40}, but only float32 is followed")
    return ops.cast(x, np.float32)


def _clip(_: str, x: Signal, clip_value_min: Any, clip_value_max: Any) -> Value:
    return ops.clip(_value(x), _value(clip_value_min), _value(clip_value_max))


def _round(_: str, x: Signal, decimals: int = 0) -> Value:
    if decimals:
        raise UnsupportedError("it rounds to decimals, but only whole numbers are followed")
    return ops.round_with(np.rint, _value(x))


def _reduction(how: Any) -> Operation:
    def operation(_: str, x: Signal, axis: Any = None, keepdims: bool = False) -> Value:
        axes = tuple(np.arange(x.ndim)[slice(None) if axis is None else np.atleast_1d(axis)].tolist())
        result = windows.reduce(floating(x), how, axes)
        return result if keepdims else rearrange(result, lambda values: values.squeeze(axes))

    return operation


def _reshape(_: str, x: Signal, shape: Any = None, newshape: Any = None) -> Value:
    return x.rearranged(lambda values: values.reshape(shape or newshape))


def _transpose(_: str, x: Signal, perm: Any = None, axes: Any = None, conjugate: bool = False) -> Value:
    return x.rearranged(lambda values: values.transpose(perm or axes))


def _squeeze(_: str, x: Signal, axis: Any) -> Value:
    return x.rearranged(lambda values: values.squeeze(tuple(np.atleast_1d(axis))))


def _get_item(_: str, x: Signal, key: Any = None, slice_spec: Any = None) -> Value:
    index = key if slice_spec is None else slice_spec
    parts = tuple(index) if isinstance(index, list) else (index,)
    if not all(part is None or part is Ellipsis or isinstance(part, int | slice) for part in parts):
        raise UnsupportedError("it indexes with an array")
    return x.rearranged(lambda values: values[parts])


def _split(_: str, x: Signal, axis: int = 0, num_or_size_splits: Any = None, indices_or_sections: Any = None) -> Any:
    cuts = num_or_size_splits or indices_or_sections
    if isinstance(num_or_size_splits, list):
        sizes = np.array(num_or_size_splits)
        cuts = np.cumsum(np.where(sizes < 0, x.shape[axis] - 1 - sizes.sum(), sizes))[:-1]
    if np.max(cuts, initial=0) > x.shape[axis]:
        raise UnsupportedError("it splits an axis into more than it holds")
    parts = np.split(np.arange(x.shape[axis]), cuts)
    return [x.rearranged(partial(np.take, indices=part, axis=axis)) for part in parts]


# By TensorFlow's function, TensorFlow's graph operator, or the class of the operator in Keras 3.
_NAMES: dict[str, Operation] = {
    "__operators__.add math.add Add AddV2": _binary(partial(ops.combine, np.add)),
    "math.subtract Sub Subtract": _binary(ops.subtract),
    "math.multiply Mul Multiply": _binary(partial(ops.combine, np.multiply)),
    "math.truediv math.divide RealDiv Divide TrueDivide": _binary(partial(ops.combine, np.divide)),
    "math.maximum Maximum": _binary(partial(ops.combine, np.maximum)),
    "math.minimum Minimum": _binary(partial(ops.combine, np.minimum)),
    "math.add_n": lambda _, terms: reduce(partial(ops.combine, np.add), map(_value, terms)),
    "math.negative Neg Negative": _unary(ops.negate),
    "math.sign Sign": _unary(ops.sign),
    "math.abs Abs Absolute": _unary(ops.absolute),
    "math.round Round": _round,
    "nn.relu Relu": _unary(relu),
    "nn.relu6 Relu6": _unary(partial(relu, top=6)),
    "identity stop_gradient Identity StopGradient": lambda _, x: x,
    "clip_by_value": _clip,
    "Clip": lambda place, x, x_min, x_max: _clip(place, x, x_min, x_max),
    "cast Cast": _cast,
    "nn.softmax Softmax": lambda _, x, axis=-1: ranked(x, "softmax", axis),
    "math.reduce_mean Mean": _reduction("mean"),
    "math.reduce_sum Sum": _reduction("sum"),
    "math.reduce_max Max": _reduction("max"),
    "concat Concatenate": lambda _, parts, axis=0: joining.concatenate(list(map(_value, parts)), axis),
    "split Split": _split,
    "reshape Reshape": _reshape,
    "transpose Transpose": _transpose,
    "squeeze Squeeze": _squeeze,
    "expand_dims ExpandDims": lambda _, x, axis: x.rearranged(partial(np.expand_dims, axis=axis)),
    "__operators__.getitem GetItem": _get_item,
}
OPERATIONS = {name: operation for names, operation in _NAMES.items() for name in names.split()}
SIGNS = {OPERATIONS["Add"]: (1, 1), OPERATIONS["Sub"]: (1, -1), OPERATIONS["Neg"]: (-1,)}  # Of their operands.
