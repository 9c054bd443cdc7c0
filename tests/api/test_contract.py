"""Defaults, refusals and what a result says about itself."""

from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.api import occlusion as occlusion_api
from bnnverify.api import sat as sat_api
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.runtime.limits import Answer
from bnnverify.solvers.searches.findings import Findings
from tests.shared import ROOT

PAPER = ROOT / "examples/paper.json"
IMAGE = [[2, 3], [13, 14], [15, 16]]
DIGITS = ROOT / "examples/dense-small.onnx"
DIGIT = ROOT / "examples/digit.png"
COLOUR = {"input_shape": [3, 2, 2], "layers": [{"weights": [[1] * 12], "bias": [0]}]}


def test_a_result_says_what_was_proved():
    result = bnnverify.occlusion(PAPER, IMAGE, size=(2, 2), threads=1)
    assert (result.verdict, result.label, result.predicted) == ("non_robust", 2, 2)
    assert result.witness.position == (1, 0)
    assert Fraction(-3, 2) < result.witness.color < -1
    assert result.witness.replays_in_float32
    assert result.witness.input_exact is None
    assert result.query.items() >= {"range": "unbounded", "levels": "real", "label": "predicted"}.items()
    assert result.version == bnnverify.__version__
    same = bnnverify.occlusion(PAPER.read_bytes(), np.float32(IMAGE), size=(1, 1))
    assert (same.network_hash, same.image_hash) == (result.network_hash, result.image_hash)


def test_a_witness_that_no_float_holds_is_given_as_fractions():
    layers = [{"weights": [[3], [-3]], "bias": [-1, 1]}, {"weights": [[1, 1]], "bias": [-1]}]
    witness = bnnverify.occlusion({"layers": layers}, [0], size=(1, 1)).witness
    assert (witness.input_exact, witness.replays_in_float32) == (["1/3"], False)


def test_a_wrong_prediction_is_its_own_witness():
    result = bnnverify.robustness(PAPER, IMAGE, radius=0, label=1)
    assert (result.verdict, result.witness.input, result.witness.label) == ("non_robust", [2, 3, 13, 14, 15, 16], 2)


def test_labels_of_a_data_set_are_the_default():
    results = list(bnnverify.robustness_each(PAPER, [IMAGE] * 3, labels=[2, 0, 2], radius=0))
    assert [(r.index, r.label, r.verdict) for r in results] == [
        (0, 2, "robust"),
        (1, 0, "non_robust"),
        (2, 2, "robust"),
    ]
    predicted = bnnverify.robustness_each(PAPER, [IMAGE] * 3, labels=[2, 0, 2], label="predicted", radius=0)
    assert {result.verdict for result in predicted} == {"robust"}


def test_bytes_are_mapped_onto_the_range_and_floats_are_not():
    network = {"layers": [{"weights": [[1], [0]], "bias": [0, 0]}]}
    assert bnnverify.predict(network, np.uint8([51]), range=(-1, 1))[0].scores == [-0.6, 0]
    assert bnnverify.predict(network, [51])[0].scores == [51, 0]


def test_float32_pixels_count_as_on_their_grid():
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28), dtype=np.uint8)
    options = {"range": (0, 1), "levels": 256, "radius": 0}
    hashes = {bnnverify.robustness(DIGITS, image, **options).image_hash for image in (pixels, np.float32(pixels) / 255)}
    assert len(hashes) == 1


def test_a_time_out_is_unknown_and_lists_the_open_positions():
    result = bnnverify.occlusion(DIGITS, DIGIT, range=(0, 1), size=(1, 1), mode="free", timeout=1e-9)
    assert result.verdict == "unknown"
    assert len(result.undecided) == 28 * 28


