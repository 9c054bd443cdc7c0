"""The option `certificate` and `check`, as users call them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bnnverify
from bnnverify.app.cli.main import run
from bnnverify.model.chain import Layer, chain
from bnnverify.model.linear import Dense
from bnnverify.solvers.certificates import prove
from tests import certified
from tests.shared import ROOT

SMALL, DIGIT = ROOT / "examples/dense-small.onnx", ROOT / "examples/digit.png"
ONE = np.ones(1)
MAJORITY = chain((3,), [Layer(Dense(np.eye(3)), ONE, 0 * ONE), Layer(Dense(np.ones((1, 3))), ONE, 0 * ONE)])


def checked(result):
    (path,) = result.certificates
    found = bnnverify.check(path)
    assert found.valid and result.network_hash in found.claim and (result.image_hash or "") in found.claim
    return found.claim


@pytest.mark.parametrize(
    "options", [{"radius": "2/255"}, {"radius": "2/255", "levels": 256}, {"radius": "1/8", "norm": "l1"}]
)
def test_a_real_network(options, tmp_path):
    result = bnnverify.robustness(SMALL, DIGIT, range=(0, 1), certificate=tmp_path / "new", timeout=10, **options)
    assert checked(result).startswith(
        f"the class is {result.label} within the radius of the image, in exact arithmetic and"
    )


def test_a_window(tmp_path):
    for mode in ("uniform", "free"):
        result = bnnverify.occlusion(
            SMALL, DIGIT, range=(0, 1), size=(2, 2), position=(9, 9), mode=mode, certificate=tmp_path
        )
        assert "position: [9, 9]" in checked(result)


def test_each_image_has_its_file_and_a_violation_leaves_none(tmp_path):
    images, options = np.array([[1.0, 1, 1], [1, 1, -1]]), {"range": (-1, 1), "norm": "l0", "certificate": tmp_path}
    for radius, names in ((0, ["0", "1"]), (1, ["0"])):
        results = list(bnnverify.robustness_each(MAJORITY, images, radius=radius, **options))
        assert [bool(result.certificates and checked(result)) for result in results] == [True, not radius]
        assert sorted(path.name for path in tmp_path.iterdir()) == [f"robustness-image-{name}.cert" for name in names]


def test_two_networks(tmp_path):
    second = replace(MAJORITY.nodes[-1], shift=ONE / 2)
    other = replace(MAJORITY, nodes=(*MAJORITY.nodes[:-1], second))
    result = bnnverify.compare(MAJORITY, other, range=(-1, 1), levels=2, certificate=tmp_path)
    assert other.digest in checked(result)
    head, *networks = certified.unpacked(Path(result.certificates[0]).read_bytes())
    networks[1]["nodes"][-1]["bias"] = 1.5
    head["hashes"][1] = bnnverify.load(networks[1]).digest
    assert bnnverify.check(certified.packed([head, *networks])).reason == "a point may meet the goal"


def test_a_property(tmp_path):
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "X_2", "Y_0"))
    box = "".join(f"(assert (> X_{at} {low}))(assert (<= X_{at} 1))" for at, low in enumerate((0, 0, -1)))
    result = bnnverify.verify(MAJORITY, f"{names}{box}(assert (<= Y_0 0.5))", certificate=tmp_path)
    assert result.query["property_hash"] in checked(result)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (bnnverify.robustness, {"range": (-1, 1), "minimum": True}, "a given radius or size"),
        (bnnverify.count, {"range": (-1, 1), "radius": 1}, "none for count"),
        (bnnverify.occlusion, {"size": (1, 1), "range": "unbounded"}, "bounded range"),
    ],
)
def test_what_has_no_certificate_is_refused_at_the_start(function, options, cause, tmp_path):
    with pytest.raises(bnnverify.UnsupportedError, match=cause):
        function(MAJORITY, [1.0, 1.0, 1.0], certificate=tmp_path / "new", **options)
    assert not list(tmp_path.iterdir())


def test_without_a_proof_the_verdict_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(prove, "_MOST_STEPS", 0)
    result = bnnverify.robustness(SMALL, DIGIT, range=(0, 1), radius="4/255", certificate=tmp_path)
    assert (result.verdict, result.reason, result.certificates) == ("unknown", "incomplete", None)


def test_the_command_line(tmp_path, capsys):
    assert run(["sat", str(ROOT / "examples/pigeons.cnf"), "--certificate", str(tmp_path)]) == 20
    path = tmp_path / "sat.cert"
    assert f"c wrote {path}" in capsys.readouterr().out
    assert run(["check", str(path)]) == 0 and capsys.readouterr().out.startswith("valid: the class is never 1")
    head, network = certified.unpacked(path.read_bytes())
    path.write_bytes(certified.packed([head | {"proofs": []}, network]))
    assert run(["check", str(path), "--json"]) == 1 and '"valid": false' in capsys.readouterr().out
    assert run(["check", str(SMALL)]) == run(["check", str(tmp_path / "none")]) == 2


def test_a_drat_proof_of_the_empty_clause_says_so(tmp_path, capsys):
    words = ["robustness", str(SMALL), str(DIGIT), "--range", "0", "1", "--levels", "256", "--radius", "0"]
    assert run([*words, "--proof", str(tmp_path)]) == 0
    assert "just the empty clause. --certificate" in capsys.readouterr().out
