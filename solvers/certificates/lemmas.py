"""Clause learning on the checker's gates. No clause is dropped, so the solver's store is the proof."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from bnnverify.checker import proofs
from bnnverify.checker.circuit import Remainder
from bnnverify.encoders import circuit as encoded
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.cdcl.clauses import FIRST_PLACE, LITERALS, SIZE
from bnnverify.solvers.cdcl.loop import FULL, PAUSED, REFUTED, run
from bnnverify.solvers.cdcl.state import ASSIGNED, CONFLICTS, LEVEL, NEXT_REDUCE, USED, WORK, State, new_state
from bnnverify.solvers.certificates.naming import Names, upstream
from bnnverify.solvers.runtime.costs import SLICE

_WEIGHT_BITS = 28


def learn_lemmas(circuit: Remainder, readers: list[Any], most: int) -> dict[str, Any] | None:
    """The names and steps of a proof, unless that takes more than `most` conflicts or there is none."""
    used = np.flatnonzero(upstream(circuit) & circuit.boolean)
    orders = list(_orders(circuit, readers, set(used.tolist())))
    state = _state(circuit, used, orders)
    state.tally[NEXT_REDUCE], status = 1 << 62, PAUSED
    while status in (PAUSED, FULL) and state.tally[CONFLICTS] < most:
        circuit.tick()
        if (status := run(state, int(state.tally[WORK]) + SLICE // 8, True)) == FULL:
            state = state._replace(arena=np.concatenate([state.arena, np.empty_like(state.arena)]))
    if status != REFUTED:
        return None
    names, unknowns = Names(circuit), [*[-1] * len(orders), *used.tolist()]
    steps: list[Any] = list(map(names.combination, orders))
    for clause in _learnt(state):
        if all(unknowns[literal >> 1] >= 0 for literal in clause):
            steps.append([(names[unknowns[literal >> 1]] + 1) * (-1 if literal & 1 else 1) for literal in clause])
    return names.with_steps(steps)


def _orders(circuit: Remainder, readers: list[Any], used: set[int]) -> Iterator[dict[int, int]]:
    """The combinations which say that a variable past one gate's cut is past the cut before."""
    low, high = circuit.low[: circuit.variables, 0], circuit.high[: circuit.variables, 0]
    for variable, gates in enumerate(readers):
        if len(gates := [gate for gate in gates or () if gate in used]) < 2:
            continue
        circuit.tick()
        cuts: list[tuple[Fraction, bool, int, int]] = []
        for gate in gates:
            weight = int(circuit.inequality(gate, True)[0][variable])
            _, floor, strict = circuit.inequality(gate, weight > 0)
            cuts.append((floor / abs(weight), strict, gate, weight))
        for (*_, before, one), (*_, after, other) in itertools.pairwise(sorted(cuts)):
            multipliers = {before: -abs(other) * (one // abs(one)), after: abs(one) * (other // abs(other))}
            if proofs.refutes(circuit, multipliers, None, low, high):
                yield multipliers


def _state(circuit: Remainder, used: Array, orders: list[dict[int, int]]) -> State:
    """The solver's nodes are a gate that must be on for each of the orders, and then the used unknowns.

    Each side of a gate gets the checker's slack. Wide weights are rounded down, which only weakens propagation.
    """
    node_of = np.zeros(len(circuit.low), dtype=np.int64)
    node_of[used] = len(orders) + np.arange(len(used))
    columns = node_of[np.array(list(map(list, orders)), dtype=np.int64).reshape(-1, 2)]
    signs = np.array([[-1 if value > 0 else 1 for value in order.values()] for order in orders], dtype=np.int64)
    free = np.zeros(np.count_nonzero(used < circuit.variables), dtype=np.int64)
    parts = [Rows.from_table(columns, signs.reshape(-1, 2)), Rows(offsets(free), free[:0], free[:0])]
    slacks = [np.tile([1, -1], (len(orders), 1)), np.zeros((len(free), 2), dtype=np.int64)]
    for block in circuit.blocks:
        if len(rows := used[(used >= block.own.start) & (used < block.own.stop)] - block.own.start):
            weights = block.matrix.entries[rows] * circuit.boolean[block.columns]
            shift = max(block.matrix.size.bit_length() - _WEIGHT_BITS, 0)
            weights = (np.sign(weights) * (abs(weights) >> shift) if shift else weights).astype(np.int64)
            parts.append(Rows.from_table(np.broadcast_to(node_of[block.columns], weights.shape), weights))
            slacks.append(np.clip(circuit.slacks(block)[rows] >> shift, -1, 1 << 60).astype(np.int64))
    gates = Rows.stack(parts)
    state = new_state(encoded.Circuit(free[:0], gates, np.zeros(gates.height, dtype=np.int64), free[:0]), 0)
    state.full_slack[:] = np.vstack(slacks).ravel()
    state.spare[:] = state.full_slack - state.heaviest.repeat(2)
    return state


def _learnt(state: State) -> list[list[int]]:
    """The stored clauses and the learnt units, in the order in which they were learnt."""
    arena, place, clauses = state.arena[: state.tally[USED]].tolist(), FIRST_PLACE, []
    while place < len(arena):
        end = place + LITERALS + arena[place + SIZE]
        clauses.append((place, arena[place + LITERALS : end]))
        place = (end + 1) & ~1
    assert not state.tally[LEVEL]
    for literal in state.trail[: state.tally[ASSIGNED]].tolist():
        if (place := -int(state.reason[literal >> 1])) > 0 and place % 2:
            clauses.append((place, [literal]))
    return [clause for _, clause in sorted(clauses, key=lambda pair: pair[0])]
