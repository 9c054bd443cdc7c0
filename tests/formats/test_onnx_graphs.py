"""What import folds, and the forms in which libraries write low-bit networks."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import bnnverify
from bnnverify.formats.networks import parse_network, read_network
from bnnverify.model.chain import layers_of
from bnnverify.model.errors import InputError
from bnnverify.model.nodes import Steps, Sum
from tests.formats.graphs import QONNX, Graph, assert_agrees, corners, scores, signs

RNG = np.random.default_rng
IMAGES = RNG(0).integers(-4, 5, (20, 2, 4, 4)) / 2


def outline(network):
    """The kind of each node after the input, and for a sum the form of each term."""
    return " ".join(
        "+".join(type(term.linear).__name__ for term in node.terms) if isinstance(node, Sum) else type(node).__name__
        for node in network.nodes[1:]
    )


def conv(g, x, channels=2, scale=1.0):
    return g.Conv(x, signs(2, channels, 3, 3, seed=len(g.nodes)) * scale, pads=[1] * 4)


def norm(g, x):
    return g.BatchNormalization(x, [0.7, -1.3], [0.1, 0.23], [0.3, -0.45], [2.0, 0.6])


def first(g, x):
    return g.Transpose(x, perm=[0, 3, 1, 2])


def last(g, x):
    return g.Transpose(x, perm=[0, 2, 3, 1])


def shortcut(g, x):
    return g.Add(norm(g, conv(g, g.bipolar(x))), x)


def pool(g, x):
    return g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (lambda g, x: g.bipolar(norm(g, g.PRelu(x, [[[0.25]], [[-0.5]]]))), "Conv Steps"),
        (lambda g, x: g.Round(g.Clip(g.Relu(pool(g, x)), 0.0, 7.0)), "Conv Steps Extreme"),
        (lambda g, x: g.Clip(g.Round(x), -128.0, 127.0), "Conv Steps"),
        (lambda g, x: g.bipolar(norm(g, g.Tanh(x))), "Conv Steps"),
        (lambda g, x: g.bipolar(shortcut(g, shortcut(g, x))), "Conv Steps Conv+Diagonal Steps Conv+Diagonal Steps"),
        (lambda g, x: g.Sign(g.Sum(x, conv(g, "x"), conv(g, "x"))), "Conv+Conv+Conv Steps"),
        (
            lambda g, x: g.Sign(first(g, g.Add(last(g, x), last(g, conv(g, g.Sign(x)))))),
            "Conv Steps Diagonal+Conv Steps",
        ),
        (lambda g, x: g.Sign(g.AveragePool(x, kernel_shape=[2, 2])), "Conv Conv Steps"),
        (lambda g, x: norm(g, g.Relu(conv(g, g.Sign(x)))), "Conv Steps Conv Ramp"),
        (lambda g, x: g.Gather(g.Sign(x), [1, 0], axis=1), "Conv Steps"),
        (lambda g, x: conv(g, g.Split(g.Sign(x), axis=1, outputs=2), 1), "Conv Steps Conv"),
        (
            lambda g, x: conv(g, g.Sign(first(g, g.Concat(last(g, x), last(g, "x"), axis=3))), 4),
            "Conv Sparse+Sparse Steps Conv",
        ),
    ],
)
def test_what_can_be_folded_is(middle, expected):
    g = Graph([2, 4, 4])
    network = assert_agrees(g, conv(g, middle(g, norm(g, conv(g, "x")))), IMAGES)
    assert outline(network) == f"{expected} Conv"


def test_a_flat_piece_that_rounding_could_put_on_either_side_keeps_its_ramp():
    g = Graph([1])
    lifted = g.Mul(g.Add(g.Relu(g.MatMul("x", [[1.0]])), 3.0), 0.1)
    network = g.network(g.MatMul(g.bipolar(g.Sub(lifted, 0.3)), [[1.0]]))
    assert outline(network) == "Dense Ramp Steps Dense"


@pytest.mark.parametrize(
    ("middle", "late"),
    [
        (lambda g, x: g.bipolar(norm(g, pool(g, x))), True),
        (lambda g, x: g.MultiThreshold(x, [[0.3], [1]], domain=QONNX), True),
        (lambda g, x: g.bipolar(pool(g, norm(g, x))), False),
        (lambda g, x: g.bipolar(norm(g, pool(g, g.Add(x, 0.3)))), False),
    ],
)
def test_what_no_run_can_fold_into_the_weights_is_marked(middle, late):
    g = Graph([2, 4, 4])
    sums = g.network(conv(g, middle(g, conv(g, "x")))).nodes[1]
    assert sums.rounding.late == late and (not late or set(np.abs(sums.terms[0].scale)) == {1})


def test_scales_leave_whole_levels_and_whole_weights():
    g, latent = Graph([16]), RNG(0).normal(size=(16, 3))
    hidden = g.Mul(g.MatMul("x", np.eye(16)), np.resize([1.0, -1], 16))
    hidden = g.Quant(g.Relu(hidden), 0.1, 0.0, 4.0, signed=0, narrow=0, domain=QONNX)
    network = g.network(g.MatMul(hidden, g.Quant(latent, [0.3, 0.07, 0.5], 0.0, 4.0, domain=QONNX)))
    _, _, steps, head = network.nodes
    assert steps.values.tolist() == [list(range(16))]
    assert (head.terms[0].linear.weights == np.clip(np.rint(latent / [0.3, 0.07, 0.5]), -7, 7).T).all()
    assert head.terms[0].scale == pytest.approx([0.03, 0.007, 0.05])
    assert head.rounding.operations and not head.rounding.grain


@pytest.mark.parametrize(
    ("estimator", "exact"),
    [
        (lambda g, step, x: g.Add(g.Sub(step, g.Identity(g.Tanh(x))), g.Tanh(x)), True),
        (lambda g, step, x: g.Add(g.Mul(x, g.Abs(x)), g.Add(g.Neg(g.Mul(x, g.Abs(x))), step)), False),
        (lambda g, step, x: g.Sub(g.Erf(x), g.Sub(g.Erf(x), step)), False),
        (lambda g, step, x: g.Add(step, g.Sub(g.Softsign(x), g.Softsign(x))), True),
        (lambda g, step, x: g.Add(step, g.Sub(x, x)), True),
        (lambda g, step, x: g.Add(g.Sub(step, g.Clip(x, -1.0, 1.0)), g.Clip(x, -1.0, 1.0)), True),
        (lambda g, step, x: g.Sub(x, g.Sub(x, step)), True),
        (lambda g, step, x: g.Sub(g.Add(step, x), x), False),
        (lambda g, step, x: g.Add(g.Sub(step, g.Abs(x)), g.Abs(x)), False),
        (lambda g, step, x: g.Add(g.Sub(step, g.Add(x, 0.7)), g.Add(x, 0.7)), False),
    ],
)
def test_a_straight_through_estimator_of_any_shape_is_its_sign(estimator, exact):
    """Float32 rounds it unless what is added back is known to have the sign's sign."""
    g = Graph([4])
    sums = g.Add(g.MatMul("x", signs(4, 3)), 0.5)
    network = assert_agrees(g, g.MatMul(estimator(g, g.bipolar(sums), sums), signs(3, 2)), corners(4))
    assert len(layers_of(network)) == 2 and (network.nodes[2].rounding is None) == exact


