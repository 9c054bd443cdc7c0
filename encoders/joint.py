"""Several networks as one graph, whose scores are theirs in turn. What equals a node of the first is not repeated.

Two staircases are equal if they give the same levels, whatever their files folded into weights and thresholds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bnnverify.encoders.graph import Coding, Step
from bnnverify.encoders.lowering import Body, lower
from bnnverify.model.bands import Bands, Sizes
from bnnverify.model.linear import Conv, Sparse, per_neuron
from bnnverify.model.network import Network
from bnnverify.model.nodes import Extreme, Input, Node, Rounding, Steps, Sum, Term
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets

_ENDINGS = ("scores", "log_softmax", "softmax", "sigmoid")  # Float32 can do ever more to a comparison behind these.
_ONE, _ZERO = np.ones(1), np.zeros(1)


class Member(NamedTuple):
    """A network, and for each of its inputs a different one of the joint inputs."""

    network: Network
    inputs: Array


class Joint(NamedTuple):
    """`differs` is the place in the last part's network of its first staircase that has no equal in the first part."""

    network: Network
    differs: int | None


def joined(parts: Sequence[Member], like: Network, sizes: Sizes | None = None) -> Joint:
    """The joint network, with the inputs of `like`.

    With the inputs' `sizes`, a staircase on which float32 runs may differ is kept apart from its equal.
    """
    fronts = [part.network.front for part in parts]
    quantised = all(isinstance(front, Steps) and not (sizes and _bypassed(front)) for front in fronts)
    union, owns = _union(parts, like.inputs) if quantised else (None, [None] * len(parts))
    first, *others = (_on_joint_inputs(part, like, union, own) for part, own in zip(parts, owns, strict=True))
    graph = _Graph(list(first.nodes[: 1 + quantised]), union)
    in_first = graph.add_all(first, {}, {})
    places, differs = [in_first], None
    for other, part in zip(others, parts[1:], strict=True):
        same, twins = _equals(first, other, 1 + quantised, sizes)
        places.append(
            graph.add_all(
                other,
                {place: in_first[own] for place, own in same.items() if own in in_first},
                {place: (in_first[own], lower(first).codings[own]) for place, own in twins.items() if own in in_first},
            )
        )
        stairs = (place for place, node in lower(other).nodes.items() if isinstance(node, Step))
        differs = next((place for place in stairs if place not in same and place not in twins), None)
        differs = differs and differs - (len(other.nodes) - len(part.network.nodes))
    if sizes and any(isinstance(node, Steps) and _bypassed(node) for node in graph.nodes):
        graph.codings.clear()  # A further staircase before the scores would hide the errors on those values.
    graph.add_scores([first, *others], places)
    networks = [part.network for part in parts]
    ending = max((n.argmax_of if n.output == "argmax" else n.output for n in networks), key=_ENDINGS.index)
    return Joint(replace(like, nodes=tuple(graph.nodes), output=ending, argmax_of="scores"), differs)


def _union(parts: Sequence[Member], inputs: int) -> tuple[Steps, list[Steps | None]]:
    """One quantiser with the thresholds of all, and for each part the staircase from its values to the part's own."""
    fronts = [front for part in parts if isinstance(front := part.network.front, Steps)]
    tables = np.full((inputs, len(parts)), -1)
    for column, (part, front) in enumerate(zip(parts, fronts, strict=True)):
        tables[part.inputs, column] = front.table
    kinds, table = np.unique(tables, axis=0, return_inverse=True)
    mine = [
        np.where(own[:, None] < 0, np.inf, front.thresholds[own]) for own, front in zip(kinds.T, fronts, strict=True)
    ]
    thresholds = np.sort(np.hstack(mine))
    thresholds[:, 1:][thresholds[:, 1:] == thresholds[:, :-1]] = np.inf
    thresholds = np.sort(thresholds)[:, : max(np.isfinite(thresholds).sum(axis=1).max(), 1)]
    values = fronts[0].values[kinds[:, 0]]
    if not (np.array_equal(thresholds, mine[0]) and (np.diff(values) > 0).all()):
        values = np.tile(np.arange(thresholds.shape[1] + 1.0), (len(kinds), 1))
    domain = max(front.domain[0] for front in fronts), min(front.domain[1] for front in fronts)
    union = Steps(0, table.ravel(), thresholds, values, domain)

    def own(part: Member, front: Steps, wanted: Array, used: Array) -> Steps:
        each = np.arange(len(kinds))[:, None]
        levels = union.count(np.broadcast_to(each, wanted.shape), wanted)
        cuts = np.where(np.isfinite(wanted), _between(values[each, levels - 1], values[each, levels]), np.inf)
        return Steps(0, union.table[part.inputs], cuts, front.values[used])

    return union, list(map(own, parts, fronts, mine, kinds.T))


