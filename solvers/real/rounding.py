"""From a real point that meets some literals to a grid point that does, by tabu search on single steps."""

from collections.abc import Generator

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.real.system import System
from bnnverify.solvers.runtime.costs import ENTRY

_STEPS = 200
_TENURE = 7
_TOLERANCE = 1e-12


def rounded(system: System, literals: Array, position: Array) -> Generator[float, None, Array]:
    """Whole values near a position in the unit cube, which meet the literals if the search succeeds.

    Each step takes the move that leaves the least weighted shortfall. Rows that stay short gain weight.
    """
    planes, top = system.planes, system.top
    rows = planes.rows.take(literals >> 1)
    owners = rows.owners
    rows = rows._replace(weights=rows.weights * (1 - 2 * (literals & 1))[owners])
    gains = 2 * rows.weights / top[rows.columns]
    values = np.rint(position * top).astype(np.int64)
    urgency, moved_at = np.ones(len(literals)), np.full(len(top), -_TENURE)
    for step in range(min(_STEPS, 4 * len(top))):
        short = planes.shortfalls(literals, 2 * values / top - 1)
        if not (short > _TOLERANCE).any():
            break
        urgency += short > _TOLERANCE
        costs = np.empty((2, len(top)))
        for down, (direction, end) in enumerate(((1, top), (-1, 0))):
            change = np.maximum(short[owners] - direction * gains, 0) - np.maximum(short, 0)[owners]
            costs[down] = np.bincount(rows.columns, change * urgency[owners], len(top))
            costs[down, (values == end) | (step - moved_at < min(_TENURE, len(top)))] = np.inf
        down, variable = divmod(int(costs.argmin()), len(top))
        values[variable] += 1 - 2 * down
        moved_at[variable] = step
        yield 20 * ENTRY * len(gains)
    return np.clip(values, 0, top)
