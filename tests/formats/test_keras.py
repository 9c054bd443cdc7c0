"""Keras files, written here as Keras lays them out, against a plain NumPy forward pass."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from bnnverify.formats.networks import parse_network
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from tests import generate
from tests.formats.graphs import scores

SIGN = {"class_name": "SteSign", "config": {"clip_value": 1.0}}
BINARY = {"input_quantizer": SIGN, "kernel_quantizer": SIGN, "use_bias": False}
GROUPS = {"QuantConv2D": "quant_conv2d", "BatchNormalization": "batch_normalization", "QuantDense": "quant_dense"}
DENSE = ("QuantDense", BINARY, [np.ones((2, 2))])


def config(shape, layers):
    entries = [("InputLayer", {"batch_input_shape": [None, *shape]}, []), *layers]
    listed = [{"class_name": kind, "config": {"name": f"l{i}"} | fields} for i, (kind, fields, _) in enumerate(entries)]
    return {"class_name": "Sequential", "config": {"layers": listed}}


def h5(shape, layers, edit=lambda file: None, model=None):
    with h5py.File(data := io.BytesIO(), "w") as file:
        file.attrs["model_config"] = json.dumps(model or config(shape, layers))
        for index, (_, _, weights) in enumerate(layers, 1):
            group = file.create_group(f"model_weights/l{index}")
            group.attrs["weight_names"] = names = [f"l{index}/w{number}:0" for number in range(len(weights))]
            group.update(zip(names, map(np.float32, weights), strict=True))
        edit(file)
    return data.getvalue()


def keras(shape, layers, container, skip):
    with h5py.File(weights_file := io.BytesIO(), "w") as file:
        for index, (kind, _, weights) in enumerate(layers):
            repeats = skip * sum(earlier[0] == kind for earlier in layers[:index])
            group = file.create_group(f"{container}{GROUPS.get(kind, kind)}{f'_{repeats}' * bool(repeats)}/vars")
            group.update({str(number): np.float32(array) for number, array in enumerate(weights)})
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", json.dumps(config(shape, layers)))
        archive.writestr("model.weights.h5", weights_file.getvalue())
    return data.getvalue()


def sign(values):
    return np.where(values >= 0, 1.0, -1.0)


def same_conv(images, kernel, fill):
    """A 2×3 kernel: the odd row of padding goes below."""
    padded = np.pad(images, [(0, 0), (0, 1), (1, 1), (0, 0)], constant_values=fill)
    return np.einsum("nhwcij,ijcf->nhwf", sliding_window_view(padded, (2, 3), axis=(1, 2)), sign(kernel))


@generate.seeds(10)
def test_a_convolutional_model_in_each_layout_of_file(seed):
    rng = np.random.default_rng(seed)
    first, second, last = rng.normal(size=(2, 3, 2, 3)), rng.normal(size=(2, 3, 3, 2)), rng.normal(size=(12, 3))
    first[0, 0] = 0
    gamma, mean, bias, fill = rng.normal(size=3), rng.integers(0, 3, 3), [0.5, 1, 2], generate.pick(rng, [0, 1, -1])
    conv = {"strides": [1, 1], "padding": "same", "pad_values": fill}
    layers = [
        ("Rescaling", {"scale": 0.5, "offset": -1}, []),
        ("QuantConv2D", BINARY | conv | {"input_quantizer": None}, [first]),
        ("MaxPooling2D", {"pool_size": [2, 2], "strides": [2, 2]}, []),
        ("BatchNormalization", {"axis": [3], "center": False}, [gamma, mean, np.ones(3)]),
        ("QuantConv2D", BINARY | conv, [second]),
        ("Flatten", {}, []),
        ("Dropout", {"rate": 0.5}, []),
        ("QuantDense", BINARY | {"use_bias": True, "activation": "softmax"}, [last, bias]),
    ]
    inputs = rng.integers(0, 5, (50, 4, 6, 2)) * 1.0
    pooled = same_conv(inputs / 2 - 1, first, fill).reshape(-1, 2, 2, 3, 2, 3).max(axis=(2, 4))
    expected = sign(same_conv(sign((pooled - mean) * gamma), second, fill)).reshape(50, -1) @ sign(last) + bias
    network = parse_network(h5([4, 6, 2], layers))
    assert (scores(network, inputs) == expected).all()
    assert (network.input_shape, network.channels_last, network.output) == ((4, 6, 2), True, "softmax")
    for container, skip in (("layers/", 1), ("layers\\", 1), ("_layer_checkpoint_dependencies/", 2)):
        assert parse_network(keras([4, 6, 2], layers, container, skip)).digest == network.digest


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("ApproxSign", {}, [-1, -1, 1, 1, 1]),
        ("SteHeaviside", {}, [0, 0, 0, 1, 1]),
        ("SteTern", {"threshold_value": 0.5}, [-1, 0, 0, 1, 1]),
        ("SteTern", {"ternary_weight_networks": True}, [-1, 0, 0, 0, 1]),
        ("MagnitudeAwareSign", {}, [-1.25, -1.25, 1.25, 1.25, 1.25]),
        ("DoReFa", {"k_bit": 1}, [0, 0, 0, 0, 1]),
        ("DoReFa", {"k_bit": 1, "mode": "weights"}, [-1, -1, -1, 1, 1]),
        ("NoOp", {}, [-2, -0.25, 0, 0.5, 3.5]),
    ],
)
def test_each_quantiser_on_weights(name, settings, expected):
    fields = {"use_bias": False, "kernel_quantizer": {"class_name": name, "config": settings}}
    network = parse_network(h5([5], [("QuantDense", fields, [[[-2], [-0.25], [0], [0.5], [3.5]]])]))
    assert scores(network, np.eye(5)).ravel().tolist() == expected


def test_a_depthwise_kernel_keeps_each_channels_filters_together():
    fields = {"use_bias": False, "strides": [1, 1]}
    network = parse_network(h5([1, 1, 2], [("DepthwiseConv2D", fields, [[[[[1, 2], [3, 4]]]]])]))
    assert scores(network, np.array([[1.0, 10]])).tolist() == [[1, 2, 30, 40]]


def test_a_functional_model_follows_its_wiring():
    model = config([2], [DENSE, DENSE]) | {"class_name": "Functional"}
    model["config"] |= {"input_layers": [["l0", 0, 0]], "output_layers": [["l2", 0, 0]]}
    for index, entry in enumerate(model["config"]["layers"]):
        entry["inbound_nodes"] = [[[f"l{index - 1}", 0, 0, {}]]][:index]

    def digest():
        return parse_network(h5([2], [DENSE, DENSE], model=model)).digest

    last = model["config"]["layers"][2]
    assert digest() == parse_network(h5([2], [DENSE, DENSE])).digest
    last["inbound_nodes"] = [[["l0", 0, 0, {}]]]
    assert digest() == parse_network(h5([2], [DENSE])).digest
    for call, message in (
        (["l1", 0, 0, {"training": True}], "'l2'.*training mode"),
        (["l1", 0, 0, {"gain": 2}], "'l2'.*second argument"),
        (["l2", 0, 0, {}], "in a circle"),
    ):
        last["inbound_nodes"] = [[call]]
        with pytest.raises(InputError, match=message):
            digest()


def test_an_old_sequential_model_is_a_bare_list():
    first = {"class_name": "QuantDense", "config": BINARY | {"name": "l1", "batch_input_shape": [None, 2]}}
    model = {"class_name": "Sequential", "config": [first]}
    assert parse_network(h5([2], [DENSE], model=model)).digest == parse_network(h5([2], [DENSE])).digest


def test_an_operator_of_an_old_tensorflow_has_its_constants():
    fields = {"node_def": {"op": "Sub", "attr": {"T": {"type": "DT_FLOAT"}}}, "constants": {"0": 3.0}}
    network = parse_network(h5([2], [DENSE, ("TensorFlowOpLayer", fields, [])]))
    assert scores(network, np.ones((1, 2))).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "origin", [{"module": None, "registered_name": "mine>SteSign"}, {"module": "mine"}, {"config": {"trainable": True}}]
)
def test_a_name_alone_does_not_make_a_class_larqs(origin):
    layer = ("QuantDense", BINARY | {"input_quantizer": SIGN | origin}, [np.eye(2)])
    with pytest.raises(UnsupportedError, match="is a class of your own"):
        parse_network(h5([2], [layer]))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (("Lambda", {"function": "code"}, []), r"layer 'l2' \(Lambda\): this kind of layer"),
        (("Activation", {"activation": "tanh"}, []), "'l2'.*not piecewise linear"),
        (("Activation", {"activation": "gelu"}, []), "'l2'.*'gelu' is not supported"),
        (("QuantDense", BINARY | {"lora_rank": 2}, [np.eye(2)]), "'l2'.*its setting 'lora_rank' is not supported"),
        (("QuantDense", BINARY | {"units": 3}, [np.eye(2)]), "units is 3, but only 2 fits"),
        (("SteSign", {"threshold": 0.5}, []), "its setting 'threshold'"),
        (("SteSign", {}, [np.ones(2)]), "1 arrays of weights for it, not 0"),
        (("SteSign", {"dtype": "float16"}, []), "computes in float16"),
        (("ReLU", {"threshold": 0.5}, []), "threshold is 0.5"),
        (("QActivation", {"activation": "__import__('os').getcwd()"}, []), "the quantiser .* is not supported"),
        (("QActivation", {"activation": "binary(alpha='auto')"}, []), "whole tensor"),
        (("QuantDense", BINARY | {"input_quantizer": "magnitude_aware_sign"}, [np.eye(2)]), "whole tensor"),
        (("QuantDense", BINARY | {"dtype": "mixed_float16"}, [np.eye(2)]), "mixed_float16"),
        (("QuantDense", BINARY, []), "0 arrays of weights"),
        (("QuantDense", BINARY, [np.eye(2) * np.nan]), "NaN"),
        (("Reshape", {"target_shape": [3]}, []), "'l2'.*malformed"),
    ],
)
def test_refusals_name_the_layer(layer, message):
    with pytest.raises(InputError, match=message):
        parse_network(h5([2], [DENSE, layer]))


@pytest.mark.parametrize("way", ["link", "group link", "soft link", "storage", "virtual"])
def test_weights_in_another_file_are_never_read(tmp_path, way):
    (other := tmp_path / "other.h5").write_bytes(h5([2], [DENSE]))
    (raw := tmp_path / "raw").write_bytes(bytes(16))
    path = "model_weights" if way == "group link" else "model_weights/l1/l1/w0:0"

    def edit(file):
        del file[path]
        if way == "storage":
            file.create_dataset(path, (2, 2), np.float32, external=[(raw, 0, 16)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((2, 2), np.float32)
            layout[:] = h5py.VirtualSource(other, path, (2, 2))
            file.create_virtual_dataset(path, layout)
        else:
            file["away"] = h5py.ExternalLink(other, path)
            file[path] = h5py.SoftLink("/away") if way == "soft link" else h5py.ExternalLink(other, path)

    with pytest.raises(UnsupportedError, match="never"):
        parse_network(h5([2], [DENSE], edit))


def test_a_small_file_cannot_declare_huge_weights():
    def edit(file):
        del file["model_weights/l1/l1/w0:0"]
        file.create_dataset("model_weights/l1/l1/w0:0", (10**6, 10**6), np.float32, chunks=(10, 10))

    with pytest.raises(LimitError):
        parse_network(h5([2], [DENSE], edit))


def test_a_file_without_a_whole_model_is_refused():
    with pytest.raises(InputError, match="not save_weights"):
        parse_network(h5([2], [DENSE], lambda file: file.attrs.pop("model_config")))
    with pytest.raises(InputError, match="damaged or truncated"):
        parse_network(h5([2], [DENSE])[:-100])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with pytest.raises(InputError, match="PyTorch checkpoint"):
        parse_network(data.getvalue())
