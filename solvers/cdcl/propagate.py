"""Unit propagation over the gates and the learnt clauses."""

from bnnverify.solvers.cdcl.clauses import visit
from bnnverify.solvers.cdcl.state import ASSIGNED, DECISION, HEAD, WORK, State, wide
from bnnverify.solvers.cdcl.trail import assign
from bnnverify.solvers.kernel.simd import lean


@lean
def _enforce(s: State, side: int) -> bool:
    """Draw the conclusions from a side that has nothing to spare. Returns whether it is in conflict.

    With negative slack the side is false. If it is true, so is every term that weighs more than the slack.
    """
    node = side >> 1
    slack = s.spare[side] + s.heaviest[node]
    if slack < 0:
        if s.truth[side] == 0:
            assign(s, side ^ 1, side)
        return s.truth[side] > 0
    if s.truth[side] > 0:
        for entry in range(s.starts[node], s.starts[node + 1]):
            term = s.terms[entry] ^ (side & 1)
            if s.truth[term] == 0 and s.weights[entry] > slack:
                assign(s, term, side)
        s.tally[WORK] += s.starts[node + 1] - s.starts[node]
    return False


@lean
def propagate(s: State) -> int:
    """Run to a fixed point and return `DECISION`, or stop at a conflict and return it as a reason.

    A literal is always charged to all its gates, even past a conflict, so that `backtrack` can refund it.
    """
    conflict = DECISION
    while conflict == DECISION and s.tally[HEAD] < s.tally[ASSIGNED]:
        literal = s.trail[s.tally[HEAD]]
        s.tally[HEAD] += 1
        node, negative = literal >> 1, literal & 1
        # The sides that need a look are collected first, which keeps this loop free of branches.
        s.reasons[0] = literal
        tight = int(s.spare[literal] < 0)
        for use in range(s.use_starts[node], s.use_starts[node + 1]):
            side = s.use_sides[use] ^ negative
            spare = s.spare[side] - s.use_weights[use]
            s.spare[side], s.reasons[tight] = spare, side
            tight += (spare < 0) & (s.truth[side] >= 0)
        s.tally[WORK] += 8 + 2 * (s.use_starts[node + 1] - s.use_starts[node])
        for k in range(tight):
            if _enforce(s, wide(s.reasons[k])):
                return s.reasons[k]
        conflict = visit(s, literal ^ 1)
    return conflict
