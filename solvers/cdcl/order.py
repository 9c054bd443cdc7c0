"""Which node to decide next: a binary heap by activity (VSIDS).

Places count from 1, so that place 0 means that a node is not in the heap.
"""

from bnnverify.solvers.cdcl.state import HEAP, State
from bnnverify.solvers.kernel.simd import lean

_DECAY = 0.95
_TOO_LARGE = 1e100


@lean
def _rise(s: State, node: int, place: int) -> None:
    activity = s.activity[node]
    while place > 1 and s.activity[s.heap[place >> 1]] < activity:
        parent = s.heap[place >> 1]
        s.heap[place], s.heap_place[parent] = parent, place
        place >>= 1
    s.heap[place], s.heap_place[node] = node, place


@lean
def insert(s: State, node: int) -> None:
    if not s.heap_place[node]:
        s.tally[HEAP] += 1
        _rise(s, node, s.tally[HEAP])


@lean
def pop(s: State) -> int:
    """Take out the most active node. The heap must not be empty."""
    best, size = s.heap[1], s.tally[HEAP] - 1
    node = s.heap[size + 1]
    s.tally[HEAP] = size
    place, child = 1, 2
    while child <= size:
        child += s.activity[s.heap[child + 1]] > s.activity[s.heap[child]]  # One past the end is `node` itself.
        if s.activity[s.heap[child]] <= s.activity[node]:
            break
        s.heap[place], s.heap_place[s.heap[child]] = s.heap[child], place
        place, child = child, 2 * child
    s.heap[place], s.heap_place[node] = node, place
    s.heap_place[best] = 0
    return best


@lean
def bump(s: State, node: int) -> None:
    s.activity[node] += s.activity[-1]
    if s.heap_place[node]:
        _rise(s, node, s.heap_place[node])


@lean
def decay(s: State) -> None:
    """Later bumps weigh more, which comes to the same as all activities fading."""
    s.activity[-1] /= _DECAY
    if s.activity[-1] > _TOO_LARGE:
        for node in range(len(s.activity)):
            s.activity[node] /= _TOO_LARGE
