"""QKeras's quantisers in inference, where none is stochastic. Its straight-through sums round, so they are kept."""

import ast
from typing import Any

import numpy as np

from bnnverify.formats.keras.larq import Quantizer, weights_only
from bnnverify.formats.keras.saved import Config, LayerConfig
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

_EPSILON = np.float32(1e-7)
_AUTOMATIC = ("auto", "auto_po2")
_TRAINING = ("use_stochastic_rounding", "temperature", "var_name", "use_variables")
# The leading arguments, where all releases agree on their order.
_POSITIONAL = {
    "binary": ("use_01", "alpha", "use_stochastic_rounding"),
    "ternary": ("alpha", "threshold", "use_stochastic_rounding"),
    "stochastic_binary": ("alpha",),
    "stochastic_ternary": ("alpha", "threshold"),
    "quantized_bits": ("bits", "integer", "symmetric", "keep_negative", "alpha"),
    "quantized_relu": ("bits", "integer", "use_sigmoid"),
    "quantized_tanh": ("bits",),
    "quantized_sigmoid": ("bits",),
}


def parse_call(text: str) -> tuple[str, Config]:
    """The name and the settings in text such as `quantized_bits(4, alpha=1)`, which is never run."""
    try:
        call = ast.parse(text[:1000], mode="eval").body
        if isinstance(call, ast.Name):
            return call.id, {}
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            names = _POSITIONAL.get(call.func.id, ())[: len(call.args)]
            given = [*zip(names, call.args, strict=True), *((str(word.arg), word.value) for word in call.keywords)]
            return call.func.id, {name: ast.literal_eval(value) for name, value in given}
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        pass
    raise UnsupportedError(f"the quantiser {text!r:.80} is not supported")


def for_kernel(name: str, config: Config) -> Config:
    """A layer gives its kernel's quantiser a scale, if that has none."""
    scaled = "alpha" in _POSITIONAL.get(name, ()) and config.get("alpha") is None
    return config | {"alpha": "auto_po2"} if scaled else config


def _times(value: Value, factor: Any) -> Value:
    return ops.combine(np.multiply, value, ops.constant(factor))


def _through(value: Value, result: Value) -> Value:
    return ops.straight_through(result, value) if isinstance(result, Signal) else value + (result - value)


def _power_of_two(scale: Array) -> Array:
    return np.exp2(np.rint(np.log2(scale + _EPSILON)))


def _per_filter(values: Array) -> tuple[int, ...]:
    """The axes to reduce. All of a vector's values share one largest size."""
    return tuple(range(max(values.ndim - 1, 1)))


def _fitted(alpha: str, values: Array, levels: Array) -> Array:
    """The scale with which the levels are nearest to the values: for each filter, or each value of a vector."""
    axes = tuple(range(values.ndim - 1))
    cross, square = (ops.constant((part * levels).mean(axes, dtype=np.float64)) for part in (values, levels))
    scale = cross / (square + _EPSILON)
    return _power_of_two(scale) if alpha == "auto_po2" else scale


def _scaled(value: Value, levels: Value, alpha: Any) -> Value:
    """Without a scale the sum passes through a tanh, and is then exact."""
    return levels if alpha is None else _through(value, _times(levels, alpha))


def _binary(value: Value, settings: LayerConfig) -> Value:
    settings.skip(*_TRAINING, "use_real_sigmoid")
    levels, alpha = ops.bipolar(value), settings.get("alpha", None)
    if settings.get("use_01", False):
        levels = _times(ops.combine(np.add, levels, ops.constant(1)), 0.5)
    if alpha in _AUTOMATIC:
        alpha = _fitted(alpha, weights_only(value), weights_only(levels))
    return _scaled(value, levels, alpha)


def _ternary(value: Value, settings: LayerConfig) -> Value:
    settings.skip(*_TRAINING, "use_real_sigmoid")
    alpha, threshold = settings.get("alpha", None), settings.get("threshold", None)
    rounds = settings.get("number_of_unrolls", 5)
    if alpha not in _AUTOMATIC:
        if not (limit := ops.constant(0.33 if threshold is None else threshold)) > 0:
            return _scaled(value, ops.sign(value), alpha)
        above = ops.compare(lambda x, y: ops.constant(x >= y), value, limit)
        below = ops.compare(lambda x, y: ops.constant(x <= y), value, ops.constant(-limit))
        return _scaled(value, ops.subtract(above, below), alpha)
    if threshold is not None or rounds not in range(1, 100):
        raise InputError("an automatic scale goes with no threshold, and with 1 to 99 unrolls")
    values = weights_only(value)
    scale = 2 * np.abs(values).max(_per_filter(values)) / 3
    scale = _power_of_two(scale) if alpha == "auto_po2" else scale
    for _ in range(rounds):
        levels = (np.abs(scale * np.rint(values / scale)) >= scale / 2) * np.sign(values)
        scale = _fitted(alpha, values, levels)
    return _scaled(values, levels, scale)


