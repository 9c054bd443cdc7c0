"""Assigning literals and taking them back."""

from bnnverify.solvers.cdcl.order import insert
from bnnverify.solvers.cdcl.state import ASSIGNED, HEAD, LEVEL, State
from bnnverify.solvers.kernel.simd import lean


@lean
def assign(s: State, literal: int, reason: int) -> None:
    """Make an unassigned literal true. Its consequences wait for `propagate`."""
    node, position = literal >> 1, s.tally[ASSIGNED]
    s.truth[literal], s.truth[literal ^ 1] = 1, -1
    s.level[node], s.position[node], s.reason[node] = s.tally[LEVEL], position, reason
    s.trail[position] = literal
    s.tally[ASSIGNED] = position + 1


@lean
def backtrack(s: State, level: int) -> None:
    """Undo all levels above this one."""
    if s.tally[LEVEL] <= level:
        return
    start, head = s.level_starts[level], s.tally[HEAD]
    for position in range(start, s.tally[ASSIGNED]):
        literal = s.trail[position]
        node, negative = literal >> 1, literal & 1
        s.truth[literal] = s.truth[literal ^ 1] = 0
        s.phase[node] = negative
        insert(s, node)
        if position < head:
            for use in range(s.use_starts[node], s.use_starts[node + 1]):
                s.spare[s.use_sides[use] ^ negative] += s.use_weights[use]
    s.tally[ASSIGNED], s.tally[HEAD], s.tally[LEVEL] = start, start, level
