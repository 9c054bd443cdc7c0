"""The table of standard ONNX operators, and those that end the network."""

import numpy as np

from bnnverify.formats.onnx import arithmetic, shapes, sums
from bnnverify.formats.onnx.arithmetic import comparison, folding, pointwise, rounding
from bnnverify.formats.onnx.node import Node, Operator, Result
from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.outputs import Head, ranked
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.network import Output

OPSETS = (7, 29)  # Before 7, broadcasting had other rules.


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
    if isinstance(value := node.inputs[0], np.ndarray):
        return ops.sigmoid(value, node.place)
    return ranked(_scores(node), "sigmoid", None)


def _argmax(node: Node) -> Result:
    if node.get("select_last_index"):
        raise UnsupportedError("it gives a tie to the last class, but the first must win")
    return ranked(_scores(node), "argmax", node.get("axis", 0))


def _top_k(node: Node) -> list[Result | None]:
    """The first of the classes is the network's."""
    head, (count,) = _scores(node), np.ravel(node.integers("k", 1) or 0)
    if not node.get("largest", 1):
        raise UnsupportedError("it picks the smallest score, but the largest must win")
    if not 1 <= count <= head.scores.index.size:
        raise InputError(f"it cannot pick {count} of {head.scores.index.size} scores")
    if count > 1 and not node.get("sorted", 1):
        raise UnsupportedError("it gives its classes in no order, so the first need not be the best; set sorted to 1")
    return [None, ranked(head, "argmax", node.get("axis", -1))]


OPERATORS: dict[str, Operator] = {
    "Abs": lambda node: ops.absolute(node.value()),
    "Add": folding(np.add),
    "And": pointwise(np.logical_and, 2),
    "ArgMax": _argmax,
    "AveragePool": sums.average_pool,
    "BatchNormalization": arithmetic.batch_norm,
    "Cast": arithmetic.cast,
    "CastLike": arithmetic.cast_like,
    "Ceil": rounding(np.ceil),
    "Clip": arithmetic.clip,
    "Concat": shapes.concat,
    "Constant": shapes.constant,
    "ConstantOfShape": shapes.constant_of_shape,
    "Conv": sums.conv,
    "DequantizeLinear": arithmetic.dequantize_linear,
    "Div": arithmetic.divide,
    "Dropout": shapes.dropout,
    "Equal": comparison(np.equal),
    "Exp": pointwise(np.exp),
    "Expand": shapes.expand,
    "Flatten": shapes.flatten,
    "Floor": rounding(np.floor),
    "Gather": shapes.gather,
    "Gemm": sums.gemm,
    "GlobalAveragePool": sums.global_pool("mean"),
    "GlobalMaxPool": sums.global_pool("max"),
    "Greater": comparison(np.greater),
    "GreaterOrEqual": comparison(np.greater_equal),
    "HardSigmoid": arithmetic.hard_sigmoid,
    "Identity": shapes.identity,
    "LeakyRelu": lambda node: ops.leaky(node.value(), ops.constant(node.get("alpha", 0.01))),
    "Less": comparison(np.less),
    "LessOrEqual": comparison(np.less_equal),
    "Log": arithmetic.log,
    "LogSoftmax": _normalizing("log_softmax"),
    "MatMul": sums.matmul,
    "Max": folding(np.maximum),
    "MaxPool": sums.max_pool,
    "Min": folding(np.minimum),
    "Mul": folding(np.multiply),
    "Neg": lambda node: ops.negate(node.value()),
    "Not": pointwise(np.logical_not),
    "Or": pointwise(np.logical_or, 2),
    "PRelu": lambda node: ops.leaky(node.value(), node.floats(1)),
    "Pad": shapes.pad,
    "Pow": arithmetic.power,
    "QuantizeLinear": arithmetic.quantize_linear,
    "Reciprocal": pointwise(np.reciprocal),
    "ReduceMax": sums.reduction("max"),
    "ReduceMean": sums.reduction("mean"),
    "ReduceMin": sums.reduction("min"),
    "ReduceProd": sums.reduction("prod"),
    "ReduceSum": sums.reduction("sum"),
    "Relu": arithmetic.relu,
    "Reshape": shapes.reshape,
    "Round": rounding(np.rint),
    "Shape": shapes.shape,
    "Sigmoid": _sigmoid,
    "Sign": lambda node: ops.sign(node.value()),
    "Slice": shapes.slice_,
    "Softmax": _normalizing("softmax"),
    "Split": shapes.split,
    "Sqrt": pointwise(np.sqrt),
    "Squeeze": shapes.squeeze,
    "Sub": lambda node: ops.subtract(node.value(0), node.value(1)),
    "Sum": folding(np.add),
    "Tanh": lambda node: ops.tanh(node.value(), node.place),
    "Tile": shapes.tile,
    "TopK": _top_k,
    "Transpose": shapes.transpose,
    "Unsqueeze": shapes.unsqueeze,
    "Where": arithmetic.where,
    "Xor": pointwise(np.logical_xor, 2),
}