def test_an_estimator_that_float32_rounds_is_recorded():
    g = Graph([1])
    sums = g.MatMul("x", [[1.0]])
    network = g.network(g.MatMul(g.Add(sums, g.Sub(g.Mul(g.bipolar(sums), 0.1), sums)), [[1.0]]))
    assert network.nodes[2].rounding.bypass == pytest.approx((10, 0))


@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT4, TensorProto.UINT8])
def test_quantize_and_dequantize_in_a_hidden_layer(element):
    g = Graph([2], opset=21)
    g.constants.append(helper.make_tensor("zero", element, [2], [3, 5]))
    levels = g.QuantizeLinear(g.MatMul("x", np.eye(2)), [0.5, 0.25], "zero")
    hidden = g.DequantizeLinear(levels, [0.5, 0.25], "zero")
    assert outline(assert_agrees(g, g.MatMul(hidden, np.eye(2)), np.arange(-80, 80) / 8)) == "Dense Steps Dense"


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize("ceil", [0, 1])
def test_an_average_counts_the_padding_as_onnxruntime_does(counted, ceil):
    g = Graph([2, 4, 4], opset=19)
    options = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 1, 0], "dilations": [1, 1 + ceil]}
    assert_agrees(g, g.AveragePool(conv(g, "x"), count_include_pad=counted, ceil_mode=ceil, **options), IMAGES)


@pytest.mark.parametrize("xnor", [False, True])
def test_a_lowered_finn_convolution_is_a_convolution_again(xnor):
    plain, lowered, weights = Graph([2, 4, 4]), Graph([2, 4, 4]), signs(3, 2, 3, 2)
    padded = plain.Pad(plain.bipolar("x"), [0, 0, 1, 0, 0, 0, 2, 1], -1.0)
    pooled = pool(plain, plain.bipolar(plain.Conv(padded, weights, strides=[1, 2])))
    expected = scores(assert_agrees(plain, plain.Flatten(pooled), IMAGES), IMAGES)

    g, matrix = lowered, weights.transpose(2, 3, 1, 0).reshape(12, 3)
    bipolar = {"out_scale": 2.0, "out_bias": -1.0, "data_layout": "NHWC", "domain": QONNX}
    window = {"kernel_size": [3, 2], "stride": [1, 2], "pad_amount": [1, 0, 2, 1], "domain": QONNX}
    if xnor:
        patches = g.Im2Col(g.MultiThreshold(last(g, "x"), [[0.0]], domain=QONNX), input_shape="(1,4,4,2)", **window)
        sums = g.XnorPopcountMatMul(patches, (matrix + 1) / 2, domain=QONNX)
    else:
        sums = g.MatMul(g.Im2Col(g.MultiThreshold(last(g, "x"), [[0.0]], **bipolar), pad_value=-1, **window), matrix)
    hidden = g.MultiThreshold(sums, np.full((3, 1), 6.0 * xnor), **bipolar)
    network = g.network(first(g, g.MaxPoolNHWC(hidden, kernel_shape=[2, 2], strides=[2, 2], domain=QONNX)))
    assert outline(network) == "Steps Conv Steps Extreme Diagonal" and (scores(network, IMAGES) == expected).all()


