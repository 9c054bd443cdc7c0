"""The search: propagate, learn from a conflict or else decide, and restart now and then."""

import numpy as np

from bnnverify.solvers.cdcl.analyze import analyze
from bnnverify.solvers.cdcl.clauses import FIRST_PLACE, LITERALS, reduce, store
from bnnverify.solvers.cdcl.order import decay, insert, pop
from bnnverify.solvers.cdcl.propagate import propagate
from bnnverify.solvers.cdcl.state import (
    ASSIGNED,
    CONFLICTS,
    DECISION,
    LEVEL,
    NEXT_REDUCE,
    NEXT_RESTART,
    RANDOM,
    RESTARTS,
    USED,
    WORK,
    State,
    wide,
)
from bnnverify.solvers.cdcl.trail import assign, backtrack
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.runtime.jit import kernel

PAUSED, SATISFIED, REFUTED, FULL = range(4)

_RESTART_UNIT = 32  # Conflicts.
_SHUFFLE = 16  # Restarts.
_LEAST_AGE = 500  # A clause is kept for at least so many conflicts after its last use, unless memory runs out.


@lean
def _luby(index: int) -> int:
    """Term `index`, from 1, of 1, 1, 2, 1, 1, 2, 4, …"""
    power = 1
    while power <= index:
        power *= 2
    while index != power - 1:
        index -= power // 2 - 1
        while power // 2 > index:
            power //= 2
    return power // 2


@lean
def _start(s: State) -> bool:
    """Set the constant gates and the goal, unless those clash. Of equally active nodes, inputs come first."""
    nodes = len(s.phase)
    s.tally[USED], s.activity[-1] = FIRST_PLACE, 1.0
    for node in range(nodes):
        s.activity[node] = 1e-9 * (nodes - node) / nodes
        insert(s, node)
    for side in range(2 * nodes):
        if s.full_slack[side] < 0:
            assign(s, side ^ 1, wide(DECISION))
    goal = 2 * nodes - 2
    if s.truth[goal] == 0:
        assign(s, goal, wide(DECISION))
    return s.truth[goal] > 0


@lean
def _decide(s: State) -> None:
    """A node keeps its last polarity, except that now and then a whole run between restarts takes random ones."""
    node = pop(s)
    while s.truth[2 * node]:
        node = pop(s)
    s.level_starts[s.tally[LEVEL]] = s.tally[ASSIGNED]
    s.tally[LEVEL] += 1
    s.tally[RANDOM] = s.tally[RANDOM] * 6364136223846793005 + 1442695040888963407
    negative = s.phase[node] if s.tally[RESTARTS] % _SHUFFLE else (s.tally[RANDOM] >> 40) & 1
    assign(s, 2 * node + negative, wide(DECISION))


@lean
def _restart(s: State, cramped: bool) -> None:
    """If `cramped`, also free half the arena, whatever that costs."""
    backtrack(s, 0)
    conflicts = s.tally[CONFLICTS]
    s.tally[RESTARTS] += 1
    s.tally[NEXT_RESTART] = conflicts + _RESTART_UNIT * _luby(s.tally[RESTARTS])
    if cramped or conflicts >= s.tally[NEXT_REDUCE]:
        age, keep_glued = _LEAST_AGE + int(4 * np.sqrt(conflicts)), not cramped
        s.tally[NEXT_REDUCE] = conflicts + age
        while True:
            reduce(s, age, keep_glued)
            if not cramped or 2 * s.tally[USED] <= len(s.arena):
                break
            age //= 2


@kernel
def run(s: State, work: int, may_grow: bool) -> int:
    """Search until the count of work reaches `work`. `FULL` asks for a larger arena, and only if it `may_grow`.

    The arena must have room for eight clauses of every node. Once `SATISFIED`, all nodes are assigned.
    """
    if not s.tally[USED] and not _start(s):
        return REFUTED
    longest = LITERALS + len(s.phase) + 1
    while s.tally[WORK] < work:
        cramped = s.tally[USED] + 2 * longest > len(s.arena)
        if cramped and may_grow:
            return FULL
        conflict = propagate(s)
        if conflict != DECISION and not s.tally[LEVEL]:
            return REFUTED
        if conflict != DECISION and s.tally[USED] + longest <= len(s.arena):
            s.tally[CONFLICTS] += 1
            size, glue, level = analyze(s, conflict)
            backtrack(s, level)
            # A unit's reason is never followed. This odd one tells a certificate between which clauses it came.
            assign(s, wide(s.learnt[0]), store(s, size, glue) if size > 1 else 1 - s.tally[USED])
            decay(s)
        elif conflict == DECISION and s.tally[ASSIGNED] == len(s.phase):
            return SATISFIED
        elif cramped or s.tally[CONFLICTS] >= s.tally[NEXT_RESTART]:
            _restart(s, cramped)
        else:
            _decide(s)
    return PAUSED
