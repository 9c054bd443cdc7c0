"""From a conflict to a clause, by the first unique implication point. Gates are explained only when asked."""

from bnnverify.solvers.cdcl.clauses import LITERALS, SIZE, STAMP
from bnnverify.solvers.cdcl.order import bump
from bnnverify.solvers.cdcl.state import ASSIGNED, CONFLICTS, DECISION, LEVEL, WORK, State, wide
from bnnverify.solvers.kernel.simd import lean

_SHORT = 48  # A longer gate is costly to explain, and hardly ever lets a literal go.


@lean
def _explain(s: State, reason: int, implied: int) -> int:
    """Put into `reasons` false literals, earlier on the trail, that force node `implied`; return their number.

    `implied` is -1 for a conflict. A side often lost more weight than the conclusion needs. That surplus is
    spent on leaving out terms that would be new to the clause.
    """
    size = 0
    if reason < 0:
        place = -reason
        for k in range(place + LITERALS, place + LITERALS + s.arena[place + SIZE]):
            s.reasons[size] = s.arena[k]
            size += s.arena[k] >> 1 != implied
        s.tally[WORK] += size
        return size
    gate = reason >> 1
    before = s.position[implied] if implied >= 0 else s.tally[ASSIGNED]
    surplus = -1 - s.full_slack[reason]
    for entry in range(s.starts[gate], s.starts[gate + 1]):
        term = s.terms[entry] ^ (reason & 1)
        lost = (s.truth[term] < 0) & (s.position[term >> 1] < before)
        surplus += s.weights[entry] * (lost | (term >> 1 == implied))
        s.reasons[size] = entry
        size += lost
    s.tally[WORK] += 2 * (s.starts[gate + 1] - s.starts[gate])
    kept = 0
    for k in range(size):
        entry = s.reasons[k]
        term = s.terms[entry] ^ (reason & 1)
        if s.weights[entry] <= surplus and not s.mark[term >> 1] and s.level[term >> 1]:
            surplus -= s.weights[entry]
        else:
            s.reasons[kept] = term
            kept += 1
    s.reasons[kept] = reason ^ 1
    return kept + (gate != implied)


@lean
def _first_cut(s: State, conflict: int) -> int:
    """Resolve until one literal of this level is left. It goes first in `learnt`; the others stay marked."""
    size, pending, position = 1, 0, s.tally[ASSIGNED]
    reason, node = conflict, -1
    while True:
        if reason < 0:
            s.arena[STAMP - reason] = s.tally[CONFLICTS]
        for k in range(_explain(s, reason, node)):
            other = s.reasons[k] >> 1
            if not s.mark[other] and s.level[other]:
                s.mark[other] = 1
                bump(s, other)
                if s.level[other] == s.tally[LEVEL]:
                    pending += 1
                else:
                    s.learnt[size] = s.reasons[k]
                    size += 1
        position -= 1
        while not s.mark[s.trail[position] >> 1]:
            position -= 1
        node = s.trail[position] >> 1
        reason = s.reason[node]
        s.mark[node] = 0
        pending -= 1
        if not pending:
            s.learnt[0] = s.trail[position] ^ 1
            return size


@lean
def _minimize(s: State, size: int) -> int:
    """Drop each literal whose reason lies wholly in the clause, and clear the marks.

    Reasons point backwards on the trail, so a literal that was dropped may still justify dropping another.
    """
    kept = 1
    for k in range(1, size):
        node = s.marked[k] = s.learnt[k] >> 1
        reason = wide(s.reason[node])
        needed = reason == DECISION or (reason >= 0 and s.starts[(reason >> 1) + 1] - s.starts[reason >> 1] > _SHORT)
        if not needed:
            for j in range(_explain(s, reason, node)):
                other = s.reasons[j] >> 1
                needed |= (s.mark[other] == 0) & (s.level[other] > 0)
        s.learnt[kept] = s.learnt[k]
        kept += needed
    for k in range(1, size):
        s.mark[s.marked[k]] = 0
    return kept


@lean
def analyze(s: State, conflict: int) -> tuple[int, int, int]:
    """Leave a clause in `learnt`, with its two latest literals first. Returns its size, its glue and its level.

    At that level, which is the second literal's, the clause forces its first literal.
    """
    size = _minimize(s, _first_cut(s, conflict))
    glue, back = 1, 0
    for k in range(1, size):
        level = s.level[s.learnt[k] >> 1]
        glue += 1 - s.mark[level]  # There are fewer levels than nodes, so the marks can serve for them.
        s.mark[level] = 1
        if level > back:
            back = level
            s.learnt[1], s.learnt[k] = s.learnt[k], s.learnt[1]
    for k in range(1, size):
        s.mark[s.level[s.learnt[k] >> 1]] = 0
    return size, glue, back
