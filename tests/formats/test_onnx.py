"""ONNX import against onnxruntime."""

import json
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from bnnverify.formats.json_network import network_to_json
from bnnverify.formats.networks import parse_network
from bnnverify.model.chain import layers_of
from bnnverify.model.evaluate import Evaluation, evaluate
from bnnverify.model.linear import Conv, Dense, Sparse
from bnnverify.model.network import Normalizer
from bnnverify.model.rationals import Rationals
from bnnverify.model.runs import Runs
from tests import generate
from tests.formats.graphs import QONNX, Graph, assert_agrees, corners, run, scores, signs
from tests.formats.random_graphs import RandomBranches, RandomGraph

RNG = np.random.default_rng


def around(points):
    """Each float32 with its two neighbours."""
    points = np.float32(points)
    return np.concatenate([np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf)])


@generate.seeds(200)
def test_random_graphs_agree_with_onnxruntime_and_survive_saving(seed):
    random = RandomGraph(RNG(seed))
    network = assert_agrees(random.graph, random.x, random.inputs)
    assert network.range is None and network.arithmetic == "float32" and layers_of(network)
    assert parse_network(json.dumps(network_to_json(network)).encode()).digest == network.digest


@generate.seeds(100)
def test_random_branching_graphs_agree_with_onnxruntime_and_survive_saving(seed):
    random = RandomBranches(RNG(seed))
    network = assert_agrees(random.graph, random.x, random.inputs, unquantized=True)
    assert parse_network(json.dumps(network_to_json(network)).encode()).digest == network.digest


@generate.seeds(80)
def test_the_recorded_roundings_cover_onnxruntime(seed):
    """On an input on which all runs must take the same levels, its scores stay within their bands."""
    random = RandomBranches(RNG(seed), tenths=True)
    data, inputs = random.graph.data(random.x), np.float32(random.inputs)
    network = parse_network(data, unquantized=True)
    evaluation = Evaluation(network, Rationals.from_floats(inputs.reshape(len(inputs), -1)))
    runs, exact = Runs(evaluation), evaluation.values[-1].floats
    found = [run(data, inputs, optimized).reshape(exact.shape) for optimized in (False, True)]
    strays = np.abs(found - exact) > runs.bands.spreads[-1].error + 1e-12
    assert not strays[:, np.array(runs._doubts) == 0].any()


@generate.seeds(30)
def test_a_whole_sum_flips_where_float32_does(seed):
    """Each batch norm's root lies within rounding of a sum that occurs, so float64 would get many wrong."""
    rng, g, width = RNG(seed), Graph([6]), 40
    gamma, variance, mean = rng.normal(size=width), rng.uniform(0.1, 9, width), rng.normal(size=width)
    beta = (mean - 2 * rng.integers(-2, 3, width)) * gamma / np.sqrt(variance + 1e-5)
    normalized = g.BatchNormalization(g.MatMul(g.bipolar("x"), signs(6, width)), gamma, beta, mean, variance)
    layer = layers_of(assert_agrees(g, g.MatMul(g.bipolar(normalized), np.eye(width)), corners(6)))[0]
    assert set(np.abs(layer.scale)) == {1} and np.abs(layer.shift - np.rint(layer.shift)).max() < 1e-3


def test_a_real_sum_is_folded_by_the_stated_formula():
    g = Graph([3])
    gamma, beta, mean, variance = parts = np.float32([[0.3, -1.7], [0.1, 0.9], [2.2, -0.4], [0.6, 5]])
    hidden = g.bipolar(g.BatchNormalization(g.MatMul("x", signs(3, 2)), *parts))
    layer = layers_of(g.network(g.MatMul(hidden, np.eye(2))))[0]
    scale = gamma / np.sqrt(variance.astype(float) + float(np.float32(1e-5)))
    assert layer.scale.tolist() == scale.tolist() and layer.shift.tolist() == (beta - mean * scale).tolist()


def test_a_real_sum_on_the_mean_is_exactly_zero():
    g = Graph([1])
    normalized = g.BatchNormalization(g.MatMul("x", np.ones((1, 2))), [0.3, -0.7], [0.0, 0], [3.0, 3], [0.7, 0.1])
    assert scores(g.network(g.MatMul(g.Sign(normalized), np.eye(2))), np.array([[3.0]])).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("activation", "zero"),
    [
        (lambda g, x: g.Sign(x), 0),
        (lambda g, x: g.Sign(g.Add(g.Sign(x), 0.1)), 1),
        (lambda g, x: g.Where(g.Greater(x, 0.0), 1.0, -1.0), -1),
        (lambda g, x: g.Where(g.Less(x, 0.0), -1, 1), 1),
    ],
)
def test_the_file_keeps_its_own_sign_of_zero(activation, zero):
    g = Graph([2])
    hidden = g.Cast(activation(g, g.MatMul("x", np.ones((2, 1)))), to=TensorProto.FLOAT)
    network = assert_agrees(g, g.MatMul(hidden, np.ones((1, 1))), corners(2))
    assert layers_of(network)[0].zero == zero


