"""Labels, bytes and networks whose figures would mislead."""

import numpy as np
import pytest

import bnnverify
from bnnverify.model.constant import constant_class
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.rationals import Rationals
from tests import generate

ONE_SCORE = {"layers": [{"weights": [[1, 1]], "bias": [-0.5]}]}
BITS = np.uint8([[0, 0], [0, 1], [1, 1]])


def test_one_score_takes_0_for_its_lower_class():
    options = {"range": (0, 1), "radius": 0}
    results = bnnverify.robustness_each(ONE_SCORE, BITS * 1.0, labels=np.uint8([0, 1, 0]), **options)
    assert [(r.label, r.verdict) for r in results] == [(-1, "robust"), (1, "robust"), (-1, "non_robust")]
    results = bnnverify.robustness_each(ONE_SCORE, BITS * 1.0, labels=[0.0, 1.0, 1.0], **options)
    assert {result.verdict for result in results} == {"robust"}
    assert bnnverify.robustness(ONE_SCORE, [0, 0], label=0, **options).verdict == "robust"
    assert bnnverify.occlusion(ONE_SCORE, [0, 0], label=0, size=(1, 1), range=(0, 0.25)).verdict == "robust"
    assert bnnverify.sat(ONE_SCORE, target=0).witness.label == -1
    with pytest.raises(bnnverify.InputError, match="labels: 0 is not a class"):
        bnnverify.robustness_each(ONE_SCORE, BITS * 1.0, labels=[-1, 0, 1], **options)


def test_bytes_that_also_fit_the_range_need_a_choice():
    def labels(images, span=(0, 1), **options):
        return [prediction.label for prediction in bnnverify.predict(ONE_SCORE, images, span, **options)]

    for span in ((0, 1), (-1, 1), (0, 16)):
        with pytest.raises(bnnverify.InputError, match=r"0 to 1, also lie in the range.*values.*bytes"):
            labels(BITS, span)
    with pytest.raises(bnnverify.InputError, match="pixels: "):
        bnnverify.robustness_each(ONE_SCORE, BITS, range=(0, 1), radius=0)
    assert labels(BITS, pixels="values") == labels(BITS > 0) == labels(BITS * 255) == [-1, 1, 1]
    assert labels(BITS, (0, 255)) == labels(BITS * 255.0, pixels="bytes") == [-1, 1, 1]
    assert labels(BITS, pixels="bytes") == labels(BITS * 0) == [-1, -1, -1]
    results = bnnverify.robustness_each(ONE_SCORE, BITS, range=(0, 1), radius=0, pixels="values")
    assert [result.predicted for result in results] == [-1, 1, 1]
    with pytest.raises(bnnverify.InputError, match="whole numbers from 0 to 255"):
        labels(BITS / 2, pixels="bytes")


@pytest.mark.parametrize(
    ("hidden", "last", "expected"),
    [
        ({"weights": [[0, 0], [0, 0]]}, {"weights": [[1, -1], [-1, 1]]}, 0),
        ({"weights": [[1, 1], [1, -1]], "scale": 0, "bias": -1}, {"weights": [[1, 1], [-1, 1]]}, 1),
        ({"weights": [[1, 1], [1, -1]]}, {"weights": [[1, 1]], "bias": -2.5}, -1),
        ({"weights": [[1, 1], [1, -1]]}, {"weights": [[1, 1], [1, -1]], "bias": [0, 5]}, 1),
        ({"weights": [[1, 1], [1, -1]]}, {"weights": [[1, 1]], "bias": -2}, None),
    ],
)
def test_a_verdict_says_that_the_network_is_constant(hidden, last, expected):
    assert bnnverify.robustness({"layers": [hidden, last]}, [0, 0], radius=0).constant_class == expected


@generate.seeds(300)
def test_no_input_contradicts_a_constant_class(seed):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, width=2)
    if (label := constant_class(network)) is not None:
        points = rng.integers(-3, 4, (30, network.inputs)) * rng.choice([0.5, 1, 1e6], (30, 1))
        assert {outcome.label for outcome in evaluate_batch(network, Rationals.from_floats(points))} == {label}


def test_a_few_bytes_cannot_ask_for_gigabytes():
    layers = [{"weights": [[[[1]]]], "conv": {"stride": [5000, 5000]}}]
    with pytest.raises(bnnverify.LimitError, match="memory: a query on this network needs"):
        bnnverify.sat({"input_shape": [5000, 5000], "layers": layers})
