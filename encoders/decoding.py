"""The map from an exported formula's variables back to the network's inputs."""

from typing import Any

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.inputs import Quantizer
from bnnverify.model.rows import Rows


def input_map(problem: Problem, digits: Rows) -> dict[str, Any]:
    """As JSON, with numbers as exact fractions. `digits` is what `export` returned.

    Inputs keep their value in `base` unless a group names them. A group's *level* is the sum of the `weights` of
    its true `variables`, and its `inputs` all take `low + level × step`, or behind a quantiser `values[level]`.
    """
    if not digits.height:
        return {"base": [str(value) for value in problem.any_point().fractions()], "groups": []}
    region, top = problem.region, problem.variables.top
    base = problem.point(np.zeros_like(top))
    moving = np.flatnonzero((region.values(problem.point(top)) - region.values(base)).numerators)
    assert len(moving) == len(top), "the circuit's inputs are the region's variables that can move, in order"
    uneven = isinstance(problem.network.front, Quantizer)
    levels = range(int(top.max()) + 1 if uneven else 2)
    table = [region.values(problem.point(np.minimum(top, level)))[moving].fractions() for level in levels]

    order = np.argsort(region.variable_of, kind="stable")
    members = np.split(region.inputs[order], np.cumsum(np.bincount(region.variable_of))[:-1])
    groups = []
    for index, values in enumerate(zip(*table, strict=True)):
        entries = slice(digits.starts[index], digits.starts[index + 1])
        group = {
            "inputs": members[moving[index]].tolist(),
            "variables": (digits.columns[entries] + 1).tolist(),
            "weights": digits.weights[entries].tolist(),
        }
        if uneven:
            groups.append(group | {"values": [str(value) for value in values[: top[index] + 1]]})
        else:
            groups.append(group | {"low": str(values[0]), "step": str(values[1] - values[0])})
    return {"base": [str(value) for value in base.fractions()], "groups": groups}
