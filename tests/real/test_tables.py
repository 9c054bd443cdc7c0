"""Truth tables and elimination against the circuit itself, and their refinement against the tree search."""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest

import bnnverify
from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.real import engine
from bnnverify.solvers.real.refine import refine
from bnnverify.solvers.real.system import split
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.tighten import buckets, tables
from tests import certified, generate, reference
from tests.shared import SHARED, data_set, needs_shared, network_path


def drain(search):
    try:
        while True:
            next(search)
    except StopIteration as end:
        return end.value


def assignments(count):
    return np.indices([2] * count).reshape(count, -1).T


def totals(factors, values):
    return sum(table[tuple(values[:, member] for member in scope)] for scope, table in factors)


@generate.seeds(250)
def test_margins_hold_wherever_the_circuit_accepts(seed):
    circuit = generate.open_problem(seed, real=True).residual.circuit
    widest = [1, 2, 3, 14][seed % 4]
    with patch.object(tables, "WIDEST", widest):
        found = drain(tables.margins(circuit, 1 << 30))
    if found and circuit.inputs <= 12:
        values = assignments(circuit.inputs)
        sums = np.zeros((len(values), 1)) + found.constants + totals(found.factors, values)
        allowed, accepted = (sums >= 0).any(axis=1), circuit.evaluate(values)[:, -1] == 1
        assert (allowed == accepted).all() if widest >= circuit.inputs else (allowed >= accepted).all()


@generate.seeds(200)
def test_elimination_finds_the_maximum_or_a_bound(seed):
    rng = np.random.default_rng(seed)
    scopes = [tuple(rng.permutation(9)[: rng.integers(0, 5)].tolist()) for _ in range(rng.integers(1, 12))]
    factors = [tables.Factor(scope, rng.integers(-9, 10, (*(2,) * len(scope), 3))) for scope in scopes]
    most = (totals(factors, assignments(9)) + np.zeros((1, 3))).max(axis=0)
    best = drain(buckets.maximize(factors, 3, 1 << 30))
    assert best.bounds.tolist() == most.tolist()
    assert totals(factors, best.assignment(1, rng.integers(0, 2, 9))[None]).ravel()[1] == most[1]
    assert (drain(buckets.maximize(factors, 3, 1 << 13)).bounds >= most).all()


def convolutional(seed):
    """Two convolutions and the scores, on a box around an image of whole numbers."""
    rng = np.random.default_rng(seed)
    first = Conv(rng.choice([-1.0, 1.0], (3, 1, 2, 2)), Sliding((1, 4, 4), (2, 2)))
    second = Conv(rng.choice([-1.0, 1.0], (4, 3, 2, 1)), Sliding(first.output_shape, (2, 1)))
    head = Dense(rng.choice([-1.0, 1.0], (3, second.outputs)))
    layers = [Layer(linear, np.ones(1), np.zeros(1)) for linear in (first, second)]
    network = chain((1, 4, 4), (*layers, Layer(head, np.ones(1), np.array([rng.integers(6, 20), 0.0, 0.0]))))
    image, radius = Rationals(rng.integers(0, 9, 16)), Rationals(np.ones(16, dtype=np.int64), int(rng.integers(1, 3)))
    region = Region.box(image - radius, image + radius, radius if seed % 3 == 0 else None)
    return Problem(network, region, ClassGoal(0, False, bool(seed % 2)))


@generate.seeds(120)
def test_refinement_agrees_with_the_tree_search(seed):
    problem = convolutional(seed)
    if problem.settled:
        return
    outcome = drain(refine(*split(problem), Limits.start()))
    if isinstance(outcome, Rationals):
        point = problem.variables.point(outcome)
        assert problem.region.contains(point)
        assert reference.meets(problem.network, problem.goal, point.fractions())
    elif outcome:
        certified.check_refutation(problem)
        with patch.object(engine, "FEW", np.inf):
            assert ENGINES["halfspaces"].solve(problem, Limits.start()).refuted
    else:
        assert not problem.variables.real  # Only rounding to a grid can fail at this size.


@needs_shared
@pytest.mark.parametrize(("radius", "verdict"), [(Fraction(7, 10), "robust"), (Fraction(4, 5), "non_robust")])
def test_a_traffic_sign_is_decided_at_twice_the_radius_of_intervals(radius, verdict):
    image = data_set("traffic-signs-30")[0][0]
    result = bnnverify.robustness(network_path("traffic-signs-30"), image, range=(0, 255), radius=radius, threads=1)
    assert result.verdict == verdict


@needs_shared
def test_the_one_robust_instance_of_the_traffic_sign_benchmark():
    instance = SHARED / "public/traffic-signs/vnnlib/model_30_idx_8258_eps_1.00000.vnnlib.gz"
    assert bnnverify.verify(network_path("traffic-signs-30"), instance).verdict == "unsat"
