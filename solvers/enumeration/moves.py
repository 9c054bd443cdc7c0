"""The tables that the walk reads: what each move adds to the first layer's sums, and how far later ones can."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.variables import Variables
from bnnverify.model.rationals import Array, magnitude
from bnnverify.solvers.enumeration.dials import Dials
from bnnverify.solvers.enumeration.layers import GateLayer, Layers
from bnnverify.solvers.kernel.bits import aligned, padded
from bnnverify.solvers.kernel.packing import Gates, pack_gates
from bnnverify.solvers.kernel.tail import Tail

# A move adds `factor` times a row of `columns` to the sums. `after` is the first move of the next dial, and
# `pixel_end` that of the next pixel. No move before `cheaper` costs less than this one, and no move from `after` on
# costs less than `cheapest`.
_FIELDS = ("column", "factor", "dial", "after", "pixel_end", "cost", "cheaper", "cheapest")
MOVE = np.dtype([(name, np.int32) for name in _FIELDS])
_UNAFFORDABLE = np.iinfo(np.int32).max


class Moves(NamedTuple):
    """A gate may fire from a sum of 0 on, and must from `gaps` on, which is empty if all are 0.

    Sums are padded to whole words with some that never fire. `rise[d]` and `fall[d]` bound how far the dials from d
    on can move them, and rows `dials + 1 + r` how far r grades of the budget can. `sizes` is that of `Dials`.
    """

    table: Array
    columns: Array
    root: Array
    gaps: Array
    rise: Array
    fall: Array
    sizes: Array
    grade: int


def tail_of(layers: Layers) -> Tail:
    gates = []
    for weights, possible, sure in layers.later():
        least = np.minimum(weights, 0).sum(axis=1)
        gates.append(Gates(weights, sure - least, possible - least))
    return pack_gates(gates, summed=False)


def moves_of(first: GateLayer, dials: Dials, variables: Variables) -> Moves:
    table, count = _table(dials), len(dials.leaders)
    rows, rungs = first.rows, len(variables.rung_of)
    read = np.concatenate([dials.leaders, len(variables.top) + np.arange(rungs)])
    number = np.full(len(variables.top) + rungs + 1, len(read))
    number[read] = np.arange(len(read))
    narrow = magnitude(rows.weights) * len(dials.offset) < 1 << 29
    weights = np.zeros((len(read) + 1, max(rows.height, 1)), dtype=np.int32 if narrow else np.int64)
    weights[number[rows.columns], rows.owners] = rows.weights

    columns, firsts = [weights[:count]], dials.starts[:-1]
    lowest, highest = (end(end.reduceat(dials.offset, firsts), 0) for end in (np.minimum, np.maximum))
    ends = [end.astype(weights.dtype)[:, None] * columns[0] for end in (lowest, highest)]
    rise, fall = np.maximum(*ends), -np.minimum(*ends)
    # Per unit of cost, a move goes at most this share of the way that its dial can.
    shares = dials.offset / np.where(dials.offset < 0, lowest[dials.dial_of], np.maximum(highest, 1)[dials.dial_of])
    for dial in np.flatnonzero(np.isin(dials.leaders, variables.rung_of)):  # Each of its moves has its own column.
        own, leader = slice(*dials.starts[dial : dial + 2]), dials.leaders[dial]
        mine, offset = np.flatnonzero(variables.rung_of == leader), dials.offset[own, None]
        places = variables.rung_at[mine] - dials.center[leader]
        shifts = ((offset >= places) * 1 - (places <= 0)) @ weights[count + mine] + offset * weights[dial]
        rise[dial], fall[dial] = shifts.max(axis=0, initial=0), -shifts.min(axis=0, initial=0)
        table["column"][own], table["factor"][own] = sum(map(len, columns)) + np.arange(len(shifts)), 1
        shares[own] = 1
        columns.append(shifts)
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.fmin(np.fmax.reduceat(shares / dials.cost, firsts), 1e30)
    rise, fall = (_reach(part, dials, rates) for part in (rise, fall))

    # Integers wrap, so a product may overflow as long as each sum, and each sum with its reach, does not.
    passed = dials.center[variables.rung_of] >= variables.rung_at
    sums = rows.dot(np.concatenate([dials.center, passed]))
    reach = max(magnitude(rise), magnitude(fall)) + 1
    root = np.clip(sums - first.possible, -reach, reach)
    gaps = root - np.clip(sums - first.sure, -reach, reach)
    kind = np.int16 if 3 * reach < 1 << 15 else np.int64
    added, rise, fall = (aligned(padded(part.astype(kind))) for part in (np.concatenate(columns), rise, fall))
    root = aligned(padded(root if len(root) else np.array([-1]), fill=-1), kind)
    gaps = aligned(padded(gaps if gaps.any() else gaps[:0]), kind)
    return Moves(table, added, root, gaps, rise, fall, dials.sizes, dials.grade)


def _table(dials: Dials) -> Array:
    owner, cost, starts, pixel_starts = dials.dial_of, dials.cost, dials.starts, dials.pixel_starts
    table, each = np.zeros(len(owner), dtype=MOVE), np.diff(starts)
    table["column"], table["dial"], table["factor"], table["cost"] = owner, owner, dials.offset, cost
    table["after"] = np.repeat(starts[1:], each)
    table["pixel_end"] = np.repeat(starts[pixel_starts[1:]], np.diff(starts[pixel_starts]))
    drops = np.flatnonzero(np.diff(cost, append=-1) < 0) + 1
    table["cheaper"] = np.repeat(drops, np.diff(drops, prepend=0))
    from_dial = np.minimum.accumulate(np.append(np.minimum.reduceat(cost, starts[:-1]), _UNAFFORDABLE)[::-1])[::-1]
    table["cheapest"] = np.repeat(from_dial[1:], each)
    return table


def _reach(each: Array, dials: Dials, rates: Array) -> Array:
    """From how far each dial moves each sum one way, the table that `Moves` describes."""
    later, pixel_starts = np.zeros((len(each) + 1, each.shape[1]), dtype=each.dtype), dials.pixel_starts
    np.cumsum(each[::-1], axis=0, out=later[-2::-1] if len(each) else None)
    by_pixel = each if len(pixel_starts) == len(later) else later[pixel_starts[:-1]] - later[pixel_starts[1:]]
    if len(pixel_starts) == len(later) and (rates != 1).any():
        by_pixel = by_pixel * (rates[:, None] * (1 + 2.0**-40))
    # One more grade is for the rest of a pixel that is paid for, or for moves that cost nothing.
    budgets = np.arange(dials.sizes.shape[1] + 1.0)[:, None] * dials.grade
    budgets[0] = not dials.cost.all()
    by_budget = np.minimum(budgets * by_pixel.max(axis=0, initial=0), later[0]).astype(each.dtype)
    return np.concatenate([np.minimum(later, by_budget[-1]), by_budget])
