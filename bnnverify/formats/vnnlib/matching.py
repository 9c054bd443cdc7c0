"""A property against a network: shapes, the meaning of the outputs, and strict bounds on inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bnnverify.formats.vnnlib.assertions import FALSE, junction
from bnnverify.formats.vnnlib.declarations import CLASS_TYPES, Declarations, Declared
from bnnverify.formats.vnnlib.properties import Box, Property
from bnnverify.formats.vnnlib.sharing import rewritten
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.goals import Atom, ClassGoal, Formula, Junction, shifted
from bnnverify.model.linear import Sparse
from bnnverify.model.network import Network
from bnnverify.model.nodes import Input, Steps, Sum, Term
from bnnverify.model.rationals import FLOAT32_EXACT, Rationals, ceil_div, magnitude
from bnnverify.model.region import Case, Region
from bnnverify.model.rows import Rows, offsets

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


def cases_of(prop: Property, network: Network, parts: Sequence[Network] = ()) -> Cases:
    """State a property in terms of the scores of its network.

    That is a joint one, if the property has several or has `constraints`. `parts` then are the declared networks.
    """
    parts = parts or [network]
    check_shapes(prop.declarations, parts)
    classes = math.prod(part.scores for part in parts if part.output == "argmax")
    if len(prop.boxes) * classes * max(part.scores for part in parts) > MAX_CLASS_ATOMS and classes > 1:
        raise LimitError(f"the conditions on the class take more comparisons than the limit of {MAX_CLASS_ATOMS}")
    matched = Cases([], [])
    for box in prop.boxes:
        goal = _on_scores(box.goal, prop, parts)
        if network.integers:
            matched.cases.extend(Case(region, goal) for region in _whole(box, network.integers))
            continue
        strict = box.open_low.any() or box.open_high.any()
        matched.cases.append(Case(_inside(box, network) if strict else Region.box(box.low, box.high), goal))
        if strict and not isinstance(network.front, Steps):
            matched.closures.append(Case(Region.box(box.low, box.high), goal))
    return matched


def check_shapes(declarations: Declarations, networks: Sequence[Network]) -> None:
    """Refuse networks that the property is not about."""
    for declared, network in zip(declarations.networks, networks, strict=True):
        _check_shapes(declared, network)


def _check_shapes(declared: Declared, network: Network) -> None:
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


def _on_scores(goal: Formula, prop: Property, parts: Sequence[Network]) -> Formula:
    declared, firsts = prop.declarations, [0, *accumulate(part.scores for part in parts)]

    def part_of(output: int) -> tuple[int, int]:
        tensor, at = declared.place(declared.inputs + output)
        return tensor - len(parts), at

    def by_class(formula: Formula, outputs: list[int], given: dict[int, Fraction]) -> Formula:
        """Each of these outputs is a class number, and takes each in turn."""
        if not outputs:
            return Junction(formula.holds([given.get(at, Fraction(0)) for at in range(declared.outputs)]), ())
        number = part_of(outputs[0])[0]
        cases = []
        for label in parts[number].labels:
            if (rest := by_class(formula, outputs[1:], given | {outputs[0]: Fraction(label)})) != FALSE:
                leads = ClassGoal(label, wanted=True).formula(parts[number].scores)
                cases.append(junction(True, [shifted(leads, firsts[number]), rest]))
        return junction(False, cases)

    def on_scores(atom: Atom) -> Formula:
        outputs, factors = [output for output, _ in atom.terms], [factor for _, factor in atom.terms]
        if outputs[0] >= declared.outputs:
            return shifted(atom, firsts[-1] - declared.outputs)
        places = list(map(part_of, outputs))
        ends = {parts[number].output for number, _ in places}
        if ends == {"argmax"}:
            return by_class(atom, outputs, {})
        scores = [firsts[number] + at for number, at in places]
        moved, ending = replace(atom, terms=tuple(zip(scores, factors, strict=True))), max(ends, key="scores".__ne__)
        alike = ends == {"sigmoid"} or len({number for number, _ in places}) == 1
        if ends == {"scores"} or (alike and len(scores) == 2 and not atom.constant and not sum(factors)):
            return moved
        if ends == {"sigmoid"} and len(scores) == 1 and factors[0] == -2 * atom.constant:
            return replace(moved, constant=Fraction(0))
        raise UnsupportedError(
            f"a condition on {declared.name(declared.inputs + outputs[0])} is nonlinear in the scores: after the "
            f"network's final {ending}, only comparisons of two {'' if alike else 'of its own '}outputs"
            f"{', or of one with 0.5,' if ending == 'sigmoid' else ''} are supported"
        )

    if len(parts) == 1 and parts[0].output == "argmax" and not prop.constraints:
        return by_class(goal, [0], {})
    return goal if len(parts) == 1 and parts[0].output == "scores" else rewritten(goal, on_scores)


def constraint_network(prop: Property) -> Network:
    """A network on the joint inputs whose scores are 1 for each constraint that holds, and -1 for each other."""
    weights, constants = [], []
    for constraint in prop.constraints:
        whole = Rationals.from_fractions([constraint.constant, *(factor for _, factor in constraint.terms)])
        constant, *row = whole.numerators.tolist()
        shift = int(float(constant)) if abs(constant) < 1 << 1000 else 0
        if any(abs(number) >> 1000 or float(number) != number for number in (*row, shift - constant)):
            name = prop.declarations.name(int(np.argmax(prop.joint_of == constraint.terms[0][0])))
            raise LimitError(f"a constraint on {name} and other inputs has too many digits; round its factors to 15")
        weights += row
        constants.append((shift, shift - constant))
    columns = np.array([variable for constraint in prop.constraints for variable, _ in constraint.terms])
    starts, inputs = offsets(np.array([len(one.terms) for one in prop.constraints])), int(prop.joint_of.max()) + 1
    (shifts, thresholds), each, one = np.array(constants, dtype=float).T, np.arange(len(constants)), np.ones(1)
    sums = Sum((Term(0, Sparse(Rows(starts, columns, np.array(weights, dtype=float)), inputs), one),), shifts)
    signs = Steps(1, each, thresholds[:, None], np.tile([-1.0, 1.0], (len(each), 1)))
    scores = Sum((Term(2, Sparse(Rows(np.arange(len(each) + 1), each, np.ones(len(each))), len(each)), one),), 0 * one)
    return Network((inputs,), (Input(inputs), sums, signs, scores))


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
