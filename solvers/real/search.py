"""Branch and bound over the truth values of the halfspaces.

A node of the tree is a part of the region: a box, cut down by some literals. It is dropped once interval bounds
through the circuit rule out the goal, or a certificate shows that its literals cannot hold together. Where the
circuit is certain to accept, the search stops and hands the literals to its caller.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.real.gates import Slacks, matters, propagate
from bnnverify.solvers.real.simplex import REFUTED, Program, effort, load, solve
from bnnverify.solvers.real.surrogate import Surrogate, absorb, probe
from bnnverify.solvers.real.system import IMPOSSIBLE, Planes
from bnnverify.solvers.runtime.costs import SLICE, STEP
from bnnverify.solvers.runtime.jit import kernel, lean, outlined

PAUSED, LEAF, EXHAUSTED = range(3)
_DEPTH, _DEAD, _WORK, _TAKEN, _DUE, _PRICE = range(6)
_ALIVE = -1
_DEAREST = 1 << 10

# A level chooses a literal, perhaps as the `second` of the two, and leaves `opens` halfspaces open. Its surrogate is
# that of level `basis`. So much work had been done when it was `entered`.
_LEVEL = np.dtype([(name, np.int64) for name in ("choice", "second", "opens", "basis", "entered")])


class Tree(NamedTuple):
    """`order` has the open halfspaces first. Each of the others has its entry in `literal_of` and `level_of`, or there
    -1 if it no longer matters. The first `choices` are free of the others, and wait until those are all set.

    The node at level `counters[_DEAD]` holds no solution.
    """

    planes: Planes
    gates: Slacks
    surrogate: Surrogate
    program: Program
    levels: Array
    order: Array
    choices: int
    literal_of: Array
    level_of: Array
    counters: Array

    @classmethod
    def of(cls, planes: Planes, width: int, gates: Slacks) -> "Tree":
        """No input of `gates` may be set."""
        count = len(planes.starts) - 1
        levels, counters = np.zeros(count + 1, dtype=_LEVEL), np.array([0, _ALIVE, 0, 0, 0, 1])
        parts = planes, gates, Surrogate.of(planes, width), Program.allocate(count, width)
        free = (planes.rows.lengths == 0) & (planes.demands.reshape(-1, 2) < IMPOSSIBLE).all(axis=1)
        order = np.argsort(~free, kind="stable")
        return cls(*parts, levels, order, int(free.sum()), np.arange(count), np.arange(count), counters)

    def take_seconds(self) -> float:
        """The nominal time spent since the last call. This begins a new slice."""
        work, self.counters[_TAKEN] = int(self.counters[_WORK] - self.counters[_TAKEN]), self.counters[_WORK]
        return work * STEP

    def literals(self) -> Array:
        """The literals of the current node."""
        literals = self.literal_of[self.order[self.levels[self.counters[_DEPTH]]["opens"] :]]
        return np.sort(literals[literals >= 0])

    def exclude(self, literals: Array) -> None:
        """Go back to where the last of these literals was set. They must be unable to hold together."""
        self.counters[_DEAD] = self.level_of[literals >> 1].max(initial=0)


@kernel
def advance(tree: Tree) -> int:
    """Search to the end of the slice. After `LEAF`, the next call takes that leaf to hold no solution."""
    levels, counters = tree.levels, tree.counters
    depth, dead, work, status = counters[_DEPTH], counters[_DEAD], counters[_WORK], PAUSED
    while work < counters[_TAKEN] + SLICE:
        if dead != _ALIVE:  # Move to the next untried choice at or above the dead level.
            while dead and levels[np.uint64(dead)].second:
                dead -= 1
            if not dead:
                status = EXHAUSTED
                break
            depth, dead = dead, _ALIVE
            levels[np.uint64(depth)].second = 1
            levels[np.uint64(depth)].choice ^= 1
        levels[np.uint64(depth)].entered = work
        output, spent = _enter(tree, depth)
        work += spent
        if output == 1:
            dead = depth
        elif depth and (output == 0 or work > counters[_DUE]):
            dead = _check(tree, depth, work)
            work += effort(tree.program)
        if dead == _ALIVE:
            if output == 0:
                dead, status = depth, LEAF
                break
            _branch(tree, depth)
            depth += 1
    counters[_DEPTH], counters[_DEAD], counters[_WORK] = depth, dead, work
    return status


@lean
def _enter(tree: Tree, depth: int) -> tuple[int, int]:
    """Apply a level's choice, and set the halfspaces that follow from it. Returns what `propagate` does."""
    planes, gates, surrogate, order = tree.planes, tree.gates, tree.surrogate, tree.order
    level, probing = tree.levels[np.uint64(depth)], len(surrogate.matrix) > 0
    before, count, opens, work = max(depth - 1, 0), 0, len(order), 30
    if depth:
        parent = tree.levels[np.uint64(before)]
        count, opens, level.basis = 1, parent.opens - 1, parent.basis
        _set(tree, depth, 0, level.choice)
    worthwhile = probing and opens - tree.choices > surrogate.fewest
    if not depth or (worthwhile and absorb(surrogate, planes, level.basis, depth, level.choice)):
        level.basis = depth
        work += (1 + (opens - tree.choices) // 2) * (10 + surrogate.matrix.shape[1] // 32)
        for index in range(opens - 1, tree.choices - 1, -1):
            halfspace = order[np.uint64(index)]
            ruled_out = probe(surrogate, planes, depth, halfspace) if probing else -1
            if not depth and IMPOSSIBLE in (planes.demands[2 * halfspace], planes.demands[2 * halfspace + 1]):
                ruled_out = 2 * halfspace + (planes.demands[2 * halfspace] < IMPOSSIBLE)
            if ruled_out >= 0:
                _set(tree, depth, count, ruled_out ^ 1)
                count, opens = count + 1, opens - 1
                order[np.uint64(index)], order[np.uint64(opens)] = order[np.uint64(opens)], halfspace
    level.opens = opens
    output, spent = propagate(gates, before, depth, count)
    return output, work + spent + max(opens - tree.choices, 0)


@lean
def _set(tree: Tree, depth: int, place: int, literal: int) -> None:
    halfspace = np.uint64(literal >> 1)
    tree.gates.literals[np.uint64(place)] = literal
    tree.literal_of[halfspace], tree.level_of[halfspace] = literal, depth


@outlined
def _check(tree: Tree, depth: int, work: int) -> int:
    """The first level whose literals a linear program refutes, or `_ALIVE`.

    The rest of the search earns each program at a price. That falls when a program ends a search that had cost more
    than itself, and else rises. So programs are solved at every node where they prune much, and seldom elsewhere.
    """
    program, opens = tree.program, tree.levels[depth].opens
    count, dead, price = 0, _ALIVE, tree.counters[_PRICE]
    for index in range(opens, len(tree.order)):
        literal = program.literals[count] = tree.literal_of[tree.order[index]]
        count += literal >= 0
    load(program, tree.planes, count, 0.0)
    if solve(program, tree.planes, SLICE) == REFUTED:
        dead = 0
        for index in range(count):
            if program.multipliers[index] > 0:
                dead = max(dead, tree.level_of[program.literals[index] >> 1])
    paid = dead != _ALIVE and work - tree.levels[dead].entered > effort(program)
    price = price // 2 if paid else min(price + 1 + price // 8, _DEAREST)
    tree.counters[_PRICE], tree.counters[_DUE] = price, work + (16 + price) * effort(program) // 16
    return dead


@lean
def _branch(tree: Tree, depth: int) -> None:
    """Open the next level, on a halfspace that matters and is hard to flip, since flipping it settles many others."""
    gates, order, strain, level = tree.gates, tree.order, tree.surrogate.strain, tree.levels[np.uint64(depth)]
    while True:
        last = level.opens - 1
        best, most = last, -1.0
        for index in range(tree.choices if last >= tree.choices else 0, level.opens):
            halfspace = np.uint64(order[np.uint64(index)])
            score = gates.influence[halfspace] ** 2 * (strain[np.uint64(level.basis), halfspace] if strain.size else 1)
            best, most = (index, score) if score > most else (best, most)
        chosen = order[np.uint64(best)]
        order[np.uint64(best)], order[np.uint64(last)] = order[np.uint64(last)], chosen
        if matters(gates, depth, chosen):
            break
        tree.literal_of[np.uint64(chosen)], level.opens = -1, last
    child = tree.levels[np.uint64(depth + 1)]
    child.choice, child.second = 2 * chosen + (gates.leaning[np.uint64(chosen)] < 0), 0
