"""What is no binarized network, is malformed or is too large gets one message with its place."""

import contextlib
import gzip

import numpy as np
import pytest
from onnx import TensorProto

from bnnverify.formats.networks import parse_network
from bnnverify.formats.tracing import budget
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from tests import generate
from tests.formats.graphs import QONNX, Graph
from tests.formats.random_graphs import RandomGraph

W = np.array([[1.0, -1, 1, 1], [1, 1, -1, 1], [-1, 1, 1, 1], [1, 1, 1, -1]])
HUGE = [100_000, 100_000]


def image(g, x):
    return g.Reshape(x, [1, 1, 2, 2])


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (lambda g, x: x, r"no sign lies between node 'matmul0'.* and node 'matmul1'.*lose its Sign"),
        (lambda g, x: g.Relu(x), r"no sign lies between node 'matmul0'.* and node 'matmul2'"),
        (lambda g, x: g.Clip(x, -1.0, 1.0), "not binarized"),
        (lambda g, x: g.Elu(x), r"'elu1' \(Elu\): this operator is not supported"),
        (lambda g, x: g.Tanh(x), r"'tanh1' \(Tanh\), which is not piecewise linear"),
        (lambda g, x: g.Sign(g.Tanh(g.Tanh(x))), r"'tanh1' \(Tanh\), which is not piecewise linear"),
        (lambda g, x: g.Floor(g.Tanh(x)), "'tanh1'.*only rounding decides"),
        (lambda g, x: g.Sigmoid(x), r"'sigmoid1' \(Sigmoid\), which is not piecewise linear"),
        (lambda g, x: g.Where(g.Less(x, 0.0), -1.0, g.Where(g.Greater(x, 0.0), 1.0, x)), "'where4'.* in part"),
        (lambda g, x: g.Round(x), "nothing clips it"),
        (lambda g, x: g.Relu(g.Round(x)), "nothing clips it"),
        (lambda g, x: g.Clip(g.Round(x), -1.0, 5000.0), "more than 8 bits"),
        (lambda g, x: g.Clip(g.Abs(g.Sub(g.Round(x), 5000.0)), 0.0, 1.0), "nothing clips it"),
        (lambda g, x: g.Quant(x, 1.0, 0.0, 16.0, domain=QONNX), "more than 8 bits"),
        (lambda g, x: g.Sign(x, domain="custom"), "domain 'custom'"),
        (lambda g, x: g.Mul(x, x), "'mul1'.*two values.*neither piecewise linear"),
        (lambda g, x: g.Mul(g.Sign(x), g.Sign("x")), "'mul3'.*two values"),
        (lambda g, x: g.MatMul(g.Transpose(x), x), "'matmul2'.*two values"),
        (lambda g, x: g.ReduceProd(x, axes=[1]), "'reduceprod1'.*not piecewise linear"),
        (lambda g, x: g.Div(1.0, x), "'div1'.*neither piecewise linear"),
        (lambda g, x: g.Div(x, 0.0), "divides by zero"),
        (lambda g, x: g.Add(g.Sub(g.Sign(x), g.Erf(x)), g.Elu(x)), "'erf2'.*not supported"),
        (lambda g, x: g.Cast(g.Sign(x), to=TensorProto.FLOAT16), "float16"),
        (lambda g, x: g.BatchNormalization(x, *np.ones((4, 4)), training_mode=1), "training mode"),
        (lambda g, x: g.Pad(g.Sign(x), [0, 1, 0, 0], mode="reflect"), "only padding with a constant"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(middle, message):
    g = Graph([4])
    with pytest.raises(UnsupportedError, match=message):
        g.network(g.MatMul(middle(g, g.MatMul("x", W)), W))


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda g, x: g.Softmax(x, axis=0), "over all the scores"),
        (lambda g, x: g.Neg(g.Softmax(x)), "must end the network"),
        (lambda g, x: g.ArgMax(x, axis=1, select_last_index=1), "first must win"),
        (lambda g, x: g.TopK(x, [1], largest=0, outputs=2), "largest must win"),
        (lambda g, x: g.TopK(x, [1], outputs=2).rstrip("'"), "not its classes"),
        (lambda g, x: g.Greater(g.Gather(x, [0], axis=1), 0.0), "never changes"),
        (lambda g, x: g.Sign("x"), "no layer of weights"),
    ],
)
def test_an_ending_that_changes_the_class_is_refused(ending, message):
    g = Graph([4])
    with pytest.raises(UnsupportedError, match=message):
        g.network(ending(g, g.MatMul("x", W)))