def test_a_threshold_on_a_whole_sum_stays_where_the_file_has_it():
    g = Graph([2])
    hidden = g.Sign(g.Add(g.MatMul(g.bipolar("x"), signs(2, 3)), [0.25, 2, -1.5]))
    layer = layers_of(assert_agrees(g, g.MatMul(hidden, np.eye(3)), corners(2)))[0]
    assert layer.shift.tolist() == [0.25, 2, -1.5]


def test_an_input_gets_the_level_of_its_nearest_float32():
    g = Graph([1])
    network = assert_agrees(g, g.MatMul(g.Where(g.GreaterOrEqual("x", 0.2), 1.0, -1.0), [[1.0]]), around([0.2]))
    assert Fraction(51, 255) < float(np.float32(0.2))
    assert evaluate(network, Rationals(np.array([51]), 255)).scores() == [1]


def test_rounding_follows_float32_at_every_step_of_its_domain():
    g = Graph([1])
    output = g.MatMul(g.Round(g.Div("x", 0.1)), [[1.0]])
    inputs = around((np.arange(-4000, 4000, 7) + 0.5) * 0.1)[:, None]
    network = g.network(output)
    assert (scores(network, inputs) == run(g.data(output), inputs)).all()
    assert network.front.domain == pytest.approx((-409.65, 409.65))


def test_equal_quantiser_tables_are_shared():
    g = Graph([3, 4, 4])
    shifted = g.Sub("x", np.reshape([0.25, 0.5, 0.25], (3, 1, 1)))
    network = assert_agrees(g, g.Conv(g.bipolar(shifted), signs(2, 3, 2, 2)), RNG(0).integers(0, 4, (20, 48)) / 4)
    assert len(network.front.thresholds) == 2


def test_quantize_and_dequantize():
    g = Graph([2])
    quantized = g.DequantizeLinear(g.QuantizeLinear("x", 0.1, np.int8(3)), 0.1, np.int8(3))
    weights = g.DequantizeLinear(np.int8([[1, -1], [1, 1]]), [0.5, 2.0], axis=1)
    network = assert_agrees(g, g.MatMul(quantized, weights), around(np.arange(-300, 300) / 20))
    assert network.front.values.shape == (1, 256)


def test_mean_and_deviation_become_a_normalizer():
    g = Graph([2, 3, 3])
    normalized = g.Div(g.Sub("x", np.reshape([0.485, 0.456], (2, 1, 1))), np.reshape([0.229, 0.224], (2, 1, 1)))
    hidden = g.bipolar(g.Conv(normalized, signs(3, 2, 2, 2), pads=[1, 1, 1, 1]))
    network = assert_agrees(g, g.MatMul(g.Flatten(hidden), signs(48, 3)), RNG(0).random((50, 18)))
    assert isinstance(network.front, Normalizer)


def test_a_non_square_transpose_is_absorbed_into_the_columns():
    g = Graph([2, 3])
    network = assert_agrees(g, g.Gemm(g.Flatten(g.Transpose("x", perm=[0, 2, 1])), signs(4, 6), transB=1), corners(6))
    assert isinstance(layers_of(network)[0].linear, Dense)


def test_a_product_with_several_rows():
    g = Graph([2, 3])
    hidden = g.Sign(g.MatMul(g.Transpose("x", perm=[0, 2, 1]), signs(2, 4)))
    assert_agrees(g, g.MatMul(signs(2, 3), hidden), corners(6))


def test_channels_last_stays_a_convolution():
    g = Graph([4, 5, 3])
    hidden = g.Transpose(g.Conv(g.Transpose("x", perm=[0, 3, 1, 2]), signs(2, 3, 2, 2)), perm=[0, 2, 3, 1])
    hidden = g.Transpose(g.Sign(hidden), perm=[0, 3, 1, 2])
    network = assert_agrees(g, g.Flatten(g.Conv(hidden, signs(2, 2, 3, 4))), signs(30, 60))
    assert network.channels_last and network.input_shape == (4, 5, 3)
    assert [layer.linear.channels_last for layer in layers_of(network)] == [True, False]


