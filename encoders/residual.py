"""The circuit that is left of a lowered graph once all that the bounds have fixed is taken out.

A backward pass collects the neurons that the goal depends on, and a forward pass gives each of their open levels a
gate. Real values have no gates: they are written out as sums over those.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.bounds import Bounds, value_bounds
from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.encoders.expressions import Expressions, pooled, ramped
from bnnverify.encoders.graph import Graph, Reader, RealSum, Step
from bnnverify.encoders.variables import Variables
from bnnverify.model.linear import Dense, filter_count
from bnnverify.model.nodes import Extreme, Ramp
from bnnverify.model.rationals import INT64_ROOM, Array, Rationals, magnitude, multiply
from bnnverify.model.rows import Rows, offsets, spans

_BIG = 4  # What an entry in Python's integers costs, in entries in int64.
_REAL_BITS = 60  # About what a real value adds to the width of a sum.


class Halfspaces(NamedTuple):
    """Halfspace k holds if row k's sum of real variables is at least `thresholds[k]`.

    In a float32 run it may go either way while that sum is within `bands[k]` of the threshold, unless that is 0.
    """

    rows: Rows
    thresholds: Rationals
    bands: Array | None


class Residual(NamedTuple):
    """Over integer variables the circuit's inputs are those variables, and there are no halfspaces.

    Over real ones its input k says whether halfspace k holds, and the variables' budget is not in it.
    """

    circuit: Circuit
    halfspaces: Halfspaces | None


def first_steps(graph: Graph) -> list[int] | None:
    """The steps whose sums are linear in the features, or None if real features also reach the goal in other ways.

    Only with such steps does a real region have a residual circuit.
    """
    linear, tainted, steps = {graph.features}, {graph.features}, []
    for place, node in graph.nodes.items():
        if tainted.isdisjoint(node.sources):
            continue
        if not (isinstance(node, Step | RealSum) and linear.issuperset(node.sources)):
            return None
        if isinstance(node, Step):
            steps.append(place)
        else:
            linear.add(place)
            tainted.add(place)
    return steps


def weights_left(graph: Graph, variables: Variables, bounds: dict[int, Bounds]) -> int:
    """About how many weights the residual circuit has, without building it."""
    total, entries = 0.0, {graph.features: 1.0}  # Per open neuron of each node.
    steps = float(variables.top.max(initial=1))

    def row(reader: Reader) -> float:
        return reader.weights.nonzeros / filter_count(reader.weights.linear) * entries[reader.source]

    for place, node in graph.nodes.items():
        count = int(np.count_nonzero(bounds[place].open))
        if isinstance(node, Step):
            low, high = bounds[place]
            gates = count if node.top == 1 else max(int((high - low).sum()) * node.distinct_share, count)
            bits = node.weights.size.bit_length() + _REAL_BITS * (node.reads == "values")
            is_split = bits > 31 and not (variables.real and node.reads == "features")
            total += gates * row(node) * (bits if is_split else 1)  # Long addition repeats a row about once a bit.
            entries[place] = gates / max(count, 1)
        elif isinstance(node, RealSum):
            entries[place] = sum(map(row, node.terms))
            total += count * entries[place] * _BIG
        elif place in graph.codings:
            entries[place] = entries[node.source]
        else:
            choices = node.kinks.shape[1] if isinstance(node, Ramp) else np.prod(node.pool.sliding.size) ** 2
            total += count * choices * entries[node.source] * (_REAL_BITS + 2 * steps)
            entries[place] = entries[node.source] * (1 + choices)
    return int(min(total, 1e18))


def residual(graph: Graph, variables: Variables, bounds: dict[int, Bounds]) -> Residual:
    """The last block has the open neurons of the output, of which there must be one. Reals need `first_steps`."""
    return _Pass(graph, variables, bounds).run()


class _Gates(NamedTuple):
    """A node's levels, less their lower bounds. `reached` has the level that each entry's gate stands for."""

    levels: Expressions
    reached: Array


@dataclass
class _Pass:
    graph: Graph
    variables: Variables
    bounds: dict[int, Bounds]
    needed: dict[int, Array] = field(default_factory=dict)
    restricted: dict[Reader, tuple[Rows, Array]] = field(default_factory=dict)
    gates: dict[int, _Gates] = field(default_factory=dict)
    values: dict[int, Expressions] = field(default_factory=dict)
    halfspaces: list[Halfspaces] = field(default_factory=list)

    def run(self) -> Residual:
        self._collect()
        graph, variables = self.graph, self.variables
        firsts = [place for place in first_steps(graph) or () if place in self.needed] if variables.real else []
        count = sum(int(np.subtract(*self.bounds[place][::-1])[self.needed[place]].sum()) for place in firsts)
        self.builder = builder = Builder(np.ones(count, dtype=np.int64) if variables.real else variables.top)
        if len(variables.rung_of):
            ones = np.ones(len(variables.rung_of), dtype=np.int64)
            builder.add(Rows(offsets(ones), variables.rung_of, ones), variables.rung_at)
        for place, neurons in reversed(self.needed.items()):
            node = graph.nodes[place]
            if isinstance(node, Step):
                self.gates[place] = self._step(node, neurons, self.bounds[place], place in firsts)
            elif isinstance(node, Extreme) and place in graph.codings:
                self.gates[place] = self._pool(node, neurons, self.bounds[place])
            else:
                self.values[place] = self._real(node, neurons).spread(neurons, node.size)
        if not variables.real:
            return Residual(builder.finish(variables.budget), None)
        return Residual(builder.finish(), _joined(self.halfspaces))

    def _collect(self) -> None:
        """Fill `needed`, from the last node to the first. Of a node with levels, only open neurons are."""
        graph = self.graph
        wanted: dict[int, list[Array]] = {graph.output: [np.arange(graph.nodes[graph.output].size)]}
        for place, node in reversed(graph.nodes.items()):
            if place not in wanted:
                continue
            marks = np.bincount(np.concatenate(wanted[place]), minlength=node.size) > 0
            neurons = np.flatnonzero(marks & self.bounds[place].open if graph.has_levels(place) else marks)
            if not len(neurons):
                continue
            self.needed[place] = neurons
            if isinstance(node, Ramp | Extreme):
                read = neurons if isinstance(node, Ramp) else node.pool.rows(neurons).columns
                wanted.setdefault(node.source, []).append(read)
                continue
            for reader in node.terms if isinstance(node, RealSum) else [node]:
                self.restricted[reader] = self._restrict(reader, neurons)
                wanted.setdefault(reader.source, []).append(self.restricted[reader][0].columns)

    def _restrict(self, reader: Reader, neurons: Array) -> tuple[Rows, Array]:
        """Some neurons' rows over only what can move, and their sums at the origin or at the lowest levels."""
        weights, linear = reader.weights, reader.weights.linear
        if reader.reads == "values":
            return weights.rows(neurons), np.zeros(len(neurons), dtype=np.int64)
        if reader.reads == "features":
            moving, values = self.variables.terms.lengths > 0, self.variables.origin
        else:
            moving, values = self.bounds[reader.source].open, self.bounds[reader.source].low.astype(np.int64)
        if isinstance(linear, Dense) and 4 * weights.nonzeros > linear.weights.size:
            columns = np.flatnonzero(moving)  # Picking these first saves listing all the others.
            table = linear.weights.take(columns, axis=1)[neurons]
            rows = Rows.from_table(np.broadcast_to(columns, table.shape), table)
            return rows, weights.apply(values[None])[0][neurons]
        rows = weights.rows(neurons)
        narrow = weights.size * max(magnitude(values), 1) < INT64_ROOM and values.dtype != object
        return rows.keep(moving[rows.columns]), rows.dot(values) if narrow else weights.apply(values[None])[0][neurons]

    def _sums(self, reader: Reader) -> Expressions:
        """The sums of the needed neurons."""
        rows, constants = self.restricted.pop(reader)
        if reader.reads == "features":
            terms = self.variables.terms
            given = Expressions(terms, constants[:0], self.variables.denominator)
            overlap = np.bincount(terms.columns).max(initial=0) > 1
        elif not len(rows.columns):
            return Expressions(rows, constants)
        else:
            overlap = reader.reads == "values"
            given = self._values(reader.source) if overlap else self.gates[reader.source].levels
        terms = given.rows
        if reader.weights.size * magnitude(terms.weights) >= INT64_ROOM:
            terms = terms._replace(weights=terms.weights.astype(object))
        if given.constants.any():
            constants = constants + rows.dot(given.constants.astype(object))
        rows = rows.substituted(terms)
        return Expressions(rows.merged() if overlap and len(rows.columns) else rows, constants, given.denominator)

    def _step(self, step: Step, neurons: Array, bounds: Bounds, as_halfspaces: bool) -> _Gates:
        rows, constants, denominator = self._sums(step)
        owners, levels = np.arange(len(neurons)), np.zeros(len(neurons), dtype=np.int64)
        if step.top > 1:
            low, high = (end[neurons].astype(np.int64) for end in bounds)
            owners, levels = np.repeat(owners, high - low), spans(low, high - low)
        at, worth = neurons[owners], np.ones(len(owners), dtype=np.int64)
        if as_halfspaces:
            worth, nodes = self._halfspaces(step, at, levels, Expressions(rows, constants, denominator).take(owners))
        else:
            cuts = step.cuts(denominator, at, levels)[None]
            if step.band is not None:
                cuts = np.vstack([cuts, *step.band_cuts(denominator, at, levels)])
            if step.top > 1:  # Thresholds that no sum can tell apart share a gate.
                same = (owners[1:] == owners[:-1]) & (cuts[:, 1:] == cuts[:1, :-1]).all(axis=0)
                kept = np.flatnonzero(np.append(~(same & (cuts[:, :-1] == cuts[:1, :-1]).all(axis=0)), True))
                at, owners, levels, cuts, worth = (
                    at[kept],
                    owners[kept],
                    levels[kept],
                    cuts[:, kept],
                    np.diff(kept, prepend=-1),
                )
                rows = rows if len(kept) == len(neurons) else rows.take(owners)
            nodes = self.builder.add(rows, cuts - constants[owners])
        return _gates(step.size, at, nodes, worth, levels + 1)

    def _halfspaces(self, step: Step, at: Array, levels: Array, sums: Expressions) -> tuple[Array, Array]:
        """Add a halfspace for each sum, and return their signs and nodes. A strict one is the opposite's negation."""
        kinds, rows = step.which[at], sums.rows
        signs = np.where(step.strict[kinds, levels], -1, 1)
        pairs, which = np.unique(kinds * step.top + levels, return_inverse=True)
        tops, bottoms = step.numerators.ravel()[pairs] * sums.denominator, step.denominators[pairs // step.top]
        limits = Rationals.from_fractions(map(Fraction, tops.tolist(), bottoms.tolist()))
        thresholds = (limits[which] - Rationals(sums.constants)) * Rationals(signs)
        if (signs < 0).any():
            rows = rows._replace(weights=rows.weights * np.repeat(signs, rows.lengths))
        first = sum(part.rows.height for part in self.halfspaces)
        self.halfspaces.append(Halfspaces(rows, thresholds, step.scaled_band(sums.denominator, at)))
        return signs, first + np.arange(len(at))

    def _pool(self, node: Extreme, outputs: Array, bounds: Bounds) -> _Gates:
        """An output reaches a level if any of its inputs does, or under a minimum if all do."""
        (levels, reached), given, pool = self.gates[node.source], self.bounds[node.source], node.pool
        low, high, stride = *(end[outputs].astype(np.int64) for end in bounds), self.graph.codings[node.source].top + 1
        at, level = np.repeat(outputs, high - low), spans(low + 1, high - low)
        members = pool.rows(at)
        wanted = np.repeat(level, members.lengths)
        undecided = (given.low[members.columns] < wanted) & (wanted <= given.high[members.columns])
        members = members.keep(undecided)
        entries = np.searchsorted(levels.rows.owners * stride + reached, members.columns * stride + wanted[undecided])
        rows = Rows(members.starts, levels.rows.columns[entries], np.sign(levels.rows.weights[entries]))
        worth = np.ones(len(at), dtype=np.int64)
        if stride > 2:  # Levels that read the same gates share one.
            ends = reached[entries] == wanted[undecided]
            joins = members.fold(np.add, (given.low[members.columns] == wanted[undecided] - 1).astype(np.int64)) > 0
            last = (members.fold(np.add, ends.astype(np.int64)) > 0) | np.append((at[1:] != at[:-1]) | joins[1:], True)
            kept = np.flatnonzero(last)
            at, level, rows, worth = at[kept], level[kept], rows.take(kept), np.diff(kept, prepend=-1)
        nodes = self.builder.add(rows, pool.needs(at, rows.lengths) + rows.fold(np.add, np.minimum(rows.weights, 0)))
        return _gates(node.size, at, nodes, worth, level)

    def _real(self, node: RealSum | Ramp | Extreme, neurons: Array) -> Expressions:
        if isinstance(node, Extreme):
            return pooled(self.builder, node.pool, neurons, self._values(node.source))
        if isinstance(node, Ramp):
            low, high = (end[neurons] for end in value_bounds(self.graph, self.variables, self.bounds, node.source))
            return ramped(self.builder, node, neurons, self._values(node.source).take(neurons), low, high)
        total, *others = (
            self._sums(term).times(term.factor[term.which[neurons]]).shifted(term.shift[term.which[neurons]])
            for term in node.terms
        )
        for other in others:
            total = total.plus(other)
        return total

    def _values(self, place: int) -> Expressions:
        """The real values of a node. Only those of the needed neurons are right."""
        if place in self.values:
            return self.values[place]
        if place == self.graph.features:
            return Expressions(self.variables.terms, self.variables.origin, self.variables.denominator)
        node, low, none = self.graph.nodes[place], self.bounds[place].low.astype(np.int64), np.zeros(0, dtype=np.int64)
        levels, reached = self.gates.get(place) or _gates(node.size, none, none, none, none)
        if coding := self.graph.codings.get(place):
            gain, base = (Rationals.from_fractions([value]) for value in (coding.gain, coding.base))
            return levels.shifted(Rationals(low)).times(gain).shifted(base)
        assert isinstance(node, Step) and node.steps
        rows, table = levels.rows, node.steps.exact_values
        tables = node.steps.table[rows.owners]
        jumps = (table[tables, reached] - table[tables, reached - np.abs(rows.weights)]).numerators.astype(object)
        constants = table.numerators[node.steps.table, low] + rows.fold(np.add, multiply(jumps, (rows.weights < 0) * 1))
        rows = rows._replace(weights=jumps * np.sign(rows.weights))
        return Expressions(rows.keep(jumps != 0), constants.astype(object), table.denominator)


def _gates(size: int, neurons: Array, nodes: Array, worth: Array, reached: Array) -> _Gates:
    """Each node adds its `worth` to the level of its neuron. With -1 it adds 1 where the node is 0."""
    rows = Rows(offsets(np.bincount(neurons, minlength=size)), nodes, worth)
    return _Gates(Expressions(rows, np.bincount(neurons[worth < 0], minlength=size)), reached)


def _joined(parts: list[Halfspaces]) -> Halfspaces:
    if len(parts) == 1:
        return parts[0]
    none = np.zeros(0, dtype=np.int64)
    rows = Rows.stack([Rows(offsets(none), none, none), *(part.rows for part in parts)])
    thresholds = Rationals.from_fractions(value for part in parts for value in part.thresholds.fractions())
    bands = [np.zeros(part.rows.height) if part.bands is None else part.bands for part in parts]
    return Halfspaces(rows, thresholds, np.concatenate(bands) if any(map(np.any, bands)) else None)