@pytest.mark.parametrize("values", [[1, 1, 1, 1, 1, 1], [2, 3, -1.25, -1.25, -1.25, -1.25]])
def test_no_engine_gets_a_false_witness_past_the_replay(monkeypatch, values):
    """The first point has another class, and the second lies outside the range."""
    monkeypatch.setattr(sat_api, "settle", lambda *_: Answer("liar", Rationals.from_floats(np.array(values))))
    with pytest.raises(bnnverify.EngineError):
        bnnverify.sat(PAPER, target=0)


def test_no_sweep_gets_a_false_colour_past_the_replay(monkeypatch):
    monkeypatch.setattr(
        occlusion_api.OcclusionQuestion, "_search", lambda *_: [Findings("liar", [(0, 0)], color=[Fraction(2)])]
    )
    with pytest.raises(bnnverify.EngineError):
        bnnverify.occlusion(PAPER, IMAGE, size=(1, 1))


@pytest.mark.parametrize(
    ("call", "network", "image", "options", "message"),
    [
        ("occlusion", PAPER, IMAGE, {"size": (4, 1)}, "size: a 4×1 window is larger than the 3×2 image"),
        ("occlusion", PAPER, IMAGE, {"size": (2, 2), "position": (2, 0)}, r"position: .* last that fits is \[1, 0\]"),
        ("occlusion", PAPER, IMAGE, {"size": (0, 2)}, r"size\[0\]"),
        ("occlusion", PAPER, IMAGE, {}, "size: give either"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "colour": 0}, "colour: unknown field"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "label": 4}, "label: 4 is not a class"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "mode": "free"}, "range: .* bounded"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "range": (0, 15)}, r"pixel \[2, 1\] is 16, .* \[0, 15\]"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "range": (0, 20), "color": 21}, "color: 21 is outside"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "range": (1, 0)}, "range: low"),
        ("occlusion", PAPER, IMAGE, {"size": (1, 1), "range": (0, float("nan"))}, "range: nan is not a finite"),
        ("occlusion", PAPER, [[2, 3], [4]], {"size": (1, 1)}, "image: the rows differ"),
        ("occlusion", PAPER, np.transpose(IMAGE), {"size": (1, 1)}, r"image: shape \[2, 3\] does not fit"),
        ("occlusion", PAPER, np.full((3, 2), np.nan), {"size": (1, 1)}, "not finite"),
        ("occlusion", PAPER, np.uint8(IMAGE), {"size": (1, 1)}, "range: an 8-bit image"),
        ("occlusion", PAPER, [IMAGE, IMAGE], {"size": (1, 1)}, "occlusion_each"),
        ("occlusion", DIGITS, DIGIT, {"size": (1, 1)}, "range: required"),
        ("occlusion", COLOUR, np.zeros((3, 2, 2)), {"size": (1, 1)}, "channels: required"),
        ("robustness", DIGITS, DIGIT, {"range": (0, 1), "levels": 256, "radius": 0.01}, "2/255 and 1/85"),
        ("robustness", DIGITS, DIGIT, {"range": (0, 1), "levels": 2, "radius": 1}, "nearest valid values are 0 and 1"),
        ("robustness", PAPER, IMAGE, {"radius": 1, "minimum": True}, "radius: give either"),
        ("robustness", PAPER, IMAGE, {"radius": 0.5, "norm": "l0"}, "whole number"),
        ("robustness", PAPER, IMAGE, {"radius": "1/0"}, "radius: .* not a finite number"),
        ("robustness", PAPER, IMAGE, {"radius": 0.1, "engine": "cpsat"}, "levels: engine cpsat needs inputs on a grid"),
        ("sat", PAPER, None, {}, "target: required"),
        ("sat", DIGITS, None, {"range": (0, 1), "target": 1}, "levels: required"),
        ("sat", PAPER, None, {"target": 1, "engine": "cpsat", "proof": "unused"}, "proof: only the engine cnf"),
    ],
)
def test_bad_input_names_its_place_and_cause(call, network, image, options, message):
    with pytest.raises(bnnverify.InputError, match=message):
        getattr(bnnverify, call)(network, *([] if image is None else [image]), **options)
