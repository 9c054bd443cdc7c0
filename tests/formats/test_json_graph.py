"""Any graph in JSON, its digest and its summary."""

import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import bnnverify
from bnnverify.formats.json_network import network_from_json, network_to_json
from bnnverify.formats.networks import parse_network
from bnnverify.model import nodes
from bnnverify.model.constant import constant_class
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.summary import summarize
from tests import generate
from tests.shared import ROOT

SIGN = {"kind": "steps", "thresholds": [0], "values": [-1, 1]}
SHORTCUT = {
    "input_shape": [2],
    "range": [0, 1],
    "arithmetic": "float32",
    "nodes": [
        {"kind": "input"},
        {"kind": "sum", "terms": [{"weights": [[1, -1], [2, 1]]}], "bias": [0, -1]},
        SIGN,
        {"kind": "sum", "terms": [{"weights": [[1, 1], [1, -1]], "scale": 0.5}, {"source": 1}]},
        {"kind": "ramp", "kinks": [[0], [0]], "slopes": [[0.25, 1], [0, 1]], "start": [0, 0], "table": [0, 1]},
    ],
}


def digest_by_the_manual(value):
    def encoded(part):
        if isinstance(part, dict):
            return b"{" + b"".join(encoded(key) + encoded(part[key]) for key in sorted(part)) + b"}"
        if isinstance(part, str):
            return b'"' + part.encode() + b'"'
        if any(isinstance(leaf, dict | str) for leaf in np.array(part, dtype=object).flat):
            return b"[" + b"".join(map(encoded, part)) + b"]"
        numbers = np.nan_to_num(np.array(part, dtype="<f8"), nan=np.inf) + 0.0
        return f"({','.join(map(str, numbers.shape))})".encode() + numbers.tobytes()

    return hashlib.sha256(encoded(value)).hexdigest()


def scores(network, points):
    return [
        prediction.scores for prediction in bnnverify.predict(network, np.reshape(points, (-1, *network.input_shape)))
    ]


@generate.seeds(100)
def test_any_graph_comes_back_whole(seed):
    rng = np.random.default_rng(seed)
    network = generate.graph(rng)
    text = json.dumps(network_to_json(network, nodes=True), allow_nan=False)
    assert digest_by_the_manual(json.loads(text)) == network.digest
    points = rng.integers(-4, 5, (4, network.inputs)) / 2
    for saved in (parse_network(text.encode()), network_from_json(network_to_json(network))):
        assert saved.digest == network.digest
        assert np.allclose(scores(saved, points), scores(network, points), rtol=1e-9)
    if (label := constant_class(network)) is not None:
        assert {p.label for p in bnnverify.predict(network, points.reshape(-1, *network.input_shape))} == {label}
    assert summarize(network).scores == network.scores


def test_the_format_knows_every_field_of_the_model():
    """A field that is added to the model must be saved and hashed too."""
    known = {
        Network: "input_shape nodes channels_last range output arithmetic argmax_of integers",
        nodes.Sum: "terms shift rounding",
        nodes.Term: "source linear scale",
        nodes.Steps: "source table thresholds values domain strict rounding",
        nodes.Ramp: "source table kinks slopes start rounding",
        nodes.Extreme: "source pool",
        nodes.Rounding: "operations constants grain offset bypass late",
    }
    for kind, names in known.items():
        assert [field.name for field in dataclasses.fields(kind) if field.init] == names.split()


def test_digests_never_change():
    assert (
        bnnverify.load(ROOT / "examples/paper.json").digest
        == "3acca73a5f4738fe85bb4e398f0cf8f83ea41ee13ebaf16644db969ed378d8fd"
    )
    assert network_from_json(SHORTCUT).digest == "b04fd3e270fd4b8a0784961d4f605bb3eeb064dda92986236f5f0c92e474919b"


def test_the_digest_is_of_the_content_however_it_is_spelled():
    def digest(bias, **fields):
        return network_from_json({"layers": [{"weights": [[1], [0]], "bias": bias} | fields]}).digest

    assert digest(0) == digest([0.0, -0.0]) == digest(0, scale=[1, 1]) != digest([0, 1e-300])


def test_rounding_is_saved_and_hashed():
    value = json.loads(json.dumps(SHORTCUT))
    value["nodes"][1]["rounding"] = rounding = {"operations": 3, "constants": [0.5, 2], "grain": None, "offset": True}
    value["nodes"][2]["rounding"] = second = {"operations": 1, "constants": 1, "grain": 0.25, "bypass": [1, 0]}
    network = network_from_json(value)
    saved = network_to_json(network)
    assert [node.get("rounding") for node in saved["nodes"][1:3]] == [rounding, second]
    assert digest_by_the_manual(saved) == network.digest
    assert network.digest != network_from_json(SHORTCUT).digest


def test_files_that_the_first_release_saved_keep_their_meaning():
    for line in (Path(__file__).parent / "data/saved-by-0.1.0.jsonl").read_text().splitlines():
        case = json.loads(line)
        network = network_from_json(case["network"])
        assert np.allclose(scores(network, case["inputs"]), case["scores"], rtol=1e-12)
        assert network.arithmetic == "exact" and "layers" in network_to_json(network)


def test_nodes_have_their_stated_meaning():
    network = network_from_json(SHORTCUT)
    assert scores(network, [[1, 0], [0, 0.5]]) == [[2, 1], [-0.375, 0]]
    summary = summarize(network)
    described = [(layer.kind, layer.activation, layer.sign_of_zero, layer.sources) for layer in summary.layers]
    assert (described, summary.arithmetic) == ([("dense", "sign", 1, [-1]), ("dense", "ramp", None, [0, 0])], "float32")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"kind": "product"}, r"nodes\[1\]"),
        ({"kind": "input"}, "the first node, and no other"),
        (SIGN | {"source": 1}, r"nodes\[1\]: source: 1 is not an earlier node"),
        (SIGN | {"strict": [2]}, "strict: give 0 or 1"),
        (SIGN | {"table": [0, 1]}, "must name one of the 1 tables"),
        ({"kind": "sum", "terms": [{"weights": [[1]]}]}, r"terms\[0\]: takes 1 values but is given 2"),
        ({"kind": "sum", "terms": [{}, {"weights": [[1, 1]]}]}, "of one size"),
        ({"kind": "sum", "terms": [{}], "bias": [1, 2, 3]}, "bias: 3 numbers do not divide 2 values"),
        ({"kind": "sum", "terms": [{}], "rounding": {"operations": 1, "constants": -1}}, "negative"),
        ({"kind": "pool", "size": [1, 1]}, "input: give"),
    ],
)
def test_a_bad_node_is_named(node, message):
    with pytest.raises(InputError, match=message):
        network_from_json({"input_shape": [2], "nodes": [{"kind": "input"}, node]})
