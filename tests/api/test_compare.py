"""Two networks as one graph, against brute force on each."""

from dataclasses import replace

import numpy as np
import pytest

import bnnverify
from bnnverify.encoders.joint import Member
from bnnverify.encoders.merging import merged
from bnnverify.encoders.problem import Problem
from bnnverify.model.linear import Dense, with_weights
from bnnverify.model.nodes import Steps, Sum
from bnnverify.model.queries import Options
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches import differences
from bnnverify.solvers.searches.differences import Pair
from tests import certified, generate, reference
from tests.encoders.test_residual import assignments
from tests.shared import SHARED, needs_shared


@generate.seeds(50)
def test_merging_keeps_what_a_circuit_accepts(seed):
    problem = generate.open_problem(seed, kind=["binary", "ternary", "real"][seed % 3])
    circuit = problem.residual.circuit
    smaller, values = merged(circuit, len(problem.variables.rung_of)), assignments(circuit.top)
    assert (smaller.evaluate(values)[:, -1] == circuit.evaluate(values)[:, -1]).all()
    assert smaller.gates <= circuit.gates + 1


def varied(rng, network):
    """The network with up to two of its nodes changed, in ways that may or may not matter."""
    nodes = list(network.nodes)
    for place in rng.integers(1, len(nodes), rng.integers(0, 3)):
        node = nodes[place]
        if isinstance(node, Sum) and rng.random() < 0.5:
            nodes[place] = replace(node, shift=node.shift + rng.choice([0, 0, 2.0**-20, 1], len(node.shift)))
        elif isinstance(node, Sum):
            linear = node.terms[0].linear
            flipped = with_weights(linear, linear.weights * rng.choice([1, 1, 1, -1], linear.weights.shape))
            nodes[place] = replace(node, terms=(replace(node.terms[0], linear=flipped), *node.terms[1:]))
        elif isinstance(node, Steps) and rng.random() < 0.5:
            nodes[place] = replace(node, values=node.values * rng.choice([2, -1, 0.5]) + rng.choice([0, 0, 1]))
        elif isinstance(node, Steps):
            nodes[place] = replace(node, thresholds=node.thresholds + rng.choice([-0.25, 2.0**-20, 0.5]))
    return replace(network, nodes=tuple(nodes))


def classes(network, point):
    return reference.label(reference.scores(network, point))


@generate.seeds(50)
def test_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    kind = generate.pick(rng, ["binary", "ternary", "integer", "scaled"])
    first = (generate.graph if seed % 4 == 0 else generate.network)(rng, kind=kind, width=4)
    second = varied(rng, first)
    while seed % 7 == 0 and (second := generate.network(rng, (1, 1, first.inputs), kind=kind)).scores != first.scores:
        pass
    while (region := generate.region(rng, first, most=4)).step is None:
        pass
    pair = Pair((Member(first, np.arange(first.inputs)), Member(second, np.arange(first.inputs))), first)
    points = list(reference.points(first, region))
    for point in points[:3]:
        both = reference.scores(first, point) + reference.scores(second, point)
        assert reference.scores(pair.joint.network, point) == both
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differences, "_batches", lambda *_: ()) if seed % 3 else None
        answer = pair.difference(region, Limits.start(Options(arithmetic="exact", threads=1)))
    assert answer.refuted == all(classes(first, point) == classes(second, point) for point in points)
    if answer.refuted:
        certified.check_refutation(Problem(pair.joint.network, region, pair.goal))
    else:
        assert region.contains(answer.point)
        assert classes(first, answer.point.fractions()) != classes(second, answer.point.fractions())


def wide(seed):
    rng = np.random.default_rng(seed)
    sizes = [(40, 100), (30, 40), (5, 30)]
    layers = [{"weights": rng.choice([-1, 1], size), "bias": rng.normal(size=size[0]) + 0.01} for size in sizes]
    return layers, lambda: bnnverify.load({"layers": [{k: v.tolist() for k, v in layer.items()} for layer in layers]})


def test_neurons_in_another_order_and_negated_need_no_search():
    layers, load = wide(0)
    first, order = load(), np.random.default_rng(1).permutation(30)
    layers[1] = {"weights": -layers[1]["weights"][order], "bias": -layers[1]["bias"][order]}
    layers[2]["weights"] = -layers[2]["weights"][:, order]
    result = bnnverify.compare(first, load(), levels=2)
    assert (result.verdict, result.engine, result.first_difference) == ("equivalent", "merging", 1)


def test_a_witness_has_both_classes_and_the_layer_is_named():
    layers, load = wide(0)
    first = load()
    layers[1]["weights"][3, 7] *= -1
    second = load()
    result = bnnverify.compare(first, second, threads=1)
    labels = [bnnverify.predict(network, result.witness.input)[0].label for network in (first, second)]
    assert (result.verdict, result.witness.labels, result.first_difference) == ("different", labels, 1)
    assert result.query["second_hash"] == second.digest != result.network_hash
    images = np.array([result.witness.input, np.ones(100)])
    near = bnnverify.compare_each(first, second, images, norm="l0", radius=0, levels=2, range=(-1, 1))
    assert [(one.verdict, one.index) for one in near] == [("different", 0), ("equivalent", 1)]


def test_channels_first_and_last_are_matched_by_pixel():
    rng = np.random.default_rng(3)
    first = generate.chain((2, 2, 3), (generate.Layer(Dense(rng.normal(size=(3, 12))), np.ones(1), np.zeros(1)),))
    weights = first.nodes[1].terms[0].linear.weights[:, first.grid.ravel()]
    second = generate.chain((2, 3, 2), (generate.Layer(Dense(weights), np.ones(1), np.zeros(1)),), None, True)
    assert bnnverify.compare(first, second, range=(0, 1), levels=2).verdict == "equivalent"


def test_float32_is_equivalent_only_if_no_run_can_differ():
    layers, load = wide(0)
    assert bnnverify.compare(load(), load(), levels=2, arithmetic="float32").verdict == "equivalent"
    layers[2] |= {"weights": layers[2]["weights"] * 0.1, "bias": np.zeros(5)}
    result = bnnverify.compare(load(), load(), levels=2, arithmetic="float32")
    assert (result.verdict, result.reason, len(set(result.borderline.labels))) == ("unknown", "rounding", 1)


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        ({"layers": [{"weights": [[1, 1, 1]], "bias": [0]}]}, {}, r"shape \[3\], but the first network's \[2\]"),
        ({"layers": [{"weights": [[1, 1], [1, -1]], "bias": [0, 0]}]}, {}, "2 score"),
        (None, {"radius": 1}, "image: required"),
        (None, {"image": [1, 1]}, "radius: required"),
        (None, {"ties": "violate"}, "do not apply"),
    ],
)
def test_refusals(second, options, cause):
    first = {"layers": [{"weights": [[1, 1]], "bias": [0]}]}
    with pytest.raises(bnnverify.InputError, match=cause):
        bnnverify.compare(first, second or first, **options)


@needs_shared
@pytest.mark.parametrize("stage", ["converted", "streamlined", "lowered"])
def test_finn_keeps_the_classes(stage):
    first, second = (SHARED / f"public/finn/TFC_1W1A{name}.onnx" for name in ("", f".{stage}"))
    result = bnnverify.compare(first, second, range=(0, 1), arithmetic="exact")
    assert (result.verdict, result.engine, result.first_difference) == ("equivalent", "merging", None)
