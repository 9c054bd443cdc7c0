"""What the four kinds of query have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from bnnverify.api.replay import borderline, replay, require
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError
from bnnverify.model.goals import Goal
from bnnverify.model.network import Network
from bnnverify.model.queries import Options
from bnnverify.model.region import Region
from bnnverify.model.results import Verdict
from bnnverify.model.scale import Scale
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounding import posed

Q = TypeVar("Q", bound=Options)

Fields = dict[str, Any]  # Of a `Result`.


class Question(ABC, Generic[Q]):
    """A query that has been checked against its network and images. `query` has its defaults filled in."""

    network: Network
    query: Q
    scale: Scale
    timeouts = 1  # How many single queries, each with the time-out, make one result.

    def __len__(self) -> int:
        """How many results there are."""
        return 1

    @property
    def real(self) -> bool:
        """Whether some input varies over the reals."""
        return self.scale.step is None

    def statement(self) -> dict[str, Any]:
        """What the results say was asked."""
        return {"kind": self.query.kind, **self.query.model_dump(mode="json", exclude_none=True)}

    def unanswered(self, index: int) -> Fields:
        """What can be said of a result without solving it."""
        return {"verdict": Verdict.UNKNOWN}

    @abstractmethod
    def answer(self, index: int, limits: Limits) -> Fields:
        """Solve one of the results."""

    def batch_length(self) -> int:
        """How many results are best solved together. That should take some tens of milliseconds at most."""
        return 1

    def answers(self, indices: range, limits: Limits) -> list[Fields]:
        """Solve a batch of results within one time-out. Those that it does not decide are then solved one by one."""
        return [self.answer(index, limits) for index in indices]

    @abstractmethod
    def problem(self) -> Problem:
        """The single problem that the first result comes down to, or an `InputError` saying why there is none."""


def one_problem(network: Network, region: Region, goal: Goal, query: Options) -> Problem:
    """The problem whose refutation answers the query."""
    if (problem := posed(network, region, goal, query.arithmetic)) is None:
        raise InputError("arithmetic: float32 may overflow on these inputs; narrow the range, or choose exact")
    return problem


def evidence(network: Network, region: Region, goal: Goal, answer: Answer, **details: Any) -> Fields:
    """The fields of a result that one answer gives, all but the verdict."""
    fields: Fields = {"engine": answer.engine, "reason": answer.reason, "proofs": proof_names(answer.files)}
    if answer.point is not None:
        require(region.contains(answer.point), "lies outside the query's region")
        fields["witness"] = replay(network, goal, answer.point, **details)
    elif answer.borderline is not None:
        fields["borderline"] = borderline(network, answer.borderline)
    return fields


def proof_names(files: Iterable[Path]) -> list[str] | None:
    return [str(file) for file in files] or None
