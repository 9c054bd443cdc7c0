"""Each parser of ours, on seeded damage to a good file. It must read the file or refuse it, and never crash."""

import io
import json
import re
import warnings

import numpy as np
import pytest

from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.formats.features import parse_features
from bnnverify.formats.formulas import parse_formula
from bnnverify.formats.images import parse_images
from bnnverify.formats.json_network import network_from_json, network_to_json
from bnnverify.formats.labels import parse_labels
from bnnverify.formats.vnnlib.properties import read_property
from bnnverify.model.errors import InputError
from bnnverify.model.summary import summarize
from tests import generate

TOKENS = [
    "",
    "0",
    "-1",
    "1e999",
    "9" * 30,
    "nan",
    "\n",
    "\r",
    "\0",
    '"',
    ",",
    ";",
    "\t",
    "(",
    ")",
    "#",
    "é",
    "x",
    "b",
    ".",
]
VALUES = [None, True, -1, 0, 1, 2, 3.5, 1e308, 10**30, "", "x", [], [[]], [0], [1, 1], [[1], [2]], {}, {"a": 1}]
PROPERTY = """(declare-const X_0 Real) (declare-const Y_0 Real) ; c
(assert (and (>= X_0 -1.5) (<= X_0 (/ 1 2)))) (assert (or (< (* 2 Y_0) 1e-1) (not (= Y_0 (- 3)))))"""


def damaged_text(rng, data):
    pieces = re.findall(rb"\w+|\W", data)
    for _ in range(rng.integers(1, 4)):
        at, other = rng.integers(len(pieces), size=2)
        token = generate.pick(rng, TOKENS).encode()
        pieces[at] = generate.pick(rng, [token, token + pieces[at], pieces[other], rng.bytes(1)])
    return b"".join(pieces[: len(pieces) if rng.random() < 0.9 else rng.integers(len(pieces))])


def damaged_value(rng, value):
    """A copy of a JSON value in which one part, at any depth, is missing or something else."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return generate.pick(rng, VALUES)
    copy, key = value.copy(), generate.pick(rng, list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damaged_value(rng, value[key])
    return copy


def refusals(parse, files):
    count = 0
    for file in files:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            warnings.simplefilter("error", RuntimeWarning)
            try:
                parse(file)
            except InputError:
                count += 1
            except Exception as error:
                error.add_note(f"The file was {file!r:.3000}")
                raise
    return count


def saved_array():
    np.save(file := io.BytesIO(), np.uint8([[1, 2], [3, 4]]))
    return file.getvalue()


def reduced(data):
    return network_from_cnf(parse_formula(data))


SAMPLES = {
    "dimacs": (reduced, b"c a\np cnf 3 4\n1 -2 0\n3 0\nb 1 2 -3 0 2 1 0\n1 2 >= 1 # -3\n"),
    "opb": (reduced, b"* #variable= 3 #constraint= 2\n+1 x1 -2 ~x2 >= -1 ;\n3 x3 = 3;\n"),
    "labels": (lambda data: parse_labels(data, ["a.png", "b.png"]), b'Title\nfile,label\n"a.png",1\nb.png,2\n'),
    "samples": (parse_images, b'Title\nid;a;"b c";label\n0;1,5;2;1\n1;-3;4e1;0\n'),
    "features": (lambda data: parse_features(data.decode("latin-1")), b"name,low,high,levels,unit\na,0,1.5,4,1/2\n"),
    "npy": (parse_images, saved_array()),
    "idx": (parse_images, b"\0\0\x08\x02\0\0\0\x01\0\0\0\x02\x05\x06"),
    "json image": (parse_images, b'[[0.5, "1/3"], [1, 2]]'),
    "vnnlib": (lambda data: read_property(data.decode("latin-1")), PROPERTY.encode()),
}


@pytest.mark.parametrize("kind", SAMPLES)
@generate.seeds(3)
def test_damaged_text(kind, seed):
    rng, (parse, data) = np.random.default_rng(seed), SAMPLES[kind]
    parse(data)
    assert refusals(parse, (damaged_text(rng, data) for _ in range(100))) > 10


@generate.seeds(20)
def test_damaged_json_networks(seed):
    rng = np.random.default_rng(seed)
    value = json.loads(json.dumps(network_to_json(generate.pick(rng, [generate.network, generate.graph])(rng))))
    assert refusals(lambda file: summarize(network_from_json(file)), (damaged_value(rng, value) for _ in range(30))) > 5
