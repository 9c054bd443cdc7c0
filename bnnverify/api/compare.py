"""`compare`: do two networks give the same class?"""

from dataclasses import replace
from typing import Any

import numpy as np

from bnnverify.api.question import Fields, one_problem, proof_names
from bnnverify.api.region_question import RegionQuestion
from bnnverify.api.replay import borderline, require
from bnnverify.encoders.joint import Member
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.evaluate import Outcome
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.nodes import Steps, Sum
from bnnverify.model.queries import CompareQuery
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Verdict, Witness
from bnnverify.model.runs import Runs
from bnnverify.model.scale import check_domain
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.differences import Pair
from bnnverify.solvers.searches.firming import firm


class CompareQuestion(RegionQuestion[CompareQuery]):
    def __init__(self, first: Network, second: Network, query: CompareQuery, images: Images | None) -> None:
        if first.scores != second.scores:
            raise InputError(f"second: it has {second.scores} score(s), but the first network has {first.scores}")
        parts = Member(first, np.arange(first.inputs)), Member(second, _matching_inputs(first, second))
        if not query.range and first.range and second.range and first.range != second.range:
            raise InputError("range: required, since the two networks state different ones")
        like = replace(first, range=first.range or second.range, integers=_common_integers(first, second))
        self.first, self.second, self.pair = first, second, Pair(parts, like)
        super().__init__(like, query, None if images is None else replace(images, labels=None))
        self.network = first
        if query.engine in ("cnf", "cpsat") and self.real and not isinstance(second.front, Steps):
            raise UnsupportedError(f"levels: engine {query.engine} needs inputs on a grid, or two input quantisers")
        low, high = self.scale.low, self.scale.high
        check_domain(
            second, -np.inf if low is None else low.floats.min(), np.inf if high is None else high.floats.max(), "range"
        )

    def statement(self) -> dict[str, Any]:
        stated = {name: value for name, value in super().statement().items() if name not in ("label", "ties")}
        return stated | {"second_hash": self.second.digest}

    def identity(self, index: int) -> Fields:
        return {name: value for name, value in super().identity(index).items() if name not in ("label", "predicted")}

    def problem(self) -> Problem:
        return one_problem(self.pair.joint.network, self.region(0), self.pair.goal, self.query)

    def answer(self, index: int, limits: Limits) -> Fields:
        region, pair = self.region(index), self.pair
        image = region.base[None]
        found: Rationals | None
        fields: Fields
        if self.inner is not None and len({Outcome(one, 0).label for one in pair.evaluations(image)}) > 1:
            found, fields = region.base, {"engine": "evaluation"}
        else:
            answer = pair.difference(region, limits)
            found, fields = answer.point, {"engine": answer.engine, "proofs": proof_names(answer.files)}
            if found is None:
                fields |= {
                    "verdict": Verdict.EQUIVALENT if answer.refuted else Verdict.UNKNOWN,
                    "reason": answer.reason,
                }
                fields["borderline"] = None if answer.borderline is None else self._witness(answer.borderline)
                return self.identity(index) | fields | {"first_difference": self._layer(pair.joint.differs)}
        witness = self._witness(found)
        if not witness.replays_in_float32 and self.query.arithmetic == "float32" and found is not region.base:
            found = firm(pair.joint.network, region, pair.goal, found, limits).point or found
            witness = self._witness(found)
        require(region.contains(found), "lies outside the query's region")
        require(witness.labels is not None and len(set(witness.labels)) == 2, "fails its replay")
        layer = self._layer(pair.joint.differs or len(self.second.nodes))
        return (
            self.identity(index)
            | fields
            | {"verdict": Verdict.DIFFERENT, "witness": witness, "first_difference": layer}
        )

    def _witness(self, point: Rationals) -> Witness:
        """With the class that each network, as loaded, gives."""
        evaluations = self.pair.evaluations(point[None])
        labels = [Outcome(evaluation, 0).label for evaluation in evaluations]
        sure = all(Runs(evaluation).agree(0) for evaluation in evaluations) and labels[0] != labels[1]
        return borderline(self.first, point, labels=labels).model_copy(update={"replays_in_float32": sure})

    def _layer(self, place: int | None) -> int | None:
        """As `inspect` numbers the second network's layers, with -1 for its input stage."""
        if place is None:
            return None
        nodes = self.second.nodes[2 if self.second.front else 1 : place + 1]
        return sum(isinstance(node, Sum) for node in nodes) - 1


def _matching_inputs(first: Network, second: Network) -> Array:
    """The first network's input for each of the second's. Images match pixel by pixel, wherever their channels are."""
    if first.grid.shape == second.grid.shape:
        return first.grid.ravel()[np.argsort(second.grid, axis=None)]
    shapes = [[size for size in network.input_shape if size > 1] for network in (first, second)]
    if first.inputs != second.inputs or (min(map(len, shapes)) > 1 and shapes[0] != shapes[1]):
        theirs, ours = list(second.input_shape), list(first.input_shape)
        raise InputError(f"second: its input has the shape {theirs}, but the first network's {ours}")
    return np.arange(first.inputs)


def _common_integers(first: Network, second: Network) -> tuple[int, int] | None:
    limits = [network.integers for network in (first, second) if network.integers]
    return (max(low for low, _ in limits), min(high for _, high in limits)) if limits else None
