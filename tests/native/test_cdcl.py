"""Clause learning against brute force, on networks and on bare circuits that are large enough to learn from."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from bnnverify.encoders.circuit import Builder
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.model.cnf import Cnf
from bnnverify.model.goals import ClassGoal
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.rows import Rows
from bnnverify.solvers.cdcl.clauses import LITERALS
from bnnverify.solvers.cdcl.loop import PAUSED, SATISFIED, run
from bnnverify.solvers.cdcl.state import CONFLICTS, USED, WORK, new_state
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from tests import generate, reference


@generate.seeds(350)
def test_agrees_with_brute_force(seed):
    problem = generate.open_problem(seed)
    reference.check_answer(problem, ENGINES["cdcl"].solve(problem, Limits.start()))


def random_circuit(rng):
    """Balanced gates over 12 bits, of which the output asks so many that about half the circuits accept nothing."""
    builder, nodes, largest = Builder(np.ones(12, dtype=np.int64)), 12, generate.pick(rng, [1, 1, 3, 1000])
    for count in (rng.integers(5, 25), rng.integers(5, 25), rng.integers(6, 14)):
        weights = rng.integers(-largest, largest + 1, (count, nodes)) * (
            rng.random((count, nodes)) < rng.uniform(0.2, 1)
        )
        added = builder.add(Rows.from_dense(weights), weights.sum(axis=1) // 2 + rng.integers(0, 2, count))
        nodes += count
    builder.add_one(added, np.ones(len(added), dtype=np.int64), len(added) - int(rng.integers(2)))
    return builder.finish()


def accepts_anything(circuit):
    table = (np.arange(1 << 12)[:, None] >> np.arange(12) & 1).astype(np.float32)
    matrix = circuit.rows.to_dense(12 + circuit.gates).astype(np.float32)
    for start, end in itertools.pairwise(circuit.blocks):
        table = np.hstack([table, table @ matrix[start:end, : 12 + start].T >= circuit.thresholds[start:end]])
    return table[:, -1].any()


@generate.seeds(300)
def test_circuits_in_short_slices_and_with_a_cramped_arena(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng)
    state = new_state(circuit, seed)
    state = state._replace(arena=state.arena[: 8 * (LITERALS + len(state.phase) + 1)])
    while (status := run(state, state.tally[WORK] + 5000, False)) == PAUSED:
        assert state.tally[USED] <= len(state.arena)
        if state.tally[CONFLICTS] > len(state.arena) // 4:  # With so few clauses it might go round for ever.
            state = state._replace(arena=np.tile(state.arena, 2))
    assert (status == SATISFIED) == accepts_anything(circuit)
    if status == SATISFIED:
        values = (state.truth[::2] > 0).astype(np.int64)
        assert values[-1]
        assert (circuit.evaluate(values[:12]) == values).all()


def pigeons(holes):
    seats = np.arange(1, (holes + 1) * holes + 1).reshape(holes + 1, holes)
    apart = [[-a, -b] for hole in seats.T.tolist() for a in hole for b in hole if a < b]
    network = network_from_cnf(Cnf.of(seats.tolist() + apart))
    ones = Rationals(np.ones(network.inputs, dtype=np.int64))
    return Problem(network, Region.box(-ones, ones, ones + ones), ClassGoal(1, True))


@pytest.mark.parametrize("memory", [1 << 17, 1 << 30])
def test_a_long_search_ends_whether_or_not_the_arena_may_grow(memory):
    assert ENGINES["cdcl"].solve(pigeons(7), replace(Limits.start(), memory=memory)).refuted


def test_old_clauses_are_dropped():
    state = new_state(pigeons(11).residual.circuit, 0)
    state = state._replace(arena=np.empty(1 << 22, dtype=np.int32))
    while state.tally[CONFLICTS] < 30_000:
        assert run(state, state.tally[WORK] + (1 << 20), True) == PAUSED
    assert state.tally[USED] < state.tally[CONFLICTS] * LITERALS
