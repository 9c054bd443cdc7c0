import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import bnnverify
from bnnverify.formats.vnnlib import read_property
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.summary import summarize
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.firming import firm
from tests.cli.conftest import command  # noqa: F401
from tests.shared import SHARED, data_set, needs_shared, network_path

CASES = Path(__file__).with_name("cases")
TENTH = float(np.float32(0.1))
FLOAT32 = {"arithmetic": "float32", "threads": 1}


def network(*layers, **fields):
    return {"layers": [{"weights": weights, "bias": bias} for weights, bias in layers], "range": [0, 1], **fields}


# The class is the sign of a sum that is exactly 0 where the inputs are equal.
TIED = network(([[TENTH, TENTH, -TENTH, -TENTH]], 0), ([[1]], 0))


@pytest.mark.parametrize(
    ("name", "meets"),
    [("sigmoid-class", lambda y: y[0] <= 0), ("softmax", lambda y: y[2] >= y[1]), ("threshold", lambda y: y[0] >= 0)],
)
def test_a_property_that_only_float32_meets_is_not_refuted(name, meets):
    files = CASES / f"{name}.onnx", CASES / f"{name}.vnnlib"
    assert bnnverify.verify(*files, arithmetic="exact").verdict == "unsat"
    result = bnnverify.verify(*files)
    assert (result.verdict, result.reason, result.witness) == ("unknown", "rounding", None)
    session = onnxruntime.InferenceSession(files[0])
    assert meets(session.run(None, {session.get_inputs()[0].name: np.float32([result.borderline.input])})[0].ravel())


def test_the_element_type_chooses_the_arithmetic():
    text = (CASES / "typed.vnnlib").read_text()
    for element, arithmetic in (("float32", "float32"), ("real", "exact")):
        result = bnnverify.verify(CASES / "typed.onnx", text.replace("float32", element))
        assert (result.verdict, result.query["arithmetic"]) == ("sat", arithmetic)


@pytest.mark.parametrize(
    ("word", "value"),
    [("0.1", TENTH), ("16777217.0", 2**24), ("16777217.000000000000000001", 2**24 + 2), ("1e-45", 2.0**-149)],
)
def test_a_number_in_a_float32_property_is_the_nearest_float32(word, value):
    text = (CASES / "typed.vnnlib").read_text().replace("X[0,1] 1.0", f"X[0,1] {word}")
    assert read_property(text).boxes[0].high.fraction(1) == value


def test_a_tie_is_unknown_with_its_input_and_decided_in_exact_arithmetic():
    image = np.full(4, 0.3)
    result = bnnverify.robustness(TIED, image, radius=0, **FLOAT32)
    assert (result.verdict, result.reason, result.borderline.input) == ("unknown", "rounding", image.tolist())
    assert bnnverify.robustness(TIED, image, radius=0).verdict == "robust"
    images = np.array([image, [0.3, 0.3, 0.3, 0.4]])
    assert [found.borderline for found in bnnverify.predict(TIED, images, arithmetic="float32")] == [True, False]


@pytest.mark.parametrize("norm", ["linf", "l1"])
def test_the_smallest_radius_has_a_proof_below_the_band_and_a_witness_beyond_it(norm):
    image, edge = np.array([0.75, 0.5, 0.5, 0.5]), Fraction(1, 16 if norm == "linf" else 4)
    result = bnnverify.robustness(TIED, image, minimum=True, norm=norm, tolerance="1e-9", **FLOAT32)
    assert result.witness.replays_in_float32
    assert edge - 1e-4 < result.radius.lower < edge - 1e-8 and edge + 1e-8 < result.radius.upper < edge + 1e-4


def test_on_a_grid_a_tie_ends_the_proof_a_step_before_the_witness():
    result = bnnverify.robustness(TIED, np.array([0.7, 0.7, 0.5, 0.5]), minimum=True, levels=11, **FLOAT32)
    assert (result.radius.lower, result.radius.upper) == (Fraction(1, 10), Fraction(2, 10))
    assert result.witness.replays_in_float32


def test_a_tie_that_nothing_can_break_leaves_the_minimum_unknown():
    never = network(([[1, 1], [-1, 1], [1, -1]], 0), ([[TENTH] * 3] * 2, 0))
    result = bnnverify.robustness(never, np.array([0.5, 0.5]), minimum=True, levels=3, **FLOAT32)
    assert (result.verdict, result.reason, result.radius.lower, result.radius.upper) == ("unknown", "rounding", 0, None)