def test_qonnx_operators_may_have_their_channels_last():
    networks, weights, parts = [], signs(2, 2, 2, 3), [[0.7, -1.3], [0.1, 0.23], [0.3, -0.45], [2.0, 0.6]]
    for moved in (False, True):
        g, options = Graph([2, 4, 4]), {"domain": "qonnx.custom_op.channels_last"} if moved else {}
        sums = g.Conv(last(g, "x"), weights.transpose(0, 2, 3, 1), **options) if moved else g.Conv("x", weights)
        pooled = g.MaxPool(g.Sign(g.BatchNormalization(sums, *parts, **options)), kernel_shape=[2, 1], **options)
        networks.append(g.network(first(g, pooled) if moved else pooled))
    assert networks[0].digest == networks[1].digest


def test_reductions_of_constants_scale_weights():
    g, latent = Graph([4]), RNG(0).normal(size=(4, 3))
    scale = g.Div(g.ReduceSum(g.Abs(latent), [0]), g.Cast(g.ReduceProd(g.Shape(latent)), to=TensorProto.FLOAT))
    weights = g.Mul(g.Sign(latent), g.Sub(scale, g.ReduceMin(g.ReduceMax(latent, axes=[1]), keepdims=0)))
    assert_agrees(g, g.MatMul("x", weights), corners(4))


def test_branches_keep_the_samples_of_a_fixed_batch_apart():
    g = Graph([2, 4, 4], batch=20)
    joined = g.Concat(shortcut(g, conv(g, "x")), np.ones((20, 1, 4, 4)), axis=1)
    assert_agrees(g, g.ReduceMean(joined, axes=[2, 3], keepdims=0), IMAGES)
    for mixed in (g.ReduceSum(joined, [0]), g.Concat(joined, joined, axis=0)):
        with pytest.raises(InputError, match="across the batch"):
            g.network(mixed)


def test_a_quantiser_of_a_pooled_input_is_the_first_node():
    g = Graph([2, 4, 4])
    assert isinstance(assert_agrees(g, conv(g, g.bipolar(g.Neg(pool(g, "x")))), IMAGES).front, Steps)


WEIGHTS = np.float32(signs(4, 3))


def with_external_data(location="weights.bin", in_attribute=False, **more):
    g = Graph([4])
    weights = TensorProto(name="w", dims=[4, 3], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in ({"location": location, "offset": "8", "length": "48"} | more).items():
        weights.external_data.add(key=key, value=value)
    g.constants += [] if in_attribute else [weights]
    return g.data(g.MatMul("x", g.Constant(value=weights) if in_attribute else "w"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    for path in (tmp_path, tmp_path / "model"):
        (path / "weights.bin").write_bytes(bytes(8) + WEIGHTS.tobytes() + bytes(4))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "model"


@pytest.mark.parametrize("in_attribute", [False, True])
def test_external_data_is_read_beside_the_model_or_from_the_caller(folder, in_attribute):
    data, g = with_external_data(in_attribute=in_attribute), Graph([4])
    (folder / "model.onnx").write_bytes(data)
    digest = g.network(g.MatMul("x", g.Constant(value=numpy_helper.from_array(WEIGHTS)))).digest
    assert read_network(folder / "model.onnx").digest == digest
    assert bnnverify.load(data, {"weights.bin": (folder / "weights.bin").read_bytes()}.get).digest == digest
    with pytest.raises(InputError, match=r"'weights\.bin' \(external data\), which must come with the model"):
        parse_network(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"location": "../weights.bin"}, "must be a file beside the model"),
        ({"location": "absolute"}, "must be a file beside the model"),
        ({"location": "up/weights.bin"}, "must be a file beside the model"),
        ({"location": "soft"}, "not a link"),
        ({"location": "hard"}, "not a link"),
        ({"location": "pipe"}, "plain file"),
        ({"location": "absent"}, "must come with the model"),
        ({"offset": "16"}, "truncated"),
        ({"offset": "-4"}, "must be numbers"),
        ({"length": "44"}, "tensor is damaged"),
        ({"basepath": ".."}, "unknown key 'basepath'"),
    ],
)
def test_external_data_elsewhere_is_never_read(folder, options, message):
    outside = folder.parent / "weights.bin"
    (folder / "soft").symlink_to(outside)
    (folder / "up").symlink_to(folder.parent)
    (folder / "hard").hardlink_to(outside)
    os.mkfifo(folder / "pipe")
    options = {"location": str(outside)} if options.get("location") == "absolute" else options
    (folder / "model.onnx").write_bytes(with_external_data(**options))
    with pytest.raises(InputError, match=message):
        read_network(folder / "model.onnx")
