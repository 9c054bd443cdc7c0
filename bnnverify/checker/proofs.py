"""Trees of splits, lemmas that unit propagation confirms, and the combinations of inequalities that both use."""

from fractions import Fraction
from typing import Any

import numpy as np

from .circuit import Remainder
from .goal import number
from .network import Json, naturals
from .whole import Array, Invalid, Matrix, need, room, times, whole


def named(circuit: Remainder, names: list[list[int]]) -> list[int]:
    """The unknown of each name, which must be a variable or a gate."""
    allowed = np.flatnonzero(circuit.is_gate | (np.arange(len(circuit.low)) < circuit.variables))
    known = dict(zip(map(tuple, circuit.names[allowed].tolist()), allowed.tolist(), strict=True))
    need(known.keys() >= set(map(tuple, names)), "the proof names a gate or a variable that is not open", Invalid)
    return [known[tuple(name)] for name in names]


def refutes(circuit: Remainder, multipliers: dict[int, int], price: Fraction | None, low: Array, high: Array) -> bool:
    """Whether these gates cannot all be on, where their multiplier is positive, and else off, in a box of variables."""
    room(len(multipliers), circuit.variables)
    rows, floors, stricts = zip(*(circuit.inequality(gate, m > 0) for gate, m in multipliers.items()), strict=True)
    need(all(type(m) is int and 0 < abs(m) < 1 << 4096 for m in multipliers.values()), "a multiplier is malformed")
    sizes = list(map(abs, multipliers.values()))
    row, floor = Matrix(np.array(rows).T).apply(whole(sizes)), sum(map(Fraction.__mul__, floors, sizes))
    if price is None:
        most = sum(times(row, np.where(row > 0, high, low)).tolist())
    else:
        most = _priced(circuit, row.tolist(), abs(price))
    return most < floor or (most == floor and any(stricts))


def _priced(circuit: Remainder, row: list[int], price: Fraction) -> Fraction:
    """A bound on a sum within the budget: the most that it reaches if the budget can be bought and sold at a price."""
    region, gains, most = circuit.region, dict[int, Fraction](), price * circuit.region.budget.limit
    for variable in np.flatnonzero(row).tolist():
        (centre, cost), rate, power = region.centre(variable), abs(row[variable]), region.budget.power
        move = int(region.top[variable]) - centre if row[variable] > 0 else centre
        move = min(move, rate / (2 * price * cost**2)) if power == 2 and price else move
        most += row[variable] * centre
        pixel = region.budget.pixels[region.names[variable]]
        gains[pixel] = gains.get(pixel, 0) + rate * move - price * (cost * move) ** power * (power > 0)
    return most + sum(max(gain - price * (not region.budget.power), Fraction(0)) for gain in gains.values())


def _combination(circuit: Remainder, unknowns: list[int], step: Json, low: Array, high: Array) -> list[int]:
    """Check a combination, and return the literals that it refutes: `2u` if unknown u is 1, and `2u + 1` if it is 0."""
    multipliers = {unknowns[name]: multiplier for name, multiplier in step["combine"]}
    price, ends = number(step["price"]) if "price" in step else None, (end[: circuit.variables] for end in (low, high))
    need(refutes(circuit, multipliers, price, *ends), "a combination of inequalities is no contradiction", Invalid)
    return [2 * gate + (multiplier < 0) for gate, multiplier in multipliers.items()]


