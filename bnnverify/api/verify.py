"""`verify`: does some input satisfy a VNN-LIB property?"""

import hashlib
from functools import partial
from typing import Any

from bnnverify.api.question import Fields, Question, evidence, one_problem, proof_names
from bnnverify.api.replay import borderline
from bnnverify.encoders.problem import Problem
from bnnverify.formats.vnnlib import cases_of, on_the_edge, read_property
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.queries import VerifyQuery
from bnnverify.model.region import Case
from bnnverify.model.results import Verdict
from bnnverify.model.scale import Scale, check_domain
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounding import settle
from bnnverify.solvers.searches.rounds import engines, in_rounds


class VerifyQuestion(Question[VerifyQuery]):
    def __init__(self, network: Network, query: VerifyQuery) -> None:
        self.network, self.scale = network, Scale(None, None, None)
        self.property = read_property(query.property)
        arithmetic = query.arithmetic or self.property.declarations.arithmetic or network.arithmetic
        self.query = query.model_copy(update={"arithmetic": arithmetic})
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
        return one_problem(self.network, self.cases[0].region, self.cases[0].goal, self.query)

    def _attempt(self, cases: list[Case], index: int, limits: Limits) -> Answer:
        return settle(self.network, cases[index].region, cases[index].goal, limits.named(f"case-{index}"))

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
                    return evidence(self.network, region, goal, answer, inside=region.contains) | {
                        "verdict": Verdict.SAT
                    }
            answers += decided.values()
            if len(decided) < len(cases):
                fields: Fields = {"verdict": Verdict.UNKNOWN, "reason": rounds.reason}
                points = [answer.borderline for answer in rounds.undecided.values() if answer.borderline is not None]
                if rounds.reason == "rounding":
                    fields["borderline"] = borderline(self.network, points[0])
                return fields
        proofs = proof_names(file for answer in answers for file in answer.files)
        return {"verdict": Verdict.UNSAT, "engine": engines(answers), "proofs": proofs}
