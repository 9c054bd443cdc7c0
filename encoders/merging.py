"""Structural hashing: gates that compute the same function of the same nodes become one."""

from itertools import pairwise

import numpy as np

from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.model.rationals import ceil_div
from bnnverify.model.rows import Rows, offsets

_Key = tuple[bytes, bytes, int]  # A gate's columns, weights and threshold.


def merged(circuit: Circuit, kept: int = 0) -> Circuit:
    """The same circuit without constant gates, copies, and gates that equal an earlier one or its negation.

    The first `kept` gates stay in place, and so does each gate with a band, which may go its own way. The output has
    no entries if it turns out to be constant.
    """
    builder, nodes = Builder(circuit.top), circuit.inputs + circuit.gates
    # Old node n is `constant[n] + sign[n] × new node twin[n]`.
    twin, sign, constant = np.arange(nodes), np.ones(nodes, dtype=np.int64), np.zeros(nodes, dtype=np.int64)
    seen: dict[_Key, int] = {}
    for start, end in pairwise(circuit.blocks.tolist()):
        rows, cuts = circuit.rows.take(np.arange(start, end)), circuit.cuts[:, start:end]
        if end <= kept:
            builder.add(rows, cuts)
            continue
        cuts, own = cuts - rows.dot(constant), slice(circuit.inputs + start, circuit.inputs + end)
        rows, divisors = Rows(rows.starts, twin[rows.columns], rows.weights * sign[rows.columns]).merged().reduced()
        cuts = ceil_div(cuts, divisors)
        least, most = builder.extent(rows)
        plain = (cuts == cuts[0]).all(axis=0)
        fixed = (cuts.max(axis=0) <= least) | (cuts.min(axis=0) > most)

        # Σ w·x ≥ t is the negation of Σ -w·x ≥ 1 - t, so the first weight can be positive.
        flipped = plain & (np.append(rows.weights, 0)[rows.starts[:-1]] < 0)
        rows = rows._replace(weights=rows.weights * np.repeat(1 - 2 * flipped, rows.lengths))
        constant[own], sign[own] = np.where(fixed, cuts[0] <= least, flipped), np.where(fixed, 0, 1 - 2 * flipped)
        cuts = np.where(flipped, 1 - cuts, cuts)
        copies = plain & ~fixed & (rows.lengths == 1) & (most - least == 1)
        found = np.where(copies, np.append(rows.columns, 0)[rows.starts[:-1]], 0)

        new, leaders, waiting = [], np.arange(end - start), dict[_Key, int]()
        for gate in np.flatnonzero(~fixed & ~copies).tolist():
            entries = slice(*rows.starts[gate : gate + 2])
            key = rows.columns[entries].tobytes(), rows.weights[entries].tobytes(), int(cuts[0, gate])
            if plain[gate] and key in seen:
                found[gate] = seen[key]
            elif plain[gate] and waiting.setdefault(key, gate) != gate:
                leaders[gate] = waiting[key]
            else:
                new.append(gate)
        if new:
            found[new] = builder.add(rows.take(np.array(new)), cuts[:, new])
        seen |= {key: int(found[gate]) for key, gate in waiting.items()}
        twin[own] = found[leaders]
    last = Rows(offsets(np.abs(sign[-1:])), twin[-1:][sign[-1:] != 0], sign[-1:][sign[-1:] != 0])
    builder.add(last, 1 - constant[-1:])
    return builder.finish(circuit.budget)
