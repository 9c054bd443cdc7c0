import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest

import bnnverify
from tests.shared import ROOT

BOX = "".join(f"(assert (>= X_{i} -1))(assert (<= X_{i} 1))" for i in range(6))
NAMES = "".join(
    f"(declare-const {name} Real)" for name in [*(f"X_{i}" for i in range(6)), *(f"Y_{i}" for i in range(4))]
)
VERSION_2 = """(vnnlib-version <2.0>)
(declare-network f (declare-input X real [3,2]) (declare-output Y real [4]))
""" + "".join(f"(assert (>= X[{i},{j}] -1.0))(assert (<= X[{i},{j}] 1.0))" for i in range(3) for j in range(2))


def test_version_2_prints_the_standard_s_assignment(command):
    Path("p.vnnlib").write_text(VERSION_2 + "(assert (> Y[0] Y[2]))")
    status, out, _ = command("verify p.vnnlib --network f=examples/paper.json --timeout 10")
    lines = out.splitlines()
    assert (status, lines[0], lines[1], lines[8]) == (0, "sat", "X real [3,2]", "Y real [4]")
    inputs, outputs = [Fraction(text) for text in lines[2:8]], [float(text) for text in lines[9:]]
    assert max(map(abs, inputs)) <= 1
    assert bnnverify.predict("examples/paper.json", inputs)[0].scores == outputs
    assert outputs[0] > outputs[2]


def test_the_network_s_name_must_be_the_declared_one(command):
    Path("p.vnnlib").write_text(VERSION_2)
    status, _, errors = command("verify p.vnnlib --network g=examples/paper.json")
    assert status == 2
    assert "declares 'f', not 'g'" in errors


@pytest.mark.parametrize(
    ("condition", "seconds", "pattern"),
    [
        ("(> Y_0 Y_2)", 10, r"sat\n\(\(X_0 \S+\)\n( \([XY]_\d \S+\)\n){8} \(Y_3 \S+\)\)\n"),
        ("(> Y_0 2)", 10, "unsat\n"),
        ("(> Y_0 Y_2)", 1e-9, "timeout\n"),
        ("(> (* Y_0 Y_1) 0)", 10, "error\n"),
    ],
)
def test_the_competition_s_scripts_write_its_results_file(tmp_path, monkeypatch, condition, seconds, pattern):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    (tmp_path / "p.vnnlib").write_text(f"{NAMES}{BOX}(assert {condition})")
    instance = ["v1", "category", ROOT / "examples/paper.json", tmp_path / "p.vnnlib"]
    subprocess.run([ROOT / "vnncomp/prepare_instance.sh", *instance], check=True)
    subprocess.run([ROOT / "vnncomp/run_instance.sh", *instance, tmp_path / "out.txt", str(seconds)], check=True)
    assert re.fullmatch(pattern, (tmp_path / "out.txt").read_text())


def test_the_standard_s_questions(command):
    assert command("--name")[1] == "bnnverify\n"
    assert command("supports --onnx-element-types")[1] == "real\nfloat32\n"
    assert "MatMul" in command("supports --onnx-operators")[1].split()
    assert command("supports --telepathy")[0] == 2
