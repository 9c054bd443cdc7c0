"""Writes small models with the real libraries, and their outputs, for `test_keras_runtimes.py`.

Run `python keras_models.py FOLDER` once with Keras 2, Larq and QKeras, and once with Keras 3 and qkeras-v3. Then pack
the folder's files as `data/keras.tar.xz`. The tests themselves need none of those libraries.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import qkeras
import tensorflow as tf
from keras import layers

THREE = keras.__version__.startswith("3")
ops = keras.ops if THREE else tf
Dense, Norm, Flatten = layers.Dense, layers.BatchNormalization, layers.Flatten


def functional(shape, body):
    given = keras.Input(shape)
    return keras.Model(given, body(given))


def sequence(shape, *steps, dtype="float32"):
    """A Sequential model if all steps are layers, else a functional one."""
    given = value = keras.Input(shape, dtype=dtype)
    if all(isinstance(step, layers.Layer) for step in steps):
        return keras.Sequential([given, *steps])
    for step in steps:
        value = step(value)
    return keras.Model(given, value)


def residual(x):
    stem = Norm()(layers.Conv2D(4, 3, padding="same")(x))
    block = layers.PReLU(shared_axes=[1, 2])(stem + layers.Conv2D(4, 3, padding="same")(ops.sign(stem)))
    pools = [layers.AveragePooling2D(3, 2, "same")(block), layers.MaxPooling2D(2)(layers.Add()([stem, block]))]
    bent = layers.ReLU(max_value=6, negative_slope=0.1)(layers.Concatenate()(pools))
    return Dense(3, activation="softmax")(layers.GlobalAveragePooling2D()(bent))


def nested(x):
    inner = sequence((5,), Dense(5), Norm(), ops.sign)
    return sequence((5,), Dense(3), Norm(), layers.LeakyReLU())(inner(inner(Dense(5)(x))))


def shared(x):
    dense = Dense(4)
    branches = [dense(ops.sign(dense(x))), layers.Subtract()([x, dense(x)]), layers.Maximum()([x, Dense(4)(x)])]
    return layers.Average()(branches)


def operators(x):
    names = (
        ("concatenate", "clip", "mean", "max") if THREE else ("concat", "clip_by_value", "reduce_mean", "reduce_max")
    )
    concatenate, clip, mean, largest = (getattr(ops, name) for name in names)
    sums = 1 - Dense(6)((x - 0.5) / 2 * 3)
    left, right = ops.split(sums, 2, axis=1)
    parts = [ops.sign(left), ops.nn.relu(right), -clip(sums[:, 1:4], -1, 1), ops.abs(sums[:, :3])]
    table = ops.transpose(ops.reshape(concatenate(parts, axis=-1), (-1, 3, 4)), (0, 2, 1))
    return ops.nn.softmax(ops.squeeze(ops.expand_dims(mean(table, axis=1) + largest(table, axis=1), 1), 1))


def estimator(x):
    return x + ops.stop_gradient(ops.sign(x) - x)


def quantized(kernel, activation):
    return sequence(
        (4, 4, 2),
        qkeras.QConv2D(3, 2, kernel_quantizer=kernel, bias_quantizer="quantized_bits(4)"),
        qkeras.QActivation(activation),
        qkeras.QDepthwiseConv2D(2, depthwise_quantizer=kernel),
        Norm(),
        qkeras.QActivation(activation),
        Flatten(),
        qkeras.QDense(3, kernel_quantizer=kernel, bias_quantizer="ternary(alpha=1)"),
    )


def models():
    yield "residual", functional((6, 6, 2), residual)
    yield "nested", functional((4,), nested)
    yield "shared", functional((4,), shared)
    yield "operators", functional((4,), operators)
    yield "estimator", sequence((4,), Dense(5), estimator, Dense(3))
    augmentations = layers.RandomFlip(), layers.RandomZoom(0.2), layers.RandomContrast(0.3), layers.Dropout(0.5)
    borders = layers.Cropping2D(((1, 0), (1, 2))), layers.ZeroPadding2D(1)
    yield "augmented", sequence((6, 6, 3), *augmentations, *borders, Flatten(), Dense(3, activation="sigmoid"))
    given = layers.Normalization(mean=[1.0, 2], variance=[4, 0.5], invert=True)
    yield "normalized", sequence((3, 2), given, layers.Normalization(axis=1), Flatten(), Dense(3))
    yield "uint8", sequence((2, 2), Flatten(), layers.Rescaling(1 / 255, -0.5), Dense(3), dtype="uint8")
    separable = layers.SeparableConv2D(4, 3, strides=2, padding="same", depth_multiplier=2)
    depthwise = layers.DepthwiseConv2D(2, depth_multiplier=2)
    yield "separable", sequence((7, 7, 2), separable, ops.sign, depthwise, layers.GlobalMaxPooling2D())
    causal = layers.Conv1D(4, 3, padding="causal", dilation_rate=2)
    yield "causal", sequence((8, 2), causal, ops.sign, layers.AveragePooling1D(2), Flatten())
    yield "renorm", sequence((4,), Dense(5), Norm(renorm=True), ops.sign, Dense(3))
    squashed = Dense(5, activation="tanh"), ops.sign, Dense(4, activation="sigmoid"), lambda x: ops.sign(x - 0.5)
    yield "squashed", sequence((4,), *squashed, Dense(3))
    pairs = [
        ("binary()", "binary()"),
        ('binary(alpha="auto")', "binary(use_01=1,alpha=1)"),
        ("ternary()", "ternary()"),
        ('ternary(alpha="auto")', qkeras.ternary(alpha=2, threshold=0.5)),
        ("quantized_bits(4,0,1)", "quantized_relu(3,1)"),
        ('quantized_bits(3,1,alpha="auto")', "quantized_bits(3,1)"),
        ("quantized_bits(6,0,alpha=1)", "binary_tanh"),
        ("stochastic_binary()", "quantized_tanh(3)"),
        ("quantized_bits(1,alpha=1)", "quantized_sigmoid(3)"),
    ]
    for number, pair in enumerate(pairs):
        yield f"qkeras-{number}", quantized(*pair)
    if not THREE:
        yield from models_of_keras_2()


def models_of_keras_2():
    from larq import layers as quant
    from larq import quantizers

    yield "virtual", sequence((4, 4, 1), layers.Conv2D(4, 1), Norm(axis=2, virtual_batch_size=2), ops.sign, Flatten())
    yield "two-axes", sequence((3, 4, 2), layers.Conv2D(4, 1), Norm(axis=[1, 3]), ops.sign, Flatten())
    ternary = quantizers.SteTern(ternary_weight_networks=True)
    few_bits = (
        quant.QuantDense(6, kernel_quantizer=quantizers.DoReFa(2, mode="weights")),
        quant.QuantDense(6, input_quantizer=quantizers.DoReFa(3), kernel_quantizer=ternary),
        quant.QuantDense(3, input_quantizer=quantizers.SteTern(0.4), kernel_quantizer="magnitude_aware_sign"),
    )
    yield "few-bits", sequence((5,), *few_bits)
    watched = quant.QuantDense(6, kernel_quantizer=quantizers.SteSign(metrics=["flip_ratio"]), activation="leaky_tanh")
    yield "watched", sequence((5,), watched, Dense(4, activation="hard_tanh"), quantizers.SwishSign(), Dense(3))
    signs = dict.fromkeys(("input_quantizer", "depthwise_quantizer", "pointwise_quantizer"), "ste_sign")
    yield "padded", sequence((4, 4, 2), quant.QuantSeparableConv2D(2, 3, padding="same", pad_values=1.0, **signs))


def main(folder):
    rng = np.random.default_rng(0)
    for name, model in models():
        for weight in model.weights:
            if "float" in str(weight.dtype) and "flip" not in weight.name:
                positive = "variance" in weight.name or "stddev" in weight.name
                weight.assign(
                    np.float32(rng.uniform(0.5, 2, weight.shape) if positive else rng.normal(0, 0.6, weight.shape))
                )
        for layer in model.layers:
            if isinstance(layer, layers.Normalization):
                layer.finalize_state()
        shape = (12, *model.input_shape[1:])
        inputs = rng.integers(0, 256, shape, np.uint8) if name == "uint8" else np.float32(rng.normal(size=shape))
        stem = folder / f"{name}-keras{3 if THREE else 2}"
        np.savez(f"{stem}.npz", inputs=inputs, outputs=model(inputs, training=False))
        model.save(f"{stem}.keras")
        if not THREE or isinstance(model, keras.Sequential):  # Keras 3 cannot read its own operators from .h5.
            model.save(f"{stem}.h5")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
