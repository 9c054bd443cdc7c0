"""From a trace's nodes to a network's: drop what the scores do not need, and fold sums into each other."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from bnnverify.formats.tracing.signal import MAX_UNROLLED, check_size
from bnnverify.formats.tracing.tables import runs
from bnnverify.model.linear import Diagonal, Sparse, filter_count, identity, per_neuron
from bnnverify.model.nodes import Input, Node, Rounding, Steps, Sum, Term
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import grain

_TERMS = 32  # Absorbing a Sum copies its terms, which a long run of additions would do over and over.
_NONE = Rounding(0, np.zeros(1), math.inf)


def needed(nodes: list[Node], last: int) -> list[int]:
    """The places of the nodes that the last one depends on, and of itself."""
    places = {last}
    for place in range(last, 0, -1):
        if place in places:
            places.update(nodes[place].sources)
    return sorted(places)


def merged(nodes: list[Node], last: int) -> tuple[Node, ...]:
    """A Sum with one reader goes into that reader if it is only scaled there, or takes over a sign's threshold."""
    nodes, places = list(nodes), needed(nodes, last)
    readers = Counter(source for place in places for source in nodes[place].sources)
    for place in places:
        node = nodes[place]
        if isinstance(node, Steps) and readers[node.source] == 1 and isinstance(below := nodes[node.source], Sum):
            nodes[node.source], nodes[place] = _centred(below, node)
        for term in node.terms if isinstance(node, Sum) else ():
            if isinstance(below := nodes[term.source], Sum) and isinstance(above := nodes[place], Sum):
                if place == last and readers[term.source] == 1 and isinstance(term.linear, Sparse) and _picks(term):
                    nodes[place] = _absorbed(above, term, _picked(below, term.linear.filters.columns))
                elif isinstance(term.linear, Diagonal) and readers[term.source] == 1 and len(below.terms) < _TERMS:
                    nodes[place] = _absorbed(above, term, below)
                elif isinstance(term.linear, Diagonal) and len(above.terms) == 1:
                    nodes[term.source] = _exposed(below, above)
    places = needed(nodes, last)
    number = {place: rank for rank, place in enumerate(places)}
    return tuple(_renumbered(nodes[place], number) for place in places)


