"""The proof that tries every point of a region, and at each every choice that a run has within the bands.

If the gates that read a variable read no other, one *cell* between two of their cuts stands for all its points.
"""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from .circuit import Remainder
from .whole import Array, Invalid, common, need, room, whole

MAX_MOVED = 64  # Variables that are away from their first cell at once.


def readers(circuit: Remainder) -> list[list[int] | None]:
    """For each variable the gates that read it, or None if it is read in any other way than by gates, alone."""
    gates, mixed = [list[int]() for _ in range(circuit.variables)], set[int]()
    for own, columns, matrix, *_, kind in circuit.blocks:
        if (columns < circuit.variables).any():
            reads = matrix.entries != 0
            alone = (reads.sum(axis=1) == 1) & (columns < circuit.variables).all() & (kind is not None)
            mixed.update(columns[reads[~alone].any(axis=0)].tolist())
            for gate in np.flatnonzero(alone).tolist():
                gates[columns[reads[gate].argmax()]].append(own.start + gate)
    return [None if variable in mixed else own for variable, own in enumerate(gates)]


def _cells(circuit: Remainder, variable: int, gates: list[int]) -> tuple[list[Any], Array, Array]:
    """Where each cell starts, as (value, whether just after it), and the gates' lows and highs [gates, cells]."""
    top, real, events, rising = int(circuit.region.top[variable]), circuit.region.real[variable], list[Any](), []
    for gate, on in itertools.product(gates, (True, False)):
        row, floor, strict = circuit.inequality(gate, on)
        rising.append(up := (weight := int(row[variable])) > 0)
        at = floor / weight
        events.append((at, strict == up) if real else (math.ceil(at) if up else math.floor(at) + 1, False))
    starts, ranks, ending = [(Fraction(0), False)], np.full(len(events), len(events) + 1), []
    for event in sorted(range(len(events)), key=lambda event: (float(events[event][0]), events[event])):
        if events[event] > (top, False):
            break
        if events[event] > starts[-1]:
            starts.append(events[event])
        ranks[event] = len(starts) - 1
    # A cell that only one gate's band bounds has no run that its two neighbours lack.
    lone, cells = np.bincount(ranks)[ranks] == 1, np.arange(len(starts))
    if not circuit.region.budget:
        left, right = np.sort(ranks.reshape(-1, 2)).T
        ending = left[lone[::2] & lone[1::2] & (left > 0) & (right == left + 1) & (right < len(starts))]
    room(len(events), len(cells := np.delete(cells, ending)))
    holds = (cells >= ranks[:, None]) == np.array(rising, dtype=bool)[:, None]
    return [starts[cell] for cell in cells], ~holds[1::2], holds[::2]


def _choices(circuit: Remainder, variable: int, gates: list[int] | None) -> tuple[Any, Array, Array, list[Any]]:
    """The unknowns that it sets, their ends in each cell, and each cell's (least cost, whether it is not attained)."""
    region, real = circuit.region, circuit.region.real[variable]
    if gates is None:
        need(not real, "a real variable has too many points to try", Invalid)
        room(64, count := int(region.top[variable]) + 1)
        starts, low, high = [(value, False) for value in range(count)], np.arange(count)[None], np.arange(count)[None]
    else:
        starts, low, high = _cells(circuit, variable, gates)
    costs = [(0, False)] * len(starts)
    if region.budget:
        (centre, cost), power = region.centre(variable), region.budget.power
        home = sum(value < centre or (value == centre and not after) for value, after in starts) - 1
        nearest = [(value, not after) if real else (value - 1, False) for value, after in starts[1 : home + 1]]
        nearest += starts[home + 1 :]
        costs[1:] = [((abs(value - centre) * cost) ** power, bool(power and beyond)) for value, beyond in nearest]
        order = [home, *np.delete(np.arange(len(starts)), home)]
        low, high = low[:, order], high[:, order]
    return [variable] if gates is None else gates, low.astype(np.int64), high.astype(np.int64), costs


def boxes(circuit: Remainder) -> Iterator[tuple[Array, Array]]:
    """Batches of all the combinations of cells that the budget allows."""
    region, first = circuit.region, np.array([circuit.low, circuit.high])
    pixels = region.budget.pixels[region.names] if region.budget else region.names
    gates, order = readers(circuit), np.argsort(pixels, kind="stable").tolist()
    choices = [circuit.tick() or _choices(circuit, variable, gates[variable]) for variable in order]
    owners = np.repeat(np.arange(len(order)), [len(costs) - 1 for *_, costs in choices])
    room(len(owners), len(circuit.low))
    changes = np.zeros((2, len(circuit.low), len(owners)), dtype=first.dtype)
    for owner, (unknowns, low, high, _) in enumerate(choices):
        start, end = np.searchsorted(owners, [owner, owner + 1])
        for side, ends in enumerate((low, high)):
            first[side, unknowns], changes[side, unknowns, start:end] = ends[:, :1], ends[:, 1:] - ends[:, :1]
    listed, limit = [cost for *_, costs in choices for cost in costs[1:]], region.budget.limit if region.budget else 0
    below = common(limit.denominator, *(cost.denominator for cost, _ in listed)) * (len(order) + 1)
    costs, pixels = whole([int(cost * below) + beyond for cost, beyond in listed]), pixels[order][owners]

    def extended(ends: Array, owner: Array, pixel: Array, spent: Array, depth: int) -> Iterator[tuple[Array, Array]]:
        """These boxes, and all that come of moving later variables too."""
        yield ends[0].copy(), ends[1].copy()
        total = spent[:, None] + costs * (pixels != pixel[:, None])
        parents, moves = np.nonzero((owners > owner[:, None]) & (total <= int(limit * below)))
        need(depth < MAX_MOVED or not len(moves), f"more than {MAX_MOVED} variables would move at once")
        for start in range(0, len(moves), batch := min(circuit.batch, 1 + (1 << 20) // (1 + len(owners)))):
            old, new = parents[start : start + batch], moves[start : start + batch]
            moved = ends[..., old] + changes[..., new]
            yield from extended(moved, owners[new], pixels[new], total[old, new], depth + 1)

    return extended(first, np.array([-1]), np.array([-1]), np.array([0]), 0)


def every_point(circuit: Remainder) -> None:
    for batch in boxes(circuit):
        waiting = [batch]
        while waiting:
            room(sum(low.size for low, _ in waiting) // 2)
            low, high = waiting.pop()
            alive = np.flatnonzero(circuit.narrow(low, high, lazy=True))
            for start in range(0, len(alive), half := circuit.batch // 2 + 1):
                lows, highs = (end[:, np.tile(alive[start : start + half], 2)] for end in (low, high))
                free, each = (lows < highs) & circuit.is_gate[:, None], np.arange(lows.shape[1])
                need(free.any(axis=0).all(), "a point may meet the goal", Invalid)
                lows[free.argmax(axis=0), each] = highs[free.argmax(axis=0), each] = each >= len(each) // 2
                waiting.append((lows, highs))
