"""A goal as ordinary nodes: a neuron for each comparison of scores, and then the ANDs and ORs of its formula."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import Affine, Connective, Graph, Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.lowering import lower
from bnnverify.model.goals import Atom, ClassGoal, Formula, Goal, Junction
from bnnverify.model.linear import Sparse
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import INT64_ROOM, ceil_div, multiply
from bnnverify.model.rows import Rows, offsets

_SHORT = 1 << 8  # Factors below this are left alone.
_KEPT = 256
_MAX_TABLE = 1 << 16  # The widest sum for which shorter factors are sought.


class _Literal(NamedTuple):
    """A neuron fires, or with a `sign` of -1, does not."""

    neuron: int
    sign: int


def graph_of(network: Network, *goals: Goal) -> Graph:
    """The lowered graph of a network, with an output neuron for each goal."""
    kept = _kept(network)
    # A formula is slow to hash, and one that is loosened for float32 is the same object each time.
    key = tuple(goal if isinstance(goal, ClassGoal) else id(goal) for goal in goals)
    if (found := kept.get(key)) is None:
        if len(kept) >= _KEPT:
            kept.clear()
        found = kept[key] = goals, _graph(network, *goals)
    return found[1]


@per_network
def _kept(network: Network) -> dict[tuple, tuple[tuple[Goal, ...], Graph]]:
    """The graphs of recent goals. Holding the goals keeps their ids from being used again."""
    return {}


def _graph(network: Network, *goals: Goal) -> Graph:
    features, nodes, codings, head = lower(network)
    formulas = [goal.formula(network.scores) if isinstance(goal, ClassGoal) else goal for goal in goals]
    top = codings[head.source].top if head.reads == "levels" else 0
    steps = goal_steps(head, formulas, top, len(network.nodes))
    return Graph(features, nodes | dict(enumerate(steps, len(network.nodes))), codings)


def goal_steps(head: Affine, formulas: Sequence[Formula], top: int, place: int = 0) -> list[Step]:
    """The steps from `place` on. The first has the distinct atoms in order, and the last a neuron for each formula.

    `top` is that of the levels that the head reads, or 0.
    """
    neurons: dict[Atom, int] = {}
    literal_of: dict[int, _Literal] = {}  # By an atom's id, as fractions are slow to hash.
    for atom in (atom for formula in formulas for atom in formula.atoms()):  # f > 0 is the negation of -f ≥ 0.
        neuron = neurons.setdefault(atom.negated() if atom.strict else atom, len(neurons))
        literal_of[id(atom)] = _Literal(neuron, -1 if atom.strict else 1)
    row_of = cache(lambda score: head.weights.rows(np.array([score])))
    rows, thresholds = zip(*(_row(head, row_of, atom, top) for atom in neurons or [Atom(())]), strict=True)
    weights = IntegerMap(Sparse(Rows.stack(list(rows)), head.weights.linear.inputs))
    steps = [Step.binary(head.source, head.reads, weights, list(thresholds))]

    def add_layers(formulas: Sequence[Formula]) -> None:
        """Layers that end in one neuron per formula. An atom passes through those below its junction."""
        junctions = [part if isinstance(part, Junction) else Junction(True, (part,)) for part in formulas]
        parts = [part for junction in junctions for part in junction.parts]
        atoms = [part for part in parts if isinstance(part, Atom)]
        if len(atoms) < len(parts):
            add_layers(parts)
            literals = [_Literal(index, 1) for index in range(len(parts))]
        else:
            literals = [literal_of[id(atom)] for atom in atoms]
        columns, signs = np.array(literals, dtype=np.int64).reshape(-1, 2).T
        terms = Rows(offsets(np.array([len(junction.parts) for junction in junctions])), columns, signs)
        every = np.array([junction.every for junction in junctions])
        cuts = np.where(every, terms.lengths, 1) + terms.fold(np.add, np.minimum(signs, 0))
        weights = IntegerMap(Sparse(terms.merged() if parts else terms, steps[-1].size))
        source = place + len(steps) - 1
        steps.append(Connective.binary(source, "levels", weights, list(map(Fraction, cuts.tolist())), every=every))

    add_layers(formulas)
    return steps


def _row(head: Affine, row_of: Callable[[int], Rows], atom: Atom, top: int) -> tuple[Rows, Fraction]:
    """The integer row and the threshold of an atom that is not strict."""
    unit = math.lcm(atom.constant.denominator, *(coefficient.denominator for _, coefficient in atom.terms))
    factors: dict[int, int] = {}  # Times `unit` and the denominator of the head's factors, and so is the bound.
    shift = atom.constant.numerator * (unit // atom.constant.denominator) * head.shift.denominator
    for score, coefficient in atom.terms:
        kind, times = head.which[score], coefficient.numerator * (unit // coefficient.denominator)
        factors[score] = factors.get(score, 0) + times * int(head.factor.numerators[kind])
        shift += times * int(head.shift.numerators[kind])
    factors = {score: factor for score, factor in factors.items() if factor}
    divisor = math.gcd(*factors.values()) or 1
    whole = [factor // divisor for factor in factors.values()]
    bound = Fraction(-shift * head.factor.denominator, head.shift.denominator * divisor)
    size = head.weights.size
    if top and len(whole) == 2 and max(map(abs, whole)) >= _SHORT and size * top <= _MAX_TABLE:
        whole, bound = _shorten(whole, math.ceil(bound), size * top)
    kind = np.int64 if sum(map(abs, whole)) * max(size, 1) < INT64_ROOM >> 1 else object
    weights = np.zeros(head.weights.linear.inputs, dtype=kind)
    for score, factor in zip(factors, whole, strict=True):
        row = row_of(score)
        weights[row.columns] += row.weights.astype(kind, copy=False) * factor
    columns = np.flatnonzero(weights)
    return Rows(np.array([0, len(columns)]), columns, weights[columns]), bound


def _shorten(factors: list[int], bound: int, size: int) -> tuple[list[int], Fraction]:
    """Small p, q and r such that `p·x + q·y ≥ r` and `a·x + b·y ≥ bound` agree on all integers within ±size.

    Two scores with scales of their own give a and b of some 60 bits. But all that matters is the least y
    that suffices for each x, and a far coarser slope draws the same staircase. The result is checked on the
    whole staircase, so it is exact.
    """
    if abs(factors[0]) > abs(factors[1]):
        swapped, shorter = _shorten(factors[::-1], bound, size)
        return swapped[::-1], shorter
    a, b = factors[0], abs(factors[1])
    x = np.arange(-size, size + 1)
    least = np.clip(ceil_div(bound - multiply(x, a).astype(object), b), -size, size + 1).astype(np.int64)
    for bits in range(min(b.bit_length() - 1, 40)):
        p, q = Fraction(a, b).limit_denominator(1 << bits).as_integer_ratio()
        edge = p * x + q * least
        lowest_in = int(np.min(edge, where=least <= size, initial=INT64_ROOM))
        highest_out = int(np.max(edge - q, where=least > -size, initial=-INT64_ROOM))
        if highest_out < lowest_in:
            return [p, q if factors[1] > 0 else -q], Fraction(lowest_in)
    return factors, Fraction(bound)
