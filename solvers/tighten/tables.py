"""A circuit's goal as sums of small tables over its inputs.

Interval bounds let every gate take its worst value at once. But in a convolution a gate depends on a few open
inputs only, which it shares with its neighbours, and a table over those inputs says exactly what all such gates
can do together.
"""

from collections import defaultdict
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.solvers.runtime.costs import CALL, ENTRY

WIDEST = 14  # Inputs in one table.
_MOST_WAYS = 256
_MOST_INPUTS = 1 << 13


class Factor(NamedTuple):
    """`table` has an axis of length 2 for each input of `scope`, and then an axis of columns."""

    scope: tuple[int, ...]
    table: Array

    def over(self, scope: tuple[int, ...]) -> Array:
        """The table, ready to broadcast over a scope that contains its own."""
        places = [scope.index(member) for member in self.scope]
        shape = [2 if place in places else 1 for place in range(len(scope))]
        order = sorted(range(len(places)), key=places.__getitem__)
        return self.table.transpose(*order, -1).reshape(*shape, -1)


class Margins(NamedTuple):
    """The circuit accepts only inputs at which, in some column, `constants` and all factors add up to 0 or more."""

    factors: list[Factor]
    constants: Array


def margins(circuit: Circuit, memory: int) -> Generator[float, None, Margins | None]:
    """None where tables would say nothing new, or would not fit in memory. Yields nominal seconds, as a search does."""
    ways = _ways(circuit) if circuit.inputs <= _MOST_INPUTS else None
    if ways is None or 64 * ways[0].height * circuit.gates > memory:
        return None
    rows, thresholds = ways
    supports = yield from _supports(circuit)
    wide = np.array([support.bit_count() > WIDEST for support in supports])
    if wide[rows.columns].all():
        return None
    groups = _groups(circuit, supports, wide)
    if sum((len(gates) + 8 * rows.height) << support.bit_count() for support, gates in groups) > memory // 8:
        return None
    tables = yield from _tabulate(circuit, groups)
    # A gate without a table takes whichever value is worse.
    constants = rows.fold(np.add, np.maximum(rows.weights, 0) * wide[rows.columns]) - thresholds
    weights, factors = rows.to_dense(len(supports)).T.astype(np.float64), []
    for nodes, (scope, table) in tables:
        if weights[nodes].any():
            factors.append(Factor(scope, (table @ weights[nodes]).astype(np.int64)))  # Exact: gates are narrow.
            yield 10 * CALL + 2 * ENTRY * factors[-1].table.size
    return Margins(factors, constants)


def _ways(circuit: Circuit) -> tuple[Rows, Array] | None:
    """Inequalities `row·nodes ≥ threshold`, one of which holds wherever the output is 1; None if they are many.

    A gate that is a plain OR of other gates gives way to those.
    """
    pending, rows, thresholds = [(circuit.gates - 1, 1)], [], []
    for gate, sign in pending:
        row = circuit.rows.take(np.array([gate]))
        weights, threshold = sign * row.weights, sign * int(circuit.thresholds[gate]) + (sign < 0)
        if (circuit.logic.is_or if sign > 0 else circuit.logic.is_and)[gate] and row.columns.min() >= circuit.inputs:
            pending += zip((row.columns - circuit.inputs).tolist(), np.sign(weights).tolist(), strict=True)
        else:
            rows.append(row._replace(weights=weights))
            thresholds.append(threshold)
        if len(pending) > _MOST_WAYS:
            return None
    return Rows.stack(rows), np.array(thresholds)


def _supports(circuit: Circuit) -> Generator[float, None, Array]:
    """Per node, the inputs that it depends on, as the bits of a Python int."""
    supports = np.zeros(circuit.inputs + circuit.gates, dtype=object)
    supports[: circuit.inputs] = [1 << index for index in range(circuit.inputs)]
    step = max((1 << 16) // max(int(circuit.rows.lengths.max()), 1), 1)
    for start, end in zip(circuit.blocks[:-1].tolist(), circuit.blocks[1:].tolist(), strict=True):
        for first in range(start, end, step):
            gates = np.arange(first, min(first + step, end))
            rows = circuit.rows.take(gates)
            supports[circuit.inputs + gates] = rows.fold(np.bitwise_or, supports[rows.columns])
            yield 10 * CALL + 50 * ENTRY * len(rows.columns)
    return supports


def members(bits: int) -> tuple[int, ...]:
    """The places of the set bits."""
    places = []
    while bits:
        places.append((bits & -bits).bit_length() - 1)
        bits &= bits - 1
    return tuple(places)


def _groups(circuit: Circuit, supports: Array, wide: Array) -> list[tuple[int, Array]]:
    """The gates that are not wide, by block and support, with each group after those that it reads."""
    blocks = np.searchsorted(circuit.blocks, np.arange(circuit.gates), side="right").tolist()
    groups = defaultdict(list)
    for gate in np.flatnonzero(~wide[circuit.inputs :]).tolist():
        groups[blocks[gate], supports[circuit.inputs + gate]].append(gate)
    return [(support, np.array(gates)) for (_, support), gates in groups.items()]


def _tabulate(circuit: Circuit, groups: list[tuple[int, Array]]) -> Generator[float, None, list[tuple[Array, Factor]]]:
    """The nodes of each input and each group, with their truth tables as columns."""
    identity = np.array([[False], [True]])
    tables = [(np.array([index]), Factor((index,), identity)) for index in range(circuit.inputs)]
    group_of = np.arange(circuit.inputs + circuit.gates)
    for support, gates in groups:
        rows, scope = circuit.rows.take(gates), members(support)
        read, columns = np.unique(rows.columns, return_inverse=True)
        weights = rows._replace(columns=columns).to_dense(len(read)).T.astype(np.float64)
        given = np.empty((*(2,) * len(scope), len(read)))
        for group in np.unique(group_of[read]).tolist():
            nodes, factor = tables[group]
            mine = np.flatnonzero(group_of[read] == group)
            given[..., mine] = factor.over(scope)[..., np.searchsorted(nodes, read[mine])]
        fired = given.reshape(1 << len(scope), -1) @ weights >= circuit.thresholds[gates]
        group_of[circuit.inputs + gates] = len(tables)
        tables.append((circuit.inputs + gates, Factor(scope, fired.reshape(*(2,) * len(scope), -1))))
        yield 10 * CALL * (5 + 2 * len(read)) + 2 * ENTRY * (given.size + fired.size)
    return tables
