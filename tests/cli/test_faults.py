"""What the command line makes of files that are easily misread, and of Ctrl-C."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.shared import SHARED, needs_shared

FAULTS = SHARED / "cases/faults"


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, b"")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "kind", "remedy"),
    [
        (b"\x08\x01\x12\x9a\x88\x03\x0a", "SavedModel", "model.save"),
        (zipped("m/saved_model.pb"), "SavedModel", "model.save"),
        (b"\x1c\0\0\0TFL3", "TFLite", "tf2onnx"),
        (b"\x0a\x40\x0a\x01x\x12\x0bPlaceholder", "frozen", "tf2onnx"),
        (zipped("archive/data.pkl", "archive/version"), "PyTorch checkpoint", "torch.onnx.export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint", "torch.onnx.export"),
        (pickle.dumps({}), "pickle", "ONNX"),
        (b' \0\0\0\0\0\0\0{"weight": {}}', "safetensors", "torch.onnx.export"),
        (b'{"class_name": "Sequential", "config": {"layers": []}}', "architecture", "model.save"),
        (b"backend: tensorflow\nclass_name: Sequential\n", "architecture", "model.save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_told_what_it_is(command, data, kind, remedy):
    Path("model").write_bytes(data)
    for name in ("inspect", "sat"):
        status, _, errors = command(f"{name} model")
        assert status == 2 and kind in errors and remedy in errors


def test_a_saved_model_is_a_folder(command):
    Path("model").mkdir()
    Path("model/saved_model.pb").touch()
    assert "model: this is a TensorFlow SavedModel" in command("inspect model")[2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x1f\x8b\x08", "the compressed file is damaged or truncated"),
        (b"\x89HDF", "the HDF5 file is damaged or truncated"),
        (b'{"layers":\n [', "the JSON is malformed or truncated at line 2, column 3"),
        (b'{"\xff": 1}', "byte 2 is not UTF-8 text; save the file as UTF-8"),
        (b"[" + b"1" * 5000 + b"]", "the JSON holds an integer of thousands of digits"),
        (
            b"p cnf 30000000 1\n1 0\n",
            "the header declares 30,000,000 variables, of which more than 1,048,576 are not used",
        ),
    ],
    ids=range(6),
)
def test_a_message_is_in_our_own_words(command, data, message):
    Path("file").write_bytes(data)
    assert command("sat file")[::2] == (2, f"error: file: {message}\n")


def test_a_selection_of_bytes_is_read_as_the_whole_is(command):
    Path("net.json").write_text(json.dumps({"layers": [{"weights": [[1, 1]], "bias": [-0.5]}]}))
    np.save("dark.npy", np.uint8([[0, 1], [255, 255]]))
    np.save("bits.npy", np.uint8([[0, 0], [1, 1]]))
    assert "class -1" in command("predict net.json dark.npy --range 0 1 --select 0")[1]
    assert "pixels: " in command("predict net.json bits.npy --range 0 1 --select 0")[2]
    Path("labels.txt").write_text("0\n1\n")
    assert "100.00%" in command("predict net.json bits.npy --pixels values --labels labels.txt")[1]
    Path("labels.txt").write_text("1\n2\n")
    assert "label 2 is not a class" in command("predict net.json bits.npy --pixels values --labels labels.txt")[1]


@needs_shared
def test_figures_that_are_easily_wrong(command):
    table = np.loadtxt(SHARED / "public/tabular/wdbc.csv", delimiter=",", skiprows=1)
    np.savez("wdbc.npz", images=table[:, :-1], labels=table[:, -1])
    assert "accuracy 98.24%" in command(f"predict {SHARED}/networks/tabular-sigmoid.onnx wdbc.npz")[1]
    assert "to every input" in command(f"inspect {FAULTS}/constant.onnx")[1]
    np.save("zero.npy", np.zeros(593))
    out = command(f"robustness {FAULTS}/constant.onnx zero.npy --range -1 1 --radius 1")[1]
    assert out.startswith("robust for class 1; the network gives class 1 to every input")


INTERRUPT = """
import os, signal, sys, time

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class Finder:
    def find_spec(self, name, *_):
        if name == "typer":
            {}

sys.meta_path.insert(0, Finder())
from bnnverify.app.cli.main import main
main()
"""


@pytest.mark.parametrize(
    "way",
    [
        "signal.raise_signal(signal.SIGINT)",
        "try: signal.raise_signal(signal.SIGINT)\n            finally: raise ImportError",
        "Garbage(); time.sleep(30)",
    ],
    ids=["plain", "turned into another error", "in a finaliser"],
)
def test_ctrl_c_during_start_up_is_silent(way):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + INTERRUPT.format(way)
    process = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (130, "", "")
