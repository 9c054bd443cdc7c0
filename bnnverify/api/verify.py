"""`verify`: does some input satisfy a VNN-LIB property?"""

import hashlib
import itertools
from functools import partial, reduce
from typing import Any

import numpy as np

from bnnverify.api.question import Fields, Question, evidence, one_problem, proof_names
from bnnverify.api.replay import borderline, require
from bnnverify.encoders.joint import Member, joined
from bnnverify.encoders.problem import Problem
from bnnverify.formats.vnnlib import Property, cases_of, check_shapes, constraint_network, on_the_edge, read_property
from bnnverify.model.bands import Sizes
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import Formula
from bnnverify.model.network import Network
from bnnverify.model.nodes import Input, Steps
from bnnverify.model.queries import VerifyQuery
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Case
from bnnverify.model.results import Verdict, Witness
from bnnverify.model.scale import Scale, check_domain
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.differences import decide_merged
from bnnverify.solvers.searches.rounding import settle
from bnnverify.solvers.searches.rounds import engines, in_rounds


class VerifyQuestion(Question[VerifyQuery]):
    """`parts` are the declared networks, and `joint` is the one that is searched."""

    def __init__(self, network: Network, query: VerifyQuery, second: Network | None = None) -> None:
        self.network, self.second, self.scale = network, second, Scale(None, None, None)
        self.property = prop = read_property(query.property)
        self.parts = _parts(prop, [network, *filter(None, [second])])
        of_files = "float32" if any(part.network.arithmetic == "float32" for part in self.parts) else "exact"
        self.query = query.model_copy(
            update={"arithmetic": query.arithmetic or prop.declarations.arithmetic or of_files}
        )
        for box, (part, inputs) in itertools.product(prop.boxes, self.parts):
            check_domain(part, box.low.floats[inputs].min(), box.high.floats[inputs].max(), "property")
        self.joint = network if len(self.parts) == 1 and not prop.constraints else self._joined()
        self.cases, self.closures = cases_of(prop, self.joint, [part.network for part in self.parts])
        if query.engine in ("cnf", "cpsat") and self.joint is not network and not isinstance(self.joint.front, Steps):
            raise UnsupportedError(f"engine: {query.engine} needs input quantisers, and no sums of inputs")

    def _joined(self) -> Network:
        prop, inputs = self.property, int(self.property.joint_of.max()) + 1
        if len(limits := {part.network.integers for part in self.parts}) > 1:
            raise UnsupportedError("second: the inputs of both networks must be floats, or integers of one type")
        like = Network((inputs,), (Input(inputs), Steps.sign(0, inputs)), integers=limits.pop())
        self._all = [*self.parts, *([Member(constraint_network(prop), np.arange(inputs))] if prop.constraints else [])]
        ends = (np.abs(end.floats) for box in prop.boxes for end in (box.low, box.high))
        sizes = Sizes(reduce(np.maximum, ends, np.zeros(inputs)) * (1 + 2.0**-50) + 2.0**-1000)
        return joined(self._all, like, sizes if self.query.arithmetic == "float32" else None).network

    def statement(self) -> dict[str, Any]:
        """A property may be megabytes long, so its hash stands for it."""
        statement = super().statement()
        statement["property_hash"] = hashlib.sha256(statement.pop("property").encode()).hexdigest()
        return statement | ({"second_hash": self.second.digest} if self.second else {})

    def problem(self) -> Problem:
        if len(self.cases) != 1 or self.closures:
            raise InputError("property: one formula covers exactly one closed box of inputs")
        return one_problem(self.joint, self.cases[0].region, self.cases[0].goal, self.query)

    def _attempt(self, cases: list[Case], index: int, limits: Limits) -> Answer:
        case, solve = cases[index], decide if len(self.parts) == 1 else decide_merged
        return settle(self.joint, case.region, case.goal, limits.named(f"case-{index}"), solve)

    def _declared(self, witness: Witness, point: Rationals, goal: Formula | None = None) -> Witness:
        """A witness of the joint network over the declared inputs. It is replayed on each network as loaded."""
        if self.joint is self.network:
            return witness
        scores = [score for part in self._all for score in evaluate(part.network, point[part.inputs]).scores()]
        require(goal is None or goal.holds(scores), "fails its replay")
        label = evaluate(self.network, point[self.parts[0].inputs]).label
        order, exact = self.property.joint_of.tolist(), witness.input_exact
        values = {"input": [witness.input[at] for at in order], "input_exact": exact and [exact[at] for at in order]}
        return witness.model_copy(update=values | {"label": label})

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
                    found = evidence(self.joint, region, goal, answer, inside=region.contains)
                    witness = self._declared(found["witness"], answer.point, goal)
                    return found | {"verdict": Verdict.SAT, "witness": witness}
            answers += decided.values()
            if len(decided) < len(cases):
                fields: Fields = {"verdict": Verdict.UNKNOWN, "reason": rounds.reason}
                points = [answer.borderline for answer in rounds.undecided.values() if answer.borderline is not None]
                if rounds.reason == "rounding":
                    fields["borderline"] = self._declared(borderline(self.joint, points[0]), points[0])
                return fields
        proofs = proof_names(file for answer in answers for file in answer.files)
        return {"verdict": Verdict.UNSAT, "engine": engines(answers), "proofs": proofs}


def _parts(prop: Property, given: list[Network]) -> list[Member]:
    """Each declared network with its joint inputs. The given ones are those that are not `equal-to` another."""
    declarations = prop.declarations
    if len(names := [network.name for network in declarations.originals]) > 2:
        raise UnsupportedError("property: at most two networks may have files of their own; others must be equal-to")
    if len(given) != len(names):
        wanted = "one network" if len(names) == 1 else f"two networks, {names[0]:.60} and {names[1]:.60}"
        raise InputError(f"second: the property is about {wanted}")
    networks = [given[names.index(network.equal_to or network.name)] for network in declarations.networks]
    check_shapes(declarations, networks)
    return list(map(Member, networks, np.split(prop.joint_of, declarations.starts[1 : len(networks)])))
