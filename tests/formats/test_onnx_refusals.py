"""What is no binarized network, is malformed or is too large gets one message with its place."""

import contextlib
import gzip

import numpy as np
import pytest
from onnx import TensorProto

from bnnverify.formats.networks import parse_network, read_network
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from tests import generate
from tests.formats.graphs import QONNX, Graph, RandomGraph

W = np.array([[1.0, -1, 1, 1], [1, 1, -1, 1], [-1, 1, 1, 1], [1, 1, 1, -1]])
HUGE = [100_000, 100_000]


def image(g, x):
    return g.Reshape(x, [1, 1, 2, 2])


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (lambda g, x: x, r"'matmul1' \(MatMul\): no sign lies between node 'matmul0'.*lose its Sign"),
        (lambda g, x: g.Relu(x), r"node 'relu1' \(Relu\) without a sign"),
        (lambda g, x: g.Clip(x, -1.0, 1.0), r"node 'clip1' \(Clip\) without a sign"),
        (lambda g, x: g.Elu(x), r"'elu1' \(Elu\): this operator is not supported"),
        (lambda g, x: g.Tanh(x), r"'tanh1' \(Tanh\) without a sign"),
        (lambda g, x: g.Greater(g.Tanh(x), 0.5), r"'tanh1' \(Tanh\) without a sign"),
        (lambda g, x: g.Where(g.Less(x, 0.0), -1.0, g.Where(g.Greater(x, 0.0), 1.0, x)), "'where4'.* without a sign"),
        (lambda g, x: g.Sigmoid(x), "follows a sigmoid"),
        (lambda g, x: g.Round(x), "'round1'.*more than two levels"),
        (lambda g, x: g.Quant(g.Relu(x), 1.0, 0.0, 2.0, signed=0, domain=QONNX), "'quant2'.*'relu1'.*two levels"),
        (lambda g, x: g.Sign(x, domain="custom"), "domain 'custom'"),
        (lambda g, x: g.Add(g.Sign(x), "x"), "'add2'.*joins two branches"),
        (lambda g, x: g.Concat(x, x, axis=1), "'concat1'.*joins branches"),
        (lambda g, x: g.Mul(x, x), "'mul1'.*neither affine"),
        (lambda g, x: g.Div(1.0, x), "'div1'.*neither affine"),
        (lambda g, x: g.Div(x, 0.0), "divides by zero"),
        (lambda g, x: g.Abs(g.Sign(x)), "both rises and falls"),
        (lambda g, x: g.Add(g.Sign(x), g.Sign(g.Add(x, 1.0))), "two thresholds"),
        (lambda g, x: g.Max(g.Sign(x), -0.5), r"values \[-0.5, 0.0, 1.0\], is not a sign"),
        (lambda g, x: g.Sub(g.Sign(x), x), "difference of a sign"),
        (lambda g, x: g.Gather(g.Sign(x), [0, 0, 1, 2], axis=1), "more than once"),
        (lambda g, x: g.Cast(g.Sign(x), to=TensorProto.FLOAT16), "float16"),
        (lambda g, x: g.BatchNormalization(x, *np.ones((4, 4)), training_mode=1), "training mode"),
        (lambda g, x: g.MaxPool(image(g, "x"), kernel_shape=[1, 1]), "pools the input"),
        (lambda g, x: g.MaxPool(g.Transpose(image(g, x), perm=[0, 1, 3, 2]), kernel_shape=[1, 1]), "reordered"),
        (lambda g, x: g.MaxPool(image(g, g.Add(x, W[0])), kernel_shape=[1, 1]), "shifted differently"),
        (lambda g, x: g.Pad(g.Sign(x), [0, 1, 0, 0], mode="reflect"), "only padding with a constant"),
    ],
)
def test_what_is_not_a_sign_is_refused_by_name(middle, message):
    g = Graph([4])
    with pytest.raises(UnsupportedError, match=message):
        g.network(g.MatMul(middle(g, g.MatMul("x", W)), W))


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda g, x: g.Relu(x), "'relu1'"),
        (lambda g, x: g.Softmax(x, axis=0), "over all the scores"),
        (lambda g, x: g.Neg(g.Softmax(x)), "must end the network"),
        (lambda g, x: g.ArgMax(x, axis=1, select_last_index=1), "first must win"),
        (lambda g, x: g.TopK(x, [1], largest=0, outputs=2), "largest must win"),
        (lambda g, x: g.TopK(x, [1], outputs=2).rstrip("'"), "not its classes"),
        (lambda g, x: g.MaxPool(image(g, x), kernel_shape=[2, 1]), "scores are pooled"),
        (lambda g, x: g.Greater(g.Gather(x, [0], axis=1), 0.0), "never changes"),
        (lambda g, x: g.Sign("x"), "no layer of weights"),
    ],
)
def test_an_ending_that_changes_the_class_is_refused(ending, message):
    g = Graph([4])
    with pytest.raises(UnsupportedError, match=message):
        g.network(ending(g, g.MatMul("x", W)))


def test_a_wide_plateau_of_zeros_is_refused():
    g = Graph([4])
    sums = g.MatMul(g.bipolar("x"), W)
    with pytest.raises(UnsupportedError, match="is not a sign"):
        g.network(g.MatMul(g.Round(g.Clip(g.Div(sums, 4.0), -1.0, 1.0)), W))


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
        (Graph([4], element=TensorProto.DOUBLE), "float64; export the network in float32"),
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


@pytest.mark.parametrize("in_attribute", [False, True])
def test_external_data_is_never_read(tmp_path, monkeypatch, in_attribute):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.bin").write_bytes(np.float32(W).tobytes())
    g = Graph([4])
    weights = TensorProto(name="w", dims=[4, 4], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="weights.bin")
    g.constants += [] if in_attribute else [weights]
    (tmp_path / "model.onnx").write_bytes(g.data(g.MatMul("x", g.Constant(value=weights) if in_attribute else "w")))
    with pytest.raises(UnsupportedError, match="external data"):
        read_network(tmp_path / "model.onnx")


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
        lambda g: g.Sum(*(g.Expand(1.0, [60_000_000]) for _ in range(5))),
    ],
)
def test_a_small_file_cannot_ask_for_a_huge_tensor(build):
    g = Graph([4])
    with pytest.raises(LimitError, match=r"node '\w+'.*limit of"):
        g.network(g.MatMul("x", build(g)))


def test_a_truncated_file_is_never_a_network():
    g = Graph([4])
    data = g.data(g.MatMul(g.Sign(g.MatMul("x", W)), W))
    assert parse_network(gzip.compress(data)).digest == parse_network(data).digest
    for content in (data, gzip.compress(data)):
        for end in range(len(content)):
            with pytest.raises(InputError):
                parse_network(content[:end])


@generate.seeds(150)
def test_a_damaged_file_loads_or_gets_an_input_error(seed):
    rng = np.random.default_rng(seed)
    random = RandomGraph(rng)
    data = random.graph.data(random.x)
    for _ in range(8):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = generate.pick(rng, [0, 1, 2, 3, 7, int(rng.integers(256))])
        with contextlib.suppress(InputError):
            assert parse_network(bytes(damaged)).scores > 0
