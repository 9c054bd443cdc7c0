"""From a network to its lowered graph. Scales, padding and the values of levels are folded away exactly, once."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import Affine, Coding, Lowered, Reads, RealSum, Step
from bnnverify.encoders.integer_map import IntegerMap, whole_filters
from bnnverify.model.linear import (
    NO_CONSTANTS,
    Conv,
    Dense,
    Linear,
    Sparse,
    filter_count,
    identity,
    per_weight,
    with_weights,
)
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Extreme, Ramp, Steps, Sum, Term
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows

_NEVER = 1 << 4200  # Times the size of a row, this is beyond any sum of features: a float times a float, plus one.


class Body(NamedTuple):
    """A lowered graph that has no goal yet. `head` gives the scores."""

    features: int
    nodes: dict[int, Lowered]
    codings: dict[int, Coding]
    head: Affine

    def reader(self, network: Network, place: int) -> Affine:
        """A node's value: its own weights if it is a sum of one term, which then needs no node, or else itself."""
        node = network.nodes[place]
        if isinstance(node, Sum) and len(node.terms) == 1 and place != self.features:
            return self.term(node.terms[0], node.shift)
        return self.itself(place, node.size)

    def itself(self, place: int, size: int) -> Affine:
        return self.term(Term(place, identity(size), np.ones(1)), np.zeros(1))

    def term(self, term: Term, shift: Array) -> Affine:
        coding = self.codings.get(term.source)
        reads: Reads = "levels" if coding else "features" if term.source == self.features else "values"
        return _affine(term, shift, reads, coding or Coding(Fraction(1), Fraction(0), 0))


@per_network
def lower(network: Network) -> Body:
    """The same function as the network, from its features on. Nodes that the scores do not need are left out."""
    body = Body(1 if network.front else 0, {}, {}, None)  # type: ignore[arg-type]
    for place in _needed(network, body.features):
        node = network.nodes[place]
        if isinstance(node, Steps):
            reader = body.reader(network, node.source)
            body.nodes[place] = step_of(reader, node, body.codings.get(reader.source))
            if coding := coding_of(node):
                body.codings[place] = coding
        elif isinstance(node, Extreme) and (coding := body.codings.get(node.source)):
            body.nodes[place] = Extreme(node.source, Pool(node.pool.sliding, node.pool.minimum ^ (coding.gain < 0)))
            body.codings[place] = coding
        elif isinstance(node, Sum):
            shifts = [node.shift, *[np.zeros(1)] * (len(node.terms) - 1)]
            body.nodes[place] = RealSum(tuple(map(body.term, node.terms, shifts)))
        elif isinstance(node, Ramp | Extreme):
            body.nodes[place] = node
    return body._replace(head=body.reader(network, len(network.nodes) - 1))


def _needed(network: Network, features: int) -> list[int]:
    """The places of the nodes whose own values are needed, in order."""

    def folded(place: int) -> int:
        node = network.nodes[place]
        return node.terms[0].source if isinstance(node, Sum) and len(node.terms) == 1 and place != features else place

    needed = {folded(len(network.nodes) - 1)}
    for place in range(len(network.nodes) - 1, features, -1):
        if place in needed:
            node = network.nodes[place]
            needed.update([folded(node.source)] if isinstance(node, Steps) else node.sources)
    return sorted(place for place in needed if place > features)


def coding_of(steps: Steps) -> Coding | None:
    """The coding of a staircase whose tables all have the same, evenly spaced values."""
    values, top = steps.exact_values, steps.thresholds.shape[1]
    reached = np.hstack([np.ones((len(values), 1), dtype=bool), np.isfinite(steps.thresholds)])
    if not top or not reached[:, 1].any():
        return None
    base = int(values.numerators[0, 0])
    gain = int(values.numerators[reached[:, 1].argmax(), 1]) - base
    even = values.numerators == np.arange(top + 1, dtype=object) * gain + base
    if not gain or not even[reached].all():
        return None
    return Coding(Fraction(gain, values.denominator), Fraction(base, values.denominator), top)


def _affine(term: Term, shift: Array, reads: Reads, coding: Coding) -> Affine:
    """`unit × scale × (gain × sum + base × the row's total + what the padding adds) + shift`."""
    linear, units = whole_filters(term.linear)
    padding = totals = np.zeros(1, dtype=np.int64)
    if isinstance(linear, Conv) and linear.constants.any():
        padding = IntegerMap(linear).apply(np.zeros((1, linear.inputs), dtype=np.int64))[0]
        linear = replace(linear, constants=NO_CONSTANTS)
    weights = IntegerMap(linear)
    if coding.base:
        totals = weights.apply(np.ones((1, linear.inputs), dtype=np.int64))[0]
    parts, which = _distinct(linear, [units, term.scale, shift, padding, totals])
    scale = Rationals.from_floats(parts[0]) * Rationals.from_floats(parts[1])
    gain, base = (Rationals.from_fractions([value]) for value in (coding.gain, coding.base))
    constant = scale * (base * Rationals(parts[4]) + Rationals(parts[3])) + Rationals.from_floats(parts[2])
    if coding.copies != (1,):
        weights = IntegerMap(_read_copies(linear, coding.copies))
    return Affine(term.source, reads, weights, scale * gain, constant, which)