def test_max_pool_before_a_negative_scale_takes_the_smallest_sign():
    g = Graph([1, 4, 4])
    pooled = g.MaxPool(g.Conv("x", signs(2, 1, 2, 2)), kernel_shape=[2, 2])
    hidden = g.bipolar(g.BatchNormalization(pooled, [1.0, -1], [0.0, 0], [2.0, 2], [1.0, 1]))
    network = assert_agrees(g, g.MatMul(g.Flatten(hidden), np.eye(8)), signs(100, 16))
    assert layers_of(network)[0].pool.minimum.tolist() == [False, True]


def test_each_pooling_window_may_have_its_own_threshold():
    g, rng = Graph([1, 5, 5]), RNG(0)
    pooled = g.MaxPool(g.Conv(g.bipolar("x"), signs(2, 1, 2, 2)), kernel_shape=[2, 2], strides=[2, 2])
    normalized = g.BatchNormalization(g.Flatten(pooled), signs(8, seed=3), *rng.normal(size=(2, 8)), np.ones(8))
    assert_agrees(g, g.MatMul(g.bipolar(normalized), np.eye(8)), signs(200, 25))


@pytest.mark.parametrize("fill", [0, 1, -1])
def test_padding_of_signs_is_kept_by_the_convolution(fill):
    g = Graph([1, 3, 3])
    hidden = g.Pad(g.bipolar(g.Conv("x", signs(2, 1, 2, 2))), [0, 0, 1, 0, 0, 0, 1, 2], float(fill))
    linear = layers_of(assert_agrees(g, g.Conv(hidden, signs(1, 2, 2, 2)), corners(9)))[1].linear
    assert isinstance(linear, Conv) and linear.sliding.padding == (1, 0, 1, 2) and set(linear.constants) == {fill}


def test_a_convolution_over_a_reordered_layer_is_written_out():
    g = Graph([2, 3, 4])
    network = assert_agrees(g, g.Conv(g.Transpose("x", perm=[0, 1, 3, 2]), signs(2, 2, 2, 2)), signs(20, 24))
    assert isinstance(layers_of(network)[0].linear, Sparse)


def test_scores_may_be_reordered_or_cut():
    g = Graph([1, 3, 3])
    padded = g.Pad("x", [0, 0, 1, 1, 0, 0, 0, 0], 1.0)
    moved = g.Transpose(g.Conv(padded, signs(3, 1, 2, 2) / 4, [1.0, 2, 3]), perm=[0, 2, 3, 1])
    assert_agrees(g, g.Slice(g.Flatten(moved), [20], [1], [1], [-3]), corners(9))


def test_a_scale_folded_into_the_weights_is_taken_out_again():
    g = Graph([4])
    hidden = g.bipolar(g.Gemm(g.bipolar("x"), signs(4, 3) * [0.3, 1.7, -0.01], [0.1, -0.2, 0.015]))
    network = assert_agrees(g, g.MatMul(hidden, np.eye(3)), corners(4))
    assert set(np.abs(layers_of(network)[0].linear.weights).ravel()) == {1}


def test_weights_are_folded_from_a_constant_subgraph():
    g, latent = Graph([4]), RNG(0).normal(size=(4, 3))
    weights = g.Mul(g.Sign(latent), g.ReduceMean(g.Abs(latent), axes=[0]))
    bias = g.Add(g.Tile(g.Constant(value_floats=[0.5]), [3]), g.Expand(g.ConstantOfShape([1]), [3]))
    assert_agrees(g, g.Add(g.MatMul(g.Dropout(g.Identity("x")), weights), g.Sqrt(g.Pow(bias, 3.0))), corners(4))


def test_a_network_may_end_in_a_sign():
    g = Graph([3])
    assert assert_agrees(g, g.bipolar(g.MatMul("x", signs(3, 1))), corners(3)).labels == [-1, 1]


@pytest.mark.parametrize(
    ("ending", "output"),
    [
        (lambda g, x: g.Identity(x), "scores"),
        (lambda g, x: g.Flatten(g.Softmax(x)), "softmax"),
        (lambda g, x: g.LogSoftmax(x, axis=1), "log_softmax"),
        (lambda g, x: g.Log(g.Softmax(x)), "log_softmax"),
        (lambda g, x: g.Sigmoid(x), "sigmoid"),
        (lambda g, x: g.ArgMax(g.Softmax(x), axis=1), "argmax"),
        (lambda g, x: g.TopK(x, [1], outputs=2), "argmax"),
    ],
)
@pytest.mark.parametrize("opset", [11, 17])
def test_the_last_operator_is_recorded(ending, output, opset):
    g = Graph([2], opset=opset)
    network = g.network(ending(g, g.MatMul("x", [[1.0, 2, 3], [4, 5, 6]])))
    assert network.output == output and scores(network, np.ones((1, 2))).tolist() == [[5, 7, 9]]


