"""Clause learning as an engine."""

import numpy as np

from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.circuit import NARROW
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import magnitude
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, finish

NAME = "cdcl"

_SLICE = 1 << 19  # Units of work.
_SECONDS = 2.5e-9  # Per unit.
_ENTRY_BYTES = 80  # The peak per weight while the circuit is written in digits and loaded.
_GUIDED = 1 << 17  # Weights.
_MAX_ARENA = 1 << 26  # Words of four bytes.


def solve_cdcl(problem: Problem, limits: Limits) -> Answer:
    """Decide a problem over a discrete region that the bounds leave open."""
    return finish(cdcl(problem, limits.options.seed, limits.memory), limits, NAME)


def cdcl(problem: Problem, seed: int, memory: int) -> Search:
    """The search in slices. It gives up at once on a circuit that would not fit in `memory` bytes."""
    from bnnverify.solvers.cdcl.loop import FULL, PAUSED, REFUTED, run
    from bnnverify.solvers.cdcl.state import WORK, new_state
    from bnnverify.solvers.falsify.climb import climb

    circuit = problem.residual.circuit
    entries = len(circuit.rows.columns) * int(circuit.top.max(initial=1)).bit_length()
    if entries * _ENTRY_BYTES > memory or entries >= NARROW:
        return Answer(NAME)
    binary, digits = boolean(circuit)
    if magnitude(binary.rows.weights) >= NARROW:
        return Answer(NAME)
    state, most = new_state(binary, seed), min(memory // 32, _MAX_ARENA)
    if not circuit.budget and entries <= _GUIDED:  # Starting near a witness halves the search for one.
        nodes = climb(circuit, 0, seed)
        state.phase[: binary.inputs] = (2 * nodes[: circuit.inputs] <= circuit.top)[digits.owners]
        state.phase[binary.inputs :] = 1 - nodes[circuit.inputs :]
    while True:
        work = int(state.tally[WORK])
        status = run(state, work + _SLICE, 2 * len(state.arena) <= most)
        if status == FULL:
            state = state._replace(arena=np.concatenate([state.arena, np.empty_like(state.arena)]))
        elif status == REFUTED:
            return Answer(NAME, refuted=True)
        elif status != PAUSED:
            bits = (state.truth[: 2 * binary.inputs : 2] > 0).astype(np.int64)
            return Answer(NAME, problem.point(digits.dot(bits)))
        yield (int(state.tally[WORK]) - work) * _SECONDS
