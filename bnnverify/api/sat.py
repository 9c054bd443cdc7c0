"""`sat`: can the network give a class? For a DIMACS formula, the network is its reduction."""

from dataclasses import replace
from fractions import Fraction

from bnnverify.api.defaults import check_label, input_range, scale_of
from bnnverify.api.question import Fields, Question, evidence, one_problem
from bnnverify.api.replay import require
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.queries import SatQuery
from bnnverify.model.region import Region
from bnnverify.model.results import Verdict
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.rounding import settle

_SIGNS = (Fraction(-1), Fraction(1))


class SatQuestion(Question[SatQuery]):
    def __init__(self, subject: Network | Cnf, query: SatQuery) -> None:
        self.formula = subject if isinstance(subject, Cnf) else None
        self.network = network = network_from_cnf(subject) if isinstance(subject, Cnf) else subject
        span = input_range(network, query.range, _SIGNS)
        if span == "unbounded":
            raise InputError("range: sat needs a bounded range")
        if query.levels is None and span != _SIGNS:
            raise InputError('levels: required unless the range is [-1, 1]; give a number such as 2 or 256, or "real"')
        if query.target is None and network.scores > 1:
            raise InputError(f"target: required, since the network has {network.scores} classes")
        target, levels = 1 if query.target is None else query.target, query.levels or 2
        check_label(network, target, "target")
        if self.formula is not None and (span, levels, target) != (_SIGNS, 2, 1):
            raise InputError("range, levels and target are fixed for a DIMACS formula: leave them out")
        self.query = query.model_copy(update={"range": span, "levels": levels, "target": target})
        self.scale = scale = scale_of(network, self.query)
        self.region = replace(Region.box(*scale.ends("sat"), scale.step), some_steps=scale.some_steps)
        self.goal = ClassGoal(target, True, query.ties == "violate")

    def problem(self) -> Problem:
        return one_problem(self.network, self.region, self.goal, self.query)

    def answer(self, index: int, limits: Limits) -> Fields:
        answer, assignment = settle(self.network, self.region, self.goal, limits), None
        if self.formula is not None and answer.point is not None:
            values = answer.point.numerators[: self.formula.variables] > 0
            require(self.formula.satisfied_by(values), "does not satisfy the formula")
            assignment = [number if value else -number for number, value in enumerate(values.tolist(), 1)]
        fields = evidence(self.network, self.region, self.goal, answer, assignment=assignment)
        verdict = Verdict.SAT if "witness" in fields else Verdict.UNSAT if answer.refuted else Verdict.UNKNOWN
        return fields | {"verdict": verdict, "label": self.goal.label}
