"""Activations and quantisers, as layers name them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bnnverify.formats.keras import larq, qkeras
from bnnverify.formats.keras.saved import Config, Saved, accounted, check_origin, is_object, named
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.outputs import ranked
from bnnverify.formats.tracing.signal import Value
from bnnverify.model.errors import UnsupportedError


def relu(value: Value, slope: Any = 0, top: float | None = None) -> Value:
    """With a slope below 0, and a largest value."""
    bent = ops.leaky(value, ops.constant(slope)) if np.any(slope) else ops.clip(value, ops.constant(0), None)
    return bent if top is None else ops.clip(bent, None, ops.constant(top))


def _hard_tanh(value: Value) -> Value:
    return ops.clip(value, ops.constant(-1), ops.constant(1))


def _leaky_tanh(value: Value) -> Value:
    result = _hard_tanh(value)
    for beyond, end in ((np.maximum, ops.constant(1)), (np.minimum, ops.constant(-1))):
        excess = ops.subtract(ops.combine(beyond, value, end), end)
        result = ops.combine(np.add, result, ops.combine(np.multiply, excess, ops.constant(0.2)))
    return result


# Each takes the value and the place to blame. A sigmoid is taken for the end until another layer reads it.
ACTIVATIONS: dict[str, Callable[[Any, str], Any]] = {
    "hard_tanh": lambda value, _: _hard_tanh(value),
    "leaky_relu": lambda value, _: relu(value, 0.2),
    "leaky_tanh": lambda value, _: _leaky_tanh(value),
    "linear": lambda value, _: value,
    "log_softmax": lambda value, _: ranked(value, "log_softmax", -1),
    "relu": lambda value, _: relu(value),
    "relu6": lambda value, _: relu(value, top=6),
    "sigmoid": lambda value, _: ranked(value, "sigmoid", None),
    "softmax": lambda value, _: ranked(value, "softmax", -1),
    "tanh": lambda value, place: ops.tanh(value, place),
}


def activate(value: Any, layer: Saved, key: str) -> Any:
    """Apply the activation or the quantiser that a setting of the layer names, if it names one."""
    spec: str | Config | None = layer.settings.get(key, None)
    if spec is None:
        return value
    of_qkeras = layer.kind.startswith("Q") and not layer.kind.startswith("Quant")
    name, config = qkeras.parse_call(spec) if of_qkeras and isinstance(spec, str) else named(spec)
    if name in ACTIVATIONS and not (config or is_object(spec)):
        return ACTIVATIONS[name](value, layer.place)
    # A bare name such as binary_tanh is QKeras's only in one of its layers.
    if name in qkeras.QUANTIZERS and (of_qkeras or is_object(spec)):
        library, quantizer = "qkeras", qkeras.QUANTIZERS[name]
        config = config if key in ("activation", "bias_quantizer") else qkeras.for_kernel(name, config)
    elif name in larq.QUANTIZERS:
        library, quantizer = "larq", larq.QUANTIZERS[name]
    else:
        raise UnsupportedError(f"the quantiser or activation {name!r:.60} is not supported")
    if isinstance(spec, dict) and is_object(spec):
        check_origin(spec, library)
    with accounted(config) as settings:
        return quantizer(value, settings)
