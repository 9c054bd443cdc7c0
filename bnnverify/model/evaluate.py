"""The plain exact evaluator, on the network as loaded. Every witness is replayed here.

Each node runs in float64 with a proven error bound. A value that the bound does not settle is computed again in
rationals, with as much of the graph behind it as is not exact already. This knows nothing of the lowering.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnnverify.model.linear import Linear, Sparse, cast, fold_filters, identity, per_neuron
from bnnverify.model.network import Network, Output, per_network
from bnnverify.model.nodes import Extreme, Node, Ramp, Steps, Sum, Term
from bnnverify.model.rationals import FLOAT32_EXACT, FLOAT_EXACT, Array, Rationals, multiply
from bnnverify.model.rows import Rows

EPSILON = 2.0**-52  # Twice the unit roundoff, which absorbs all second-order terms.
TINY = 2.0**-1000  # More than all underflow in one sum.
_BATCH_VALUES = 1 << 16  # In the widest node.


@dataclass(eq=False)
class Values:
    """One node's values for a batch: [N, size] floats, each within its neuron's error, or exact if there is none."""

    floats: Array
    errors: Array | float | None = None
    sums: tuple[Array, ...] = ()  # Of a Sum: each term before its scale.
    known: float | None = None  # A bound on the floats' sizes that needs no look at them.
    clearance: Array | None = None  # Of a staircase on another node than the input: the distance to a threshold.

    @cached_property
    def size(self) -> float:
        """A bound on the floats' sizes."""
        return self.known or float(np.abs(self.floats).max())

    @cached_property
    def worst(self) -> float:
        """The largest error. After an overflow nothing is known."""
        if self.errors is None:
            return 0.0
        worst = float(np.max(self.errors))
        return worst if math.isfinite(self.size + worst) else math.inf


class _Term(NamedTuple):
    """Per neuron. With inputs of size at most m and within e, the term adds `slope × m + gain × e` to the error."""

    source: int
    linear: Linear
    scale: Array
    slope: Array
    gain: Array
    least: float  # A padding of ±1 is an input too.
    whole: float  # A bound on the sums before the scale if they are integers, which `linear` gives exactly; else inf.


class _Sum(NamedTuple):
    terms: tuple[_Term, ...]
    shift: Array
    floor: Array | None  # The part of the error that no input bears on. None if the floats are exact.


class _Sign(NamedTuple):
    """A staircase whose thresholds are equal within each table: one number for all values, or one for each."""

    threshold: Array
    below: Array
    above: Array
    size: float
    moved: bool  # Whether some threshold is not 0.
    odd: bool  # Whether the two are -a and a.


def _is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _prepare_term(term: Term, others: int, whole: float) -> _Term:
    """A sum of k terms, in any order, errs by at most k roundoffs of the sum of their sizes.

    The scale, the shift and each of the `others` add one. `whole` bounds the source if that is all integers.
    """
    linear = term.linear
    scale = per_neuron(linear, term.scale)
    sizes = per_neuron(linear, fold_filters(linear, np.add, np.abs(linear.weights)))
    count = linear.filters.lengths if isinstance(linear, Sparse) else np.array(linear.weights[0].size)
    slope = np.abs(scale) * (sizes * ((count + others + 4) * EPSILON) + TINY) + TINY
    gain = np.abs(scale) * (sizes * (1 + 2.0**-20) + TINY) + TINY
    whole = max(whole, 1.0) * max(float(sizes.max()), 1.0)
    if whole >= FLOAT_EXACT or not _is_whole(linear.weights):
        whole = math.inf
    elif whole < FLOAT32_EXACT:
        linear = cast(linear, np.float32)
    return _Term(term.source, linear, scale, slope, gain, float(linear.constants.any()), whole)


