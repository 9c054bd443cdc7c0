"""The learnt clauses: their store, their two watched literals, and their deletion.

A clause at place p of the arena is two links, its size, its glue, the conflict at which it was last useful, and
its literals. Link `p + k` is in the watch list of literal k and holds the next link, or 0. Places are even, so
that a link gives its clause. Lists that run through the clauses need no memory of their own.
"""

from bnnverify.solvers.cdcl.state import ASSIGNED, CONFLICTS, DECISION, USED, WORK, State, wide
from bnnverify.solvers.cdcl.trail import assign
from bnnverify.solvers.kernel.simd import lean

SIZE, GLUE, STAMP, LITERALS = 2, 3, 4, 5
FIRST_PLACE = 2

_KEPT_GLUE = 3  # Clauses over so few levels outlive the others, as long as there is room.


@lean
def _attach(s: State, place: int) -> int:
    """Watch a clause's first two literals, and return the next place."""
    for k in range(2):
        literal = s.arena[place + LITERALS + k]
        s.arena[place + k], s.watches[literal] = s.watches[literal], place + k
    return (place + LITERALS + s.arena[place + SIZE] + 1) & ~1


@lean
def store(s: State, size: int, glue: int) -> int:
    """Keep the clause in `learnt`, for which there must be room, and return it as a reason."""
    place = s.tally[USED]
    s.arena[place + SIZE], s.arena[place + GLUE], s.arena[place + STAMP] = size, glue, s.tally[CONFLICTS]
    for k in range(size):
        s.arena[place + LITERALS + k] = s.learnt[k]
    s.tally[USED] = _attach(s, place)
    return -place


@lean
def visit(s: State, false: int) -> int:
    """Mend the watches on a literal that has become false. Returns a clause that is now false, or `DECISION`."""
    arena = s.arena
    previous, link, work = 0, s.watches[false], 0
    while link:
        following, place, mine = arena[link], link & ~1, link & 1
        first = place + LITERALS
        other = arena[first + 1 - mine]
        work += 4
        if s.truth[other] <= 0:
            k, end = first + 2, first + arena[place + SIZE]
            while k < end and s.truth[arena[k]] < 0:
                k += 1
            work += k - first
            if k < end:
                literal = arena[k]
                arena[first + mine], arena[k] = literal, false
                arena[link], s.watches[literal] = s.watches[literal], link
                if previous:
                    arena[previous] = following
                else:
                    s.watches[false] = following
                link = following
                continue
            if s.truth[other] < 0:
                s.tally[WORK] += work
                return -place
            assign(s, wide(other), -place)
        previous, link = link, following
    s.tally[WORK] += work
    return DECISION


@lean
def reduce(s: State, age: int, keep_glued: bool) -> None:
    """Drop the clauses that are satisfied or have not been useful for `age` conflicts, and close the gaps.

    Only at level 0 with nothing left to propagate. There no reason is ever looked at again, and both watches
    of a clause that is not satisfied are unassigned.
    """
    arena = s.arena
    for literal in range(len(s.watches)):
        s.watches[literal] = 0
    place = target = FIRST_PLACE
    while place < s.tally[USED]:
        end = place + LITERALS + arena[place + SIZE]
        idle = (s.tally[CONFLICTS] - arena[place + STAMP]) & 0xFFFFFFFF  # Stamps wrap round.
        keep = idle < age or (keep_glued and arena[place + GLUE] <= _KEPT_GLUE)
        for k in range(place + LITERALS, end):
            keep &= s.truth[arena[k]] <= 0
        if keep:
            for k in range(end - place):
                arena[target + k] = arena[place + k]
            target = _attach(s, target)
        place = (end + 1) & ~1
    s.tally[WORK] += s.tally[USED] + s.tally[ASSIGNED]
    s.tally[USED] = target
