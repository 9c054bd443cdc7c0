"""Conditions on the scores. A query asks whether some point of a region meets one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from bnnverify.model.evaluate import Outcome


@dataclass(frozen=True)
class Atom:
    """`Σ coefficient × score + constant ≥ 0`, or `> 0` if strict. Terms are (score's index, coefficient)."""

    terms: tuple[tuple[int, Fraction], ...]
    constant: Fraction = Fraction(0)
    strict: bool = False

    def negated(self) -> "Atom":
        return Atom(tuple((index, -factor) for index, factor in self.terms), -self.constant, not self.strict)

    def holds(self, scores: Sequence[Fraction]) -> bool:
        value = sum((factor * scores[index] for index, factor in self.terms), self.constant)
        return value > 0 if self.strict else value >= 0

    def atoms(self) -> Iterator["Atom"]:
        yield self


@dataclass(frozen=True)
class Junction:
    """The conjunction of `parts` if `every`, else their disjunction."""

    every: bool
    parts: tuple["Formula", ...]

    def negated(self) -> "Junction":
        return Junction(not self.every, tuple(part.negated() for part in self.parts))

    def holds(self, scores: Sequence[Fraction]) -> bool:
        return (all if self.every else any)(part.holds(scores) for part in self.parts)

    def atoms(self) -> Iterator[Atom]:
        for part in self.parts:
            yield from part.atoms()


Formula = Atom | Junction


def shifted(formula: Formula, by: int) -> Formula:
    """The same condition on scores that stand so many places further on."""
    if isinstance(formula, Junction):
        return Junction(formula.every, tuple(shifted(part, by) for part in formula.parts))
    return Atom(tuple((score + by, factor) for score, factor in formula.terms), formula.constant, formula.strict)


@dataclass(frozen=True)
class ClassGoal:
    """The network gives `label` (if `wanted`) or fails to. With `alone`, a tie for the lead is a failure.

    With a `target`, the label fails only where that class takes its place.
    """

    label: int
    wanted: bool
    alone: bool = False
    target: int | None = None

    def rival(self, leaders: Sequence[int]) -> int | None:
        """The class that takes the label's place, given `Outcome.leaders`; None where the label holds."""
        for other in leaders if self.alone else leaders[:1]:
            if other != self.label and self.target in (None, other):
                return other
        return None

    def formula(self, scores: int) -> Junction:
        """The same condition, with one atom per other class."""
        if self.target is None:
            holds = _leads(self.label, scores, self.alone or None)
        elif self.target == self.label:
            holds = Junction(True, ())
        else:
            holds = _leads(self.target, scores, False if self.alone else None).negated()
        return holds if self.wanted else holds.negated()


def _leads(label: int, scores: int, strict: bool | None) -> Junction:
    """No score is above the label's. Unless `strict` says otherwise, the first of equal scores wins.

    Terms are in the order of their scores, so that two classes share their comparison.
    """
    one = Fraction(1)
    if scores == 1:
        return Junction(True, (Atom(((0, one * label),), strict=label < 0 if strict is None else strict),))
    wins = (
        Atom(tuple(sorted(((label, one), (other, -one)))), strict=other < label if strict is None else strict)
        for other in range(scores)
        if other != label
    )
    return Junction(True, tuple(wins))


Goal = ClassGoal | Formula


def meets(goal: Goal, outcome: Outcome) -> bool:
    """Whether an evaluated point meets the goal."""
    if isinstance(goal, ClassGoal):
        return (goal.rival(outcome.leaders()) is None) == goal.wanted
    return goal.holds(outcome.scores())
