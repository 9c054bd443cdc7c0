"""The table of ONNX operators, and those that sum, pool or end the network."""

import numpy as np

from bnnverify.formats.onnx import arithmetic, shapes
from bnnverify.formats.onnx.arithmetic import Operator, comparison, pointwise, rounding
from bnnverify.formats.onnx.node import Node, Result
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing import layers, windows
from bnnverify.formats.tracing.outputs import Head, ranked
from bnnverify.formats.tracing.signal import Signal, Value, rearrange
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.network import Output

OPSETS = (7, 29)  # Before 7, broadcasting had other rules.


def _swapped(value: Value) -> Value:
    return rearrange(value, lambda x: x.swapaxes(-1, -2) if x.ndim > 1 else x)


def _product(node: Node, left: Value, right: Value) -> Value:
    if isinstance(left, np.ndarray) and isinstance(right, Signal):
        product = _product(node, _swapped(right), _swapped(left))
        return _swapped(product) if left.ndim > 1 and right.ndim > 1 else product
    if not isinstance(left, Signal) or isinstance(right, Signal):
        raise UnsupportedError("exactly one of its factors must be constant weights")
    if right.dtype.kind == "f" and right.dtype != np.float32:
        raise UnsupportedError(f"its weights are {right.dtype}; export the network in float32")
    if right.ndim == 1:
        return layers.matmul(left, right[:, None], node.place).rearranged(lambda x: x[..., 0])
    return layers.matmul(left, right, node.place)


def _matmul(node: Node) -> Result:
    return _product(node, node.value(0), node.value(1))


def _gemm(node: Node) -> Result:
    left, right = (_swapped(node.value(i)) if node.get(f"trans{'AB'[i]}") else node.value(i) for i in (0, 1))
    result = ops.combine(np.multiply, _product(node, left, right), ops.constant(node.get("alpha", 1)))
    if not node.given(2):
        return result
    return ops.combine(np.add, result, ops.constant(node.floats(2) * ops.constant(node.get("beta", 1))))


