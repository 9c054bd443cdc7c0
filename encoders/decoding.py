"""The map from an exported formula's variables back to the network's inputs."""

import itertools
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.rows import Rows, offsets


def input_map(problem: Problem, digits: Rows) -> dict[str, Any]:
    """As JSON, with numbers as exact fractions. `digits` is what `export` returned.

    Inputs keep their value in `base` unless a group names them. A group's *level* is the sum of the `weights` of
    its true `variables`, and its `inputs` all take `low + level × step`, or behind a quantiser `values[level]`.
    """
    if not digits.height:
        return {"base": _texts(problem.any_point()), "groups": []}
    region, top = problem.region, problem.variables.top
    base = problem.point(np.zeros_like(top))
    moving = np.flatnonzero((region.values(problem.point(top)) - region.values(base)).numerators)
    assert len(moving) == len(top), "the circuit's inputs are the region's variables that can move, in order"
    uneven = isinstance(problem.network.front, Steps)
    levels = range(int(top.max()) + 1 if uneven else 2)
    table = [region.values(problem.point(np.minimum(top, level)))[moving] for level in levels]

    if uneven:
        columns = zip(zip(*map(_texts, table), strict=True), top.tolist(), strict=True)
        scales: list[dict[str, Any]] = [{"values": values[: last + 1]} for values, last in columns]
    else:
        scales = [{"low": a, "step": b} for a, b in zip(_texts(table[0]), _texts(table[1] - table[0]), strict=True)]
    inputs = region.inputs[np.argsort(region.variable_of, kind="stable")]
    members = Rows(offsets(np.bincount(region.variable_of)), inputs, inputs).take(moving)
    parts = _runs(members, members.columns), _runs(digits, digits.columns + 1), _runs(digits, digits.weights), scales
    groups = [{"inputs": i, "variables": v, "weights": w, **scale} for i, v, w, scale in zip(*parts, strict=True)]
    return {"base": _texts(base), "groups": groups}


def _runs(rows: Rows, entries: Array) -> list[list[int]]:
    listed = entries.tolist()
    return [listed[start:end] for start, end in itertools.pairwise(rows.starts.tolist())]


def _texts(values: Rationals) -> list[str]:
    """Few values are distinct, and a `Fraction` is slow to make."""
    text = cache(lambda numerator: str(Fraction(numerator, values.denominator)))
    return list(map(text, values.numerators.tolist()))
