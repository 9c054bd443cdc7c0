"""Exact decisions over the reals by Fourier–Motzkin elimination, sharing no code with the product's engines."""

import itertools
import math
from fractions import Fraction

from bnnverify.model.chain import layers_of
from bnnverify.model.goals import ClassGoal
from tests import reference


def _whole(terms):
    unit = math.lcm(*(term.denominator for term in terms))
    return [int(term * unit) for term in terms]


def _tightest(rows):
    """Of parallel constraints only the strongest is kept."""
    best = {}
    for terms, strict in rows:
        size = math.gcd(*terms[:-1]) or 1
        direction, room = tuple(term // size for term in terms[:-1]), (Fraction(terms[-1], size), not strict)
        if direction not in best or room < best[direction][0]:
            best[direction] = room, terms, strict
    return [row[1:] for row in best.values()]


def feasible(constraints):
    """Each constraint is (terms, strict), for `Σ terms[:-1] × x + terms[-1] ≥ 0`, or `> 0` if strict."""
    rows = _tightest((_whole(terms), strict) for terms, strict in constraints)
    while rows and len(rows[0][0]) > 1:
        kept = [(terms[1:], strict) for terms, strict in rows if not terms[0]]
        lower, upper = [row for row in rows if row[0][0] > 0], [row for row in rows if row[0][0] < 0]
        for (a, first), (b, second) in itertools.product(lower, upper):
            kept.append(([p * -b[0] + q * a[0] for p, q in zip(a[1:], b[1:], strict=True)], first or second))
        rows = _tightest(kept)
    return all(terms[0] > 0 if strict else terms[0] >= 0 for terms, strict in rows)


def cube(width):
    units = [[int(i == j) for j in range(width)] for i in range(width)]
    return [([*unit, 0], False) for unit in units] + [([*(-u for u in unit), 1], False) for unit in units]


def _cells(forms, constraints):
    """The signs of affine forms on each face of their arrangement that meets the constraints."""
    if not forms:
        yield []
        return
    form = _whole(forms[0])
    negated = [-term for term in form]
    sides = {1: [(form, True)], -1: [(negated, True)], 0: [(form, False), (negated, False)]}
    possible = [sign for sign, added in sides.items() if feasible(constraints + added)]
    for sign in possible:
        narrowed = constraints + sides[sign] if len(possible) > 1 else constraints
        yield from ([sign, *rest] for rest in _cells(forms[1:], narrowed))


def _boxes(region):
    """Each set of variables that may move together."""
    if not region.budget or region.budget.power:
        return [range(len(region.low))]
    pixels = region.budget.pixel_of.tolist()
    choices = itertools.combinations(set(pixels), min(region.budget.limit, len(set(pixels))))
    return [[v for v, pixel in enumerate(pixels) if pixel in chosen] for chosen in choices]


def _l1_faces(region):
    """An L1 budget as a constraint over the unit cube for each choice of signs."""
    if not (region.budget and region.budget.power):
        return []
    assert region.budget.power == 1
    lows, highs, bases = (part.fractions() for part in (region.low, region.high, region.base[region.inputs]))
    weights = region.budget.weight.fractions() if region.budget.weight else [1] * len(lows)
    faces = []
    for signs in itertools.product((1, -1), repeat=len(lows)):
        parts = list(zip(signs, weights, lows, highs, bases, strict=True))
        room = region.budget.limit - sum(s * w * (low - base) for s, w, low, _, base in parts)
        faces.append(([*(-s * w * (high - low) for s, w, low, high, _ in parts), Fraction(room)], False))
    return faces


def _first_layer(network, region, moving):
    """The first layer's values as affine forms over the unit cube of the moving variables."""
    lows, highs = region.low.fractions(), region.high.fractions()

    def values(raised):
        point = region.base.fractions()
        for i, v in zip(region.inputs.tolist(), region.variable_of.tolist(), strict=True):
            if v in moving:
                point[i] = highs[v] if v == raised else lows[v]
        return reference.affine(layers_of(network)[0], reference.features(network, point))

    origin, corners = values(None), [values(v) for v in moving]
    return [[*(corner[j] - at for corner in corners), at] for j, at in enumerate(origin)]


def _truth(formula, signs):
    if hasattr(formula, "parts"):
        return (all if formula.every else any)(_truth(part, signs) for part in formula.parts)
    return signs[formula] > 0 or (signs[formula] == 0 and not formula.strict)


def satisfiable(network, region, goal):
    """Whether some real point of the region meets the goal. The network has no quantiser."""
    formula = goal.formula(network.scores) if isinstance(goal, ClassGoal) else goal
    for moving in _boxes(region):
        forms, box = _first_layer(network, region, moving), cube(len(moving)) + _l1_faces(region)
        if len(layers_of(network)) == 1:
            atoms = list(set(formula.atoms()))
            sums = [[sum(c * forms[s][k] for s, c in a.terms) for k in range(len(moving) + 1)] for a in atoms]
            forms = [[*terms[:-1], terms[-1] + atom.constant] for terms, atom in zip(sums, atoms, strict=True)]
            if any(_truth(formula, dict(zip(atoms, signs, strict=True))) for signs in _cells(forms, box)):
                return True
            continue
        for values in _cells(forms, box):
            for before, layer in itertools.pairwise(layers_of(network)):
                values = reference.affine(layer, reference.activate(before, values))
            if formula.holds(values):
                return True
    return False


def check_answer(problem, answer):
    """Assert that an engine decided a real problem rightly."""
    reference.check_answer(problem, answer, satisfiable)
