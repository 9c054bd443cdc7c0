"""Inputs of different networks that a property says are equal become one, so that no search has to keep them so."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from bnnverify.formats.vnnlib.assertions import FALSE, Alternative, junction
from bnnverify.formats.vnnlib.declarations import Declarations
from bnnverify.model.goals import Atom, Formula, Junction
from bnnverify.model.rationals import Array


def shared_inputs(
    alternatives: list[Alternative], constraints: list[Atom], declared: Declarations
) -> tuple[Array, list[Atom]]:
    """The joint input of each declared one, and the constraints left. The alternatives are put in those terms."""
    if not (constraints and alternatives):
        return np.arange(declared.inputs), []
    joint_of = _joint_inputs(set.intersection(*(_orders(one, constraints, declared) for one in alternatives)), declared)
    left: dict[Atom, int] = {}

    def over_joint(atom: Atom) -> Formula:
        score, sign = atom.terms[0]
        if score < declared.outputs:
            return atom
        constraint, factors = constraints[score - declared.outputs], dict[int, Fraction]()
        for variable, factor in constraint.terms:
            factors[int(joint_of[variable])] = factors.get(int(joint_of[variable]), 0) + factor
        if not (terms := tuple(sorted(term for term in factors.items() if term[1]))):
            return Junction((constraint.constant >= 0) == (sign > 0), ())
        return Atom(((declared.outputs + left.setdefault(replace(constraint, terms=terms), len(left)), sign),))

    for number, old in enumerate(alternatives):
        new = alternatives[number] = Alternative(goals=[rewritten(goal, over_joint) for goal in old.goals])
        for upper, bounds in enumerate((old.lower, old.upper)):
            for variable, bound in bounds.items():
                new.bound(int(joint_of[variable]), bound, bool(upper))
        new.goals += [FALSE] * new.contradicts(new.lower)
    return joint_of, list(left)


def rewritten(formula: Formula, change: Callable[[Atom], Formula]) -> Formula:
    """The formula with each atom replaced."""
    if isinstance(formula, Atom):
        return change(formula)
    return junction(formula.every, [rewritten(part, change) for part in formula.parts])


def _orders(alternative: Alternative, constraints: list[Atom], declared: Declarations) -> set[tuple[int, int]]:
    """The pairs of inputs of which the alternative requires the first to be at least the second."""
    goal, orders = junction(True, alternative.goals), set()
    for part in goal.parts if isinstance(goal, Junction) and goal.every else [goal]:
        if isinstance(part, Atom) and part.terms[0][0] >= declared.outputs and part.terms[0][1] > 0:
            constraint = constraints[part.terms[0][0] - declared.outputs]
            (lower, least), *_, (higher, most) = sorted(constraint.terms, key=lambda term: term[1])
            if len(constraint.terms) == 2 and not constraint.constant and most == -least:
                orders.add((higher, lower))
    return orders


def _joint_inputs(orders: set[tuple[int, int]], declared: Declarations) -> Array:
    """No joint input stands for two inputs of one network."""
    groups = {variable: [variable] for pair in orders for variable in pair}
    for one, other in sorted(pair for pair in orders if pair[0] < pair[1] and pair[::-1] in orders):
        both = groups[one] + groups[other]
        if len({declared.place(variable)[0] for variable in both}) == len(both):
            groups |= dict.fromkeys(both, both)
    first = np.arange(declared.inputs)
    first[list(groups)] = [min(group) for group in groups.values()]
    return np.unique(first, return_inverse=True)[1]
