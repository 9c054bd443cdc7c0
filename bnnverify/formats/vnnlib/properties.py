"""A property as it is written, before it meets a network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnnverify.formats.json_values import check_denominators
from bnnverify.formats.vnnlib.assertions import FALSE, Alternative, Assertions, Bound, junction
from bnnverify.formats.vnnlib.declarations import Declarations, read_declarations
from bnnverify.formats.vnnlib.sharing import shared_inputs
from bnnverify.formats.vnnlib.syntax import Script, parse_script, spelled
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.goals import Atom, Formula
from bnnverify.model.rationals import Array, Rationals

_DECLARATIONS = ("declare-const", "declare-network", "vnnlib-version")
_WITHOUT_EFFECT = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit")


class Box(NamedTuple):
    """A nonempty box, and what the outputs must meet in it. `open_low` and `open_high` mark the strict bounds."""

    low: Rationals
    high: Rationals
    open_low: Array
    open_high: Array
    goal: Formula


@dataclass(frozen=True)
class Property:
    """Satisfiable if some point of some box meets that box's goal.

    Inputs of different networks that are asserted equal are one *joint* input, and `joint_of` has that of each. Boxes
    are over the joint inputs, and so are `constraints`, which a goal reads as further outputs of 1 or -1.
    """

    declarations: Declarations
    boxes: list[Box]
    joint_of: Array
    constraints: list[Atom]


def read_property(text: str) -> Property:
    """Read every assertion, or refuse the file."""
    script = parse_script(text)
    declarations = read_declarations(script)
    assertions = Assertions(declarations)
    common = _plain_bounds(script, declarations, assertions)
    mixed = []
    for form in script.forms:
        if form.head in _DECLARATIONS or form.head in _WITHOUT_EFFECT:
            continue
        with script.at(form.offset):
            if form.head != "assert" or len(form) != 2:
                raise InputError(f"{spelled(form)} is neither a declaration nor an assert of one condition")
            condition = assertions.condition(form[1])
        if isinstance(condition, list):
            mixed.append(condition)
        else:
            common.goals.append(condition)
    alternatives = assertions.multiplied(common, mixed)
    joint_of, constraints = shared_inputs(alternatives, list(assertions.constraints), declarations)
    boxes = _boxes(alternatives, declarations, joint_of)
    for tensor in declarations.tensors:
        if tensor.options:
            raise UnsupportedError(f"{tensor.name:.60} is declared {tensor.options[0]}, which is not supported")
    return Property(declarations, boxes, joint_of, constraints)


def _plain_bounds(script: Script, declarations: Declarations, assertions: Assertions) -> Alternative:
    common, terms, inputs = Alternative(), assertions.terms, declarations.inputs
    for operator, name, number, offset in script.bounds:
        try:
            variable, limit = terms.variable(name), terms.number(number)
        except InputError:
            with script.at(offset):
                raise
        if variable < inputs:
            common.bound(variable, (limit, False), operator == "<=")
        else:
            factor = terms.number("-1" if operator == "<=" else "1")
            common.goals.append(Atom(((variable - inputs, factor),), -factor * limit))
    return common


def _boxes(alternatives: list[Alternative], declarations: Declarations, joint_of: Array) -> list[Box]:
    """Alternatives with the same box share it."""
    found: dict[tuple, tuple[Box, list[Formula]]] = {}
    for alternative in alternatives:
        if (goal := junction(True, alternative.goals)) == FALSE:
            continue
        low, open_low = _side(alternative.lower, declarations, joint_of, "lower")
        high, open_high = _side(alternative.upper, declarations, joint_of, "upper")
        ends = [(end.denominator, *end.numerators.tolist()) for end in (low, high)]
        key = (*ends, open_low.tobytes(), open_high.tobytes())
        found.setdefault(key, (Box(low, high, open_low, open_high, goal), []))[1].append(goal)
    return [box._replace(goal=junction(False, goals)) for box, goals in found.values()]


def _side(bounds: dict[int, Bound], declarations: Declarations, joint_of: Array, side: str) -> tuple[Rationals, Array]:
    inputs = range(int(joint_of.max()) + 1)
    if len(bounds) < len(inputs):
        name = declarations.name(next(variable for variable, joint in enumerate(joint_of) if joint not in bounds))
        raise UnsupportedError(f"{name} has no {side} bound, and an unbounded input is not supported")
    limits, strict = zip(*map(bounds.__getitem__, inputs), strict=True)
    check_denominators({limit.denominator for limit in limits})
    return Rationals.from_fractions(limits), np.array(strict)
