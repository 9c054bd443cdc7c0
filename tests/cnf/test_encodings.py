"""Every technique defines exactly its gate, within its predicted size."""

import itertools

import numpy as np
import pytest
from pysat.solvers import Solver

from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.circuit import Builder
from bnnverify.encoders.cnf.plan import TECHNIQUES, plan
from bnnverify.encoders.constraints import constraints
from bnnverify.model.rows import Rows
from tests import generate

ENCODINGS = [*TECHNIQUES, "auto"]


def random_circuit(rng, inputs, top=1):
    """A few blocks of gates, with many ORs, ANDs and constants, and now and then huge weights."""
    builder, nodes = Builder(rng.integers(1, top + 1, inputs)), inputs
    for gates in [*rng.integers(1, 5, rng.integers(0, 4)), 1]:
        largest = generate.pick(rng, [1, 1, 1, 2, 7, 1000, 1 << 24])
        matrix = rng.integers(-largest, largest + 1, (gates, nodes)) * (rng.random((gates, nodes)) < 0.3 + rng.random())
        least, most = np.minimum(matrix, 0).sum(axis=1), np.maximum(matrix, 0).sum(axis=1)
        middles = [rng.integers(least, most + 2), matrix @ rng.integers(0, 2, nodes), matrix.sum(axis=1) // 2 + 1]
        builder.add(Rows.from_dense(matrix), np.choose(rng.integers(0, 5, gates), [least + 1, most, *middles]))
        nodes += gates
    return builder.finish()


def accepted(cnf, assignments):
    """Whether the formula holds under each assignment of its first variables."""
    signed = (2 * assignments - 1) * np.arange(1, assignments.shape[1] + 1)
    with Solver(name="minisat22", bootstrap_with=cnf) as solver:
        return [solver.solve(assumptions=literals) for literals in signed.tolist()]


def build(circuit, encoding):
    planned = plan(constraints(circuit), encoding)
    cnf = planned.build()
    assert len(cnf) <= planned.size.clauses
    assert cnf.variables <= planned.size.variables
    return cnf, planned.size


@pytest.mark.parametrize("encoding", ENCODINGS)
@generate.seeds(100)
def test_formula_has_the_circuits_solutions(encoding, seed):
    rng = np.random.default_rng(seed)
    circuit = boolean(random_circuit(rng, int(rng.integers(1, 4)), 5) if seed % 3 == 0 else random_circuit(rng, 7))[0]
    assignments = np.array(list(itertools.product((0, 1), repeat=circuit.inputs)))
    assert accepted(build(circuit, encoding)[0], assignments) == circuit.evaluate(assignments)[:, -1].tolist()


@pytest.mark.parametrize("encoding", TECHNIQUES)
def test_every_small_count_is_defined_both_ways(encoding):
    """Each gate has an input as its twin, and the goal is that all twins agree."""
    for size in range(1, 12):
        builder = Builder(np.ones(2 * size, dtype=np.int64))
        gates = builder.add(Rows.from_dense(np.ones((size, size), dtype=np.int64)), np.arange(1, size + 1))
        sides = [builder.add_one([gate, size + k], [s, -s], 0) for k, gate in enumerate(gates) for s in (1, -1)]
        builder.add_one(sides, [1] * len(sides), len(sides))
        inputs = np.array(list(itertools.product((0, 1), repeat=size)))
        twins = inputs.sum(axis=1, keepdims=True) > np.arange(size)
        wrong = twins ^ (np.arange(len(twins))[:, None] % size == np.arange(size))
        answers = accepted(build(builder.finish(), encoding)[0], np.block([[inputs, twins], [inputs, wrong]]))
        assert answers == [True] * len(inputs) + [False] * len(inputs)


@pytest.mark.parametrize("encoding", TECHNIQUES)
@generate.seeds(12)
def test_long_rows_flip_at_their_threshold(encoding, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(20, 140))
    weights = rng.integers(1, generate.pick(rng, [2, 2, 4, 300]), size) * rng.choice([-1, 1], size)
    start = (rng.random(size) < np.where(weights > 0, *rng.dirichlet([1, 1]))).astype(np.int64)
    builder = Builder(np.ones(size, dtype=np.int64))
    builder.add_one(np.arange(size), weights, weights @ start)
    circuit = builder.finish()
    assignments = np.vstack([start, start ^ np.eye(size, dtype=np.int64)[:30]])
    assert accepted(build(circuit, encoding)[0], assignments) == circuit.evaluate(assignments)[:, -1].tolist()


@pytest.mark.parametrize("encoding", TECHNIQUES)
def test_prediction_is_close(encoding):
    builder = Builder(np.ones(250, dtype=np.int64))
    builder.add_one(np.arange(250), np.ones(250), 110)
    cnf, size = build(builder.finish(), encoding)
    assert size.clauses < 1.4 * len(cnf)
