"""Each engine finds a point just where some choice within the bands meets the goal."""

import itertools
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from pysat.formula import CNF
from pysat.solvers import Solver

from bnnverify.encoders.export import export
from bnnverify.encoders.problem import Problem
from bnnverify.model.chain import Layer, chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.portfolio.shape import Shape
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.real import engine as real
from bnnverify.solvers.real.refine import refine
from bnnverify.solvers.real.system import split
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, real_reference
from tests.encoders.test_residual import allowed, assignments, may_accept
from tests.real.test_tables import drain


class Small:
    """Two layers of signs, with its own evaluator. No sum on a grid lies at the very end of a band."""

    def __init__(self, seed, inputs, step):
        rng = np.random.default_rng(seed)
        shapes = [(4, inputs), (3, 4), (1, 3)]
        self.weights = [rng.choice([-1, 1, 1, 2], shape) * rng.choice([-1, 1], shape) for shape in shapes]
        self.shifts = [rng.integers(-4, 5, 4) / 2, rng.integers(-3, 4, 3), 1 - abs(self.weights[2]).sum(axis=1)]
        self.bands = [rng.choice([0, 1, 9], 4) / 13, rng.choice([0, 0, 0, 1, 14], 3) / 13]
        layers = [Layer(Dense(w * 1.0), np.ones(1), s * 1.0) for w, s in zip(self.weights, self.shifts, strict=True)]
        ones = Rationals(np.ones(inputs, dtype=np.int64))
        region = Region.box(-ones, ones, step and ones * Rationals.from_fractions([step]))
        bands = {2: self.bands[0], 4: self.bands[1]}
        self.problem = Problem(chain((inputs,), layers), region, ClassGoal(1, True), bands)

    def signs(self, layer, values):
        sums = self.weights[layer] @ np.array(values) + list(map(Fraction, self.shifts[layer].tolist()))
        ways = zip(sums, self.bands[layer] * 1.000001, strict=True)
        return itertools.product(*([1] * int(z >= -band) + [-1] * int(z < band) for z, band in ways))

    def accepts(self, first):
        return any(self.weights[2] @ second + self.shifts[2] >= 0 for second in self.signs(1, first))

    def may_meet(self, point):
        return any(map(self.accepts, self.signs(0, point)))

    def has_cell(self, margin):
        """Whether accepted first signs can hold together, each with `margin` bands to spare."""
        for first in filter(self.accepts, itertools.product([1, -1], repeat=4)):
            rows = real_reference.cube(self.weights[0].shape[1])
            for sign, row, shift, band in zip(first, self.weights[0], self.shifts[0], self.bands[0], strict=True):
                constant = sign * Fraction(shift - row.sum()) - margin * Fraction(band)
                rows.append(([*(2 * sign * row).tolist(), constant], sign < 0))
            if real_reference.feasible(rows):
                return True
        return False

    def check(self, answer, expected):
        assert certified.answer(self.problem, answer).decided and answer.refuted != expected
        if expected:
            assert self.problem.region.contains(answer.point) and self.may_meet(answer.point.fractions())


@pytest.mark.parametrize(("name", "count"), [("truth table", 150), ("cdcl", 150), ("halfspaces", 150), ("cnf", 50)])
def test_on_a_grid(name, count):
    only_in_bands = 0
    for seed in range(count):
        small = Small(seed, 2 + seed % 2, 1)
        problem = small.problem
        expected = any(map(small.may_meet, itertools.product([-1, 0, 1], repeat=2 + seed % 2)))
        if not problem.settled and Shape(problem).traits in ENGINES[name].accepts:
            answer = ENGINES[name].solve(problem, Limits.start())
            if answer.decided or name != "truth table":
                small.check(answer, expected)
                circuit = problem.residual.circuit
                only_in_bands += expected and not circuit.evaluate(assignments(circuit.top))[:, -1].any()
    assert only_in_bands > count // 50


@generate.seeds(200)
def test_over_the_reals(seed):
    small = Small(seed, 2 + seed % 2, None)
    if not small.problem.settled:
        expected = small.has_cell(-1)
        small.check(ENGINES["halfspaces"].solve(small.problem, Limits.start()), expected)
        outcome = drain(refine(*split(small.problem), Limits.start()))
        assert outcome is False or (outcome is True) != expected


def test_a_real_witness_lies_clear_of_the_bands_where_there_is_room():
    """The cell is a slab of width 1/64 with a band of 1/256 at each side."""
    first = Layer(Dense(np.array([[1.0] * 9, [-1.0] * 9])), np.ones(1), np.array([0, 1 / 64]))
    network = chain((9,), (first, Layer(Dense(np.ones((1, 2))), np.ones(1), np.array([-1.0]))))
    ones = Rationals(np.ones(9, dtype=np.int64))
    problem = Problem(network, Region.box(-ones, ones), ClassGoal(1, True), {2: np.full(2, 1 / 256)})
    with patch.object(real, "_TABLES_SHARE", 1e-9):
        total = sum(ENGINES["halfspaces"].solve(problem, Limits.start()).point.fractions())
    assert Fraction(1, 256) < total < Fraction(3, 256)


@generate.seeds(80)
def test_any_graph_and_budget(seed):
    exact, rng = generate.open_problem(seed, graph=seed % 2 == 0, width=3), np.random.default_rng(seed)
    nodes = enumerate(exact.network.nodes)
    bands = {at: rng.choice([0, 0, 0, 0.5, 1], node.size) * (node is not exact.network.front) for at, node in nodes}
    problem = Problem(exact.network, exact.region, exact.goal, bands)
    circuit = problem.residual.circuit
    if circuit.bands is None or circuit.gates << np.count_nonzero(np.diff(circuit.bands, axis=0)) > 1000:
        return
    expected = any(may_accept(circuit, v.tolist()) for v in assignments(circuit.top) if allowed(problem.variables, v))
    for name in ("cdcl", "cpsat" if seed % 4 == 0 else "cnf"):
        answer = certified.answer(problem, ENGINES[name].solve(problem, Limits.start()))
        assert answer.decided and answer.refuted != expected


def test_an_exported_formula_allows_the_bands(tmp_path):
    for seed in range(30):
        small = Small(seed, 2, 1)
        if not small.problem.settled:
            export(small.problem.residual.circuit, tmp_path / "formula", "dimacs")
            with Solver(name="minisat22", bootstrap_with=CNF(tmp_path / "formula").clauses) as solver:
                assert solver.solve() == any(map(small.may_meet, itertools.product([-1, 0, 1], repeat=2)))