def _window(node: Node, size: list[int]) -> windows.Window:
    ones, mode = [1] * len(size), node.get("auto_pad") or "NOTSET"
    zeros = [0, 0] * len(size)
    paddings = {"NOTSET": node.get("pads", zeros), "VALID": zeros, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
    if mode not in paddings:
        raise InputError(f"auto_pad cannot be {mode!r:.20}")
    dilation, ceil = node.get("dilations", ones), bool(node.get("ceil_mode"))
    if (mode.startswith("SAME") and dilation != ones) or (mode == "VALID" and ceil):
        raise UnsupportedError("runtimes disagree on auto_pad with dilations or ceil_mode; give explicit pads")
    return windows.Window(size, node.get("strides", ones), dilation, paddings[mode], ceil)


def _conv(node: Node) -> Result:
    signal, weights = node.signal(), node.floats(1)
    size = list(weights.shape[2:])
    if weights.shape[1] * node.get("group", 1) != signal.shape[1] or node.get("kernel_shape", size) != size:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit an input of {list(signal.shape)}")
    result = windows.convolve(signal, weights, _window(node, size), node.place)
    return ops.combine(np.add, result, node.floats(2).reshape(-1, *[1] * len(size))) if node.given(2) else result


def _max_pool(node: Node) -> Result:
    return windows.max_pool(node.signal(), _window(node, node.get("kernel_shape", [])))


def _global_max_pool(node: Node) -> Result:
    return windows.max_pool(node.signal(), _window(node, list(node.signal().shape[2:])))


def _scores(node: Node) -> Head:
    return node.inputs[0] if isinstance(node.inputs[0], Head) else Head(node.signal())


def _normalizing(output: Output) -> Operator:
    def operator(node: Node) -> Result:
        head = _scores(node)
        if node.opset >= 13:
            return ranked(head, output, node.get("axis", -1))
        # Older operator sets run over all the axes from `axis` on.
        shape = head.scores.index.shape
        return ranked(head, output, range(len(shape))[node.get("axis", 1) :][np.argmax(shape[node.get("axis", 1) :])])

    return operator


def _sigmoid(node: Node) -> Result:
    return ranked(_scores(node), "sigmoid", None)


def _argmax(node: Node) -> Result:
    if node.get("select_last_index"):
        raise UnsupportedError("it gives a tie to the last class, but the first must win")
    return ranked(_scores(node), "argmax", node.get("axis", 0))


def _top_k(node: Node) -> Result:
    if not node.get("largest", 1):
        raise UnsupportedError("it picks the smallest score, but the largest must win")
    return ranked(_scores(node), "argmax", node.get("axis", -1))


OPERATORS: dict[str, Operator] = {
    "Abs": pointwise(np.abs),
    "Add": arithmetic.add,
    "And": pointwise(np.logical_and, 2),
    "ArgMax": _argmax,
    "BatchNormalization": arithmetic.batch_norm,
    "Cast": arithmetic.cast,
    "CastLike": arithmetic.cast_like,
    "Ceil": rounding(np.ceil),
    "Clip": arithmetic.clip,
    "Concat": shapes.concat,
    "Constant": shapes.constant,
    "ConstantOfShape": shapes.constant_of_shape,
    "Conv": _conv,
    "DequantizeLinear": arithmetic.dequantize_linear,
    "Div": arithmetic.divide,
    "Dropout": shapes.dropout,
    "Equal": comparison(np.equal),
    "Expand": shapes.expand,
    "Flatten": shapes.flatten,
    "Floor": rounding(np.floor),
    "Gather": shapes.gather,
    "Gemm": _gemm,
    "GlobalMaxPool": _global_max_pool,
    "Greater": comparison(np.greater),
    "GreaterOrEqual": comparison(np.greater_equal),
    "Identity": shapes.identity,
    "Less": comparison(np.less),
    "LessOrEqual": comparison(np.less_equal),
    "Log": arithmetic.log,
    "LogSoftmax": _normalizing("log_softmax"),
    "MatMul": _matmul,
    "Max": arithmetic.maximum,
    "MaxPool": _max_pool,
    "Min": arithmetic.minimum,
    "Mul": arithmetic.multiply,
    "Neg": arithmetic.negate,
    "Not": pointwise(np.logical_not),
    "Or": pointwise(np.logical_or, 2),
    "Pad": shapes.pad,
    "Pow": arithmetic.power,
    "QuantizeLinear": arithmetic.quantize_linear,
    "Reciprocal": pointwise(np.reciprocal),
    "ReduceMean": arithmetic.mean,
    "Relu": arithmetic.relu,
    "Reshape": shapes.reshape,
    "Round": rounding(np.rint),
    "Shape": shapes.shape,
    "Sigmoid": _sigmoid,
    "Sign": arithmetic.sign,
    "Slice": shapes.slice_,
    "Softmax": _normalizing("softmax"),
    "Sqrt": pointwise(np.sqrt),
    "Squeeze": shapes.squeeze,
    "Sub": arithmetic.subtract,
    "Tanh": arithmetic.tanh,
    "Tile": shapes.tile,
    "TopK": _top_k,
    "Transpose": shapes.transpose,
    "Unsqueeze": shapes.unsqueeze,
    "Where": arithmetic.where,
    "Xor": pointwise(np.logical_xor, 2),
}
QONNX_OPERATORS: dict[str, Operator] = {
    "BipolarQuant": arithmetic.bipolar_quant,
    "IntQuant": arithmetic.quant,
    "MultiThreshold": arithmetic.multi_threshold,
    "Quant": arithmetic.quant,
}
DOMAINS = dict.fromkeys(("", "ai.onnx"), OPERATORS) | dict.fromkeys(
    ("onnx.brevitas", "finn.custom_op.general", "qonnx.custom_op.general"), QONNX_OPERATORS
)
