"""The checker against brute force and the engines: it accepts what is true, and nothing else."""

import shutil
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.api.certificates import certificate
from bnnverify.api.task import Task
from bnnverify.checker import file
from bnnverify.checker.goal import GoalGraph
from bnnverify.checker.whole import Matrix, whole
from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.images import Images
from bnnverify.model.linear import Dense
from bnnverify.model.queries import QUERIES
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.certificates import prove
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, reference
from tests.float32 import simulate
from tests.shared import ROOT


def valid(parts):
    return bnnverify.check(certified.packed(parts)).valid


@generate.seeds(60)
def test_products_are_exact_at_any_width(seed):
    rng = np.random.default_rng(seed)
    matrix, low, gaps = (
        rng.integers(-99, 99, shape).astype(object) * (3 ** int(rng.integers(50))) + rng.integers(2, size=shape)
        for shape in ((3, 4), (4, 2), (4, 2))
    )
    least, most = Matrix(whole(matrix)).bounds(whole(low), whole(high := low + abs(gaps)))
    assert (least == np.maximum(matrix, 0) @ low + np.minimum(matrix, 0) @ high).all()
    assert (most == np.maximum(matrix, 0) @ high + np.minimum(matrix, 0) @ low).all()


@generate.seeds(80)
def test_trying_every_point_agrees_with_brute_force(seed):
    problem = generate.graded_problem(seed) if seed % 4 == 0 else generate.problem(seed, graph=seed % 2 == 1)
    false = reference.satisfiable(problem.network, problem.region, problem.goal)
    assert valid(certified.by_points(problem.network, certified.claim_of(problem))) != false


def random_query(rng, network):
    channels, pick = network.grid.shape[2], generate.pick
    options = {"range": [[-1, 1], [-1, 2], [-2, 1]][:channels] if rng.random() < 0.3 else [-1, 1]}
    options |= {"ties": pick(rng, ["first", "violate"]), "levels": 3 if np.size(options["range"]) == 2 else 7}
    options |= {"target": pick(rng, network.labels)} if rng.random() < 0.3 else {}
    if (kind := pick(rng, ["robustness", "occlusion", "occlusion", "sat"])) == "sat":
        return kind, options | {"target": pick(rng, network.labels), "levels": 2}
    if kind == "robustness":
        unit = [pick(rng, [0, 1, 1, "1/2"]) * (at < 4) or 0 for at in range(network.inputs)]
        return kind, options | {
            "norm": pick(rng, ["linf", "l0", "l1", "l2"]),
            "radius": pick(rng, [1, 2]),
            "unit": unit,
        }
    options |= {"size": (1, int(rng.integers(1, 3)))} | ({"position": (0, 0)} if rng.random() < 0.5 else {})
    grey = {"channels": "grey", "color_range": [0, 1], "levels": pick(rng, [5, "real"])}
    fills = [grey, grey, {"color": "1/3"}, {"channels": "independent"}, {"mode": "free", "size": (1, 1)}]
    return kind, options | pick(rng, [*fills, fills[-1] | {"radius": 1}])


@generate.seeds(100)
def test_the_checker_reads_each_query_as_the_engines_do(seed):
    rng = np.random.default_rng(seed)
    network = generate.network(rng, shape=generate.pick(rng, [(2, 3), (2, 2, 2)]), conv=False)
    kind, options = random_query(rng, network)
    images = None if kind == "sat" else Images(rng.choice([-1.0, 1.0], network.input_shape))
    task = Task(network, QUERIES[kind].parse(options | {"threads": 1, "engine": "native"}), images)
    (result,) = task.results()
    if kind != "occlusion" or result.engine != "evaluation":  # A window's claim is not about the image itself.
        claim = {"query": result.query, "label": result.label}
        parts = certified.by_points(network, claim, images and task.question.image(0))
        parts[0]["supports"] &= bool(seed % 2)
        assert valid(parts) == (result.verdict in ("robust", "unsat"))
        assert parts[0]["hashes"] == [result.network_hash, *filter(None, [result.image_hash])]


