"""The falsifier: its gradients, its two searches, and that every point it gives is a witness."""

import numpy as np

import bnnverify
from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import layers_of
from bnnverify.model.linear import Conv
from bnnverify.model.nodes import Extreme
from bnnverify.model.queries import Options
from bnnverify.model.rationals import FLOAT32_EXACT, Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.falsify.adjoint import transposed
from bnnverify.solvers.falsify.climb import climb
from bnnverify.solvers.falsify.descent import Descent
from bnnverify.solvers.falsify.engine import falsifier
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.search import bounded, finish
from tests import generate, reference
from tests.shared import SHARED, needs_shared


def run(search, seconds):
    return finish(bounded(search, seconds), Limits.start(), "none")


def is_witness(problem, point):
    return problem.region.contains(point) and reference.meets(problem.network, problem.goal, point.fractions())


@generate.seeds(100)
def test_transposed_maps_are_adjoint(seed):
    rng = np.random.default_rng(seed)
    for layer in layers_of(generate.network(rng, kind="integer")):
        linear = layer.linear
        inputs, outputs = rng.integers(-3, 4, (2, linear.inputs)), rng.integers(-3, 4, (2, linear.outputs))
        padding = linear.apply(0.0 * inputs) if isinstance(linear, Conv) else 0
        assert ((linear.apply(1.0 * inputs) - padding) * outputs).sum() == (transposed(linear)(outputs) * inputs).sum()


@generate.seeds(100)
def test_the_gradient_predicts_a_small_step(seed):
    problem = generate.open_problem(seed, kind="real", graph=seed % 2 == 0)
    rng = np.random.default_rng(seed)
    descent = Descent(problem, rng)
    space, smooth = descent.space, descent.smooth
    position = rng.uniform(0.1, 0.9, (1, space.size))  # As float64, in which differences are accurate.
    step = 1e-7 * rng.normal(size=position.shape)
    after = smooth.forward(space.shifts(position + step), 4)
    before = smooth.forward(space.shifts(position), 4)
    undecided = descent.aim.compared
    weights = rng.normal(size=before.shape) * undecided
    predicted = (space.gradient(position, smooth.backward(weights)) * step).sum()
    if not any(
        isinstance(node, Extreme) for node in problem.network.nodes
    ):  # Neurons that tie in a pool all get its gradient.
        assert np.isclose(
            (after[0, undecided] - before[0, undecided]) @ weights[0, undecided], predicted, rtol=1e-2, atol=1e-11
        )


@generate.seeds(150)
def test_the_hard_pass_follows_the_network(seed):
    problem = generate.open_problem(seed, kind="ternary")
    rng = np.random.default_rng(seed)
    descent = Descent(problem, rng)
    space = descent.space
    for position in space.rounded(rng.random((4, space.size), dtype=np.float32)):
        point = problem.point(np.rint(position * space.top).astype(np.int64))
        assert problem.region.contains(point)
        if problem.variables.denominator < 1000 and descent.smooth.last.step.weights.size < FLOAT32_EXACT:
            nearness = descent.aim.soft(descent.smooth.hard(space.shifts(position[None])), 1)[0][0]
            assert (nearness > 0) == is_witness(problem, point)


def test_finds_nearly_all_witnesses_of_small_discrete_problems_and_nothing_else():
    missed = 0
    for seed in range(200):
        problem = generate.open_problem(seed)
        satisfiable = reference.satisfiable(problem.network, problem.region, problem.goal)
        answer = run(falsifier(problem, Limits.start(Options(seed=seed))), 0.05 if satisfiable else 0.003)
        assert not answer.refuted
        assert answer.point is None or is_witness(problem, answer.point)
        missed += satisfiable and answer.point is None
    assert missed <= 6


def test_points_of_real_regions_are_witnesses():
    problems = [generate.open_problem(seed, real=True) for seed in range(150)]
    found = [(p, answer.point) for p in problems if (answer := run(falsifier(p, Limits.start()), 0.005)).decided]
    assert len(found) > 75
    assert all(is_witness(problem, point) for problem, point in found)


def test_a_real_box_gives_float32_points():
    found = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        network = generate.network(rng, shape=(1, 3, 4), front=False, kind="real")
        middle, reach = Rationals(rng.integers(0, 255, network.inputs), 255), Rationals(np.ones(1, dtype=np.int64), 3)
        region = Region.box(middle - reach, middle + reach)
        problem = Problem(network, region, generate.goal(rng, network, region))
        if not problem.settled and (point := run(falsifier(problem, Limits.start()), 0.005).point) is not None:
            found += 1
            assert Rationals.from_floats(point.floats.astype(np.float32)).fractions() == point.fractions()
    assert found > 5


@generate.seeds(200)
def test_climbing_gives_the_true_value_of_every_node(seed):
    circuit = generate.open_problem(seed).residual.circuit
    for nodes in (climb(circuit, number, seed) for number in range(3)):
        values = nodes[: circuit.inputs]
        assert ((values >= 0) & (values <= circuit.top)).all()
        assert (circuit.evaluate(values) == nodes).all()


@generate.seeds(60)
def test_it_stays_within_an_l0_budget_that_has_unread_pixels(seed):
    problem = generate.unread_problem(seed)
    point = run(falsifier(problem, Limits.start()), 0.02).point
    assert point is None or is_witness(problem, point)


@needs_shared
def test_a_budget_whose_best_start_moves_unread_pixels():
    faults, options = SHARED / "cases/faults", {"range": (-2, 256), "levels": 259, "norm": "l0", "radius": 2}
    found = bnnverify.robustness(faults / "l0-budget.onnx", faults / "l0-budget.npy", threads=1, **options)
    assert found.verdict == "non_robust"
