"""Better phases for a stalled SAT solver, from a short hill climb over the circuit's inputs.

SAT solvers rephase by local search over clauses, which gets nowhere among the variables of a counter. Without
it, their time to a rare class has a very heavy tail. Only the order of the search depends on this module.
"""

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows

_CHILDREN, _GENERATIONS = 32, 200
_STALE = 15  # Generations without gain, after which the climb starts afresh.
_MOST_WORK = 1 << 27  # Products of a weight and a node, which take about a second.
_BLOCK_WORK = 1 << 14  # What NumPy's calls for one block cost, in those products.


def promising_inputs(circuit: Circuit, seed: int) -> Array:
    """Boolean inputs that meet the goal, or come close. All are false if the circuit is too large to climb."""
    random = np.random.default_rng(seed)
    ranges = [np.arange(start, end) for start, end in zip(circuit.blocks[:-1], circuit.blocks[1:], strict=True)]
    blocks = [(gates, circuit.rows.take(gates)) for gates in ranges]
    best, best_margin = np.zeros(circuit.inputs, dtype=bool), -np.inf
    parent, parent_margin, stale = best, best_margin, _STALE
    affordable = _MOST_WORK // (_CHILDREN * len(circuit.rows.columns) + _BLOCK_WORK * len(blocks))
    for _ in range(min(_GENERATIONS, affordable) if affordable >= _STALE else 0):
        if stale < _STALE:
            rates = np.geomspace(2 / circuit.inputs, 0.05, _CHILDREN)
        else:
            parent, parent_margin, rates = np.zeros_like(best), -np.inf, random.random(_CHILDREN)
        children = parent ^ (random.random((_CHILDREN, circuit.inputs)) < rates[:, None])
        margins = _margins(circuit, blocks, children)
        stale = 0 if margins.max() > parent_margin else stale + 1
        if margins.max() >= parent_margin:
            parent, parent_margin = children[margins.argmax()], margins.max()
        if parent_margin > best_margin:
            best, best_margin = parent, parent_margin
        if best_margin > 0:
            break
    return best


def _margins(circuit: Circuit, blocks: list[tuple[Array, Rows]], inputs: Array) -> Array:
    """How far above or below its threshold the last gate is, for each row of inputs.

    An OR is as far as its nearest term, and an AND that fails as far as its failing terms together.
    """
    nodes = np.pad(inputs, [(0, 0), (0, circuit.gates)])
    margins = nodes - 0.5
    for gates, rows in blocks:
        thresholds = circuit.thresholds[gates]
        margin = rows.dot(nodes) - thresholds + 0.5
        nodes[:, circuit.inputs + gates] = margin > 0
        is_or = thresholds == rows.fold(np.add, np.minimum(rows.weights, 0)) + 1
        is_and = thresholds == rows.fold(np.add, np.maximum(rows.weights, 0))
        logical = np.flatnonzero((is_or | is_and) & (rows.lengths > 0))
        part = rows.take(logical)
        terms = margins[:, part.columns] * np.sign(part.weights)
        lacking = part.fold(np.add, np.minimum(terms, 0))
        every = np.where(lacking < 0, lacking, part.fold(np.minimum, terms))
        margin[:, logical] = np.where(is_or[logical], part.fold(np.maximum, terms), every)
        margins[:, circuit.inputs + gates] = margin
    return margins[:, -1]