def _distinct(linear: Linear, parts: list[Array]) -> tuple[list[Array], Array]:
    """Each part has a value for all, per filter or per neuron. Returns their distinct tuples, and each neuron's.

    The places of a convolution differ mostly at its border, so equal places are found first.
    """
    filters = filter_count(linear)
    places = linear.outputs // filters
    grids = [
        part.reshape(-1, 1)
        if len(part) in (1, filters)
        else np.repeat(part, linear.outputs // len(part)).reshape(filters, -1)
        for part in parts
    ]
    firsts, place_of = np.zeros(1, dtype=np.int64), np.zeros(places, dtype=np.int64)
    for grid in grids:
        if grid.shape[1] > 1:
            numbers = np.unique(grid, return_inverse=True)[1].reshape(grid.shape) if grid.dtype == object else grid
            columns = np.ascontiguousarray(numbers.T)
            firsts, place_of = _refined(place_of, columns.view(f"V{columns[0].nbytes}")[:, 0])
    shape = (filters, len(firsts))
    flat = [np.broadcast_to(grid[:, firsts] if grid.shape[1] > 1 else grid, shape).ravel() for grid in grids]
    firsts, which = np.zeros(1, dtype=np.int64), np.zeros(len(flat[0]), dtype=np.int64)
    for part in flat:
        if (part != part[0]).any():
            firsts, which = _refined(which, part)
    return [part[firsts] for part in flat], which.reshape(shape)[:, place_of].ravel()


def _refined(classes: Array, values: Array) -> tuple[Array, Array]:
    """Split classes by the values. Returns one member of each new class, and the class of each."""
    keys = classes * len(values) + np.unique(values, return_inverse=True)[1]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def as_sparse(linear: Linear) -> Sparse:
    return Sparse(IntegerMap(linear).rows(np.arange(linear.outputs)), linear.inputs)


def _read_copies(linear: Linear, copies: tuple[int, ...]) -> Linear:
    """The map applied to the weighted sum of the copies of its input."""
    if isinstance(linear, Dense):
        return Dense(np.concatenate([linear.weights * weight for weight in copies], axis=1))
    if isinstance(linear, Conv) and linear.groups == 1 and not linear.channels_last:
        channels, height, width = linear.sliding.shape
        sliding = replace(linear.sliding, shape=(channels * len(copies), height, width))
        return Conv(np.concatenate([linear.weights * weight for weight in copies], axis=1), sliding)
    rows = as_sparse(linear).filters
    columns = rows.columns[:, None] + np.arange(len(copies)) * linear.inputs
    weights = rows.weights[:, None] * np.array(copies)
    return Sparse(Rows(rows.starts * len(copies), columns.ravel(), weights.ravel()), linear.inputs * len(copies))


def step_of(affine: Affine, steps: Steps, read: Coding | None) -> Step:
    """`factor × sum + shift ≥ t` is `sign(factor) × sum ≥ (t - shift) / |factor|`. `read` codes the source."""
    linear, factor, which = affine.weights.linear, affine.factor, affine.which
    kinds, tables = np.arange(len(factor)), np.zeros(len(factor), dtype=np.int64)
    if len(steps.thresholds) > 1:
        (kinds, tables), which = _distinct(linear, [which, steps.table])
    sizes = np.abs(factor.numerators[kinds].astype(object))
    signs = np.sign(factor.numerators).astype(np.int64)[affine.which]
    weights = affine.weights
    if (signs != 1).any():
        by_filter = signs.reshape(filter_count(linear), -1)
        if (by_filter != by_filter[:, :1]).any():
            linear, by_filter = as_sparse(linear), signs[:, None]
        weights = IntegerMap(with_weights(linear, linear.weights * per_weight(linear, by_filter[:, 0])))

    table = steps.thresholds[tables] if steps.thresholds.size else np.full((len(kinds), 1), np.inf)
    finite = np.isfinite(table)
    distances = Rationals.from_floats(np.where(finite, table, 0)) - affine.shift[kinds, None]
    sizes = np.where(sizes > 0, sizes, factor.denominator)
    denominators = sizes * distances.denominator
    never = (weights.size + 1) * (2 * read.top if read else _NEVER) if not finite.all() else 0
    numerators = np.where(
        finite, distances.numerators.astype(object) * factor.denominator, denominators[:, None] * never
    )
    strict = np.zeros(table.shape, dtype=bool) if steps.strict is None else steps.strict[tables]
    units = Rationals(sizes, factor.denominator).floats
    return Step(affine.source, affine.reads, weights, numerators, denominators, strict, which, units, steps)
