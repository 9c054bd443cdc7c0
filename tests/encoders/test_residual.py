"""The encoders keep the whole set of solutions, not just whether it is empty."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain
from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.bounds import value_bounds
from bnnverify.encoders.circuit import NARROW
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.residual import first_steps
from bnnverify.model.nodes import Steps
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Rationals
from tests import generate, reference


def assignments(top):
    return np.array(list(itertools.product(*(range(t + 1) for t in top))), dtype=np.int64)


def allowed(variables, values):
    return not variables.budget or variables.budget.fits(values)


def check_bounds(problem, values):
    for place in problem.graph.nodes.keys() & range(len(values)):
        low, high = (end.tolist() for end in value_bounds(problem.graph, problem.variables, problem.bounds, place))
        assert all(a <= value <= b for a, value, b in zip(low, values[place], high, strict=True))


@generate.seeds(400)
def test_variables_cover_the_region_and_bounds_are_sound(seed):
    problem = generate.problem(seed, graph=seed % 2 == 0)
    network, variables = problem.network, problem.variables
    decoded = [problem.point(values) for values in assignments(variables.top) if allowed(variables, values)]
    assert all(problem.region.contains(point) for point in decoded)
    seen = {tuple(reference.features(network, point.fractions())) for point in decoded}
    assert seen == {tuple(reference.features(network, p)) for p in reference.points(network, problem.region)}
    for point in decoded[:8]:
        check_bounds(problem, reference.values(network, point.fractions()))
    if problem.settled:
        answers = {reference.meets(network, problem.goal, point.fractions()) for point in decoded}
        assert answers == {problem.settled > 0}


@generate.seeds(400)
def test_circuit_accepts_exactly_the_points_that_meet_the_goal(seed):
    problem = generate.open_problem(seed, graph=seed % 3 == 0)
    circuit = problem.residual.circuit
    values = np.array([v for v in assignments(circuit.top) if allowed(problem.variables, v)])
    accepted = circuit.evaluate(values)[:, -1]
    expected = [reference.meets(problem.network, problem.goal, problem.point(v).fractions()) for v in values]
    assert accepted.tolist() == expected
    assert circuit.rows.fold(np.add, np.abs(circuit.rows.weights)).max() < NARROW

    binary, digits = boolean(circuit)
    bits = assignments(binary.top)
    found = {tuple(v) for v in digits.dot(bits[binary.evaluate(bits)[:, -1] == 1])}
    assert found == {tuple(v) for v in values[accepted == 1]}


@generate.seeds(300)
def test_halfspaces_and_circuit_follow_the_network_over_the_reals(seed):
    problem = generate.open_problem(seed, real=True, graph=seed % 2 == 0)
    if first_steps(problem.graph) is None:
        return
    circuit, halfspaces = problem.residual
    budget = problem.variables.budget
    rng = np.random.default_rng(seed)
    for _ in range(5):
        values = Rationals(rng.integers(0, 7, len(problem.variables.top)), 6)
        if budget:
            kept = ~np.isin(budget.pixel_of, rng.permutation(budget.pixel_of)[: budget.pixels])
            values = values.replaced(kept, budget.center[kept])
        point = problem.variables.point(values)
        assert problem.region.contains(point)
        sums = Rationals(halfspaces.rows.dot(values.numerators.astype(object)), values.denominator)
        accepted = circuit.evaluate(halfspaces.thresholds <= sums)[-1]
        assert accepted == reference.meets(problem.network, problem.goal, point.fractions())


def run_within(network, bands, point, rng):
    """The values of every node, where each staircase sees its source moved within the band."""
    values = [tuple(point)]
    for place, node in enumerate(network.nodes[1:], 1):
        given = [values[source] for source in node.sources]
        if isinstance(node, Steps):
            moves = bands[place] * rng.choice([-1, 1, 0.5], node.size)
            given = [tuple(value + Fraction(move) for value, move in zip(given[0], moves, strict=True))]
        values.append(reference.node_values(node, *given))
    return values


def may_accept(circuit, nodes):
    """Whether some choice within the bands makes the last gate 1, from these values of the first nodes on."""
    rows, (possible, sure) = circuit.rows, circuit.cuts[[-2, -1] if circuit.bands is not None else [0, 0]]
    for gate in range(len(nodes) - circuit.inputs, circuit.gates):
        entries = slice(*rows.starts[gate : gate + 2])
        total = rows.weights[entries] @ np.array(nodes)[rows.columns[entries]] if entries.stop > entries.start else 0
        if possible[gate] <= total < sure[gate] and may_accept(circuit, [*nodes, 1]):
            return True
        nodes = [*nodes, int(total >= sure[gate])]
    return nodes[-1] == 1


@generate.seeds(300)
def test_bounds_and_circuit_allow_every_run_within_the_bands(seed):
    exact, rng = generate.problem(seed, graph=seed % 2 == 0, width=3), np.random.default_rng(seed)
    network = exact.network
    bands = {
        place: rng.choice([0, 0, 0, 0, 2.0**-30, 0.5, 1], node.size) * (node is not network.front)
        for place, node in enumerate(network.nodes)
    }
    problem = Problem(network, exact.region, exact.goal, bands)
    circuit = None if problem.settled else problem.residual.circuit
    free = 0 if circuit is None or circuit.bands is None else np.count_nonzero(np.diff(circuit.bands, axis=0))
    for values in rng.permutation(assignments(problem.variables.top))[:4]:
        if allowed(problem.variables, values):
            point = problem.point(values).fractions()
            run = run_within(network, bands, point, rng)
            check_bounds(problem, run)
            formula = exact.goal.formula(network.scores) if hasattr(exact.goal, "formula") else exact.goal
            if circuit is None:
                assert formula.holds(run[-1]) == (problem.settled > 0)
            elif formula.holds(run[-1]) and circuit.gates << free < 5000:
                assert may_accept(circuit, values.tolist())
            if circuit is not None:
                assert circuit.evaluate(values)[-1] == reference.meets(network, exact.goal, point)


def low_bit(rng):
    """A chain with staircases of up to three even steps in place of its signs."""
    network = generate.network(rng)
    nodes = list(network.nodes)
    for place, node in enumerate(nodes):
        if isinstance(node, Steps) and node is not network.front:
            top, tables = int(rng.integers(1, 4)), generate.pick(rng, [1, node.size])
            thresholds = np.sort([rng.choice([-2, -1, 0, 0.5, 1, 3], top, replace=False) for _ in range(tables)])
            values = np.tile(np.arange(top + 1) * rng.choice([1, 0.25, -2]) + rng.choice([0, -1]), (tables, 1))
            strict = np.tile(rng.random(top) < 0.4, (tables, 1))
            nodes[place] = Steps(node.source, np.arange(node.size) % tables, thresholds, values, strict=strict)
    return replace(network, nodes=tuple(nodes))


@generate.seeds(400)
def test_the_binary_chain_gives_the_scores(seed):
    rng = np.random.default_rng(seed)
    network = low_bit(rng) if seed % 2 else generate.network(rng)
    if (chain := binary_chain(network)) is None:
        return
    point = generate.image(rng, network)
    features = network.features(point)
    values, denominator = features.numerators[None], features.denominator
    for stage in chain.stages:
        if isinstance(stage, Pool):
            values = stage.apply(values)
        else:
            assert stage.top == 1 and not (stage.reads == "features" and stage.strict.any())
            values, denominator = (stage.weights.apply(values) >= stage.cuts(denominator)).astype(np.int64), 1
    head = chain.head
    scores = Rationals(head.weights.apply(values)[0]) * head.factor[head.which] + head.shift[head.which]
    assert scores.fractions() == reference.scores(network, point.fractions())
