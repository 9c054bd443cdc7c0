"""All that a search knows, in flat arrays, so that it can stop after any slice and go on later.

Literal `2n` says that node n is 1, and `2n + 1` that it is 0. A gate is rewritten over literals with positive
weights, its *terms*. Each of its two literals is a *side*: a true side needs enough weight of true terms, where
the negative side counts the negated terms. A side's *slack* is the weight that it can still lose.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime.jit import kernel

# The entries of `State.tally`.
ASSIGNED = 0  # The length of the trail.
HEAD = 1  # So much of the trail has been charged to the slacks.
LEVEL = 2
HEAP = 3
USED = 4  # Words of the arena.
CONFLICTS = 5
WORK = 6  # Terms and literals visited.
RANDOM = 7
RESTARTS = 8
NEXT_RESTART = 9
NEXT_REDUCE = 10

# A reason is a side, or minus the place of a learnt clause in the arena, or this.
DECISION = -1

# Numba compiles a function again for each type of argument, so narrow and constant ones are made int64 first.
wide = cast(Callable[[int], int], np.int64)

_FIRST_ARENA = 1 << 14


class State(NamedTuple):
    tally: Array
    starts: Array  # Per node, of `terms` and `weights`.
    terms: Array
    weights: Array
    use_starts: Array  # Per node, of `use_sides` and `use_weights`.
    use_sides: Array  # The side that loses weight when the node is 1. When it is 0, the opposite side does.
    use_weights: Array
    spare: Array  # Per side: its slack less its heaviest weight. While that is not negative, nothing follows.
    full_slack: Array  # Per side, with nothing assigned.
    heaviest: Array  # Per node.
    truth: Array  # Per literal: 1, -1, or 0 while unassigned.
    trail: Array
    level_starts: Array
    level: Array  # Per node, as are the next six.
    position: Array
    reason: Array
    phase: Array  # Whether it was last 0.
    mark: Array
    activity: Array  # The last entry is the size of a bump.
    heap_place: Array
    heap: Array
    watches: Array  # Per literal: the first link of its list.
    arena: Array
    learnt: Array  # Scratch space, as are the next two.
    marked: Array
    reasons: Array


def new_state(circuit: Circuit, seed: int) -> State:
    """The state before the first step, for a circuit with Boolean inputs and no budget."""
    nodes, entries = circuit.inputs + circuit.gates, len(circuit.rows.columns)
    per_node = np.zeros((12, nodes + 2), dtype=np.int32)
    starts, use_starts, trail, level_starts, level, position, reason, place, heap, learnt, marked, reasons = per_node
    terms, weights, use_sides, use_weights = np.empty((4, entries), dtype=np.int32)
    spare, full_slack = np.zeros((2, 2 * nodes), dtype=np.int64)
    state = State(
        tally=np.zeros(NEXT_REDUCE + 1, dtype=np.int64),
        starts=starts,
        terms=terms,
        weights=weights,
        use_starts=use_starts,
        use_sides=use_sides,
        use_weights=use_weights,
        spare=spare,
        full_slack=full_slack,
        heaviest=np.zeros(nodes, dtype=np.int64),
        truth=np.zeros(2 * nodes, dtype=np.int8),
        trail=trail,
        level_starts=level_starts,
        level=level,
        position=position,
        reason=reason,
        phase=np.zeros(nodes, dtype=np.uint8),
        mark=np.zeros(nodes, dtype=np.uint8),
        activity=np.zeros(nodes + 1),
        heap_place=place,
        heap=heap,
        watches=np.zeros(2 * nodes, dtype=np.int32),
        arena=np.empty(_FIRST_ARENA + 8 * nodes, dtype=np.int32),
        learnt=learnt,
        marked=marked,
        reasons=reasons,
    )
    state.tally[RANDOM] = seed
    _load(state, *circuit.rows, circuit.thresholds)
    return state


@kernel
def _load(s: State, starts: Array, columns: Array, weights: Array, thresholds: Array) -> None:
    """Fill in the gates, by row and by column."""
    nodes = len(s.phase)
    inputs = nodes - len(thresholds)
    for column in columns:
        s.use_starts[column] += 1
    for node in range(nodes):
        s.use_starts[node + 1] += s.use_starts[node]
    for gate in range(len(thresholds) - 1, -1, -1):
        node = inputs + gate
        s.starts[node + 1] = starts[gate + 1]
        total, need, heaviest = 0, thresholds[gate], 0
        for entry in range(starts[gate], starts[gate + 1]):
            column, negative, weight = columns[entry], weights[entry] < 0, abs(weights[entry])
            s.terms[entry], s.weights[entry] = 2 * column + negative, weight
            use = s.use_starts[column] - 1
            s.use_starts[column], s.use_sides[use], s.use_weights[use] = use, 2 * node + 1 - negative, weight
            total, need, heaviest = total + weight, need + negative * weight, max(heaviest, weight)
        s.heaviest[node] = heaviest
        for side, slack in ((2 * node, total - need), (2 * node + 1, need - 1)):
            s.full_slack[side], s.spare[side] = slack, slack - heaviest