def _between(below: Array, above: Array) -> Array:
    """A threshold that `above` reaches and `below` does not, with room on both sides if floats have any."""
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)


def _reading(node: Node, places: Mapping[int, int]) -> Node:
    if isinstance(node, Sum):
        return replace(node, terms=tuple(replace(term, source=places[term.source]) for term in node.terms))
    assert not isinstance(node, Input)
    return replace(node, source=places[node.source])


def _picking(source: int, width: int, columns: Array, rows: Array | None = None, height: int = 0) -> Term:
    """The term that has these values of its source, in all its rows or in some of so many."""
    lengths = np.ones_like(columns) if rows is None else np.bincount(rows, minlength=height)
    return Term(source, Sparse(Rows(offsets(lengths), columns, np.ones(len(columns))), width), _ONE)


def _on_joint_inputs(part: Member, like: Network, union: Steps | None, own: Steps | None) -> Network:
    """The part with its nodes in their order, behind those that take it from the joint inputs to its own."""
    nodes: list[Node] = [like.nodes[0], *([union] if union else [])]
    if not np.array_equal(part.inputs, np.arange(like.inputs)):
        nodes.append(Sum((_picking(len(nodes) - 1, like.inputs, part.inputs),), _ZERO))
    places = {place: place + len(nodes) - 1 for place in range(len(part.network.nodes))}
    for place, node in enumerate(part.network.nodes[1:], 1):
        if place == 1 and isinstance(node, Steps):
            node = own or replace(node, domain=Steps.domain)
        nodes.append(_reading(node, places))
    return replace(like, nodes=tuple(nodes))


def _same(one: Any, other: Any) -> bool:
    """Whether two nodes or their parts are equal in content."""
    if type(one) is not type(other):
        return False
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    if is_dataclass(one):
        return all(_same(getattr(one, part.name), getattr(other, part.name)) for part in fields(one) if part.init)
    return len(one) == len(other) and all(map(_same, one, other)) if isinstance(one, tuple) else bool(one == other)


def _equals(first: Network, other: Network, shared: int, sizes: Sizes | None) -> tuple[dict[int, int], dict[int, int]]:
    """By the other's places: those of the first's nodes that have the same values, and the same levels."""
    same, twins = {place: place for place in range(shared)}, dict[int, int]()
    ours, theirs = lower(first), lower(other)
    unsteady = [_unsteady(network, sizes) for network in (first, other)]
    for place, node in enumerate(other.nodes[shared:-1], shared):
        if place in unsteady[1]:
            continue
        candidates = [own for own in range(shared, len(first.nodes) - 1) if own not in unsteady[0]]
        candidates = [own for own in candidates if first.nodes[own].size == node.size]
        if set(node.sources) <= same.keys():
            moved = _reading(node, same)
            if equal := next((own for own in candidates if _same(first.nodes[own], moved)), None):
                same[place] = equal
        if place in theirs.codings:
            for own in (own for own in candidates if own in ours.codings):
                if _same_levels(ours, own, theirs, place, same, twins):
                    twins[place] = own
                    same |= {place: own} if ours.codings[own] == theirs.codings[place] else {}
                    break
    return same, twins


def _unsteady(network: Network, sizes: Sizes | None) -> set[int]:
    if sizes is None:
        return set()
    bands, steps = Bands(network, sizes), lower(network).nodes.items()
    banded = {
        place
        for place, step in steps
        if isinstance(step, Step) and (not bands.finite or step.banded(bands.stairs[place]) is not step)
    }
    return banded | {place for place, node in enumerate(network.nodes) if isinstance(node, Steps) and _bypassed(node)}


def _bypassed(node: Steps) -> bool:
    """Whether float32 leaves an error on its values too."""
    return bool(node.rounding and any(node.rounding.bypass))


def _same_levels(ours: Body, own: int, theirs: Body, place: int, same: dict[int, int], twins: dict[int, int]) -> bool:
    one, other = ours.nodes[own], theirs.nodes[place]
    if isinstance(one, Extreme) and isinstance(other, Extreme):
        return twins.get(other.source) == one.source and _same(one.pool, other.pool)
    if not (isinstance(one, Step) and isinstance(other, Step) and (one.reads, one.top) == (other.reads, other.top)):
        return False
    if (twins if one.reads == "levels" else same).get(other.source) != one.source:
        return False
    if not _same(one.weights.linear, other.weights.linear):
        return False
    if one.reads == "levels":
        reach = one.weights.size * ours.codings[one.source].top + 1
        cuts = (step.cuts(1, slice(None), np.arange(step.top)[:, None]) for step in (one, other))
        mine, its = (np.minimum(np.maximum(part, -reach), reach) for part in cuts)
        return np.array_equal(mine, its)
    mine, its = np.unique([one.which, other.which], axis=1)
    crossed = one.numerators[mine] * other.denominators[its, None], other.numerators[its] * one.denominators[mine, None]
    return np.array_equal(*crossed) and np.array_equal(one.strict[mine], other.strict[its])


