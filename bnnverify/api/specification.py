"""`verify`: does some input satisfy a VNN-LIB property?"""

import hashlib
from typing import Any

from bnnverify.api.question import Fields, Question, proof_names
from bnnverify.api.replay import replay, require
from bnnverify.encoders.problem import Problem
from bnnverify.formats.vnnlib import parse_property
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.queries import VerifyQuery
from bnnverify.model.results import Verdict
from bnnverify.model.scale import Scale, check_domain
from bnnverify.solvers.limits import Answer, Limits
from bnnverify.solvers.portfolio import decide
from bnnverify.solvers.rounds import engines, in_rounds


class Specification(Question[VerifyQuery]):
    def __init__(self, network: Network, query: VerifyQuery) -> None:
        self.network, self.query, self.scale = network, query, Scale(None, None, None)
        self.cases = parse_property(query.property, network)
        for case in self.cases:
            check_domain(network, case.region.low.floats.min(), case.region.high.floats.max(), "property")

    def statement(self) -> dict[str, Any]:
        """A property may be megabytes long, so its hash stands for it."""
        statement = super().statement()
        statement["property_hash"] = hashlib.sha256(statement.pop("property").encode()).hexdigest()
        return statement

    def problem(self) -> Problem:
        if len(self.cases) != 1:
            raise InputError(f"property: it has {len(self.cases)} input boxes, and one formula needs exactly one")
        return self._problem(0)

    def _problem(self, index: int) -> Problem:
        return Problem(self.network, self.cases[index].region, self.cases[index].goal)

    def _attempt(self, index: int, limits: Limits) -> Answer:
        return decide(self._problem(index), limits.named(f"case-{index}"))

    def answer(self, index: int, limits: Limits) -> Fields:
        answers = in_rounds(self._attempt, len(self.cases), limits, first=True)
        for number, answer in answers.items():
            if answer.point is not None:
                case = self.cases[number]
                require(case.region.contains(answer.point), "lies outside the property's box")
                witness = replay(self.network, case.goal, answer.point, case.region.contains)
                return {"verdict": Verdict.SAT, "engine": answer.engine, "witness": witness}
        return {
            "verdict": Verdict.UNSAT if len(answers) == len(self.cases) else Verdict.UNKNOWN,
            "engine": engines(answers.values()),
            "proofs": proof_names(file for answer in answers.values() for file in answer.files),
        }
