"""Networks in JSON, and their summary."""

import dataclasses
import gzip
import json
from fractions import Fraction

import numpy as np
import pytest

from bnnverify.formats.json_network import NetworkJson, network_from_json, network_to_json
from bnnverify.formats.networks import parse_network, read_network
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.summary import summarize
from tests import generate, reference

LAYER = {"weights": [[1, -1], [1, 1]], "bias": [0, 1]}
SPARSE = {"starts": [0, 2, 3], "columns": [0, 2, 1], "weights": [1, -1, 2]}
CONVOLUTIONAL = {
    "input_shape": [3, 3, 1],
    "channels_last": True,
    "range": [0, "1/3"],
    "quantizer": {"thresholds": [0.25], "values": [-1, 1]},
    "layers": [
        {
            "weights": [[[[1, 1], [1, 0]]]],
            "conv": {"padding": [1, 1, 0, 0], "pad_values": 1},
            "bias": -1,
            "zero": 0,
            "pool": {"size": [3, 1], "minimum": [True]},
        },
        {"sparse": SPARSE, "scale": [1, 0.5]},
    ],
}


def one_layer(**fields):
    return {"layers": [LAYER | fields]}


@generate.seeds(100)
def test_a_round_trip_keeps_the_digest(seed):
    rng = np.random.default_rng(seed)
    network = generate.network(rng)
    span = (Fraction(-1, 3), Fraction(7))
    spans = [None, "paper", "unbounded", span, (span,) * network.grid.shape[2]]
    output = generate.pick(rng, ["scores", "softmax"])
    network = dataclasses.replace(network, range=generate.pick(rng, spans), output=output)
    saved = parse_network(json.dumps(network_to_json(network), allow_nan=False).encode())
    assert saved.digest == network.digest and saved.range == network.range


def test_the_plain_form_is_flat_and_has_the_papers_range():
    network = network_from_json(one_layer())
    assert (network.input_shape, network.range) == ((2,), "paper")
    assert network_to_json(network) == {"input_shape": [2]} | one_layer()


def test_the_extended_form_has_its_stated_meaning():
    network = network_from_json(CONVOLUTIONAL)
    assert network.range == (0, Fraction(1, 3))
    assert reference.scores(network, [Fraction(1, 4), 0, 0, 1, 1, 0, 1, 0, 0]) == [2, 0]


def test_a_whole_number_may_have_a_point():
    network = parse_network(json.dumps(one_layer(zero=-1.0) | {"input_shape": [2.0, 1.0]}).encode())
    assert network.digest == network_from_json(one_layer(zero=-1) | {"input_shape": [2, 1]}).digest


def test_arrays_stand_for_lists():
    arrays = {"layers": [{"weights": np.int8(LAYER["weights"]), "bias": [np.float32(0), np.int64(1)]}]}
    assert network_from_json(arrays).digest == network_from_json(one_layer()).digest


@pytest.mark.parametrize("encode", [lambda text: text.encode("utf-8-sig"), lambda text: gzip.compress(text.encode())])
def test_a_file_is_known_by_its_content(tmp_path, encode):
    (path := tmp_path / "network.onnx").write_bytes(encode("\r\n " + json.dumps(one_layer(), indent=1)))
    assert read_network(path).digest == network_from_json(one_layer()).digest