@per_network
def _prepare(network: Network) -> list[_Sum | _Sign | None]:
    prepared: list[_Sum | _Sign | None] = [None]
    whole = [math.inf]  # Per node: a bound on its values if they are integers that the floats hold exactly.
    for node in network.nodes[1:]:
        ready: _Sum | _Sign | None = None
        bound = whole[node.source] if isinstance(node, Extreme) else math.inf
        if isinstance(node, Sum):
            terms = tuple(_prepare_term(term, len(node.terms), whole[term.source]) for term in node.terms)
            shift = per_neuron(terms[0].linear, node.shift)
            total = float(np.abs(shift).max() + sum(np.abs(term.scale).max() * term.whole for term in terms))
            if total < FLOAT_EXACT and _is_whole(shift) and all(_is_whole(term.scale) for term in terms):
                bound = total
            floor = EPSILON * len(terms) * np.abs(shift) + TINY * (1 + sum(abs(t.scale) + t.gain for t in terms))
            ready = _Sum(terms, shift, floor if bound == math.inf else None)
        elif isinstance(node, Steps):
            size = float(np.abs(node.values).max())
            bound = size if _is_whole(node.values) else math.inf
            if node.thresholds.size and (node.thresholds == node.thresholds[:, :1]).all():
                tables = node.table if len(node.values) > 1 else 0
                below, above = node.values[tables, 0], node.values[tables, -1]
                odd = bool(((below == -above) & (above > 0)).all())
                ready = _Sign(node.thresholds[tables, 0], below, above, size, bool(node.thresholds.any()), odd)
        prepared.append(ready)
        whole.append(bound)
    return prepared


def _sum(ready: _Sum, values: list[Values]) -> Values:
    floats, errors, sums = ready.shift, ready.floor, []
    for term in ready.terms:
        given = values[term.source]
        sums.append(term.linear.apply(given.floats.astype(term.linear.weights.dtype, copy=False)))
        scaled = sums[-1] * term.scale
        floats = np.add(scaled, floats, out=scaled)
        if errors is not None:
            errors = errors + term.slope * max(given.size, term.least)
            if given.errors is not None:
                errors += term.gain * given.worst
    return Values(floats, errors, tuple(sums))


def ramp_floats(node: Ramp, floats: Array) -> Array:
    """A ramp's values on [..., size] floats, but for rounding."""
    tables = node.table if len(node.start) > 1 else 0
    kinks, slopes = node.kinks.T[:, tables], node.slopes.T[:, tables]
    total = node.start[tables] + slopes[0] * np.minimum(floats - kinks[0], 0)
    for piece in range(1, len(kinks)):
        total += slopes[piece] * (np.clip(floats, kinks[piece - 1], kinks[piece]) - kinks[piece - 1])
    return total + slopes[-1] * np.maximum(floats - kinks[-1], 0)


def _ramp(node: Ramp, given: Values) -> Values:
    slopes = np.abs(node.slopes)
    size = np.abs(node.start).max() + slopes.sum(axis=1).max() * (given.size + 2 * np.abs(node.kinks).max())
    error = slopes.max() * given.worst * (1 + 2.0**-20) + size * (slopes.shape[1] + 4) * EPSILON + TINY
    return Values(ramp_floats(node, given.floats), error)


def exact_ramp(node: Ramp, neurons: Array, given: Rationals) -> Rationals:
    tables = node.table[neurons]
    kinks, slopes = Rationals.from_floats(node.kinks[tables].T), Rationals.from_floats(node.slopes[tables].T)
    total = Rationals.from_floats(node.start[tables]) + slopes[0] * (given.minimum(kinks[0]) - kinks[0])
    for piece in range(len(kinks)):
        reached = given.minimum(kinks[piece + 1]) if piece + 1 < len(kinks) else given
        total += slopes[piece + 1] * (reached.maximum(kinks[piece]) - kinks[piece])
    return total


