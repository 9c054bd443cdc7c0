"""A property against a network: shapes, the meaning of the outputs, and strict bounds on inputs."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.formats.vnnlib.assertions import junction
from bnnverify.formats.vnnlib.declarations import CLASS_TYPES, Declarations
from bnnverify.formats.vnnlib.properties import Box, Property
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.goals import ClassGoal, Formula, Junction
from bnnverify.model.network import Network, Output
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import FLOAT32_EXACT, Rationals, ceil_div, magnitude
from bnnverify.model.region import Case, Region

MAX_CLASS_ATOMS = 1 << 21
_INSET = Fraction(1, 1 << 20)  # Of a box's width.


class Cases(NamedTuple):
    """The property is satisfiable if one of `cases` is, and unsatisfiable if none is, nor one of `closures`.

    A region is closed, so a box with a strict bound becomes a slightly smaller case and a slightly larger closure.
    Behind a quantiser the smaller one loses no level, and needs no closure.
    """

    cases: list[Case]
    closures: list[Case]


def on_the_edge() -> UnsupportedError:
    """For a property of which only a closure is satisfiable."""
    return UnsupportedError(
        "property: the answer may depend on the very edge of a strict bound on an input; write it with <= or >="
    )


def cases_of(prop: Property, network: Network) -> Cases:
    """Check that a property is about this network, and state it in terms of the scores."""
    _check_shapes(prop.declarations, network)
    if network.output == "argmax" and len(prop.boxes) * network.scores**2 > MAX_CLASS_ATOMS:
        raise LimitError(f"the conditions on the class take more comparisons than the limit of {MAX_CLASS_ATOMS}")
    matched = Cases([], [])
    for box in prop.boxes:
        goal = _on_scores(box.goal, prop.declarations, network)
        if network.integers:
            matched.cases.extend(Case(region, goal) for region in _whole(box, network.integers))
            continue
        strict = box.open_low.any() or box.open_high.any()
        matched.cases.append(Case(_inside(box, network) if strict else Region.box(box.low, box.high), goal))
        if strict and not isinstance(network.front, Steps):
            matched.closures.append(Case(Region.box(box.low, box.high), goal))
    return matched


def _check_shapes(declared: Declarations, network: Network) -> None:
    shapes = [[size for size in shape if size != 1] for shape in (declared.input.shape, network.input_shape)]
    if declared.input.size != network.inputs or (min(map(len, shapes)) > 1 and shapes[0] != shapes[1]):
        raise InputError(
            f"the property's input has the shape {list(declared.input.shape)}, "
            f"but the network's {list(network.input_shape)}"
        )
    outputs, what = (1, ", the class") if network.output == "argmax" else (network.scores, "")
    if declared.output.type.lower() in CLASS_TYPES and network.output != "argmax":
        raise InputError(f"the property's output is {declared.output.type}, but the network's is no class number")
    if declared.output.size != outputs:
        raise InputError(f"the property declares {declared.output.size} output(s), but the network has {outputs}{what}")


def _on_scores(goal: Formula, declared: Declarations, network: Network) -> Formula:
    if network.output == "argmax":
        labels = [label for label in network.labels if goal.holds([Fraction(label)])]
        return junction(False, [ClassGoal(label, wanted=True).formula(network.scores) for label in labels])
    return goal if network.output == "scores" else _before(network.output, goal, declared)


def _before(output: Output, formula: Formula, declared: Declarations) -> Formula:
    """A condition on the outputs of a softmax or the like, as one on the scores."""
    if isinstance(formula, Junction):
        return Junction(formula.every, tuple(_before(output, part, declared) for part in formula.parts))
    total = sum(factor for _, factor in formula.terms)
    if len(formula.terms) == 2 and not formula.constant and not total:
        return formula
    if output == "sigmoid" and len(formula.terms) == 1 and total == -2 * formula.constant:
        return replace(formula, constant=Fraction(0))
    name = declared.name(declared.input.size + formula.terms[0][0])
    raise UnsupportedError(
        f"a condition on {name} is nonlinear in the scores: after the network's final {output}, "
        f"only comparisons of two outputs{', or of one with 0.5,' if output == 'sigmoid' else ''} are supported"
    )


def _whole(box: Box, limits: tuple[int, int]) -> list[Region]:
    """The points of a box that an integer input can take, if there are any."""
    ends = []
    for end, strict, sign in ((box.low, box.open_low, 1), (box.high, box.open_high, -1)):
        ends.append(sign * ceil_div(sign * end.numerators.astype(object) + strict.astype(int), end.denominator))
    if max(abs(limit) for limit in limits) >= FLOAT32_EXACT and max(map(magnitude, ends)) > FLOAT32_EXACT:
        raise UnsupportedError("property: an integer input must lie within ±2²⁴, where float32 holds it")
    low, high = np.maximum(ends[0], limits[0]), np.minimum(ends[1], limits[1])
    if (low > high).any():
        return []
    return [Region.box(*(Rationals(part.astype(np.int64)) for part in (low, high, np.ones(len(low)))))]


def _inside(box: Box, network: Network) -> Region:
    """A closed box within an open one. No threshold of a quantiser lies in what is cut off."""
    lows, highs = box.low.fractions(), box.high.fractions()
    front = network.front
    for at in np.flatnonzero(box.open_low | box.open_high).tolist():
        low, high = lows[at], highs[at]
        inset = (high - low) * _INSET
        if isinstance(front, Steps):
            thresholds = front.thresholds[front.table[at]]
            for end in (low, high):
                nearest = int(np.searchsorted(thresholds, float(end)))
                around = thresholds[max(nearest - 1, 0) : np.searchsorted(thresholds, float(end), "right") + 1]
                gaps = [abs(Fraction(value) - end) for value in around[np.isfinite(around)].tolist()]
                while inset >= min(filter(None, gaps), default=2 * inset):
                    inset /= 1 << 10
        lows[at], highs[at] = low + inset * bool(box.open_low[at]), high - inset * bool(box.open_high[at])
    return Region.box(Rationals.from_fractions(lows), Rationals.from_fractions(highs))
