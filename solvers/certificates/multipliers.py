"""Multipliers that combine the first gates' inequalities into a contradiction.

In floats the region's box is the cube [-1, 1], and each row has length 1. Inequalities `a·u ≥ d` with multipliers λ
contradict each other if `λ·d` is above the most that `(λA)·u` reaches, which in the cube is the L1 norm of `λA`.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from bnnverify.checker import proofs
from bnnverify.checker.circuit import Remainder
from bnnverify.checker.whole import Invalid, need
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows
from bnnverify.solvers.real.exact import decide_exactly
from bnnverify.solvers.runtime.limits import Limits

Combination = tuple[dict[int, int], Fraction | None]  # Signed multipliers by gate, and the price of the budget.

_MARGIN = 1e-7  # Far more than floats can lose, so that a combination that passes by it needs no exact check.
_BITS = 12  # Of an estimated multiplier.
_SHARPNESS = 3.0  # How far outside the cube a typical entry of λA lies while it is refined.
_MOST_WEIGHTS = 1 << 22  # With more, a step takes too long for a time-out, and no tree would end.
_EXACT = 600  # Weights up to which a last resort is the simplex method in fractions.


def _largest_eigenvalue(gram: Array) -> float:
    """An estimate by power iteration, with some room."""
    vector, value = np.cos(np.arange(len(gram))), 1.0
    for _ in range(12):
        vector = gram @ (vector / value)
        value = max(float(np.linalg.norm(vector)), 1.0)
    return 1.05 * value


class FirstGates:
    """The inequalities of the `gates` that read only variables."""

    def __init__(self, circuit: Remainder, limits: Limits) -> None:
        self.circuit, self.limits, region = circuit, limits, circuit.region
        blocks = [block for block in circuit.blocks if block.gates and (block.columns < circuit.variables).all()]
        gates = [gate for block in blocks if len(block.columns) for gate in range(block.own.start, block.own.stop)]
        need(len(gates) * (len(gates) + circuit.variables) <= _MOST_WEIGHTS, "too many first gates", Invalid)
        sides = [[circuit.inequality(gate, on) for on in (False, True)] for gate in gates]
        self.gates, self.half = np.array(gates, dtype=np.int64), region.top.astype(float) / 2
        rows = np.array([on[0] for _, on in sides], dtype=float).reshape(len(gates), circuit.variables) * self.half
        floors = np.array([[float(side[1]) for side in both] for both in sides]).reshape(-1, 2).T
        self.lengths = np.where(rows.any(axis=1), np.linalg.norm(rows, axis=1), 1.0)
        self.demands = ((floors - [[-1], [1]] * rows.sum(axis=1)) / self.lengths)[:, :, None]  # Off and on.
        self.rows = rows / self.lengths[:, None]
        self.gram, self.reach = self.rows @ self.rows.T, np.abs(self.rows).sum(axis=1, keepdims=True)
        self.rate = 1 / _largest_eigenvalue(self.gram)
        self.spans = self.reach  # How far each sum can move.
        self.budget = region.budget if region.budget and region.budget.power else None
        if self.budget:
            centres, costs = np.array(list(map(region.centre, range(circuit.variables))), dtype=float).T
            self.centre, self.costs = (centres / self.half - 1)[:, None], (costs * self.half)[:, None]
            self.spans = self._within_budget(self.rows.T)[2][:, None] - self.rows @ self.centre + _MARGIN

    def impossible(self) -> Iterator[tuple[int, bool, Combination]]:
        """The gates that the budget alone keeps from being on, or off."""
        for on in (False, True) if self.budget and len(self.gates) else ():
            each = np.eye(len(self.gates))
            for at, proof in self._rounded(each, each * (2 * on - 1), each * self.demands[int(on)], 0).items():
                yield int(self.gates[at]), on, proof

    def estimate(self, low: Array, high: Array, chosen: Array) -> tuple[dict[int, Combination], Array]:
        """The boxes whose `chosen` gates are quickly seen to clash, and [gates, boxes] how hard each is to flip."""
        on = low[self.gates] > 0
        signs, demands = np.where(on, 1.0, -1.0) * chosen, np.where(on, self.demands[1], self.demands[0]) * chosen
        weights = self._shortest(signs, demands)
        sums = self.rows.T @ (signs * weights)
        ratios, point, _ = self._ratios(sums, weights, demands)
        few = self.circuit.variables <= 2 * len(self.gates)
        if len(near := np.flatnonzero((ratios > (0 if few else 0.9)) & (ratios <= 1 + 1e-3))):
            weights[:, near] = self._refined(weights[:, near], signs[:, near], demands[:, near], 30 if few else 6)
            ratios[near] = self._ratios(self.rows.T @ (signs * weights)[:, near], weights[:, near], demands[:, near])[0]
        closed = np.flatnonzero(ratios > 1)
        found = self._rounded(weights[:, closed], signs[:, closed], demands[:, closed], _BITS)
        # What the chosen gates leave of the cube lies around this point, and is the smaller the more they demand.
        centre = self.centre if self.budget else 0
        values = self.rows @ (centre + (point - centre) * np.clip(np.nan_to_num(ratios), 0, 1))
        strain = np.maximum(self.demands[1] - values, self.demands[0] + values) / self.spans
        return {int(closed[at]): proof for at, proof in found.items()}, np.nan_to_num(strain).clip(0, 1e6) ** 2

    def _shortest(self, signs: Array, demands: Array, rounds: int = 12) -> Array:
        """The multipliers of the shortest point that meets the inequalities, by accelerated projected gradients."""
        weights = ahead = np.maximum(demands, 0) * self.rate
        for number in range(rounds):
            following = np.maximum(ahead + self.rate * (demands - signs * (self.gram @ (signs * ahead))), 0)
            weights, ahead = following, following + number / (number + 3) * (following - weights)
        return weights

    def _ratios(self, sums: Array, weights: Array, demands: Array) -> tuple[Array, Array, Any]:
        """A measure that is above 1 for a contradiction, the points where the sums are greatest, and the prices."""
        point, prices, most = np.sign(sums), None, np.abs(sums).sum(axis=0)
        wanted = (weights * demands).sum(axis=0)
        if self.budget:
            point, prices, most = self._within_budget(sums)
            wanted, most = (part - (sums * self.centre).sum(axis=0) for part in (wanted, most))
        return wanted / (most + _MARGIN * (weights * self.reach).sum(axis=0) + 1e-300), point, prices

    def _within_budget(self, sums: Array) -> tuple[Array, Array, Array]:
        """The best points, the prices at which those spend the budget, and the bounds that these prices give."""
        assert self.budget
        power, limit, rates = self.budget.power, float(self.budget.limit), np.abs(sums) / self.costs
        rooms = (1 - np.sign(sums) * self.centre) * self.costs
        low, high = np.zeros(sums.shape[1]), np.linalg.norm(rates, axis=0) * max(1, limit**-0.5)
        for number in range(25):
            prices = high if number == 24 else (low + high) / 2
            moves = rooms * (rates > prices) if power == 1 else np.fmin(rooms, rates / (2 * prices))
            fits = (moves**power).sum(axis=0) <= limit
            low, high = np.where(fits, low, prices), np.where(fits, prices, high)
        most = prices * limit + (sums * self.centre + rates * moves - prices * moves**power).sum(axis=0)
        if power == 1:  # What is left of the budget goes to the steepest variable that has not moved.
            left, each = limit - moves.sum(axis=0), np.arange(sums.shape[1])
            moves[(rates * (moves < rooms)).argmax(axis=0), each] += left
        return self.centre + np.sign(sums) * np.minimum(moves, rooms) / self.costs, prices, most

    def _refined(self, weights: Array, signs: Array, demands: Array, rounds: int) -> Array:
        """Raise the multipliers of the inequalities that the best point falls short of, and keep the best seen."""
        best, record = weights.copy(), np.full(weights.shape[1], -math.inf)
        for number in range(rounds):
            sums = self.rows.T @ (signs * weights)
            ratios, point, _ = self._ratios(sums, weights, demands)
            best[:, ratios > record], record = weights[:, ratios > record], np.fmax(record, ratios)
            scale = (_SHARPNESS + number / 4) / (np.sqrt((sums**2).mean(axis=0)) + 1e-3 * weights.max(axis=0))
            point = point if self.budget else np.clip(sums * scale, -1, 1)
            step = self.rate * (_SHARPNESS / (1 + number / 8) if self.budget else 2)
            weights = np.maximum(weights + step / scale * (demands - signs * (self.rows @ point)), 0)
        return best

    def _rounded(self, weights: Array, signs: Array, demands: Array, bits: int) -> dict[int, Combination]:
        """Whole multipliers of the gates' own inequalities, for the columns where they still clash."""
        wholes = weights / self.lengths[:, None]
        wholes = np.rint(wholes / wholes.max(axis=0, initial=0) * 2.0**bits)
        weights = wholes * self.lengths[:, None]
        ratios, _, prices = self._ratios(self.rows.T @ (signs * weights), weights, demands)
        gates, found = self.gates.tolist(), {}
        for at in np.flatnonzero(ratios > 1).tolist():
            column = (wholes[:, at] * signs[:, at]).astype(np.int64).tolist()
            price = None if prices is None else Fraction(prices[at])
            found[at] = {gate: value for gate, value in zip(gates, column, strict=True) if value}, price
        return found

    def solve(self, low: Array, high: Array) -> Combination | None:
        """A combination for one box, by a linear program over all the gates that it sets."""
        known, count = np.flatnonzero(low[self.gates] == high[self.gates]), self.circuit.variables
        if not len(known):
            return None
        on = (low[self.gates] > 0)[:, None]
        signs = np.where(on, 1.0, -1.0) * (low[self.gates] == high[self.gates])[:, None]
        demands = np.where(on, self.demands[1], self.demands[0]) * np.abs(signs)
        weights = self._refined(self._shortest(signs, demands, 30), signs, demands, 300 if self.budget else 40)
        if found := self._rounded(weights, signs, demands, 2 * _BITS):
            return found[0]
        literals = {int(self.gates[at]): int(signs[at, 0]) for at in known}
        if len(known) * count <= _EXACT:
            return self._exactly(literals, low[:count], high[:count])
        from scipy.optimize import linprog

        ends = np.array([low[:count], high[:count]], dtype=float).T / self.half[:, None] - 1
        matrix = np.hstack([-(signs * self.rows)[known], np.ones((len(known), 1))])
        margin, options = -np.eye(1, count + 1, count)[0], {"time_limit": self.limits.remaining() + 1e-3}
        solved = linprog(margin, matrix, -demands[known, 0], bounds=[*ends, (None, None)], options=options)
        if not solved.success:
            return None
        duals = -solved.ineqlin.marginals / self.lengths[known]
        wholes = np.rint(duals / duals.max() * 2.0**40).astype(np.int64).tolist()
        multipliers = {
            gate: sign * size for (gate, sign), size in zip(literals.items(), wholes, strict=True) if size > 0
        }
        return (
            (multipliers, None) if proofs.refutes(self.circuit, multipliers, None, low[:count], high[:count]) else None
        )

    def _exactly(self, literals: dict[int, int], low: Array, high: Array) -> Combination | None:
        """Solve for the multipliers themselves, which finds them where only a strict inequality makes the clash.

        The unknowns are those, the price of an L1 budget, and what each variable gains by leaving its start.
        """
        circuit, region, count = self.circuit, self.circuit.region, len(literals)
        budget = self.budget if self.budget and self.budget.power == 1 else None
        inequalities = [circuit.inequality(gate, sign > 0) for gate, sign in literals.items()]
        rows, floors, stricts = zip(*inequalities, strict=True)
        weights, start, costs = np.array(rows, dtype=object), low.astype(object), np.zeros(len(low), dtype=object)
        if budget:
            start, costs = np.array(list(map(region.centre, range(len(low))))).T
            low, high = 0 * low, region.top
        gains, table = np.eye(len(low), dtype=int).astype(object), []
        for end in (low.astype(object), high.astype(object)):
            moves = (end - start)[:, None]
            table.append(np.hstack([-weights.T * moves, abs(moves) * costs[:, None], gains]))
        excess = np.array([*(np.array(floors) - weights @ start), -budget.limit if budget else 0, *[-1] * len(low)])
        whole = np.vstack([*table, excess, excess + np.pad(stricts, (0, len(low) + 1)).astype(int)])
        whole = whole * math.lcm(*(Fraction(value).denominator for value in whole.flat)) // 1
        bounds, guess = (Rationals(np.zeros(size, dtype=np.int64)) for size in whole.shape)
        strict = np.arange(len(whole)) == len(whole) - 1
        if (point := decide_exactly(Rows.from_dense(whole), bounds, strict, guess, self.limits).point) is None:
            return None
        *sizes, price = point.numerators[: count + 1].tolist()
        multipliers = {gate: sign * size for (gate, sign), size in zip(literals.items(), sizes, strict=True) if size}
        return multipliers, Fraction(price) if budget else None
