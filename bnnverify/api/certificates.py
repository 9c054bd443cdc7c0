"""The bytes of a certificate."""

import copy
import gzip
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from bnnverify.checker import file
from bnnverify.checker.claim import OPTIONS
from bnnverify.checker.goal import GoalGraph
from bnnverify.checker.network import Json
from bnnverify.checker.whole import Unreadable
from bnnverify.formats.json_network import network_to_json
from bnnverify.model.content import content
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.goals import Atom, ClassGoal, Goal
from bnnverify.model.images import digest
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.solvers.certificates.prove import prove
from bnnverify.solvers.runtime.limits import Limits


def _line(value: Any) -> bytes:
    """A line of JSON as a gzip member. Members that follow each other are one gzip file."""
    return gzip.compress(json.dumps(value, separators=(",", ":"), allow_nan=False).encode() + b"\n", 1, mtime=0)


@per_network
def _saved(network: Network) -> bytes:
    return _line(network_to_json(network, nodes=True))


@per_network
def _graph(network: Network, float32: bool, *others: Network) -> GoalGraph:
    return GoalGraph([file.canonical(content(one), lambda _: None) for one in (network, *others)], float32)


def check_readable(networks: Sequence[Network], float32: bool) -> None:
    """Refuse networks that are past the checker's limits."""
    try:
        _graph(networks[0], float32, *networks[1:])
        if sum(int.from_bytes(_saved(network)[-4:], "little") for network in networks) > file.MAX_BYTES // 2:
            raise Unreadable(f"its JSON passes {file.MAX_BYTES // 2} bytes")
    except (Unreadable, ArithmeticError) as error:
        raise UnsupportedError(f"certificate: the checker cannot take this network, as {error}") from None


def certificate(
    networks: Sequence[Network], claim: Json, image: Rationals | None, limits: Limits, lines: bool = False
) -> bytes:
    """The file for a true claim, whose `query` is a result's. It raises `Unproved` if no proof is found."""
    claim = claim | {"query": {name: value for name, value in claim["query"].items() if name in OPTIONS}}
    hashes = [network.digest for network in networks]
    if image is not None:
        claim["image"] = [image.numerators.tolist(), image.denominator]
        hashes.append(digest(image))
    graph = copy.copy(_graph(networks[0], claim["query"]["arithmetic"] == "float32", *networks[1:]))
    head = {"format": file.FORMAT, "hashes": hashes, "claim": claim} | prove(graph, claim, limits, lines)
    return b"".join([_line(head), *map(_saved, networks)])


def stated(region: Region, goal: Goal, scores: int) -> Json:
    """A case as a certificate lists it."""
    low, high = (region.point(end) for end in (region.low, region.high))
    zeros = Rationals(np.zeros(len(low), dtype=np.int64))
    steps = region.some_steps if region.step is None else region.step
    step = zeros if steps is None else zeros.replaced(region.inputs, steps[region.variable_of])
    case = {name: _texts(part) for name, part in (("base", region.base), ("low", low), ("high", high), ("step", step))}
    case["goal"] = _formula(goal.formula(scores) if isinstance(goal, ClassGoal) else goal)
    owners = np.arange(len(low))
    if region.shared:
        owners[region.inputs] = len(low) + region.variable_of
        case["variable"] = owners.tolist()
    if budget := region.budget:
        owners[region.inputs] = len(low) + budget.pixel_of[region.variable_of]
        units = np.ones(len(low), dtype=object)
        if budget.weight is not None:
            units[region.inputs] = [weight and 1 / weight for weight in budget.weight[region.variable_of].fractions()]
        about = {"power": budget.power, "limit": str(budget.limit)}
        case["budget"] = about | {"pixel": owners.tolist(), "unit": list(map(str, units))}
    return case


def _texts(values: Rationals) -> Any:
    return list(map(str, values.fractions()))


def _formula(formula: Any) -> Any:
    if isinstance(formula, Atom):
        terms = [[int(score), str(factor)] for score, factor in formula.terms]
        return {"terms": terms, "constant": str(formula.constant), "strict": formula.strict}
    return {"all" if formula.every else "any": list(map(_formula, formula.parts))}