def test_a_long_sparse_layer_stays_sparse():
    rows = 100_000
    sparse = {"starts": np.arange(rows + 1), "columns": np.arange(rows), "weights": np.ones(rows), "inputs": rows}
    network = network_from_json({"layers": [{"sparse": sparse}]})
    assert network_from_json(network_to_json(network)).digest == network.digest


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], 'an object with "layers"'),
        ({"layers": []}, "layers: "),
        (one_layer(biases=[0, 0]), r"layers\[0\].biases: unknown field"),
        (one_layer(weights=[[1, 1], [1]]), r"layers\[0\].weights: entry \[1\] has 1 values, but entry \[0\] has 2"),
        (one_layer(weights=[[1, 1], 1]), r"entry \[1\] is not a list"),
        (one_layer(weights=[[1, [1]], [1, 1]]), r"entry \[0\]\[1\] is a list"),
        (one_layer(weights=[[1, True], [1, 1]]), r"entry \[0\]\[1\] is true, not a number"),
        (one_layer(weights=[[1, 1], ["1", 1]]), r'entry \[1\]\[0\] is "1", not a number'),
        (one_layer(weights=[1, 1]), "give a list of rows"),
        (one_layer(weights=[[]]), "at least one row and one column"),
        (one_layer(bias=[0, float("nan")]), r"bias: entry \[1\] is NaN"),
        (one_layer(bias=[0, None]), r"entry \[1\] is null"),
        (one_layer(bias=[0, 2**53 + 1]), r"entry \[1\] is an integer that float64 cannot hold"),
        (one_layer(bias=[10**400, 0]), r"entry \[0\] is too large"),
        (one_layer(bias=[0, 0, 0]), r"layers\[0\]: bias has 3 values for 2 rows"),
        (one_layer(bias=[0]), "bias has 1 value for 2 rows"),
        (one_layer(zero=True), r"layers\[0\].zero"),
        (one_layer(sparse=SPARSE), "either weights or sparse"),
        (one_layer(conv={}), "a convolution needs"),
        (one_layer(pool={"size": [1, 1]}), "pool: input: give"),
        (one_layer() | {"input_shape": [3]}, r"layers\[0\]: takes 2 values but is given 3"),
        (one_layer() | {"input_shape": [2, True]}, r"input_shape\[1\]"),
        (one_layer() | {"range": [1, 0]}, r"^range: low \(1\) is above high"),
        (one_layer() | {"range": [[0, 1]] * 3}, "range: 3 pairs"),
        (one_layer() | {"normalizer": {"scale": [1, 2, 3], "shift": 0}}, "normalizer.scale: give one number or 2"),
        (one_layer() | {"quantizer": {"thresholds": [1, 0], "values": [0, 1, 2]}}, "quantizer: .*ascending"),
        (one_layer() | {"quantizer": {"thresholds": [[0], [1]], "values": [[0, 1]] * 2}}, "quantizer: table"),
        ({"layers": [{"sparse": SPARSE}]}, "sparse: give inputs"),
        ({"layers": [{"sparse": SPARSE | {"inputs": 2}}]}, r"columns must lie in 0\.\.1"),
        ({"layers": [{"sparse": SPARSE | {"inputs": 3, "columns": [2, 2, 2]}}]}, "row 0 names column 2 twice"),
        ({"layers": [{"sparse": SPARSE | {"inputs": 3, "starts": [0, 4, 3]}}]}, "starts must rise"),
        ({"layers": [{"sparse": SPARSE | {"columns": [0, 1.5, 1]}}]}, "columns: give whole numbers"),
    ],
)
def test_bad_input_names_the_place_and_the_cause(value, message):
    with pytest.raises(InputError, match=message):
        parse_network(json.dumps(value).encode())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"p cnf 1 1", "not a network"),
        (b'{"layers": [', "truncated.*line 1"),
        (b'{"layers": [], "layers": []}', "'layers' occurs twice"),
        (b'{"layers": [{"weights": [[1e999]]}]}', "not a finite number"),
        (b"[" * 100_000, "nested too deeply"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_text_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        parse_network(data)


@pytest.mark.parametrize("conv", [{"padding": [10**7] * 4}, {"input": [1, 10**7, 10**7]}])
def test_a_few_numbers_cannot_ask_for_a_huge_layer(conv):
    with pytest.raises(LimitError):
        network_from_json({"input_shape": [1, 1], "layers": [{"weights": [[[[1]]]], "conv": conv}]})


def test_the_schema_describes_the_arrays():
    weights = NetworkJson.model_json_schema()["$defs"]["LayerJson"]["properties"]["weights"]
    assert {"type": "array", "items": {"type": "array", "items": {"type": "number"}}} in weights["anyOf"]


def test_the_summary_shows_layers_sparsity_and_the_sign_of_zero():
    summary = summarize(network_from_json(CONVOLUTIONAL))
    first, last = summary.layers
    assert (summary.input_stage, summary.range, summary.neurons) == ("quantised to 2 levels", "[0, 1/3]", 11)
    assert (first.kind, first.values, first.sparsity, first.sign_of_zero) == ("conv", "ternary", 0.25, 0)
    assert (first.window, first.pool, first.output_shape) == (
        "2×2, padding 1/1/0/0 with +1",
        "3×1, stride 3×1",
        [1, 1, 3],
    )
    assert (last.kind, last.values, last.sparsity, last.sign_of_zero) == ("sparse", "integer", 0.5, None)
