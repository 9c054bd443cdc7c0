"""Larq's quantisers, for weights and for activations. Its sign gives +1 at 0, and its Heaviside step 0."""

from collections.abc import Callable

import numpy as np

from bnnverify.formats.keras.saved import LayerConfig, own_class
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.signal import Signal, Value
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

Quantizer = Callable[[Value, LayerConfig], Value]


def weights_only(value: Value) -> Array:
    if isinstance(value, Signal):
        raise UnsupportedError("its quantiser depends on a whole tensor of activations")
    return value


def _sign(value: Value, settings: LayerConfig) -> Value:
    settings.skip("clip_value", "beta")
    return ops.bipolar(value)


def _ste_sign(value: Value, settings: LayerConfig) -> Value:
    """A .h5 file does not say whose class a layer is. But Larq's adds this setting to those that all layers have."""
    if "trainable" in settings and "clip_value" not in settings:
        raise own_class("SteSign", "larq")
    return _sign(value, settings)


def _heaviside(value: Value, settings: LayerConfig) -> Value:
    settings.skip("clip_value")
    return ops.compare(lambda x, zero: ops.constant(x > zero), value, ops.constant(0))


def _magnitude_aware(value: Value, settings: LayerConfig) -> Value:
    sizes = np.abs(weights_only(value)).reshape(-1, value.shape[-1])
    return ops.combine(np.multiply, _sign(value, settings), ops.constant(sizes.mean(axis=0, dtype=np.float64)))


def _ternary(value: Value, settings: LayerConfig) -> Value:
    settings.skip("clip_value")
    threshold = ops.constant(settings.get("threshold_value", 0.05))
    if settings.get("ternary_weight_networks", False):
        threshold = ops.constant(0.7 * np.abs(weights_only(value)).mean(dtype=np.float64))
    above, below = (ops.sign(ops.combine(np.add, value, shift)) for shift in (threshold, ops.constant(-threshold)))
    return ops.sign(ops.combine(np.add, above, below))


def _dorefa(value: Value, settings: LayerConfig) -> Value:
    bits, mode = settings.get("k_bit", 2), settings.get("mode", "activations")
    if bits not in range(1, 25) or mode not in ("activations", "weights"):
        raise InputError(f"DoReFa cannot have {bits!r:.20} bits for {mode!r:.20}")
    if mode == "weights":
        limited = np.tanh(weights_only(value))
        value = limited / (2 * np.abs(limited).max() or 1) + 0.5
    steps = ops.constant(2**bits - 1)
    scaled = ops.combine(np.multiply, ops.clip(value, ops.constant(0), ops.constant(1)), steps)
    value = ops.combine(np.divide, ops.round_with(np.rint, scaled), steps)
    return 2 * weights_only(value) - 1 if mode == "weights" else value


def _no_op(value: Value, settings: LayerConfig) -> Value:
    settings.skip("precision")
    return value


QUANTIZERS: dict[str, Quantizer] = {
    "SteSign": _ste_sign,
    **dict.fromkeys(("ste_sign", "ApproxSign", "approx_sign", "SwishSign", "swish_sign"), _sign),
    **dict.fromkeys(("SteHeaviside", "ste_heaviside"), _heaviside),
    **dict.fromkeys(("MagnitudeAwareSign", "magnitude_aware_sign"), _magnitude_aware),
    **dict.fromkeys(("SteTern", "ste_tern"), _ternary),
    **dict.fromkeys(("DoReFa", "DoReFaQuantizer", "dorefa_quantizer"), _dorefa),
    **dict.fromkeys(("NoOp", "NoOpQuantizer"), _no_op),
}
