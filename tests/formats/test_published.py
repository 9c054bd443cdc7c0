"""The networks and properties that others have published."""

import numpy as np
import pytest

from bnnverify.formats.files import decompress, read_bytes, read_text
from bnnverify.formats.images import read_images
from bnnverify.formats.networks import read_network
from bnnverify.formats.vnnlib import cases_of, read_property
from bnnverify.model.errors import UnsupportedError
from tests.formats.graphs import outcomes, run
from tests.formats.qonnx import run_qonnx
from tests.shared import SHARED, data_set, needs_shared, network_path

pytestmark = needs_shared
PUBLIC = SHARED / "public"
UNIT_RANGE = ["dense-small", "dense-wide", "dense-large", "sparse-mlp", "sparse-conv"]
REFUSED = {
    "test_mul_var_var": "nonlinear term",
    "initialized": "unbounded input",
    "mnist": "unbounded input",
    "intermediate_nodes": "hidden node",
    "multiple_networks": "unbounded input",
}


def labels(network, inputs):
    return np.array([outcome.label for outcome in outcomes(network, inputs)])


@pytest.mark.parametrize("name", [*UNIT_RANGE, "sakai", "traffic-signs-30", "traffic-signs-48", "traffic-signs-64"])
def test_every_test_image_gets_the_class_that_onnxruntime_gives(name):
    network = read_network(network_path(name))
    inputs = data_set(name)[0].reshape(-1, *network.input_shape) / np.float32(255 if name in UNIT_RANGE else 1)
    expected = run(decompress(read_bytes(network_path(name))), inputs, optimized=True).argmax(axis=1)
    assert (labels(network, inputs) == expected).all()


@pytest.mark.parametrize(
    ("path", "prepare", "accuracy"),
    [
        ("finn/TFC_1W1A.onnx", lambda images: images / np.float32(255), 93.0),
        ("finn/TFC_1W1A.lowered.onnx", lambda images: images / np.float32(255), 93.0),
        ("finn/sfc.onnx", lambda images: images / np.float32(255), 97.8),
        ("finn/tfc_multithreshold.onnx", lambda images: images, 93.0),
        ("larq/mnist.h5", lambda images: images > 127, 82.8),
    ],
)
def test_qonnx_and_larq_networks_have_their_accuracy(path, prepare, accuracy):
    images, truth = data_set("mnist")
    found = 100 * (labels(read_network(PUBLIC / path), prepare(images)) == truth).mean()
    assert round(found, 1) == accuracy


@pytest.mark.parametrize("name", ["conv-chain", "relu-head", "shortcut", "shortcut-prelu"])
def test_networks_for_clothes_give_the_class_that_onnxruntime_gives(name):
    inputs = data_set(name)[0][:100].reshape(-1, 1, 28, 28) / np.float32(255)
    expected = run(read_bytes(network_path(name)), inputs, optimized=True).argmax(axis=1)
    assert (labels(read_network(network_path(name)), inputs) == expected).all()


@pytest.mark.parametrize("path", sorted(SHARED.glob("cases/exports/*.onnx")), ids=lambda path: path.stem)
def test_each_export_gives_the_classes_that_its_library_gave(path):
    with np.load(path.with_suffix(".npz")) as saved:
        inputs, classes = saved.values()
    assert (labels(read_network(path), inputs / np.float32(255 if inputs.dtype == np.uint8 else 1)) == classes).all()


@pytest.mark.parametrize(
    "path",
    [path for folder in ("low-bit", "not-binary", "finn") for path in sorted(PUBLIC.glob(f"{folder}/*.onnx"))],
    ids=lambda path: path.stem,
)
def test_each_qonnx_file_gives_what_its_operators_give_one_by_one(path):
    network, rng = read_network(path), np.random.default_rng(0)
    inputs = np.float32(rng.integers(0, 256, (3, 1, *network.input_shape)) / (1 if network.integers else 255))
    for given, outcome in zip(inputs, outcomes(network, inputs), strict=True):
        np.testing.assert_allclose(outcome.outputs(network.output), run_qonnx(path, given).ravel(), 1e-4, 1e-4)


def test_mnist_as_idx_is_the_same_as_npz():
    idx = read_images(PUBLIC / "mnist/t10k-images-idx3-ubyte.gz", PUBLIC / "mnist/t10k-labels-idx1-ubyte.gz")
    npz = read_images(PUBLIC / "mnist/test.npz")
    assert idx.pixels.dtype == np.uint8 and (idx.pixels == npz.pixels).all() and (idx.labels == npz.labels).all()


@pytest.mark.parametrize("path", sorted(PUBLIC.glob("vnnlib/*/*.vnnlib")), ids=lambda path: path.stem)
def test_each_dialect_is_read_whole_or_refused_by_name(path):
    text = read_text(path)
    if path.stem in REFUSED:
        with pytest.raises(UnsupportedError, match=REFUSED[path.stem]):
            read_property(text)
        return
    code = "\n".join(line.split(";")[0] for line in text.splitlines() if "declare-" not in line)
    prop = read_property(text)
    boxes, outputs = prop.boxes, prop.declarations.outputs
    assert bool(prop.constraints) == (path.stem in ("acc", "single_network"))
    mentions = sum(len(atom.terms) for box in boxes for atom in box.goal.atoms() if atom.terms[0][0] < outputs)
    assert not boxes or mentions == code.count("Y") * (
        2 if path.stem == "acasxu_prop_6" else 1
    )  # Its two boxes share a goal.


def test_a_traffic_sign_property_matches_its_network():
    prop = read_property(read_text(PUBLIC / "traffic-signs/vnnlib/model_30_idx_8258_eps_5.00000.vnnlib.gz"))
    (case,), closures = cases_of(prop, read_network(network_path("traffic-signs-30")))
    assert not closures and len(case.goal.parts) == 42
    assert max((case.region.high - case.region.low).fractions()) == 10