def _spread(values: Array, size: int) -> Array:
    return np.repeat(values, size // len(values))


def _bare(node: Sum) -> bool:
    """Whether a Sum is nothing but the file's weights."""
    rounding = node.rounding or _NONE
    return not (rounding.operations or rounding.constants.any() or node.shift.any())


def _absorbed(above: Sum, term: Term, below: Sum) -> Sum:
    size, outer, inner = above.size, above.rounding or _NONE, below.rounding or _NONE
    scale = _spread(term.scale, size)
    terms = [replace(part, scale=scale * _spread(part.scale, size)) for part in below.terms]
    constants = _spread(outer.constants, size) + np.abs(scale) * _spread(inner.constants, size)
    fineness = min(outer.grain, inner.grain and grain(runs(scale)) and inner.grain * grain(runs(scale)))
    rounding = Rounding(outer.operations + inner.operations, runs(constants), fineness, outer.offset or inner.offset)
    rounding = replace(rounding, late=outer.late and _bare(below))
    shift = _spread(above.shift, size) + scale * _spread(below.shift, size)
    return Sum(tuple(new for old in above.terms for new in (terms if old is term else [old])), shift, rounding)


def _exposed(below: Sum, above: Sum) -> Sum:
    """A run may fold a scale and a shift into the weights before them, though other nodes read those sums too."""
    size, outer, inner = above.size, above.rounding or _NONE, below.rounding or _NONE
    if outer.late:
        return below
    scale = np.abs(_spread(above.terms[0].scale, size))
    constants = _spread(inner.constants, size) + _spread(outer.constants, size) / np.where(scale > 0, scale, np.inf)
    fineness = min(inner.grain, outer.grain) if (scale == 1).all() else 0.0
    return replace(
        below, rounding=Rounding(inner.operations + outer.operations, runs(constants), fineness, inner.offset)
    )


def _picks(term: Term) -> bool:
    return bool((term.linear.filters.lengths == 1).all() and (term.linear.weights == 1).all())


def _picked(node: Sum, index: Array) -> Sum:
    """Some of a Sum's values, as when a file cuts or reorders its scores."""
    rounding, terms = node.rounding or _NONE, []
    shift, constants = _spread(node.shift, node.size)[index], _spread(rounding.constants, node.size)[index]
    for term in node.terms:
        linear, scale = term.linear, per_neuron(term.linear, term.scale)[index]
        check_size((len(index), int(linear.filters.lengths.max())), MAX_UNROLLED)
        rows, padding = linear.rows(index), np.r_[np.zeros(linear.inputs), linear.constants]
        shift = shift + scale * rows.dot(padding)
        constants = constants + np.abs(scale) * rows.fold(np.add, np.abs(rows.weights * padding[rows.columns]))
        if padding.any():
            rounding = replace(rounding, operations=rounding.operations + int(rows.lengths.max()))
        terms.append(Term(term.source, Sparse(rows.keep(rows.columns < linear.inputs), linear.inputs), scale))
    return Sum(tuple(terms), shift, replace(rounding, constants=constants))


def _centred(node: Sum, steps: Steps) -> tuple[Sum, Steps]:
    """The same pair with a plain sign for a staircase, if it is one with a threshold per table."""
    fixed = np.isinf(steps.thresholds[:, 0])
    strict = np.zeros(steps.thresholds.shape, dtype=bool) if steps.strict is None else steps.strict
    zero = 0 if steps.values.shape[1] > 2 else -1 if strict.any() else 1
    sign = Steps.sign(steps.source, steps.size, zero)
    if (
        steps.values.shape[1] > 3
        or (steps.values != sign.values).any()
        or np.ptp(steps.thresholds[~fixed], axis=1).any()
    ):
        return node, steps
    if sign.strict is not None and (strict[~fixed] != sign.strict).any():
        return node, steps
    size, fixed, rounding = node.size, fixed[steps.table], node.rounding or _NONE
    thresholds = np.where(fixed, 0.0, steps.thresholds[steps.table, 0])
    terms = tuple(replace(term, scale=np.where(fixed, 0.0, _spread(term.scale, size))) for term in node.terms)
    constants = np.where(fixed, 0.0, _spread(rounding.constants, size) + np.abs(thresholds))
    rounding = replace(rounding, constants=runs(constants), grain=min(rounding.grain, grain(runs(thresholds))))
    rounding = replace(rounding, late=rounding.late or (_bare(node) and not steps.rounding and bool(thresholds.any())))
    shift = np.where(fixed, -1.0, _spread(node.shift, size) - thresholds)
    return Sum(terms, shift, rounding), replace(sign, rounding=steps.rounding)


def _renumbered(node: Node, number: dict[int, int]) -> Node:
    """A Sum also gets one scale and one shift per filter, where that serves."""
    if not isinstance(node, Sum):
        return node if isinstance(node, Input) else replace(node, source=number[node.source])
    shift, terms = runs(node.shift + 0.0), []
    for term in node.terms:
        linear, scale = term.linear, runs(term.scale + 0.0)
        if isinstance(linear, Diagonal):
            count = math.lcm(len(scale), len(shift))
            linear = Diagonal(np.ones((count, 1)), node.size) if count < node.size else identity(count)
        count = filter_count(linear)
        terms.append(Term(number[term.source], linear, _spread(scale, node.size if count % len(scale) else count)))
    counts = [count for term in terms if (count := filter_count(term.linear)) % len(shift) == 0]
    return Sum(tuple(terms), _spread(shift, min(counts, default=node.size)), node.rounding)