def test_only_verify_may_ask_for_a_network_without_a_staircase():
    g = Graph([4])
    data = g.data(g.MatMul(g.Relu(g.MatMul("x", W)), W))
    assert [type(node).__name__ for node in parse_network(data, unquantized=True).nodes] == [
        "Input",
        "Sum",
        "Ramp",
        "Sum",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.MatMul("x", np.ones((3, 2))), r"'matmul0'.*\[3, 2\] do not fit an input of \[1, 4\]"),
        (lambda g: g.MatMul("x", W * np.nan), "'matmul0'.*NaN"),
        (lambda g: g.MatMul("x", "absent"), "'matmul0'.*'absent'"),
        (lambda g: g.MatMul(g.Reshape("x", [1, 5]), W), "'reshape0'.*malformed"),
        (lambda g: g.BatchNormalization(g.MatMul("x", W), *-np.ones((4, 4))), "'batchnormalization1'.*variance"),
        (lambda g: g.Conv(image(g, "x"), np.ones((1, 1, 3, 3))), "'conv1'.*does not fit"),
    ],
)
def test_a_malformed_node_is_named(build, message):
    g = Graph([4])
    with pytest.raises(InputError, match=message):
        g.network(build(g))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph([4], element=TensorProto.DOUBLE), "float64.*; export the network in float32"),
        (Graph(["width"]), "input 'x'.*fixed"),
        (Graph([4], opset=6), "operator set is 6"),
    ],
)
def test_an_unusable_input_or_operator_set_is_refused(graph, message):
    with pytest.raises(UnsupportedError, match=message):
        graph.network(graph.MatMul("x", W))


def test_only_one_set_of_scores_is_accepted():
    g = Graph([4])
    first = g.MatMul("x", W)
    assert g.network(first, g.ArgMax(first, axis=1)).output == "scores"
    with pytest.raises(UnsupportedError, match="second set of scores"):
        g.network(first, g.Neg(first))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.ConstantOfShape(HUGE),
        lambda g: g.Expand(1.0, HUGE),
        lambda g: g.Expand(g.Reshape("x", [4, 1]), [4, 10_000_000]),
        lambda g: g.Tile(W, HUGE),
        lambda g: g.Add(g.Expand(1.0, [100_000, 1]), g.Expand(1.0, [1, 100_000])),
        lambda g: g.Pad("x", [0, 0, 0, 10**9]),
        lambda g: g.Pad(W, HUGE + HUGE),
        lambda g: g.Gather(g.Expand(1.0, [1, 100_000]), g.Expand(0, [100_000])),
        lambda g: g.Concat(*[g.Expand(1.0, [10**7])] * 100, axis=0),
        lambda g: g.Conv(image(g, "x"), np.ones((1, 1, 1, 1)), pads=HUGE + HUGE),
        lambda g: g.Sum(*(g.Expand(1.0 * i, [60_000_000]) for i in range(5))),
    ],
)
def test_a_small_file_cannot_ask_for_a_huge_tensor(build):
    g = Graph([4])
    with pytest.raises(LimitError, match=r"node '\w+'.*limit of"):
        g.network(g.MatMul("x", build(g)))


def test_taking_one_value_of_a_large_layer_over_and_over_counts_as_large(monkeypatch):
    monkeypatch.setattr(budget, "MAX_TRACED", 1 << 20)
    g = Graph([1 << 14])
    picks = [g.Relu(g.Gather("x", [at], axis=1)) for at in range(100)]
    with pytest.raises(LimitError, match="more values than the limit"):
        g.network(g.Sum(*picks))


def test_a_truncated_file_is_never_a_network():
    g = Graph([4])
    data = g.data(g.MatMul(g.Sign(g.MatMul("x", W)), W))
    assert parse_network(gzip.compress(data)).digest == parse_network(data).digest
    for content in (data, gzip.compress(data)):
        for end in range(len(content)):
            with pytest.raises(InputError):
                parse_network(content[:end])


@generate.seeds(100)
def test_a_damaged_file_loads_or_gets_an_input_error(seed):
    rng = np.random.default_rng(seed)
    random = RandomGraph(rng)
    data = random.graph.data(random.x)
    for _ in range(8):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = generate.pick(rng, [0, 1, 2, 3, 7, int(rng.integers(256))])
        with contextlib.suppress(InputError):
            assert parse_network(bytes(damaged)).scores > 0
