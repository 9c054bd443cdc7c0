import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bnnverify

DIGIT = "examples/dense-small.onnx examples/digit.png --range 0 1"
PAPER = "examples/paper.json examples/paper-image.json"


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        (f"occlusion {PAPER} --size 2x2 --report intervals", 1, "row 1, column 0: [-3/2, -1) → 0"),
        (f"occlusion {PAPER} --size 2 --position 0,0 --range unbounded", 0, "robust for class 2"),
        (f"occlusion {PAPER} --size 2x2 --color-range -1 20", 0, "robust for class 2"),
        (f"occlusion {PAPER} --size 2x2 --color -5/4", 1, "in colour -5/4 gives class 0"),
        (f"occlusion {DIGIT} --size 1x1 --mode free --timeout 1e-9", 3, "undecided positions: 784"),
        (f"occlusion {DIGIT} --largest", 1, "the largest robust side is"),
        (f"robustness {DIGIT} --levels 256 --radius 1/255", 0, "robust for class 3"),
        (f"predict {DIGIT}", 0, "class 3"),
        ("sat examples/paper.json --target 0", 10, "sat for class 0"),
        ("sat examples/paper.json --target 3", 20, "unsat for class 3"),
        ("inspect examples/dense-small.onnx", 0, "78,400"),
        ("--version", 0, bnnverify.__version__),
        ("--help", 0, "robustness"),
    ],
)
def test_status_and_output(command, line, status, text):
    result = command(line)
    assert result[0] == status
    assert text in result[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"occlusion {DIGIT} --size 29x2", "larger than the 28×28 image"),
        (f"occlusion {DIGIT} --size 5x5x5", "size"),
        (f"occlusion {DIGIT} --size 5 --select 3:", "takes none"),
        (f"occlusion {DIGIT} --size 5 --plot nowhere/map.png", "no directory"),
        (f"occlusion {DIGIT} --size 5 --engine fast", "engine"),
        (f"occlusion {DIGIT} --sise 5", "--sise"),
        ("predict examples/dense-small.onnx examples/digit.png", "range"),
        ("predict examples/digit.png examples/digit.png --range 0 1", "digit.png"),
        ("sat missing.onnx", "missing.onnx"),
        (f"robustness {DIGIT} --radius 1/255 --radius=8/255", "--radius is given 2 times"),
        ("inspect examples/paper.json -o a.json --output b.json", "--output is given 2 times"),
        ("reduce examples/pigeons.cnf -o nowhere/a.json", "error: nowhere/a.json: No such file"),
    ],
)
def test_bad_input_is_one_message_and_status_2(command, line, cause):
    status, out, errors = command(line)
    assert (status, out) == (2, "")
    assert cause in errors
    assert "Traceback" not in errors


def test_a_data_set_prints_in_order_and_ends_with_a_summary(command):
    np.savez("set.npz", images=[[[2.0, 3], [13, 14], [15, 16]]] * 4, labels=[2, 2, 1, 2])
    line = "robustness examples/paper.json set.npz --radius 0.1 --select 1:"
    status, out, _ = command(line + " --json")
    results = [json.loads(text) for text in out.splitlines()]
    assert status == 1
    assert [(r["index"], r["verdict"]) for r in results] == [(1, "robust"), (2, "non_robust"), (3, "robust")]
    assert "clean accuracy 66.67%, certified accuracy 66.67%" in command(line)[1]


def test_dimacs_has_the_competition_s_lines(command):
    Path("f.cnf").write_text("p cnf 2 2\n1 2 0\n-1 0\n")
    status, out, _ = command("sat f.cnf")
    assert (status, out.splitlines()[-2:]) == (10, ["s SATISFIABLE", "v -1 2 0"])


@pytest.mark.parametrize("suffix", ["npy", "json", "png"])
def test_a_saved_witness_reproduces_the_violation(command, suffix):
    out = command(f"occlusion {DIGIT} --size 8 --json --save-witness w.{suffix}")[1]
    replayed = command(f"predict examples/dense-small.onnx w.{suffix} --range 0 1 --json")[1]
    assert json.loads(replayed)["label"] == json.loads(out)["witness"]["label"] != 3


def test_a_witness_that_no_float_holds_is_saved_exactly(command):
    layers = [{"weights": [[3], [-3]], "bias": [-1, 1]}, {"weights": [[1, 1]], "bias": [-1]}]
    Path("net.json").write_text(json.dumps({"layers": layers}))
    Path("image.json").write_text("[0]")
    assert "w.npy.json" in command("occlusion net.json image.json --size 1 --save-witness w.npy")[2]
    assert "class 1" in command("predict net.json w.npy.json")[1]


@pytest.mark.parametrize(
    ("line", "panels"),
    [
        (f"occlusion {DIGIT} --size 8", 4),
        (f"occlusion {PAPER} --size 2", 4),
        (f"occlusion {DIGIT} --size 1 --mode free --timeout 1e-9", 2),
        (f"robustness {DIGIT} --radius 0.3", 3),
        ("sat examples/paper.json --target 0", 1),
    ],
)
def test_a_plot_has_a_panel_for_each_thing_known(command, line, panels):
    command(line + " --plot map.png")
    with Image.open("map.png") as picture:
        assert picture.width == round(3.4 * panels * 130)
