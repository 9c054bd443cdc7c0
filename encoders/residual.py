"""The circuit that is left of a network once the neurons with known signs are taken out.

A backward pass collects the open neurons that the goal depends on, and a forward pass numbers them.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.encoders.comparisons import Signal, Tree, truth
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.steps import Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.linear import Dense
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import INT64_ROOM, Array, Rationals, ceil_div, magnitude
from bnnverify.model.rows import Rows, offsets


class Halfspaces(NamedTuple):
    """Neuron `neurons[k]` of the first step fires if row k's sum of real variables is at least `thresholds[k]`."""

    neurons: Array
    rows: Rows
    thresholds: Rationals


class Residual(NamedTuple):
    """Over integer variables the circuit's inputs are those variables, and there are no halfspaces.

    Over real ones its input k says whether halfspace k holds, and the variables' budget is not in it.
    """

    circuit: Circuit
    halfspaces: Halfspaces | None


class _Block(NamedTuple):
    """Gates for `members` of a vector of `size`, whose columns still index the vector before."""

    size: int
    members: Array
    rows: Rows
    thresholds: Array


def residual(steps: list[Step], tree: Tree, variables: Variables, signs: list[Array]) -> Residual:
    """`steps` ends with the goal's comparisons, and `signs` must leave the goal open."""
    open_tree = simplified(tree, signs[-1])
    needed = np.array(sorted(set(_neurons(open_tree))))
    blocks = []
    for index in range(len(steps) - 1, 0, -1):
        before, known = steps[index - 1], signs[index - 1]
        blocks.append(_over_signs(steps[index], needed, before.pooled(known)))
        needed = _used(blocks[-1].rows)
        if before.pool:
            blocks.append(_pooling(before.pool, needed, known))
            needed = _used(blocks[-1].rows)

    first = steps[0]
    rows, at_origin = _over_variables(first, needed, variables)
    nodes = np.full(len(first.which), -1)
    halfspaces = None
    if variables.real:
        limits = Rationals.from_fractions(value * variables.denominator for value in first.thresholds)
        halfspaces = Halfspaces(needed, rows, limits[first.which[needed]] - Rationals(at_origin))
        builder = Builder(np.ones(len(needed), dtype=np.int64))
        nodes[needed] = np.arange(len(needed))
    else:
        builder = Builder(variables.top)
        if len(variables.rung_of):
            ones = np.ones(len(variables.rung_of), dtype=np.int64)
            builder.add(Rows(offsets(ones), variables.rung_of, ones), variables.rung_at)
        nodes[needed] = builder.add(rows, first.cuts(variables.denominator)[needed] - at_origin)
    for block in reversed(blocks):
        added = builder.add(block.rows._replace(columns=nodes[block.rows.columns]), block.thresholds)
        nodes = np.full(block.size, -1)
        nodes[block.members] = added
    _add_tree(builder, open_tree, nodes)
    return Residual(builder.finish(None if variables.real else variables.budget), halfspaces)


def _used(rows: Rows) -> Array:
    return np.flatnonzero(np.bincount(rows.columns))


def _restricted(weights: IntegerMap, neurons: Array, moving: Array, values: Array) -> tuple[Rows, Array]:
    """Some neurons' rows over only the `moving` inputs, and their whole sums at `values`."""
    linear = weights.linear
    if isinstance(linear, Dense) and 4 * weights.nonzeros > linear.weights.size:
        columns = np.flatnonzero(moving)  # Picking these first saves listing all the others.
        table = linear.weights.take(columns, axis=1)[neurons]
        rows = Rows.from_table(np.broadcast_to(columns, table.shape), table)
        return rows, weights.apply(values[None])[0][neurons]
    rows = weights.rows(neurons)
    narrow = weights.size * max(magnitude(values), 1) < INT64_ROOM and values.dtype != object
    return rows.keep(moving[rows.columns]), rows.dot(values) if narrow else weights.apply(values[None])[0][neurons]


def _over_signs(step: Step, neurons: Array, given: Array) -> _Block:
    """An open input is 2b - 1 for its bit b, so `Σ w·b ≥ (cut - sum with all open inputs at -1) / 2`."""
    rows, lowest = _restricted(step.weights, neurons, given == 0, np.where(given > 0, 1, -1))
    return _Block(len(step.which), neurons, rows, ceil_div(step.cuts()[neurons] - lowest, 2))


def _pooling(pool: Pool, outputs: Array, given: Array) -> _Block:
    """An open output is the OR of its open inputs, or under a minimum their AND."""
    rows = pool.rows(outputs)
    rows = rows.keep(given[rows.columns] == 0)
    minimum = pool.minimum[outputs // pool.sliding.places]
    return _Block(pool.outputs, outputs, rows, np.where(minimum, rows.lengths, 1))


def _over_variables(step: Step, neurons: Array, variables: Variables) -> tuple[Rows, Array]:
    """The rows of first neurons, with each feature replaced by its terms, and their sums at the origin."""
    terms = variables.terms
    moving = terms.lengths > 0
    if step.weights.size * magnitude(terms.weights) >= INT64_ROOM:
        terms = terms._replace(weights=terms.weights.astype(object))
    rows, at_origin = _restricted(step.weights, neurons, moving, variables.origin)
    rows = rows._replace(columns=(np.cumsum(moving) - 1)[rows.columns])
    rows = rows.substituted(terms._replace(starts=np.append(0, terms.starts[1:][moving])))
    return rows.merged() if np.bincount(terms.columns).max(initial=0) > 1 else rows, at_origin


def simplified(tree: Tree, signs: Array) -> Tree:
    """An open formula without its decided parts."""
    parts = [part for part in tree.parts if not truth(part, signs)]
    return Tree(tree.every, tuple(part if isinstance(part, Signal) else simplified(part, signs) for part in parts))


def _neurons(node: Tree | Signal) -> list[int]:
    if isinstance(node, Signal):
        return [node.neuron]
    return [neuron for part in node.parts for neuron in _neurons(part)]


def _add_tree(builder: Builder, tree: Tree, nodes: Array) -> int:
    columns = [
        int(nodes[part.neuron]) if isinstance(part, Signal) else _add_tree(builder, part, nodes) for part in tree.parts
    ]
    weights = [-1 if isinstance(part, Signal) and not part.fires else 1 for part in tree.parts]
    return builder.add_one(columns, weights, (len(weights) if tree.every else 1) - weights.count(-1))
