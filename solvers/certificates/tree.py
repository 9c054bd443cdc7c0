"""Branch and bound on the checker's circuit, a batch of boxes at a time."""

from typing import Any

import numpy as np

from bnnverify.checker.circuit import Block, Remainder
from bnnverify.checker.whole import Invalid, need
from bnnverify.model.rationals import Array
from bnnverify.solvers.certificates.multipliers import FirstGates
from bnnverify.solvers.certificates.naming import Names
from bnnverify.solvers.runtime.limits import Limits

_FEW_GATES = 2  # Where real values reach the goal, a box is halved until so few of its earliest gates are open.


def grow_tree(circuit: Remainder, limits: Limits, most: int) -> dict[str, Any]:
    """The names and steps of a proof. Where that takes `most` steps or there is none, it raises `Invalid`."""
    with np.errstate(all="ignore"):
        return _Grower(circuit, limits).grow(most)


def _shares(circuit: Remainder, block: Block) -> Array:
    """[columns, unknowns]: which part of the spread of each of a block's unknowns comes from each column."""
    widths = (circuit.high - circuit.low)[block.columns, 0].astype(float)
    count = block.own.stop - block.own.start
    sizes = abs(block.matrix.entries).astype(float) * widths
    sizes = sizes.reshape(count, len(sizes) // count, len(widths)).sum(axis=1)  # A pool has a row for each cell.
    return (sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1)).T.copy()


class _Grower:
    def __init__(self, circuit: Remainder, limits: Limits) -> None:
        self.circuit, self.names, self.first = circuit, Names(circuit), FirstGates(circuit, limits)
        self.steps: list[Any] = [[]]
        self.shares = [_shares(circuit, block) for block in circuit.blocks]
        reading = [block for block in circuit.blocks if (block.columns < circuit.variables).any()]
        self.linear = all(block.gates and (block.columns < circuit.variables).all() for block in reading)

    def grow(self, most: int) -> dict[str, Any]:
        circuit, steps, real = self.circuit, self.steps, np.append(self.circuit.region.real, False)
        low, high = circuit.low.copy(), circuit.high.copy()
        chosen = np.zeros((len(self.first.gates), 1), bool)
        place = 0
        for gate, on, proof in self.first.impossible():
            steps[place], place = [self.names[gate], 0, len(steps)], len(steps) + (not on)
            steps += [[], self.names.combination(*proof)] if on else [self.names.combination(*proof), []]
            (high if on else low)[gate] = not on
        waiting: list[Any] = [(np.array([place]), low, high, chosen)]
        while waiting:
            need(len(steps) < most, "the tree is too large", Invalid)
            places, low, high, chosen = waiting.pop()
            alive = circuit.narrow(low, high)
            places, low, high, chosen = (part[..., alive] for part in (places, low, high, chosen))
            found, strain = self.first.estimate(low, high, chosen)
            split = self._choose(low, high, strain, found)
            for box, (multipliers, price) in found.items():
                steps[places[box]] = self.names.combination(multipliers, price)
            boxes = np.delete(np.arange(len(places)), list(found))
            split, children = split[boxes], len(steps) + 2 * np.arange(len(boxes))
            at = (low[split, boxes] + high[split, boxes]) // 2
            for place, unknown, value, child in np.array([places[boxes], split, at, children]).T.tolist():
                steps[place] = [self.names[unknown], value, child]
            steps += [[]] * (2 * len(boxes))
            low, high, chosen = (part[:, boxes.repeat(2)] for part in (low, high, chosen))
            chosen |= self.first.gates[:, None] == split.repeat(2)
            high[split, 2 * np.arange(len(boxes))] = at
            low[split, 2 * np.arange(len(boxes)) + 1] = at + ~real[split.clip(max=len(real) - 1)]
            places = len(steps) - 2 * len(boxes) + np.arange(2 * len(boxes))
            for start in range(0, len(places), circuit.batch):
                waiting.append(tuple(part[..., start : start + circuit.batch] for part in (places, low, high, chosen)))
        return self.names.with_steps(steps)

    def _influence(self, low: Array, high: Array) -> Array:
        """[unknowns, boxes]: how much of the goal's doubt comes from each, through what is open."""
        influence, wide = np.zeros(low.shape), low < high
        influence[-1] = wide[-1] = 1
        for block, shares in zip(reversed(self.circuit.blocks), reversed(self.shares), strict=True):
            if len(block.columns) and not (self.linear and block.columns[-1] < self.circuit.variables):
                influence[block.columns] += shares @ (influence[block.own] * wide[block.own])
        return influence * (low < high)

    def _choose(self, low: Array, high: Array, strain: Array, found: dict[int, Any]) -> Array:
        """The unknown to split in each box. One with nothing good to split may instead be added to `found`.

        A first gate that matters and is hard to flip comes first, since flipping it settles many others.
        """
        circuit, influence = self.circuit, self._influence(low, high)
        split = np.full(low.shape[1], -1)
        if self.linear and len(self.first.gates):
            scores = influence[self.first.gates] * (strain + 1e-3)
            split = np.where(scores.any(axis=0), self.first.gates[scores.argmax(axis=0)], -1)
        stuck = [box for box in np.flatnonzero(split < 0).tolist() if box not in found]
        for box in stuck:
            circuit.tick()
            if self.linear and (proof := self.first.solve(low[:, box], high[:, box])):
                found[box] = proof
            elif (choice := self._other(low[:, box], high[:, box], influence[:, box])) is not None:
                split[box] = choice
            else:
                found[box] = None if self.linear else self.first.solve(low[:, box], high[:, box])
                circuit.tick()
                need(found[box], "a box may meet the goal", Invalid)
        return split

    def _other(self, low: Array, high: Array, influence: Array) -> int | None:
        """The earliest gate in doubt, or else the variable that is widest for its influence."""
        circuit, region, count = self.circuit, self.circuit.region, self.circuit.variables
        gates = np.flatnonzero(circuit.is_gate & (influence > 0))
        widths = (high - low)[:count]
        scores = (widths > region.real) * widths.astype(float) / region.top.astype(float)
        scores *= ~region.real if self.linear else influence[:count] + 1e-9
        earliest = np.count_nonzero(circuit.block_of[gates] == circuit.block_of[gates[:1]]) if len(gates) else 0
        if earliest and (self.linear or earliest <= _FEW_GATES or not scores.any()):
            return int(gates[0])
        return int(scores.argmax()) if scores.any() else None
