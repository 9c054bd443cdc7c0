"""A circuit as a list of linear constraints with positive weights, which every formula is written from.

The goal is asserted, not just defined. Where an asserted gate is an AND, or a denied one an OR, the assertion
passes on to the gates that it reads. A gate that is only asserted needs no variable. So a network that came
from a CNF formula turns back into that formula's clauses, in their order and over their variables.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array, ceil_div
from bnnverify.model.rows import Rows

TRUE = np.iinfo(np.int32).max  # The literal that always holds. Its negation never does.


@dataclass(frozen=True, eq=False)
class Constraints:
    """Literal `outputs[r]` holds if and only if row r's weighted sum of literals is at least `bounds[r]`.

    Variable v (from 1) is an integer in `0..top[v - 1]`, and the circuit's inputs come first. The columns of
    `rows` are literals: v, or -v for `top - v`. An output is a variable of its own, or `TRUE`. Weights are positive,
    coprime and at most the bound. A constant row is empty, with bound 0 or 1; any other can go either way.
    """

    top: Array
    rows: Rows
    bounds: Array
    outputs: Array

    @property
    def variables(self) -> int:
        return len(self.top)

    @property
    def totals(self) -> Array:
        """The greatest sum of each row."""
        return self.rows.fold(np.add, self.rows.weights * self.top[np.abs(self.rows.columns) - 1])

    def take(self, which: Array) -> "Constraints":
        """Some of the constraints, over the same variables."""
        return Constraints(self.top, self.rows.take(which), self.bounds[which], self.outputs[which])


class _Inequalities(NamedTuple):
    """A gate is 1 if its row's sum, which lies in `0..totals`, reaches its bound. Node n is literal n + 1."""

    rows: Rows
    bounds: Array
    totals: Array

    def negated(self, which: Array) -> "_Inequalities":
        """The gates with those marked replaced by their opposites: `Σ w·x < k` is `Σ w·(top - x) > total - k`."""
        columns = np.where(np.repeat(which, self.rows.lengths), -self.rows.columns, self.rows.columns)
        bounds = np.where(which, self.totals - self.bounds + 1, self.bounds)
        return _Inequalities(self.rows._replace(columns=columns), bounds, self.totals)


def constraints(circuit: Circuit) -> Constraints:
    """Constraints whose solutions are the inputs that the circuit accepts, which must have no budget or band."""
    assert circuit.budget is None and circuit.bands is None
    inputs = circuit.inputs
    top = np.concatenate([circuit.top, np.ones(circuit.gates, dtype=np.int64)])
    gates = _normalized(circuit, top)
    asserted, denied, named, passes = _demands(circuit, gates)
    rows, bounds, totals = gates.negated(denied & ~named)

    # A gate that passes its assertion on is left with its terms over inputs, all of which must be at their top.
    passed = np.repeat(passes, rows.lengths) & (np.abs(rows.columns) > inputs)
    bounds = bounds - rows.fold(np.add, rows.weights * passed)
    rows = rows.keep(~passed)
    kept = np.flatnonzero(named | ((asserted | denied) & (bounds > 0)))
    rows, bounds = _reduced(_Inequalities(rows.take(kept), bounds[kept], totals[kept]), top)[:2]

    number = np.concatenate([np.arange(inputs + 1), inputs + np.cumsum(named)])
    rows = rows._replace(columns=np.sign(rows.columns) * number[np.abs(rows.columns)])
    own = number[inputs + 1 :]
    units = np.concatenate([own[named & asserted], -own[named & denied]])
    ones = np.ones(len(units), dtype=np.int64)
    return Constraints(
        top[: number[-1]],
        Rows.stack([rows, Rows(np.arange(len(units) + 1), units, ones)]),
        np.concatenate([bounds, ones]),
        np.concatenate([np.where(named, own, TRUE)[kept], TRUE * ones]),
    )


def _normalized(circuit: Circuit, top: Array) -> _Inequalities:
    """Positive weights, with `-w·x` as `w·(top - x) - w·top`, and no terms in a constant gate."""
    starts, columns, weights = circuit.rows
    rows = Rows(starts, np.sign(weights) * (columns + 1), np.abs(weights))
    reaches = weights * top[columns]
    bounds = circuit.thresholds - rows.fold(np.add, np.minimum(reaches, 0))
    totals = rows.fold(np.add, np.abs(reaches))
    constant = (bounds <= 0) | (bounds > totals)
    if constant.any():
        rows = rows.keep(~np.repeat(constant, rows.lengths))
    gates = _Inequalities(rows, np.where(constant, bounds > 0, bounds), np.where(constant, 0, totals))
    if rows.weights.max(initial=1) == 1:
        return gates
    every = np.ones(circuit.gates, dtype=bool)
    return _reduced(_reduced(gates.negated(every), top).negated(every), top)


def _reduced(gates: _Inequalities, top: Array) -> _Inequalities:
    """The same gates with no weight above the bound, and no common factor. An OR so gets weights of 1."""
    rows, bounds, _ = gates
    if rows.weights.max(initial=1) > 1:
        rows, divisors = rows._replace(weights=np.minimum(rows.weights, np.repeat(bounds, rows.lengths))).reduced()
        bounds = ceil_div(bounds, divisors)
    return _Inequalities(rows, bounds, rows.fold(np.add, rows.weights * top[np.abs(rows.columns) - 1]))


def _demands(circuit: Circuit, gates: _Inequalities) -> tuple[Array, Array, Array, Array]:
    """Per gate: whether it must be 1, must be 0, needs a variable, and passes its assertion on to its terms."""
    rows, bounds, totals = gates
    flags = np.zeros((3, 1 + circuit.inputs + circuit.gates), dtype=bool)  # By literal.
    asserted, denied, named = flags[:, 1 + circuit.inputs :]
    asserted[-1] = True
    passes = np.zeros(circuit.gates, dtype=bool)
    for start, end in zip(circuit.blocks[-2::-1], circuit.blocks[:0:-1], strict=True):
        block = slice(start, end)
        named[block] |= asserted[block] & denied[block]
        every = np.where(denied[block], bounds[block] == 1, bounds[block] == totals[block])
        live = asserted[block] | denied[block] | named[block]
        passes[block] = live & every & ~named[block]
        lengths = np.diff(rows.starts[start : end + 1])
        literals = rows.columns[rows.starts[start] : rows.starts[end]]
        forced = (literals * np.repeat(np.where(denied[block], -1, 1), lengths))[np.repeat(passes[block], lengths)]
        flags[0, forced[forced > 0]] = True
        flags[1, -forced[forced < 0]] = True
        flags[2, np.abs(literals[np.repeat(live & ~passes[block], lengths)])] = True
    return asserted, denied, named, passes