def _format(settings: LayerConfig, signed: bool) -> tuple[float, Array]:
    """The number of steps from 0 up, and the value at which they end."""
    settings.skip(*_TRAINING)
    settings.expect("qnoise_factor", 1)
    settings.expect("use_ste", True)
    if (bits := settings.get("bits", 8)) not in range(1, 33):
        raise InputError(f"a quantiser cannot have {bits!r:.20} bits")
    return 2.0 ** (bits - signed), np.exp2(ops.constant(settings.get("integer", 0)))


def _rounded(value: Value, steps: Any, low: float, high: float) -> Value:
    """The nearest whole number of steps. Its straight-through sum is exact."""
    return ops.clip(ops.round_with(np.rint, _times(value, steps)), ops.constant(low), ops.constant(high))


def _bits(value: Value, settings: LayerConfig) -> Value:
    signed, symmetric = bool(settings.get("keep_negative", True)), bool(settings.get("symmetric", False))
    (steps, top), alpha = _format(settings, signed), settings.get("alpha", None)
    if alpha in _AUTOMATIC:
        largest = 2.0 ** (settings.get("bits", 8) - 1) - 1
        newer = "post_training_scale" in settings
        return _through(value, _automatic_bits(weights_only(value) / top, largest, alpha, newer) * top)
    if steps > 1:
        levels = _times(_rounded(value, steps / top, signed * (symmetric - steps), steps - 1), top / steps)
    else:
        levels = ops.bipolar(value)
    return _through(value, _times(levels, 1 if alpha is None else alpha))


def _automatic_bits(values: Array, largest: float, alpha: str, newer: bool) -> Array:
    """Releases after 0.9 round once more with the last scale."""

    def levels_at(scale: Array) -> Array:
        return np.sign(values) * np.fmin(np.floor(np.abs(values) / scale + 0.5), largest)

    scale = np.abs(values).max(_per_filter(values)) / largest
    if alpha == "auto":
        return scale * levels_at(scale)
    scale = _power_of_two(scale)
    for _ in range(5):
        levels = levels_at(scale)
        scale = _fitted(alpha, values, levels)
    return scale * (levels_at(scale) if newer else levels)


def _relu(value: Value, settings: LayerConfig) -> Value:
    for key, usual in (("use_sigmoid", 0), ("negative_slope", 0), ("is_quantized_clip", True)):
        settings.expect(key, usual)
    settings.skip("relu_upper_bound")  # The quantised clip overrides it.
    steps, top = _format(settings, signed=False)
    clipped = ops.clip(value, ops.constant(0), ops.constant(top - top / steps))
    return _through(clipped, _times(_rounded(value, steps / top, 0, steps - 1), top / steps))


def _hard_sigmoid(value: Value) -> Value:
    return ops.clip(ops.combine(np.add, _times(value, 0.5), ops.constant(0.5)), ops.constant(0), ops.constant(1))


def _centered(value: Value) -> Value:
    return ops.subtract(_times(value, 2), ops.constant(1))


def _tanh(value: Value, settings: LayerConfig) -> Value:
    if "integer" in settings:
        raise UnsupportedError("its quantized_tanh is of a release before 0.9, which computed it differently")
    settings.expect("use_real_tanh", False)
    steps, symmetric = _format(settings, signed=True)[0], bool(settings.get("symmetric", False))
    return _times(_rounded(_centered(_hard_sigmoid(value)), steps, symmetric - steps, steps - 1), 1 / steps)


def _sigmoid(value: Value, settings: LayerConfig) -> Value:
    settings.expect("use_real_sigmoid", False)
    steps, symmetric = _format(settings, signed=False)[0], bool(settings.get("symmetric", False))
    return _times(_rounded(_hard_sigmoid(value), steps, symmetric, steps - 1), 1 / steps)


QUANTIZERS: dict[str, Quantizer] = {
    **dict.fromkeys(("binary", "stochastic_binary"), _binary),
    **dict.fromkeys(("ternary", "stochastic_ternary"), _ternary),
    "binary_sigmoid": lambda value, _: ops.round_with(np.rint, _hard_sigmoid(value)),
    "binary_tanh": lambda value, _: _centered(ops.round_with(np.rint, _hard_sigmoid(value))),
    "quantized_bits": _bits,
    "quantized_relu": _relu,
    "quantized_sigmoid": _sigmoid,
    "quantized_tanh": _tanh,
}
