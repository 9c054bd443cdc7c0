"""The reduction from CNF to a binarized network (Goyal and Dutta), in time and memory linear in the formula.

Input v - 1 is +1 where variable v is true, else -1. A clause of k distinct literals is a neuron with weights ±1
and bias k - 1: its value is -1 when all are false, and at least +1 otherwise. The one score adds the m clause
neurons with bias 1 - m, so it is +1 when all fire and at most -1 otherwise. No value is ever 0.

A linear inequality is a neuron too. One that holds just when a literal is true is two, one for each direction.
"""

import numpy as np

from bnnverify.model.chain import Layer, chain
from bnnverify.model.cnf import Cnf, PseudoBoolean
from bnnverify.model.linear import Sparse
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows


def network_from_cnf(cnf: Cnf) -> Network:
    """A network that gives class +1 to exactly the formula's models. It keeps the order of clauses and literals.

    A network cannot be empty, so a formula without variables gets an unused input, and one without clauses a
    neuron that always fires.
    """
    inputs = max(cnf.variables, 1)
    rows, tautologies = _distinct((cnf if len(cnf) else Cnf.of([[1, -1]])).rows, inputs)
    bias = np.where(tautologies, 1.0, rows.lengths - 1.0)
    if isinstance(cnf, PseudoBoolean) and cnf.sums.height:
        sums, shifts = _inequalities(cnf)
        rows, bias = (Rows.stack([rows, sums]), np.r_[bias, shifts]) if len(cnf) else (sums, shifts)
    clauses = Layer(Sparse(rows._replace(weights=rows.weights.astype(np.float64)), inputs), np.ones(1), bias)
    count = rows.height
    every = Sparse(Rows(np.array([0, count]), np.arange(count), np.ones(count)), count)
    return chain((inputs,), (clauses, Layer(every, np.ones(1), np.array([1.0 - count]))), range="paper")


def _inequalities(formula: PseudoBoolean) -> tuple[Rows, Array]:
    """The weights on ±1 inputs, and the biases, of neurons that all fire just when the inequalities hold."""
    sums, bounds, outputs = formula.sums, formula.bounds, formula.outputs
    least, most = (sums.fold(np.add, side(sums.weights, 0)) for side in (np.minimum, np.maximum))
    tied = np.flatnonzero(outputs)
    opposite = sums.take(tied)
    # Where its literal is false, each direction gets a term that makes up for any shortfall.
    rows = Rows.stack([sums, opposite._replace(weights=-opposite.weights)])
    switches = np.r_[-outputs, outputs[tied]]
    slack = np.maximum(np.r_[bounds - least, (most - bounds + 1)[tied]], 0) * (switches != 0)
    rows = rows.beside(Rows.from_table(switches[:, None], slack[:, None]))
    # A literal is (1 ± input) / 2. Twice the sum less twice the bound is even, so adding 1 keeps it off 0.
    shifts = rows.fold(np.add, rows.weights) - 2 * np.r_[bounds, 1 - bounds[tied]] + 1
    signed = Rows(rows.starts, np.abs(rows.columns) - 1, rows.weights * np.sign(rows.columns)).merged()
    return signed, shifts.astype(np.float64)


def _distinct(rows: Rows, variables: int) -> tuple[Rows, Array]:
    """Each literal's first mention, and which clauses hold both signs of a variable. Those lose all entries."""
    owners = rows.owners
    keys = owners * variables + rows.columns
    order = np.argsort(keys, kind="stable")  # Timsort, which is linear here: only literals of one clause move.
    again = np.flatnonzero(np.diff(keys[order]) == 0)
    earlier, later = order[again], order[again + 1]
    tautologies = np.zeros(rows.height, dtype=bool)
    tautologies[owners[later[rows.weights[earlier] != rows.weights[later]]]] = True
    kept = ~tautologies[owners]
    kept[later] = False
    return rows.keep(kept), tautologies
