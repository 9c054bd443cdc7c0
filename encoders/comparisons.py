"""A goal as one more step: a neuron for each comparison of scores, and a formula over those neurons."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.steps import Affine, Step, lower
from bnnverify.model.goals import Atom, ClassGoal, Formula, Goal
from bnnverify.model.linear import Sparse
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import INT64_ROOM, Array, Rationals, ceil_div, multiply
from bnnverify.model.rows import Rows

_SHORT = 1 << 8  # Factors below this are left alone.
_MAX_TABLE = 1 << 16  # The widest sum for which shorter factors are sought.


class Signal(NamedTuple):
    """A neuron fires, or if not `fires`, does not."""

    neuron: int
    fires: bool


class Tree(NamedTuple):
    """The conjunction of `parts` if `every`, else their disjunction."""

    every: bool
    parts: "tuple[Tree | Signal, ...]"


class Comparisons(NamedTuple):
    """`step` reads what the scores read. The goal holds where `tree` does."""

    step: Step
    tree: Tree


def truth(node: Tree | Signal, signs: Array) -> Array:
    """+1 where a formula holds and -1 where it fails, over the last axis of `signs`. 0 is unknown in both."""
    if isinstance(node, Signal):
        return signs[..., node.neuron] if node.fires else -signs[..., node.neuron]
    value = np.full(signs.shape[:-1], 1 if node.every else -1, dtype=signs.dtype)
    for part in node.parts:
        value = (np.minimum if node.every else np.maximum)(value, truth(part, signs))
    return value


def comparisons(network: Network, goal: Goal) -> Comparisons:
    """For a `ClassGoal`, the neurons follow the other classes in order."""
    return _for_class(network, goal) if isinstance(goal, ClassGoal) else _for_formula(network, goal)


@per_network
def _for_class(network: Network, goal: ClassGoal) -> Comparisons:
    return _for_formula(network, goal.formula(network.scores))


def _for_formula(network: Network, formula: Formula) -> Comparisons:
    steps, head = lower(network)
    neurons: dict[Atom, int] = {}

    def convert(node: Formula) -> Tree | Signal:
        if isinstance(node, Atom):  # f > 0 is the negation of -f ≥ 0.
            weak = node.negated() if node.strict else node
            return Signal(neurons.setdefault(weak, len(neurons)), not node.strict)
        return Tree(node.every, tuple(convert(part) for part in node.parts))

    root = convert(formula)
    rows, thresholds = zip(*(_row(head, atom, bool(steps)) for atom in neurons or [Atom(())]), strict=True)
    weights = IntegerMap(Sparse(Rows.stack(list(rows)), head.weights.linear.inputs))
    step = Step(weights, list(thresholds), np.arange(len(rows)))
    return Comparisons(step, root if isinstance(root, Tree) else Tree(True, (root,)))


def _row(head: Affine, atom: Atom, over_signs: bool) -> tuple[Rows, Fraction]:
    """The integer row and the threshold of an atom that is not strict."""
    factors: dict[int, Fraction] = {}
    bound = -atom.constant
    for score, coefficient in atom.terms:
        scale, shift = head.kinds[head.which[score]]
        factors[score] = factors.get(score, 0) + coefficient * scale
        bound -= coefficient * shift
    factors = {score: factor for score, factor in factors.items() if factor}
    exact = Rationals.from_fractions(factors.values())
    divisor = math.gcd(*exact.numerators.tolist()) or 1
    whole = [value // divisor for value in exact.numerators.tolist()]
    bound *= Fraction(exact.denominator, divisor)
    size = head.weights.size
    if over_signs and len(whole) == 2 and max(map(abs, whole)) >= _SHORT and size <= _MAX_TABLE:
        whole, bound = _shorten(whole, math.ceil(bound), size)
    kind = np.int64 if sum(map(abs, whole)) * max(size, 1) < INT64_ROOM >> 1 else object
    weights = np.zeros(head.weights.linear.inputs, dtype=kind)
    for score, factor in zip(factors, whole, strict=True):
        row = head.weights.rows(np.array([score]))
        weights[row.columns] += row.weights.astype(kind, copy=False) * factor
    return Rows.from_dense(weights[None]), bound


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
