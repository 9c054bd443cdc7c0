"""The tree that is walked. Its root is the center, and each edge *moves* one later variable to another value."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.variables import Variables
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import offsets, spans
from bnnverify.solvers.enumeration.count import subtree_sizes
from bnnverify.solvers.enumeration.layers import Layer
from bnnverify.solvers.kernel.bits import aligned, padded

# A move adds `factor` times a row of `columns` to the first layer's sums. `variable` and `value` say what it means.
# `after` is the first move of the next variable, and `pixel_end` that of the next pixel.
MOVE = np.dtype([(name, np.int32) for name in ("column", "factor", "variable", "value", "after", "pixel_end")])


class Moves(NamedTuple):
    """Sums are kept less their thresholds, and padded to whole words with sums that never fire.

    `rise[v]` and `fall[v]` bound how far the variables from v on can move them, and rows `variables + 1 + r` how far
    r pixels can. `sizes` is as `subtree_sizes` gives it.
    """

    table: Array
    columns: Array
    root: Array
    rise: Array
    fall: Array
    sizes: Array


class _Dials(NamedTuple):
    """The variables that are walked, in order. `decode` takes their values to those of the circuit's inputs."""

    inputs: Array
    top: Array
    center: Array
    pixel_of: Array
    pixels: int
    decode: Callable[[Array], Array]


def _dials(weights: Array, variables: Variables) -> _Dials:
    """Inputs without weights are dropped. A box is one pixel, with the weakest inputs last, where bounds work."""
    top, budget = variables.top, variables.budget
    uneven = np.isin(np.arange(len(top)), variables.rung_of)
    strength = np.abs(weights[: len(top)]).sum(axis=1)
    inputs = np.flatnonzero((strength > 0) | uneven)
    if budget:
        inputs, center = inputs[np.argsort(budget.pixel_of[inputs], kind="stable")], budget.center.numerators

        def place(values: Array) -> Array:
            full = center.copy()
            full[inputs] = values
            return full

        return _Dials(inputs, top[inputs], center[inputs], budget.pixel_of[inputs], budget.pixels, place)

    # Inputs with equal columns count only by their total.
    groups: dict[bytes | int, list[int]] = {}
    for at in inputs[np.argsort(-strength[inputs], kind="stable")].tolist():
        groups.setdefault(at if uneven[at] else weights[at].tobytes(), []).append(at)

    def deal(totals: Array) -> Array:
        full = np.zeros_like(top)
        for members, total in zip(groups.values(), totals, strict=True):
            full[members] = np.clip(total - offsets(top[members])[:-1], 0, top[members])
        return full

    leaders = np.array([members[0] for members in groups.values()], dtype=np.int64)
    tops = np.array([top[members].sum() for members in groups.values()], dtype=np.int64)
    return _Dials(leaders, tops, np.zeros_like(tops), np.zeros_like(tops), 1, deal)


def plan(first: Layer, variables: Variables) -> tuple[Moves, Callable[[Array], Array]]:
    """The tree, and the function from the moves on a path to the circuit's inputs."""
    weights = np.ascontiguousarray(first.weights.T)
    dials = _dials(weights, variables)
    starts, count = offsets(dials.top), len(dials.top)
    owner = np.repeat(np.arange(count), dials.top)
    value = spans(np.zeros_like(dials.top), dials.top)
    value += value >= dials.center[owner]
    pixel_starts = np.append(np.flatnonzero(np.diff(dials.pixel_of, prepend=-1)), count)
    table = np.zeros(len(owner), dtype=MOVE)
    table["column"], table["factor"] = owner, value - dials.center[owner]
    table["variable"], table["value"], table["after"] = owner, value, starts[owner + 1]
    table["pixel_end"] = starts[pixel_starts[np.searchsorted(pixel_starts, owner, side="right")]]

    columns = weights[dials.inputs]
    root = dials.center @ columns - first.thresholds
    ends = -dials.center[:, None] * columns, (dials.top - dials.center)[:, None] * columns
    rise, fall = np.maximum(*ends), -np.minimum(*ends)
    extra = [columns]
    for dial in np.flatnonzero(np.isin(dials.inputs, variables.rung_of)):  # Each of its moves has its own column.
        rungs = np.flatnonzero(variables.rung_of == dials.inputs[dial])
        values = np.arange(dials.top[dial] + 1)[:, None]
        steps = (values >= variables.rung_at[rungs]) @ weights[len(variables.top) + rungs]
        root += steps[dials.center[dial]]
        shifts = steps - steps[dials.center[dial]] + (values - dials.center[dial]) * columns[dial]
        rise[dial], fall[dial] = shifts.max(axis=0), -shifts.min(axis=0)
        own = slice(starts[dial], starts[dial + 1])
        table["column"][own], table["factor"][own] = sum(map(len, extra)) + value[own], 1
        extra.append(shifts)

    rise, fall = (_reach(part, pixel_starts, dials.pixels) for part in (rise, fall))
    # Integers wrap, so a product may overflow as long as each sum, and each sum with its reach, does not.
    largest = magnitude(root) + 2 * max(magnitude(rise), magnitude(fall))
    kind = np.int16 if largest < 1 << 15 else np.int64
    columns, rise, fall = (aligned(padded(part), kind) for part in (np.concatenate(extra), rise, fall))
    sizes = subtree_sizes(dials.top, dials.pixel_of, dials.pixels)

    def decode(path: Array) -> Array:
        values = dials.center.copy()
        values[table["variable"][path]] = table["value"][path]
        return dials.decode(values)

    return Moves(table, columns, aligned(padded(root, fill=-1), kind), rise, fall, sizes), decode


def _reach(each: Array, pixel_starts: Array, pixels: int) -> Array:
    """From how far each variable moves each sum one way, the table that `Moves` describes."""
    later = np.zeros((len(each) + 1, each.shape[1]), dtype=np.int64)
    later[:-1] = np.cumsum(each[::-1], axis=0)[::-1]
    peak = (later[pixel_starts[:-1]] - later[pixel_starts[1:]]).max(axis=0, initial=0)
    return np.concatenate([later, np.minimum(np.arange(pixels + 2)[:, None] * peak, later[0])])
