"""The `nodes` form of a JSON network, which holds any graph. `model/content.py` writes it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bnnverify.formats.files import located
from bnnverify.formats.geometry import check_values
from bnnverify.formats.json_parts import Incoming, read_domain, read_linear, read_pool
from bnnverify.formats.json_schema import InputJson, NodeJson, PoolNodeJson, StepsJson, SumJson, TermJson
from bnnverify.model.errors import InputError
from bnnverify.model.linear import Diagonal, filter_count
from bnnverify.model.nodes import Extreme, Input, Node, Ramp, Rounding, Steps, Sum, Term
from bnnverify.model.rationals import Array


def read_nodes(specs: Sequence[NodeJson], first: Incoming) -> tuple[Node, ...]:
    """The nodes of a network whose input is `first`."""
    if not first.shape:
        raise InputError("input_shape: required with nodes")
    if [place for place, spec in enumerate(specs) if isinstance(spec, InputJson)] != [0]:
        raise InputError('nodes: the first node, and no other, is {"kind": "input"}')
    nodes: list[Node] = [Input(first.size)]
    shapes, values = [first], 0
    for place, spec in enumerate(specs[1:], 1):
        with located(f"nodes[{place}]"):
            node, shape = _sum(spec, shapes) if isinstance(spec, SumJson) else _unary(spec, shapes)
            check_values(values := values + node.size * len(node.sources))
        nodes.append(node)
        shapes.append(shape)
    return tuple(nodes)


def _source(given: int | None, shapes: list[Incoming]) -> int:
    if given is not None and given >= len(shapes):
        raise InputError(f"source: {given} is not an earlier node")
    return len(shapes) - 1 if given is None else given


def _sum(spec: SumJson, shapes: list[Incoming]) -> tuple[Node, Incoming]:
    terms, values = [], 0
    for index, part in enumerate(spec.terms):
        with located(f"terms[{index}]"):
            terms.append(_term(part, shapes))
            check_values(values := values + terms[-1].linear.outputs)
    size, filters = terms[0].linear.outputs, [filter_count(term.linear) for term in terms]
    node = Sum(tuple(terms), _spread(spec.bias, size, "bias", filters), _rounding(spec, size, filters))
    results = [shapes[t.source] if isinstance(t.linear, Diagonal) else Incoming.after(t.linear) for t in terms]
    return node, max(results, key=lambda result: len(result.shape))


def _term(spec: TermJson, shapes: list[Incoming]) -> Term:
    source = _source(spec.source, shapes)
    incoming = shapes[source]
    if spec.weights is None and spec.sparse is None and spec.conv is None:
        weights = _runs(1.0 if spec.diagonal is None else spec.diagonal, incoming.size, "diagonal")
        linear: Any = Diagonal(weights[:, None], incoming.size)
    elif spec.diagonal is None:
        linear = read_linear(spec, incoming)
    else:
        raise InputError("give one of weights, sparse and diagonal")
    if linear.inputs != incoming.size:
        raise InputError(f"takes {linear.inputs} values but is given {incoming.size}")
    check_values(linear.outputs)
    return Term(source, linear, _spread(spec.scale, linear.outputs, "scale", [filter_count(linear)]))


def _unary(spec: Any, shapes: list[Incoming]) -> tuple[Node, Incoming]:
    source = _source(spec.source, shapes)
    incoming = shapes[source]
    if isinstance(spec, PoolNodeJson):
        if incoming.channels_last and not spec.input:
            raise InputError("a pool takes its values in (channel, row, column) order, but these have channels last")
        pool = read_pool(spec, incoming)
        return Extreme(source, pool), Incoming.after(pool)
    check_values(size := incoming.size)
    rows = np.atleast_2d(spec.values if isinstance(spec, StepsJson) else spec.slopes)
    if spec.table is None and len(rows) > 1:
        raise InputError("table: with several tables, say which one each value uses")
    table = np.broadcast_to(_spread(0 if spec.table is None else spec.table, size, "table"), size)
    rounding = _rounding(spec, size)
    if not isinstance(spec, StepsJson):
        return Ramp(source, table, np.atleast_2d(spec.kinks), rows, np.atleast_1d(spec.start), rounding), incoming
    if spec.strict is not None and not np.isin(spec.strict, (0, 1)).all():
        raise InputError("strict: give 0 or 1 for each threshold")
    strict = None if spec.strict is None else np.atleast_2d(spec.strict) > 0
    return Steps(source, table, np.atleast_2d(spec.thresholds), rows, read_domain(spec), strict, rounding), incoming


def _rounding(spec: Any, size: int, filters: Sequence[int] = ()) -> Rounding | None:
    if (given := spec.rounding) is None:
        return None
    if (given.constants < 0).any():
        raise InputError("rounding.constants: sizes cannot be negative")
    if given.grain and math.frexp(given.grain)[0] != 0.5:
        raise InputError("rounding.grain: give a power of two, 0 or null")
    constants = _spread(given.constants, size, "rounding.constants", filters or [np.size(given.constants) or 1])
    grain = math.inf if given.grain is None else given.grain
    return Rounding(given.operations, constants, grain, given.offset, given.bypass, given.late)


def _runs(given: Any, size: int, name: str) -> Array:
    values = np.atleast_1d(given)
    if not len(values) or size % len(values):
        raise InputError(f"{name}: {len(values)} numbers do not divide {size} values into equal runs")
    return values


def _spread(given: Any, size: int, name: str, filters: Sequence[int] = ()) -> Array:
    """A number for each of some equal runs, as a node holds them: one for all, per filter or per value."""
    values = _runs(given, size, name)
    count = min(count for count in (1, size, *filters) if count % len(values) == 0)
    return np.repeat(values, count // len(values))