def tree(circuit: Remainder, unknowns: list[int], steps: list[Any]) -> None:
    """A step is `[]` for a leaf that the bounds close, a combination, or a split `[name, at, its first child]`."""
    real, waiting = np.append(circuit.region.real, False), [([0], circuit.low.copy(), circuit.high.copy())]
    while waiting:
        room(sum(low.size for _, low, _ in waiting) // 2)
        places, low, high = waiting.pop()
        splits = []
        for box in np.flatnonzero(circuit.narrow(low, high)).tolist():
            circuit.tick()
            need(places[box] < len(steps) and (step := steps[places[box]]), "the bounds leave a leaf open", Invalid)
            if isinstance(step, dict):
                literals = _combination(circuit, unknowns, step, low[:, box], high[:, box])
                held = all(low[literal // 2, box] == high[literal // 2, box] != literal % 2 for literal in literals)
                need(held, "a combination uses a gate that its branch has not set", Invalid)
            else:
                need(step[2] > places[box] and step[1] < circuit.high[unknowns[step[0]], 0], "a split is malformed")
                splits.append((box, unknowns[step[0]], *step[1:]))
        for start in range(0, len(splits), half := circuit.batch // 2 + 1):
            boxes, split, at, children = naturals(splits[start : start + half], 0, 1 << 53).T
            lows, highs, each = low[:, np.tile(boxes, 2)], high[:, np.tile(boxes, 2)], np.arange(len(boxes))
            highs[split, each] = np.minimum(high[split, boxes], at)
            lows[split, each + len(boxes)] = np.maximum(low[split, boxes], at + ~real[split.clip(max=len(real) - 1)])
            waiting.append(([*children.tolist(), *(children + 1).tolist()], lows, highs))


class _Constraints:
    """In each, the weight of the false literals must stay within a slack. `true` and `slacks` are the known facts."""

    def __init__(self, literals: int) -> None:
        self.terms, self.slacks, self.true = list[list[tuple[int, int]]](), list[int](), set[int]()
        self.losses = [list[tuple[int, int, int]]() for _ in range(literals)]

    def add(self, terms: list[tuple[int, int]], slack: int) -> bool:
        """Add a constraint of (weight, literal), and say whether propagation then meets a conflict."""
        heaviest = max((weight for weight, _ in terms), default=0)
        for weight, literal in terms:
            self.losses[literal ^ 1].append((len(self.terms), weight, heaviest))
        self.terms.append(terms)
        self.slacks.append(slack := slack - sum(weight for weight, literal in terms if literal ^ 1 in self.true))
        return slack < 0 or self.conflict(self._forced(terms, slack, self.true), self.true, self.slacks)

    def _forced(self, terms: list[tuple[int, int]], slack: int, true: set[int]) -> list[int]:
        return [literal for weight, literal in terms if weight > slack and literal ^ 1 not in true]

    def conflict(self, queue: list[int], true: set[int], slacks: list[int]) -> bool:
        for literal in queue:
            if literal ^ 1 in true:
                return True
            if literal not in true:
                true.add(literal)
                for constraint, weight, heaviest in self.losses[literal]:
                    slacks[constraint] = slack = slacks[constraint] - weight
                    if slack < 0:
                        return True
                    if slack < heaviest:
                        queue += self._forced(self.terms[constraint], slack, true)
        return False


def lemmas(circuit: Remainder, unknowns: list[int], steps: list[Any]) -> None:
    """Each step is a clause of literals ±(name + 1), or a combination. Together they must lead to a conflict."""
    known, low, high = _Constraints(2 * len(circuit.low)), circuit.low[:, 0], circuit.high[:, 0]
    done, boolean = known.add([(1, 2 * len(low) - 2)], 0), circuit.boolean
    for block in (block for block in circuit.blocks if block.gates):
        rows = zip(block.matrix.entries * boolean[block.columns], circuit.slacks(block).tolist(), strict=True)
        for gate, (row, slacks) in enumerate(rows, int(block.own.start)):
            circuit.tick()
            pairs = list(zip(row[row != 0].tolist(), block.columns[row != 0].tolist(), strict=True))
            for off, slack in enumerate(slacks):
                terms = [(abs(weight), 2 * column + ((weight < 0) ^ off)) for weight, column in pairs]
                total = sum(weight for weight, _ in terms)
                done = done or known.add([(max(total - slack, 0), 2 * gate + 1 - off), *terms], total)
    for step in steps:
        circuit.tick()
        if isinstance(step, dict):
            denied = _combination(circuit, unknowns, step, low, high)
        else:
            denied = [2 * unknowns[abs(literal) - 1] + (literal > 0) for literal in step]
            follows = done or known.conflict(list(denied), set(known.true), list(known.slacks))
            need(follows and boolean[np.array(denied, dtype=int) // 2].all(), "a lemma does not follow", Invalid)
        done = done or known.add([(1, literal ^ 1) for literal in set(denied)], len(set(denied)) - 1)
    need(done, "the lemmas end in no conflict", Invalid)
