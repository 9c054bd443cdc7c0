"""What float32 can do to a comparison of scores, the softmax or sigmoid at a file's end included.

Equal scores are taken to give equal outputs. Otherwise a softmax is trusted to 2⁻¹⁶ of its value down to e⁻⁸⁰, and a
sigmoid to within 2⁻²¹. Runtimes approximate both, so neither is taken to be monotone on a finer scale.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from bnnverify.model.goals import Atom, ClassGoal, Formula, Goal, Junction
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array
from bnnverify.model.rounding import UNIT, Spread

_SOFTMAX_GAP, _SOFTMAX_UNDERFLOW = 2.0**-15, 80.0
_SIGMOID_GAP, _SIGMOID_SATURATION = 2.0**-5, 10.0  # Up to there, scores this far apart have outputs 2⁻²⁰ apart.
_LONE_SIGMOID_GAP = 2.0**-18  # Against 1/2.
_ONE = Fraction(1)
_ALWAYS = Junction(True, ())


@dataclass(frozen=True, eq=False)
class Ends:
    """Every run orders two outputs as their exact scores, if those differ by more than the sum of their `margins`.

    That fails for a softmax whose higher score is `underflow` or more behind the leader, and for sigmoids whose
    lower score is `saturation` or more, or whose higher score is at most minus that.
    """

    margins: Array
    underflow: float = math.inf
    saturation: float = math.inf
    _classes: dict[ClassGoal, Formula] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, network: Network, scores: Spread) -> "Ends":
        errors = np.broadcast_to(scores.error.reshape(-1, scores.error.shape[-1]).max(axis=0), network.scores)
        output = network.argmax_of if network.output == "argmax" else network.output
        if output == "scores":
            return cls(errors)
        size, worst = float(scores.most.max()), float(errors.max())
        underflow = saturation = math.inf
        if output != "sigmoid":
            gap = _SOFTMAX_GAP + 8 * UNIT * size
            underflow = _SOFTMAX_UNDERFLOW - 2 * worst if 2 * size >= _SOFTMAX_UNDERFLOW else math.inf
        elif network.scores == 1:
            gap = 2 * _LONE_SIGMOID_GAP
        else:
            gap = _SIGMOID_GAP
            saturation = _SIGMOID_SATURATION - worst if size >= _SIGMOID_SATURATION else math.inf
        return cls(errors + (0.0 if np.min(scores.grain) > gap else gap / 2), underflow, saturation)

    @cached_property
    def gap(self) -> float:
        """A difference of two scores that is past any two margins."""
        return 2 * float(self.margins.max())

    def possible(self, goal: Goal) -> Formula:
        """A formula that the exact scores meet wherever a run's outputs may meet the goal."""
        if not self.gap < math.inf:
            return _ALWAYS
        if not isinstance(goal, ClassGoal):
            return self._loosened(goal, False)
        if goal not in self._classes:
            self._classes[goal] = self._loosened(goal.formula(len(self.margins)), False)
        return self._classes[goal]

    def _loosened(self, formula: Formula, leading: bool) -> Formula:
        if isinstance(formula, Junction):
            leading = self._about_the_lead(formula)
            parts = (self._loosened(part, leading and isinstance(part, Atom)) for part in formula.parts)
            return Junction(formula.every, tuple(parts))
        slack = sum(abs(factor) * Fraction(self.margins[score]) for score, factor in formula.terms)
        near = Atom(formula.terms, formula.constant + slack, formula.strict)
        if (pair := _pair(formula)) is None:
            return near
        high, low = pair
        others = []
        if self.saturation < math.inf:
            limit = -Fraction(self.saturation)
            others = [Atom(((high, _ONE),), limit), Atom(((low, -_ONE),), limit)]
        elif self.underflow < math.inf and not leading:
            limit = -Fraction(self.underflow)
            others = [Atom(((top, _ONE), (low, -_ONE)), limit) for top in range(len(self.margins)) if top not in pair]
        return Junction(False, (near, *others)) if others else near

    def _about_the_lead(self, formula: Junction) -> bool:
        """Whether its atoms say that one score leads, or that it does not. A leader's softmax cannot underflow."""
        pairs = [_pair(part) for part in formula.parts if isinstance(part, Atom)]
        sides = {(pair if formula.every else pair[::-1]) if pair else (-1, -1) for pair in pairs}
        return len(sides) == len(self.margins) - 1 and len({one for one, _ in sides}) == 1 and (-1, -1) not in sides


def _pair(atom: Atom) -> tuple[int, int] | None:
    """The score that an atom wants higher and the one that it wants lower, if it only compares two."""
    if len(atom.terms) != 2 or atom.constant:
        return None
    (first, factor), (second, other) = atom.terms
    if first == second or factor != -other or not factor:
        return None
    return (first, second) if factor > 0 else (second, first)