def test_where_float32_may_overflow_nothing_is_proved():
    steady = network(([[1, 1]], 1), ([[1]], 0)) | {"range": [0, 1e38]}
    assert bnnverify.robustness(steady, np.zeros(2), radius=1e38).verdict == "robust"
    assert bnnverify.robustness(steady, np.zeros(2), radius=1e38, **FLOAT32).reason == "rounding"


def test_a_file_s_arithmetic_is_the_default_and_is_saved(tmp_path):
    bnnverify.save(bnnverify.load(CASES / "softmax.onnx"), tmp_path / "saved.json")
    for source, arithmetic in (
        (CASES / "softmax.onnx", "float32"),
        (tmp_path / "saved.json", "float32"),
        (TIED, "exact"),
    ):
        assert bnnverify.sat(source, range=(-1, 1), target=1).query["arithmetic"] == arithmetic
    assert bnnverify.verify(tmp_path / "saved.json", CASES / "softmax.vnnlib").reason == "rounding"


def test_a_quantiser_that_float32_inputs_could_round_across_is_refused():
    def quantised(threshold):
        front = Steps(0, np.zeros(1, dtype=np.int64), np.array([[threshold]]), np.array([[-1.0, 1]]))
        return chain((1,), [Layer(Dense(np.ones((1, 1))), np.ones(1), np.zeros(1))], front, range=(0, 1))

    assert bnnverify.robustness(quantised(0.5 - 2.0**-26), np.ones(1), radius=0.5, **FLOAT32).verdict == "robust"
    with pytest.raises(bnnverify.UnsupportedError, match="midway"):
        bnnverify.robustness(quantised(0.5), np.ones(1), radius=0.5, **FLOAT32)


def test_a_summary_counts_the_neurons_whose_sums_can_tie():
    first, last = (np.eye(3).tolist(), 0), ([[1, 1]], 0)
    for weight, bias, count in ((TENTH, [TENTH, 0.05], 1), (TENTH, [TENTH, -TENTH], 2), (1, [1, 1], 0)):
        layers = network(first, ([[1, -1, 1]] * 2, bias), last)
        layers["layers"][1]["scale"] = weight
        assert [layer.exposed for layer in summarize(bnnverify.load(layers)).layers] == [None, count, None]


def test_the_command_line_counts_rounding_apart_and_says_what_to_do(command):  # noqa: F811
    Path("tied.json").write_text(json.dumps(TIED))
    np.save("images.npy", np.array([[0.3] * 4, [0.9, 0.3, 0.3, 0.3]]))
    status, out, *_ = command("robustness tied.json images.npy --radius 0 --arithmetic float32")
    assert status == 3 and "1 robust, 0 non_robust, 1 unknown (1 for rounding)" in out and "--arithmetic exact" in out
    assert command("predict tied.json images.npy --arithmetic float32")[1].count("may depend on float32") == 2


@needs_shared
def test_weights_of_a_tenth_get_no_proof_that_onnxruntime_contradicts():
    files = SHARED / "cases/rounding/tenths.onnx", SHARED / "cases/rounding/tenths.png"
    assert bnnverify.robustness(*files, range=(0, 1), radius="1/2550", arithmetic="exact").verdict == "robust"
    assert bnnverify.robustness(*files, range=(0, 1), radius="1/2550").reason == "rounding"
    assert bnnverify.predict(*files, range=(0, 1))[0].borderline


@needs_shared
def test_a_witness_in_a_thin_cell_gives_way_to_one_that_every_run_confirms():
    image = data_set("dense-small")[0][17]
    result = bnnverify.robustness(network_path("dense-small"), image, range=(0, 1), radius="6/255", threads=1)
    assert result.witness.replays_in_float32


def test_a_point_on_many_planes_leaves_them_all_on_the_right_side():
    """The class is +1 only where all twelve sums are at least 0, as they just are at the point."""
    weights = np.random.default_rng(0).choice([-TENTH, TENTH], (12, 40))
    corner = bnnverify.load(network((weights.tolist(), (-weights.sum(axis=1) / 2).tolist()), ([[1] * 12], -11)))
    box = Region.box(Rationals(np.zeros(40, dtype=np.int64)), Rationals(np.ones(40, dtype=np.int64)))
    point, sure = firm(corner, box, ClassGoal(1, True), Rationals(np.ones(40, dtype=np.int64), 2), Limits.start())
    assert sure and np.abs(point.floats - 0.5).max() < 1e-3
