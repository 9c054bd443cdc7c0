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


@dataclass(frozen=True)
class ClassGoal:
    """The network gives `label` (if `wanted`) or fails to. With `alone`, a tie for the lead is a failure."""

    label: int
    wanted: bool
    alone: bool = False

    def rival(self, leaders: Sequence[int]) -> int | None:
        """The class that takes the label's place, given `Outcome.leaders`; None where the label holds."""
        return next((other for other in leaders[: None if self.alone else 1] if other != self.label), None)

    def formula(self, scores: int) -> Junction:
        """The same condition, with one atom per other class."""
        one = Fraction(1)
        if scores == 1:
            wins = [Atom(((0, one * self.label),), strict=self.alone or self.label < 0)]
        else:
            wins = [
                Atom(((self.label, one), (other, -one)), strict=self.alone or other < self.label)
                for other in range(scores)
                if other != self.label
            ]
        holds = Junction(True, tuple(wins))
        return holds if self.wanted else holds.negated()


Goal = ClassGoal | Formula


def meets(goal: Goal, outcome: Outcome) -> bool:
    """Whether an evaluated point meets the goal."""
    if isinstance(goal, ClassGoal):
        return (goal.rival(outcome.leaders()) is None) == goal.wanted
    return goal.holds(outcome.scores())
