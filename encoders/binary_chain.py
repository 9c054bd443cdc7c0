"""A chain of two-valued steps and pools, which is the shape that the bit-packed kernel takes.

A staircase of a few levels is written in unary: one copy of its neurons for each threshold.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import FEW_LEVELS, Affine, Coding, Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.lowering import Body, as_sparse, lower, step_of
from bnnverify.model.linear import Conv, Dense, Linear, Sparse, with_weights
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Extreme
from bnnverify.model.pool import Pool
from bnnverify.model.rows import Rows


class BinaryChain(NamedTuple):
    """Each stage reads the bits of the one before, and the first is a step over the features, which is never strict.

    Thresholds that no whole sum can tell apart share one bit. Within a band, a float32 run may still give the level
    between them. So a banded bit has to be taken as unknown, in interval arithmetic, and not as a choice of two.
    """

    stages: list[Step | Pool]
    head: Affine


@per_network
def binary_chain(network: Network) -> BinaryChain | None:
    """None if the network has no hidden layer, has shortcuts or real values, or has a staircase of many levels."""
    body = lower(network)
    places = [body.features, *body.nodes]
    if not body.nodes or body.head.source != places[-1] or set(body.codings) != set(body.nodes):
        return None
    if any(node.sources != (place,) for node, place in zip(body.nodes.values(), places, strict=False)):
        return None
    first = body.nodes[places[1]]
    assert isinstance(first, Step)
    if any(coding.top > FEW_LEVELS for coding in body.codings.values()) or (first.strict != first.strict[0]).any():
        return None
    unary = body._replace(codings={})
    stages: list[Step | Pool] = []
    for place, node in body.nodes.items():
        if isinstance(node, Extreme):
            coding = unary.codings[node.source]
            stages.append(_pool(node.pool, coding.copies))
        else:
            assert isinstance(node, Step) and node.steps
            if _recoded(body, unary, node.source):
                node = step_of(unary.reader(network, node.steps.source), node.steps, body.codings[node.source])
            step, coding = _unary(node, body.codings[place])
            stages.append(step)
        unary.codings[place] = coding
    head = unary.reader(network, len(network.nodes) - 1) if _recoded(body, unary, places[-1]) else body.head
    return BinaryChain(stages, head)


def first_step(network: Network) -> Step:
    """The first stage of a network that has a binary chain."""
    chain = binary_chain(network)
    assert chain and isinstance(chain.stages[0], Step)
    return chain.stages[0]


def _recoded(body: Body, unary: Body, place: int) -> bool:
    return body.codings.get(place) != unary.codings.get(place)


def _unary(step: Step, coding: Coding) -> tuple[Step, Coding]:
    """Over the features, `sum > t` becomes `1 - [-sum ≥ -t]`, so a neuron is copied in each direction that it needs."""
    columns: list[int] = []
    copies: list[int] = []
    numerators, denominators = step.numerators, step.denominators
    if step.reads == "levels":
        cuts = step.cuts(1, np.unique(step.which, return_index=True)[1], np.arange(step.top)[:, None])
        for level in range(step.top):
            if (
                level
                and (numerators[:, level] == numerators[:, level - 1]).all()
                and (cuts[level] == cuts[level - 1]).all()
            ):
                copies[-1] += 1
            else:
                columns.append(level)
                copies.append(1)
        directions, strict = np.ones((len(columns), 1), dtype=np.int64), step.strict[:, columns].T
    else:
        directions = np.where(step.strict.T, -1, 1)
        columns, copies, strict = list(range(step.top)), directions[:, 0].tolist(), np.zeros_like(step.strict.T)
    common = math.gcd(*copies)
    negated = sum(copy < 0 for copy in copies)
    coded = Coding(coding.gain * common, coding.base + coding.gain * negated, 1, tuple(c // common for c in copies))
    if step.top == 1 and copies == [1]:
        return step, coding
    linear = step.weights.linear
    if len(columns) > 1 and not (isinstance(linear, Dense) or (isinstance(linear, Conv) and linear.groups == 1)):
        linear = as_sparse(linear)
    linear = _stacked([with_weights(linear, linear.weights * int(direction)) for direction in directions[:, 0]])
    return Step(
        step.source,
        step.reads,
        IntegerMap(linear),
        (numerators[:, columns].T * directions[:, :1]).reshape(-1, 1),
        np.tile(denominators, len(columns)),
        strict.reshape(-1, 1),
        (step.which + len(denominators) * np.arange(len(columns))[:, None]).ravel(),
        np.tile(step.units, len(columns)),
        step.steps,
    ), coded


def _pool(pool: Pool, copies: tuple[int, ...]) -> Pool:
    channels, height, width = pool.sliding.shape
    sliding = replace(pool.sliding, shape=(channels * len(copies), height, width))
    return Pool(sliding, np.concatenate([pool.minimum ^ (copy < 0) for copy in copies]))


def _stacked(parts: list[Linear]) -> Linear:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Sparse):
        return Sparse(Rows.stack([part.filters for part in parts]), first.inputs)
    return replace(first, weights=np.concatenate([part.weights for part in parts]))
