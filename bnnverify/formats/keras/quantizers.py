"""Larq's quantisers, for weights and for activations. Its sign gives +1 at 0, and its Heaviside step 0."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

Config = dict[str, Any]


def _weights(value: Value) -> Array:
    if isinstance(value, Signal):
        raise UnsupportedError("its quantiser depends on a whole tensor of activations")
    return value


def _sign(value: Value, _: Config) -> Value:
    return ops.bipolar(value)


def _heaviside(value: Value, _: Config) -> Value:
    return ops.compare(lambda x, zero: ops.constant(x > zero), value, ops.constant(0))


def _magnitude_aware(value: Value, _: Config) -> Value:
    sizes = np.abs(_weights(value)).reshape(-1, value.shape[-1])
    return ops.combine(np.multiply, ops.bipolar(value), ops.constant(sizes.mean(axis=0, dtype=np.float64)))


def _ternary(value: Value, config: Config) -> Value:
    threshold = ops.constant(config.get("threshold_value", 0.05))
    if config.get("ternary_weight_networks"):
        threshold = ops.constant(0.7 * np.abs(_weights(value)).mean(dtype=np.float64))
    above, below = (ops.sign(ops.combine(np.add, value, shift)) for shift in (threshold, ops.constant(-threshold)))
    return ops.sign(ops.combine(np.add, above, below))


def _dorefa(value: Value, config: Config) -> Value:
    bits, for_weights = config.get("k_bit", 2), config.get("mode") == "weights"
    if bits not in range(1, 25):
        raise InputError(f"DoReFa cannot have {bits!r:.20} bits")
    if for_weights:
        limited = np.tanh(_weights(value))
        value = limited / (2 * np.abs(limited).max() or 1) + 0.5
    steps = ops.constant(2**bits - 1)
    scaled = ops.combine(np.multiply, ops.clip(value, ops.constant(0), ops.constant(1), ""), steps)
    value = ops.combine(np.divide, ops.round_with(np.rint, scaled), steps)
    return 2 * _weights(value) - 1 if for_weights else value


QUANTIZERS: dict[str, Callable[[Value, Config], Value]] = {
    **dict.fromkeys(("SteSign", "ste_sign", "ApproxSign", "approx_sign", "SwishSign", "swish_sign"), _sign),
    **dict.fromkeys(("SteHeaviside", "ste_heaviside"), _heaviside),
    **dict.fromkeys(("MagnitudeAwareSign", "magnitude_aware_sign"), _magnitude_aware),
    **dict.fromkeys(("SteTern", "ste_tern"), _ternary),
    **dict.fromkeys(("DoReFa", "DoReFaQuantizer", "dorefa_quantizer"), _dorefa),
    **dict.fromkeys(("NoOp", "NoOpQuantizer"), lambda value, _: value),
}


def named(spec: str | Config) -> tuple[str, Config]:
    """The name and the settings of a saved function or object."""
    if isinstance(spec, str):
        return spec, {}
    if spec["class_name"] == "function":
        return spec["config"], {}
    return spec["class_name"], spec.get("config") or {}


def quantize(value: Value, spec: str | Config | None) -> Value:
    """Apply a saved quantiser, if there is one."""
    if spec is None:
        return value
    name, config = named(spec)
    if name not in QUANTIZERS:
        raise UnsupportedError(f"the quantiser or activation {name!r:.60} is not supported")
    return QUANTIZERS[name](value, config)
