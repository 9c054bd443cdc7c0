"""What a row of the table of engines says."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from pkgutil import resolve_name
from typing import NamedTuple

from bnnverify.encoders.problem import Problem
from bnnverify.solvers.portfolio.shape import Needs, Shape, Trait
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, finish


class Does(Flag):
    FINDS = auto()  # A point that meets the goal.
    PROVES = auto()  # That there is none.
    COUNTS = auto()
    CERTIFIES = auto()  # Its refutation can be checked without it, as a DRAT proof can.


class Turn(NamedTuple):
    """An engine's part in one problem. With neither `share` nor `alone` it has none.

    With a `share` it joins the engines that take turns, and those get `lead` nominal seconds before the next row
    is asked. One that is `first` gets the first of the turns.

    With `alone` it expects to be through in so many nominal seconds, and gets all threads until it is.
    """

    share: float = 0
    lead: float = 0
    alone: float | None = None
    first: bool = False


@dataclass(frozen=True)
class Engine:
    """`search` names a function of a problem and its limits, which returns a `Search` or else blocks for an `Answer`.

    It is imported only when it runs, as most engines load numba. It is given only problems that the bounds leave
    open and whose traits it `accepts`. `needs` leaves out the residual circuit, which the engine reads if it has
    `circuit`. One that is `outside` runs another solver in a child process, so it cannot share a thread.
    """

    name: str
    search: str
    does: Does
    accepts: Trait
    needs: Callable[[Shape], Needs]
    turn: Callable[[Shape], Turn]
    circuit: bool = True
    outside: bool = False

    def start(self, problem: Problem, limits: Limits) -> Search:
        found = resolve_name(f"bnnverify.solvers.{self.search}")(problem, limits)
        return found if isinstance(found, Answer) else (yield from found)

    def solve(self, problem: Problem, limits: Limits) -> Answer:
        """Run this engine and no other."""
        return finish(self.start(problem, limits), limits, self.name)
