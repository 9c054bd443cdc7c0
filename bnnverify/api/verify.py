"""`verify`: does some input satisfy a VNN-LIB property?"""

import hashlib
from functools import partial
from typing import Any

from bnnverify.api.question import Fields, Question, proof_names
from bnnverify.api.replay import replay, require
from bnnverify.encoders.problem import Problem
from bnnverify.formats.vnnlib import cases_of, on_the_edge, read_property
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.queries import VerifyQuery
from bnnverify.model.region import Case
from bnnverify.model.results import Verdict
from bnnverify.model.scale import Scale, check_domain
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounds import engines, in_rounds


class VerifyQuestion(Question[VerifyQuery]):
    def __init__(self, network: Network, query: VerifyQuery) -> None:
        self.network, self.query, self.scale = network, query, Scale(None, None, None)
        self.property = read_property(query.property)
        self.cases, self.closures = cases_of(self.property, network)
        for case in self.cases + self.closures:
            check_domain(network, case.region.low.floats.min(), case.region.high.floats.max(), "property")

    def statement(self) -> dict[str, Any]:
        """A property may be megabytes long, so its hash stands for it."""
        statement = super().statement()
        statement["property_hash"] = hashlib.sha256(statement.pop("property").encode()).hexdigest()
        return statement

    def problem(self) -> Problem:
        if len(self.cases) != 1 or self.closures:
            raise InputError("property: one formula covers exactly one closed box of inputs")
        return Problem(self.network, self.cases[0].region, self.cases[0].goal)

    def _attempt(self, cases: list[Case], index: int, limits: Limits) -> Answer:
        return decide(Problem(self.network, cases[index].region, cases[index].goal), limits.named(f"case-{index}"))

    def answer(self, index: int, limits: Limits) -> Fields:
        """A box with an open side is sought just inside, and refuted on its closure."""
        answers: list[Answer] = []
        for cases in (self.cases, self.closures):
            rounds = in_rounds(partial(self._attempt, cases), len(cases), limits, first=True)
            decided = rounds.decided
            for number, answer in decided.items():
                if answer.point is not None:
                    if cases is self.closures:
                        raise on_the_edge()
                    region, goal = cases[number].region, cases[number].goal
                    require(region.contains(answer.point), "lies outside the property's box")
                    witness = replay(self.network, goal, answer.point, region.contains)
                    return {"verdict": Verdict.SAT, "engine": answer.engine, "witness": witness}
            answers += decided.values()
            if len(decided) < len(cases):
                return {"verdict": Verdict.UNKNOWN, "reason": rounds.reason}
        proofs = proof_names(file for answer in answers for file in answer.files)
        return {"verdict": Verdict.UNSAT, "engine": engines(answers), "proofs": proofs}