@pytest.mark.parametrize("by", ["tree", "lemmas"])
def test_proofs_that_try_no_points(by, monkeypatch):
    for name in ("_TRIED", "_SHORT", "_BEARABLE"):
        monkeypatch.setattr(prove, name, -1)
    rng, found = np.random.default_rng(5), 0
    for _ in range(100):
        sizes = [(12, 9), (8, 12), (3, 8)]
        layers = [Layer(Dense(rng.choice([-1.0, 0, 1], s)), np.ones(1), rng.integers(-2, 3, s[0]) + 0.0) for s in sizes]
        network, ones = chain((9,), layers), Rationals(np.ones(9, dtype=np.int64))
        low = Rationals(rng.integers(-2, 3, 9))
        region = Region.box(low, low + ones, ones if by == "lemmas" else None)
        problem = Problem(network, region, ClassGoal(int(rng.integers(3)), True))
        if not problem.settled and decide(problem, Limits.start()).refuted:
            parts = certified.unpacked(certificate([network], certified.claim_of(problem), None, Limits.start()))
            found += parts[0]["proofs"][0]["by"] == by
            assert valid(parts)
    assert found >= 4


@generate.seeds(60)
def test_no_float32_run_contradicts_the_checker(seed):
    """Weights of ±0.1 without a bias tie, so that the class depends on the order of addition."""
    rng = np.random.default_rng(seed)
    tenth = float(np.float32(0.1))
    layers = [Layer(Dense(rng.choice([-tenth, tenth], s)), np.ones(1), np.zeros(1)) for s in [(8, 12), (3, 8)]]
    network = chain((12,), layers) if seed % 2 else generate.graph(rng, kind="scaled")
    point = Rationals(rng.choice([-1, 1], network.inputs), int(rng.choice([1, 3])))
    for label in {reference.label(simulate.run(network, point, rng)[-1].tolist()) for _ in range(6)}:
        problem = Problem(network, Region.box(point, point), ClassGoal(label, True))
        assert not valid(certified.by_points(network, certified.claim_of(problem, "float32")))


def test_the_bands_of_the_checker_and_of_the_engines_agree():
    """A window's proof is written unseen, which relies on the checker's bands being no wider."""
    network = bnnverify.load(ROOT / "examples/dense-small.onnx")
    pixels = np.random.default_rng(0).integers(0, 250, network.inputs) * (np.arange(network.inputs) % 3 > 0)
    region = Region.box(Rationals(pixels, 255), Rationals(pixels + 5 * (pixels > 0), 255))
    head, saved = certified.by_points(
        network, certified.claim_of(Problem(network, region, ClassGoal(0, False)), "float32")
    )
    graph = GoalGraph([file.canonical(saved, lambda _: None)], True)
    (found,) = file.bounded(graph, head["claim"], False, lambda: None)
    for place, band in Bands(network, Sizes.of_region(region)).stairs.items():
        gates = found.gates[place]
        assert len(gates.neurons) and np.allclose(gates.data[1], band[gates.neurons], rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("output", "scores", "holds"),
    [
        ("scores", (12, 13), True),
        ("sigmoid", (12, 13), False),
        ("sigmoid", (2, 3), True),
        ("softmax", (0, 1e-6), False),
    ],
)
def test_the_end_of_a_file_may_tie_two_scores(output, scores, holds):
    layers = [
        Layer(Dense(np.ones((1, 1))), np.ones(1), np.ones(1)),
        Layer(Dense(np.zeros((2, 1))), np.ones(1), np.array(scores, float)),
    ]
    network, zero = replace(chain((1,), layers), output=output), Rationals.from_fractions([Fraction(0)])
    problem = Problem(network, Region.box(zero, zero), ClassGoal(1, False))
    assert valid(certified.by_points(network, certified.claim_of(problem, "exact")))
    assert valid(certified.by_points(network, certified.claim_of(problem, "float32"))) == holds


def test_the_folder_runs_by_itself(tmp_path):
    (path,) = bnnverify.sat(ROOT / "examples/pigeons.cnf", certificate=tmp_path, engine="native").certificates
    shutil.copytree(ROOT / "bnnverify/checker", tmp_path / "copy")
    alone = "import runpy, sys; sys.modules['bnnverify'] = None; runpy.run_path('copy', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", alone, path], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(",")[0]) == (0, "valid: the class is never 1 on all of the range")
