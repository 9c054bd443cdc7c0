"""Clause learning as an engine."""

import numpy as np

from bnnverify.encoders.boolean import boolean, spelt
from bnnverify.encoders.circuit import NARROW
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import magnitude
from bnnverify.solvers.runtime import costs
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search

NAME = "cdcl"

_STEPS = 2.5  # Per unit of work.
_GUIDED = 1 << 17  # Weights.
_MAX_ARENA = 1 << 26  # Words of four bytes.


def cdcl(problem: Problem, limits: Limits) -> Search:
    """The search in slices. It gives up at once on a circuit whose numbers would not fit in 32 bits."""
    from bnnverify.solvers.cdcl.loop import FULL, PAUSED, REFUTED, run
    from bnnverify.solvers.cdcl.state import WORK, new_state
    from bnnverify.solvers.falsify.climb import climb

    circuit, seed = problem.residual.circuit, limits.options.seed
    entries = len(circuit.rows.columns) * int(circuit.top.max(initial=1)).bit_length()
    if entries >= NARROW:
        return Answer(NAME)
    binary, digits = boolean(circuit)
    if magnitude(binary.rows.weights) >= NARROW:
        return Answer(NAME)
    state, most = new_state(binary, seed), min(limits.memory // 32, _MAX_ARENA)
    if not circuit.budget and entries <= _GUIDED:  # Starting near a witness halves the search for one.
        nodes = climb(circuit, 0, seed)
        state.phase[: len(digits.columns)] = 1 - spelt(nodes[: circuit.inputs], digits)
        state.phase[binary.inputs :] = 1 - nodes[circuit.inputs :]
    while True:
        work = int(state.tally[WORK])
        status = run(state, work + costs.SLICE // 8, 2 * len(state.arena) <= most)
        if status == FULL:
            state = state._replace(arena=np.concatenate([state.arena, np.empty_like(state.arena)]))
        elif status == REFUTED:
            return Answer(NAME, refuted=True)
        elif status != PAUSED:
            bits = (state.truth[: 2 * binary.inputs : 2] > 0).astype(np.int64)
            return Answer(NAME, problem.point(digits.dot(bits)))
        yield (int(state.tally[WORK]) - work) * _STEPS * costs.STEP