class Evaluation:
    """Every node's values on a batch of [N, inputs] points."""

    def __init__(self, network: Network, points: Rationals) -> None:
        self.network, self.points = network, points
        given = Values(points.floats)
        self.values = [given]
        with np.errstate(all="ignore"):  # Overflow and NaN leave a value unsettled.
            self._prepared = _prepare(network)
            given.errors = given.size * EPSILON + TINY
            for node, ready in zip(network.nodes[1:], self._prepared[1:], strict=True):
                self.values.append(self._compute(node, ready))

    def _compute(self, node: Node, ready: _Sum | _Sign | None) -> Values:
        if isinstance(ready, _Sum):
            return _sum(ready, self.values)
        given = self.values[node.sources[0]]
        if isinstance(node, Steps):
            return self._steps(node, ready, given)
        if isinstance(node, Ramp):
            return _ramp(node, given)
        assert isinstance(node, Extreme)
        return Values(node.pool.apply(given.floats), None if given.errors is None else given.worst, known=given.known)

    def _steps(self, node: Steps, sign: _Sign | None, given: Values) -> Values:
        if node.source == 0:
            return Values(node.values[node.table, node.levels(node.table, self.points)])
        floats, errors, known = given.floats, given.errors, sign and sign.size
        if sign:
            beyond = floats - sign.threshold if sign.moved else floats
            clearance = np.abs(beyond)
            result = np.copysign(sign.above, beyond) if sign.odd else np.where(beyond > 0, sign.above, sign.below)
            settled = (clearance > (0 if errors is None else errors)) & (clearance < math.inf)
        else:
            levels = node.count(node.table, floats)
            fence = np.pad(node.thresholds, ((0, 0), (1, 1)), constant_values=((0, 0), (-math.inf, math.inf)))
            clearance = np.minimum(floats - fence[node.table, levels], fence[node.table, levels + 1] - floats)
            result, settled = node.values[node.table, levels], clearance > (0 if errors is None else errors)
        if np.count_nonzero(settled) == settled.size:
            return Values(result, known=known, clearance=clearance)
        if errors is None:
            tables = np.broadcast_to(node.table, floats.shape)[~settled]
            result[~settled] = node.values[tables, node.count(tables, floats[~settled])]
        else:
            for point in np.flatnonzero(~settled.all(axis=1)).tolist():
                neurons = np.flatnonzero(~settled[point])
                tables = node.table[neurons]
                exact = self.exact(node.source, point, neurons)
                result[point, neurons] = node.values[tables, node.levels(tables, exact)]
        return Values(result, known=known, clearance=clearance)

    def exact(self, place: int, point: int, neurons: Array) -> Rationals:
        """The exact values of some neurons of a node, given in ascending order."""
        wanted, rows = self._cone(place, neurons)
        known: dict[int, Rationals] = {}

        def read(source: int, columns: Array) -> Rationals:
            if source in known:
                return known[source][np.searchsorted(wanted[source], columns)]
            if source == 0:
                return self.points[point, columns]
            return Rationals.from_floats(self.values[source].floats[point, columns])

        for at in sorted(wanted):
            node, ready, some = self.network.nodes[at], self._prepared[at], wanted[at]
            if isinstance(ready, _Sum):
                known[at] = Rationals.from_floats(ready.shift[some])
                for term, sums, row in zip(ready.terms, self.values[at].sums, rows[at], strict=True):
                    if row is None:
                        exact = Rationals(sums[point, some].astype(np.int64))
                    else:
                        inside = row.columns < term.linear.inputs
                        exact = _dot(term.linear, row, inside, read(term.source, row.columns[inside]))
                    known[at] += exact * Rationals.from_floats(term.scale[some])
            elif isinstance(node, Ramp):
                known[at] = exact_ramp(node, some, read(node.source, some))
            elif isinstance(node, Extreme) and (row := rows[at][0]) is not None:
                under = read(node.source, row.columns)
                least, most = (row.fold(pick, under.numerators) for pick in (np.minimum, np.maximum))
                minimum = node.pool.minimum[some // node.pool.sliding.places]
                known[at] = Rationals(np.where(minimum, least, most), under.denominator)
        return read(place, neurons)

    def _cone(self, place: int, neurons: Array) -> tuple[dict[int, Array], dict[int, list[Rows | None]]]:
        """Per node with errors, the neurons that these depend on, and their rows, unless a term's sums are exact."""
        asked = {place: [neurons]}
        wanted: dict[int, Array] = {}
        rows: dict[int, list[Rows | None]] = {}
        while asked:
            at = max(asked)
            parts = asked.pop(at)
            if at == 0 or self.values[at].errors is None:
                continue
            node, ready = self.network.nodes[at], self._prepared[at]
            some = wanted[at] = neurons if at == place else np.unique(np.concatenate(parts))
            if isinstance(ready, _Sum):
                rows[at] = [None if term.whole < math.inf else term.linear.rows(some) for term in ready.terms]
            elif isinstance(node, Extreme):
                rows[at] = [node.pool.rows(some)]
            else:
                rows[at] = [identity(node.size).rows(some)]
            for source, row in zip(node.sources, rows[at], strict=True):
                if row is not None:
                    asked.setdefault(source, []).append(row.columns[row.columns < self.network.nodes[source].size])
        return wanted, rows

    @cached_property
    def scores(self) -> list[list[float]]:
        """Each point's scores, as finite floats."""
        floats = self.values[-1].floats
        return (floats if math.isfinite(self.values[-1].size) else np.nan_to_num(floats)).tolist()

    @cached_property
    def leads(self) -> list[tuple[int, float]]:
        """For each point, the first largest of several scores, and by how much its float leads."""
        floats = self.values[-1].floats
        floats = floats if math.isfinite(self.values[-1].size) else np.nan_to_num(floats)
        ordered = np.sort(floats)
        with np.errstate(over="ignore"):
            return list(zip(floats.argmax(axis=1).tolist(), (ordered[:, -1] - ordered[:, -2]).tolist(), strict=True))


def _dot(linear: Linear, rows: Rows, inside: Array, inputs: Rationals) -> Rationals:
    """The exact sums of these rows, given the input under each entry that is not in the padding."""
    numerators = np.empty(len(inside), dtype=object)
    numerators[inside] = inputs.numerators
    numerators[~inside] = multiply(linear.constants, inputs.denominator)[rows.columns[~inside] - linear.inputs]
    weights = Rationals.from_floats(rows.weights)
    return Rationals(rows.fold(np.add, weights.numerators * numerators), weights.denominator * inputs.denominator)


class Outcome(NamedTuple):
    """The network's scores on one point of a batch."""

    evaluation: Evaluation
    point: int

    @property
    def floats(self) -> list[float]:
        """The scores in float64, which is near enough to show but not to decide by."""
        return self.evaluation.scores[self.point]

    def scores(self) -> list[Fraction]:
        """The exact scores."""
        network = self.evaluation.network
        return self.evaluation.exact(len(network.nodes) - 1, self.point, np.arange(network.scores)).fractions()

    def leaders(self) -> list[int]:
        """The classes that share the lead, the predicted one first. One score of 0 ties +1 with -1."""
        values = self.evaluation.values[-1]
        slack = 4 * values.worst
        if values.floats.shape[1] == 1:
            score = self.floats[0] if abs(self.floats[0]) > slack else self.scores()[0]
            return [label for label in (1, -1) if label * score >= 0]
        leader, lead = self.evaluation.leads[self.point]
        if lead > slack:
            return [leader]
        scores = self.scores() if slack else self.floats
        top = max(scores)
        return [index for index, score in enumerate(scores) if score == top]

    def outputs(self, output: Output) -> list[float]:
        """What the network's file gives, in float64: the scores, or its last operator applied to them."""
        scores = np.array(self.floats)
        logs = scores - np.logaddexp.reduce(scores)
        return {
            "scores": scores,
            "log_softmax": logs,
            "softmax": np.exp(logs),
            "sigmoid": (1 + np.tanh(scores / 2)) / 2,
            "argmax": np.array([self.label], dtype=float),
        }[output].tolist()

    @property
    def label(self) -> int:
        """The predicted class."""
        return self.leaders()[0]


def batch_size(network: Network) -> int:
    """How many points are best evaluated at once."""
    return max(1, _BATCH_VALUES // max(node.size for node in network.nodes))


def evaluate_batch(network: Network, points: Rationals) -> list[Outcome]:
    """Evaluate [N, inputs] points."""
    evaluation = Evaluation(network, points)
    return [Outcome(evaluation, point) for point in range(len(points))]


def evaluate(network: Network, point: Rationals) -> Outcome:
    """Evaluate one flat point."""
    return Outcome(Evaluation(network, point[None]), 0)