@pytest.mark.parametrize("batch", [1, 8])
def test_a_fixed_batch_is_followed_for_one_sample(batch):
    g = Graph([2, 3], batch=batch)
    network = assert_agrees(
        g, g.MatMul(g.Reshape(g.Transpose("x", perm=[0, 2, 1]), [batch, -1]), signs(6, 2)), signs(batch, 6)
    )
    assert network.input_shape == (2, 3)


def test_a_constant_may_be_as_large_as_the_batch():
    g = Graph([3], batch=4)
    ones = g.ConstantOfShape(g.Shape("x"), value=numpy_helper.from_array(np.ones(1, np.float32)))
    network = assert_agrees(g, g.MatMul(g.Where(g.Greater("x", 0.0), ones, g.Neg(ones)), signs(3, 2)), signs(4, 3))
    assert network.input_shape == (3,)


def test_a_first_axis_that_the_graph_mixes_is_no_batch():
    g, point = Graph([4, 6], batch=None), signs(4, 6).astype(np.float32)
    output = g.MatMul(g.Reshape(g.Transpose("x"), [4, 6]), signs(6, 1))
    assert scores(g.network(output), point[None]).ravel().tolist() == run(g.data(output), point).ravel().tolist()


def test_an_8_bit_input_may_be_cast():
    g = Graph([2], element=TensorProto.UINT8)
    network = g.network(g.MatMul(g.Cast(g.Flatten("x"), to=TensorProto.FLOAT), [[1.0], [2]]))
    assert scores(network, np.array([[3.0, 4]])).tolist() == [[11]]


@pytest.mark.parametrize(
    ("quantizer", "expected"),
    [
        (lambda g: g.BipolarQuant("x", 0.5, domain=QONNX), [-0.5, -0.5, -0.5, 0.5, 0.5, 0.5, 0.5]),
        (lambda g: g.Quant("x", 2.0, 0.0, 1.0, signed=1, domain=QONNX), [-2, -2, -2, 2, 2, 2, 2]),
        (lambda g: g.Quant("x", 1.0, 0.0, 1.0, signed=0, narrow=0, domain=QONNX), [0, 0, 0, 0, 0, 1, 1]),
        (lambda g: g.Quant("x", 1.0, 0.0, 3.0, narrow=0, domain=QONNX), [-4, -2, 0, 0, 0, 2, 3]),
        (lambda g: g.IntQuant("x", 1.0, 0.0, 3.0, rounding_mode="HALF_UP", domain=QONNX), [-3, -2, -1, 0, 1, 2, 3]),
        (lambda g: g.Quant("x", 0.5, 1.0, 2.0, signed=0, narrow=1, domain=QONNX), [-0.5, -0.5, -0.5, 0, 0.5, 0.5, 0.5]),
        (lambda g: g.MultiThreshold("x", [[1.5, -0.5]], out_bias=-1.0, domain=QONNX), [-1, -1, 0, 0, 0, 1, 1]),
    ],
)
def test_qonnx_quantisers_on_the_input(quantizer, expected):
    g, inputs = Graph([1]), np.array([-9, -1.5, -0.5, 0, 0.5, 1.5, 9])[:, None]
    assert scores(g.network(g.MatMul(quantizer(g), [[1.0]])), inputs).ravel().tolist() == expected


@pytest.mark.parametrize("whole", [False, True])
def test_multi_threshold_has_a_threshold_per_channel(whole):
    g, inputs = Graph([1]), np.arange(-2.0, 3)[:, None]
    sums = g.MatMul(g.Round("x") if whole else "x", [[1.0, -1]])
    hidden = g.MultiThreshold(sums, [[1.0], [0]], out_scale=2.0, out_bias=-1.0, domain=QONNX)
    expected = np.where(inputs * [1, -1] >= [1, 0], 1, -1)
    assert (scores(g.network(g.MatMul(hidden, np.eye(2))), inputs) == expected).all()


def test_reading_imports_no_heavy_library(tmp_path):
    g, path = Graph([2]), tmp_path / "network.bin"
    path.write_bytes(g.data(g.MatMul("x", np.eye(2))))
    script = "import sys; from bnnverify.formats.networks import read_network; read_network(sys.argv[1]);"
    script += "print(sorted({'h5py', 'numba', 'PIL'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout.strip() == b"[]"
