"""Branch and bound over the truth values of the halfspaces.

A node of the tree is a part of the region: a box, cut down by some literals. It is dropped once interval bounds
through the circuit rule out the goal, or a certificate shows that its literals cannot hold together. Where the
circuit is certain to accept, the search stops and hands the literals to its caller.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.real.boxes import Boxes, excluded, focus, halve, widest
from bnnverify.solvers.real.gates import OPEN, Gates, assign, matters, retract
from bnnverify.solvers.real.simplex import REFUTED, Program, effort, load, solve
from bnnverify.solvers.real.surrogate import Surrogate, absorb, probe, square
from bnnverify.solvers.real.system import IMPOSSIBLE, Planes
from bnnverify.solvers.runtime.costs import SLICE, STEP
from bnnverify.solvers.runtime.jit import kernel

PAUSED, LEAF, EXHAUSTED = range(3)
_DEPTH, _DEAD, _CUTS, _CREDIT, _PRICE = range(5)
_ALIVE = -1
_DEAREST = 1 << 10


class Path(NamedTuple):
    """Per level: the trail's length before it, its choice, and whether that is the second of the two.

    Levels 1 to `counters[_CUTS]` halve the box, and leave `opens` halfspaces open. Later ones choose a literal.
    `level_of` says where each halfspace was set. The node at level `counters[_DEAD]` holds no solution.
    """

    marks: Array
    choices: Array
    second: Array
    opens: Array
    level_of: Array
    counters: Array


class Tree(NamedTuple):
    planes: Planes
    gates: Gates
    boxes: Boxes
    surrogate: Surrogate
    program: Program
    path: Path
    work: Array

    @classmethod
    def of(cls, planes: Planes, top: Array, grid: bool, gates: Gates, probing: bool) -> "Tree":
        """No input of `gates` may be set. `probing` allows a surrogate, for planes that will not change."""
        count, width, boxes = len(planes.starts) - 1, len(top), Boxes.of(top, grid)
        marks, choices, second, opens, level_of = np.zeros((5, count + len(boxes.low) + 1), dtype=np.int64)
        path = Path(marks, choices, second, opens, level_of[:count], np.array([0, _ALIVE, 0, 0, 1]))
        marks[0] = gates.length[0]
        surrogate = Surrogate.of(planes, width, probing and not len(boxes.top))
        return cls(planes, gates, boxes, surrogate, Program.allocate(count, width), path, np.zeros(1, dtype=np.int64))

    def take_seconds(self) -> float:
        """The nominal time spent since the last call. This begins a new slice."""
        work, self.work[0] = int(self.work[0]), 0
        return work * STEP

    def literals(self) -> Array:
        """The literals of the current node."""
        state = self.gates.state[: len(self.path.level_of)]
        known = np.flatnonzero(state != OPEN)
        return 2 * known + state[known]

    def corner(self) -> Array | None:
        """A corner of the current node, if that is a whole box."""
        depth, cuts = self.path.counters[[_DEPTH, _CUTS]]
        return self.boxes.low[depth].astype(np.int64) if len(self.boxes.top) and depth == cuts else None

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
        elif counters[_DEPTH] > counters[_CUTS] and (state[-1] == 0 or counters[_CREDIT] > 0):
            spent += _check(tree)
        tree.work[0] += spent
        if counters[_DEAD] == _ALIVE:
            if state[-1] == 0:
                counters[_DEAD] = counters[_DEPTH]
                return LEAF
            _branch(tree)
    return PAUSED


@lean
def restart(tree: Tree) -> None:
    """Go back to before the root."""
    retract(tree.gates, tree.path.marks[0])
    tree.path.counters[_DEPTH], tree.path.counters[_DEAD], tree.path.counters[_CUTS] = 0, _ALIVE, 0


@lean
def _backtrack(path: Path, gates: Gates) -> bool:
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
    path.counters[_CUTS] = min(path.counters[_CUTS], level)
    return True


@lean
def _enter(tree: Tree) -> int:
    """Apply the current level's choice, and set the halfspaces that follow from it. Returns the work done."""
    planes, gates, boxes, surrogate, _, path, _ = tree
    level, count = path.counters[_DEPTH], len(path.level_of)
    choice, work = path.choices[level], 50 + count
    boxed, probing = len(boxes.top) > 0 and level == path.counters[_CUTS], len(surrogate.matrix) > 0
    if boxed:
        if level:
            halve(boxes, level, choice)
        focus(boxes, level)
    elif level:
        path.level_of[choice >> 1] = level
        work += assign(gates, choice)
        if not probing or gates.state[-1] != OPEN:
            return work
        if not absorb(surrogate, planes, level, choice):
            for halfspace in range(count):
                surrogate.strain[level, halfspace] = surrogate.strain[level - 1, halfspace]
            return work
    length = square(surrogate, level) if probing else 0.0
    path.opens[level] = 0
    for halfspace in range(count):
        if gates.state[halfspace] != OPEN or gates.state[-1] == 1:
            continue
        if boxed:
            ruled_out = excluded(boxes, planes, halfspace)
        elif probing:
            ruled_out = probe(surrogate, planes, level, length, halfspace)
        else:
            ruled_out = 2 * halfspace + (planes.demands[2 * halfspace] < IMPOSSIBLE)
            ruled_out = ruled_out if planes.demands[ruled_out] == IMPOSSIBLE else -1
        work += 20 + surrogate.matrix.shape[1] // 8
        if ruled_out < 0:
            path.opens[level] += 1
        else:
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
    """Open the next level: halve the box while that decides halfspaces, and after that choose a literal."""
    boxes, path = tree.boxes, tree.path
    level, width = path.counters[_DEPTH], len(boxes.top)
    variable = -1
    if width and level == path.counters[_CUTS]:
        gaining = level < 2 * width or path.opens[level] < path.opens[level - 2 * width]
        if boxes.gap or (gaining and path.opens[level] > 2 * width):
            variable = widest(boxes, level)
    path.choices[level + 1] = 2 * variable if variable >= 0 else _hardest(tree)
    path.marks[level + 1], path.second[level + 1] = tree.gates.length[0], False
    path.counters[_DEPTH] += 1
    path.counters[_CUTS] += variable >= 0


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