def _level_values(coding: Coding) -> Array:
    return np.array([float(coding.base + coding.gain * level) for level in range(coding.top + 1)])


def _recoding(source: int, pieces: Sequence[tuple[int, Array, Array]]) -> Steps:
    """The staircase that takes each piece of a node, which has a size, from one list of values to another."""
    width = max(len(given) for _, given, _ in pieces)
    thresholds, values = np.full((len(pieces), width - 1), np.inf), np.zeros((len(pieces), width))
    for row, (_, given, wanted) in enumerate(pieces):
        order = np.argsort(given)
        thresholds[row, : len(given) - 1] = _between(given[order[:-1]], given[order[1:]])
        values[row, : len(given)] = wanted[order]
    return Steps(source, np.repeat(np.arange(len(pieces)), [size for size, _, _ in pieces]), thresholds, values)


@dataclass
class _Graph:
    nodes: list[Node]
    front: Steps | None
    codings: dict[int, Coding] = field(default_factory=dict)

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def add_all(self, network: Network, same: dict[int, int], twins: dict[int, tuple[int, Coding]]) -> dict[int, int]:
        """Add what the scores read, and return where each of the network's nodes has gone."""
        front, places = self.front, {0: 0} | ({1: 1} if self.front else {}) | same
        needed, codings = set(network.nodes[-1].sources), lower(network).codings
        for place in range(len(network.nodes) - 2, 0, -1):
            if place in needed and place not in places and place not in twins:
                needed.update(network.nodes[place].sources)
        for place in sorted(needed - places.keys()):
            node = network.nodes[place]
            if place in twins:
                source, coding = twins[place]
                places[place] = self._add(
                    _recoding(source, [(node.size, _level_values(coding), _level_values(codings[place]))])
                )
            elif isinstance(node, Steps) and front and node.source == 1 and _repeats(node, front):
                places[place] = 1
            else:
                places[place] = self._add(_reading(node, places))
            if place in codings:
                self.codings[places[place]] = codings[place]
        return places

    def add_scores(self, networks: list[Network], places: list[dict[int, int]]) -> None:
        """One sum over levels if that can be, as a comparison of two scores then keeps its short whole weights."""
        lasts = [_reading(network.nodes[-1], own) for network, own in zip(networks, places, strict=True)]
        sums = [node for node in lasts if isinstance(node, Sum) and len(node.terms) == 1]
        sums = [node for node in sums if not isinstance(node.terms[0].linear, Conv)]
        sources = list(dict.fromkeys(node.terms[0].source for node in sums))
        if len(sums) < len(lasts) or (len(sources) > 1 and not self.codings.keys() >= set(sources)):
            self._side_by_side([self._add(node) for node in lasts])
            return
        source, sizes = sources[0], [self.nodes[source].size for source in sources]
        if len(sources) > 1:
            values = [_level_values(self.codings[source]) for source in sources]
            source = self._add(_recoding(self._side_by_side(sources), list(zip(sizes, values, values, strict=True))))
        starts, rows, parts = dict(zip(sources, offsets(np.array(sizes)).tolist(), strict=False)), [], []
        for node in sums:
            (term,) = node.terms
            own = term.linear.rows(np.arange(node.size))
            rows.append(own._replace(columns=own.columns + starts[term.source]))
            constants = node.rounding.constants if node.rounding else _ZERO
            parts.append([per_neuron(term.linear, part) for part in (term.scale, node.shift, constants)])
        scale, shift, constants = map(np.concatenate, zip(*parts, strict=True))
        rounding = None
        if folded := [node.rounding for node in sums if node.rounding]:
            grain, offset = min(one.grain for one in folded), any(one.offset for one in folded)
            rounding = Rounding(max(one.operations for one in folded), constants, grain, offset)
        self._add(Sum((Term(source, Sparse(Rows.stack(rows), sum(sizes)), scale),), shift, rounding))

    def _side_by_side(self, sources: list[int]) -> int:
        sizes = [self.nodes[source].size for source in sources]
        starts = offsets(np.array(sizes)).tolist()
        terms = (
            _picking(source, size, np.arange(size), start + np.arange(size), starts[-1])
            for source, size, start in zip(sources, sizes, starts, strict=False)
        )
        return self._add(Sum(tuple(terms), _ZERO))


def _repeats(node: Steps, front: Steps) -> bool:
    """Whether a staircase gives each value of the front back as it is."""
    tables = np.broadcast_to(np.arange(len(front.values))[:, None], front.values.shape)
    return np.array_equal(node.table, front.table) and np.array_equal(
        node.values[tables, node.count(tables, front.values)], front.values
    )
