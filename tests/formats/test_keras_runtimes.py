"""Files that Keras 2 and 3, Larq and QKeras wrote, against the outputs that they gave."""

import io
import json
import tarfile
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest

import bnnverify
from bnnverify.formats.networks import parse_network
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.nodes import Steps, Sum
from bnnverify.model.rationals import Rationals
from tests import generate
from tests.formats.test_fuzz import damaged_value, refusals
from tests.shared import SHARED, needs_shared


@cache
def files():
    with tarfile.open(Path(__file__).parent / "data/keras.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


@pytest.mark.parametrize("name", [name for name in files() if not name.endswith(".npz")])
def test_a_model_computes_what_its_library_does(name):
    network, known = parse_network(files()[name]), np.load(io.BytesIO(files()[f"{Path(name).stem}.npz"]))
    inputs, expected = (known[key].reshape(len(known[key]), -1) for key in ("inputs", "outputs"))
    outcomes = evaluate_batch(network, Rationals.from_floats(inputs))
    assert np.allclose([outcome.outputs(network.output) for outcome in outcomes], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["estimator-keras2.h5", "estimator-keras3.keras"])
def test_a_straight_through_estimator_is_its_sign(name):
    assert [type(node) for node in parse_network(files()[name]).nodes[1:]] == [Sum, Steps, Sum]


@pytest.mark.parametrize("name", ["uint8-keras2.h5", "uint8-keras3.keras"])
def test_an_integer_input_takes_whole_values_only(name):
    network = parse_network(files()[name])
    assert network.integers == (0, 255)
    witness = bnnverify.robustness(network, np.full((2, 2), 9.0), range=(0, 255), minimum=True).witness
    assert all(value.is_integer() for value in witness.input)


@generate.seeds(12)
def test_a_damaged_description_is_read_or_refused(seed):
    rng = np.random.default_rng(seed)
    data = files()[generate.pick(rng, [name for name in files() if name.endswith(".h5")])]

    def damaged():
        with h5py.File(copy := io.BytesIO(data), "r+") as file:
            file.attrs["model_config"] = json.dumps(damaged_value(rng, json.loads(file.attrs["model_config"])))
        return copy.getvalue()

    assert refusals(parse_network, (damaged() for _ in range(10)))


@needs_shared
def test_the_exports_give_their_libraries_classes():
    paths = [path for path in (SHARED / "cases/exports").iterdir() if path.suffix in (".h5", ".keras")]
    assert len(paths) >= 7
    for path in paths:
        known = np.load(path.with_suffix(".npz"))
        predictions = bnnverify.predict(
            path, known["images"], range=(0, 1) if known["images"].dtype == np.uint8 else None
        )
        assert [prediction.label for prediction in predictions] == known["labels"].tolist(), path.name


@needs_shared
def test_a_class_of_the_users_own_is_not_taken_for_larqs():
    with pytest.raises(UnsupportedError, match="'mine>SteSign' is a class of your own"):
        bnnverify.load(SHARED / "cases/faults/own-class.keras")
