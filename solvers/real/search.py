"""Branch and bound over the truth values of the halfspaces.

A node of the tree is a part of the region: a box, cut down by some literals. It is dropped once interval bounds
through the circuit rule out the goal, or a certificate shows that its literals cannot hold together. Where the
circuit is certain to accept, the search stops and hands the literals to its caller.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.real.gates import OPEN, Slacks, assign, matters, retract
from bnnverify.solvers.real.simplex import REFUTED, Program, effort, load, solve
from bnnverify.solvers.real.surrogate import Surrogate, absorb, probe, square
from bnnverify.solvers.real.system import IMPOSSIBLE, Planes
from bnnverify.solvers.runtime.costs import SLICE, STEP
from bnnverify.solvers.runtime.jit import kernel

PAUSED, LEAF, EXHAUSTED = range(3)
_DEPTH, _DEAD, _CREDIT, _PRICE = range(4)
_ALIVE = -1
_DEAREST = 1 << 10


class Branch(NamedTuple):
    """Per level: the trail's length before it, the literal that it chooses, and whether that is the second of the two.

    `level_of` says where each halfspace was set. The node at level `counters[_DEAD]` holds no solution.
    """

    marks: Array
    choices: Array
    second: Array
    level_of: Array
    counters: Array


class Tree(NamedTuple):
    planes: Planes
    gates: Slacks
    surrogate: Surrogate
    program: Program
    path: Branch
    work: Array

    @classmethod
    def of(cls, planes: Planes, width: int, gates: Slacks) -> "Tree":
        """No input of `gates` may be set."""
        count = len(planes.starts) - 1
        marks, choices, second, level_of = np.zeros((4, count + 2), dtype=np.int64)
        path = Branch(marks, choices, second, level_of[:count], np.array([0, _ALIVE, 0, 1]))
        marks[0] = gates.length[0]
        surrogate = Surrogate.of(planes, width)
        return cls(planes, gates, surrogate, Program.allocate(count, width), path, np.zeros(1, dtype=np.int64))

    def take_seconds(self) -> float:
        """The nominal time spent since the last call. This begins a new slice."""
        work, self.work[0] = int(self.work[0]), 0
        return work * STEP

    def literals(self) -> Array:
        """The literals of the current node."""
        state = self.gates.state[: len(self.path.level_of)]
        known = np.flatnonzero(state != OPEN)
        return 2 * known + state[known]

    def exclude(self, literals: Array) -> None:
        """Go back to where the last of these literals was set. They must be unable to hold together."""
        self.path.counters[_DEAD] = self.path.level_of[literals >> 1].max(initial=0)


@kernel
def advance(tree: Tree) -> int:
    """Search to the end of the slice. After `LEAF`, the next call takes that leaf to hold no solution."""
    path, counters, state = tree.path, tree.path.counters, tree.gates.state
    while tree.work[0] < SLICE:
        if counters[_DEAD] != _ALIVE and not _backtrack(path, tree.gates):
            return EXHAUSTED
        spent = _enter(tree)
        counters[_CREDIT] += spent
        if state[-1] == 1:
            counters[_DEAD] = counters[_DEPTH]
        elif counters[_DEPTH] and (state[-1] == 0 or counters[_CREDIT] > 0):
            spent += _check(tree)
        tree.work[0] += spent
        if counters[_DEAD] == _ALIVE:
            if state[-1] == 0:
                counters[_DEAD] = counters[_DEPTH]
                return LEAF
            _branch(tree)
    return PAUSED


@lean
def _backtrack(path: Branch, gates: Slacks) -> bool:
    """Move to the next untried choice at or above the dead level. False if there is none."""
    level = path.counters[_DEAD]
    while level and path.second[level]:
        level -= 1
    if not level:
        return False
    retract(gates, path.marks[level])
    path.second[level] = True
    path.choices[level] ^= 1
    path.counters[_DEPTH], path.counters[_DEAD] = level, _ALIVE
    return True


@lean
def _enter(tree: Tree) -> int:
    """Apply the current level's choice, and set the halfspaces that follow from it. Returns the work done."""
    planes, gates, surrogate, _, path, _ = tree
    level, count = path.counters[_DEPTH], len(path.level_of)
    choice, work = path.choices[level], 50 + count
    probing = len(surrogate.matrix) > 0
    if level:
        path.level_of[choice >> 1] = level
        work += assign(gates, choice)
        if not probing or gates.state[-1] != OPEN:
            return work
        if not absorb(surrogate, planes, level, choice):
            for halfspace in range(count):
                surrogate.strain[level, halfspace] = surrogate.strain[level - 1, halfspace]
            return work
    length = square(surrogate, level) if probing else 0.0
    for halfspace in range(count):
        if gates.state[halfspace] != OPEN or gates.state[-1] == 1:
            continue
        if probing:
            ruled_out = probe(surrogate, planes, level, length, halfspace)
        else:
            ruled_out = 2 * halfspace + (planes.demands[2 * halfspace] < IMPOSSIBLE)
            ruled_out = ruled_out if planes.demands[ruled_out] == IMPOSSIBLE else -1
        work += 20 + surrogate.matrix.shape[1] // 8
        if ruled_out >= 0:
            path.level_of[halfspace] = level
            work += assign(gates, ruled_out ^ 1)
    return work


@lean
def _check(tree: Tree) -> int:
    """Try to refute the node's literals by a linear program. Returns the work done.

    The rest of the search pays for this in credit. The price falls with each refutation and rises otherwise,
    so that programs are solved at every node where they prune much, and seldom where they do not.
    """
    program, path, count = tree.program, tree.path, _list_literals(tree)
    load(program, tree.planes, count, 0.0)
    price = path.counters[_PRICE]
    if solve(program, tree.planes, SLICE - tree.work[0]) == REFUTED:
        dead = 0
        for index in range(count):
            if program.multipliers[index] > 0:
                dead = max(dead, path.level_of[program.literals[index] >> 1])
        path.counters[_DEAD] = dead
        price = price // 2 if dead < path.counters[_DEPTH] else price
    else:
        price = min(price + 1 + price // 8, _DEAREST)
    path.counters[_PRICE], path.counters[_CREDIT] = price, -price * effort(program) // 16
    return effort(program)


@lean
def _list_literals(tree: Tree) -> int:
    """Hand the node's literals to the program, and count them."""
    count, state = 0, tree.gates.state
    for halfspace in range(len(tree.path.level_of)):
        if state[halfspace] != OPEN:
            tree.program.literals[count] = 2 * halfspace + state[halfspace]
            count += 1
    return count


@lean
def _branch(tree: Tree) -> None:
    """Open the next level."""
    path, level = tree.path, tree.path.counters[_DEPTH]
    path.choices[level + 1] = _hardest(tree)
    path.marks[level + 1], path.second[level + 1] = tree.gates.length[0], False
    path.counters[_DEPTH] += 1


@lean
def _hardest(tree: Tree) -> int:
    """An open halfspace that matters and is hard to flip, since flipping it then settles many others."""
    gates, strain, level = tree.gates, tree.surrogate.strain, tree.path.counters[_DEPTH]
    best, most = 0, -1.0
    for halfspace in range(len(tree.path.level_of)):
        if gates.state[halfspace] == OPEN:
            score = gates.influence[halfspace] * (strain[level, halfspace] if strain.shape[1] else 1.0)
            if score > most and matters(gates, halfspace):
                best, most = halfspace, score
    return 2 * best + (gates.leaning[best] < 0)
