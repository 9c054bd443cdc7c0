"""`count`: how do the points of a region divide among the classes?"""

import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bnnverify.api.defaults import check_label
from bnnverify.api.image_question import ImageQuestion
from bnnverify.api.occlusion import OcclusionQuestion
from bnnverify.api.question import Fields
from bnnverify.api.region_question import RegionQuestion, shared_options
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import CountQuery, OcclusionQuery
from bnnverify.model.region import Region
from bnnverify.model.results import Share, Verdict
from bnnverify.solvers.counting.count import Division, count_points
from bnnverify.solvers.runtime.limits import Limits

_MOST_STEPS = 1 << 20  # Sampling in L1 or L2 keeps a chance for each value of each input.


class CountQuestion(RegionQuestion[CountQuery]):
    def __init__(self, network: Network, query: CountQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        if query.engine not in ("auto", "native"):
            raise InputError(f"engine: {query.engine} cannot count; `encode count` writes a formula for tools that do")
        if self.real and query.norm in ("l1", "l2") and query.radius is not None:
            raise UnsupportedError(f"levels: count needs inputs on a grid in {query.norm}, such as 256 levels")
        if query.norm in ("l1", "l2") and query.radius is not None and (region := self.region(0)).step is not None:
            steps = ((region.high - region.low).floats / region.step.floats).sum()
            if steps > _MOST_STEPS:
                raise LimitError(
                    f"radius: in {query.norm}, the inputs may move by {_MOST_STEPS:,} steps in all, not {steps:,.0f}"
                )
        if self.inner is None:
            self._goal = self._whole_goal()
        else:
            self.region(0)  # Refuses an unbounded window.

    def _whole_goal(self) -> ClassGoal:
        """Without an image the label is that of the range's lowest corner, and one score has the target +1."""
        network, label, target = self.network, self.query.label, self.query.target
        for name, value in (("label", label), ("target", target)):
            if isinstance(value, int):
                check_label(network, value, name)
        if target is not None and target == label:
            raise InputError(f"target: {target} is the label that must hold; give another class")
        if not isinstance(label, int):
            lowest = -1 if network.scores == 1 else evaluate(network, self.region(0).base).label
            label = next(other for other in (lowest, *network.labels) if other != target)
        return ClassGoal(label, False, self.query.ties == "violate", target)

    def _inner(self, images: Images) -> ImageQuestion[Any]:
        if self.query.size is None:
            if self.query.radius is None:
                raise InputError("radius: with an image, give either a radius or a window's size and position")
            return super()._inner(images)
        query = OcclusionQuery.parse(shared_options(self.query, OcclusionQuery))
        return OcclusionQuestion(self.network, query, images)

    def region(self, index: int) -> Region:
        if not isinstance(self.inner, OcclusionQuestion):
            return super().region(index)
        return self.inner.patch.region(self.network, self.inner.image(index), self.query.position or (0, 0))

    def goal(self, index: int) -> ClassGoal:
        return self._goal if self.inner is None else self.inner.subject(index).goal

    def identity(self, index: int) -> Fields:
        return {"label": self.goal(index).label} | super().identity(index)

    def problem(self) -> Problem:
        if self.real:
            raise UnsupportedError("levels: a formula that keeps the count needs inputs on a grid, such as 256 levels")
        return Problem(self.network, self.region(0), self.goal(0))

    def answer(self, index: int, limits: Limits) -> Fields:
        if (swept := self._swept(index, limits)) is not None:
            return self.identity(index) | swept

        def keep(so_far: Division) -> None:
            limits.keep(lambda: self._fields(so_far))

        found = count_points(self.network, self.region(index), self.goal(index), self.query.samples, limits, keep)
        return self.identity(index) | self._fields(found)

    def _swept(self, index: int, limits: Limits) -> Fields | None:
        """A real grey's exact share is the length of the intervals that the sweep gives."""
        inner = self.inner
        if not (isinstance(inner, OcclusionQuestion) and self.real and inner.fill == "grey"):
            return None
        (axis,) = inner.axes
        assert axis.low is not None and axis.high is not None
        if axis.low == axis.high:
            return None
        query = inner.query.model_copy(update={"report": "intervals", "arithmetic": "exact"})
        exact = replace(limits.within(limits.remaining() / 2), options=query)
        found = OcclusionQuestion(self.network, query, inner.images.select(slice(index, index + 1))).answer(0, exact)
        if found.get("undecided") or found["violations"] is None:
            return None
        runs = (run for violation in found["violations"] for run in violation.intervals)
        share = sum((run.high - run.low for run in runs), Fraction(0)) / (axis.high - axis.low)
        return {"engine": found["engine"], "share_exact": share} | _exactly(share)

    def _fields(self, found: Division) -> Fields:
        total = sum(found.by_class)
        if found.sampled:
            share, confidence = interval(found.meeting, total, self.query.confidence), self.query.confidence
            estimate = {"share": share, "confidence": confidence, "sampled": found.by_class}
            return {"verdict": Verdict.ESTIMATED, "engine": found.engine} | estimate
        fields = {"engine": found.engine} | _exactly(Fraction(found.meeting, total))
        if self.real:
            return fields | {"share_exact": Fraction(found.meeting, total)}
        fields |= {"total": _text(total), "counts": list(map(_text, found.by_class)), "violating": _text(found.meeting)}
        return fields | {"rounding": _text(found.rounding) if self.query.arithmetic == "float32" else None}


def _exactly(share: Fraction) -> Fields:
    """A share too small for floats is still not 0."""
    nearest = Share(low=float(share), high=float(share) or math.ulp(0) * bool(share))
    return {"verdict": Verdict.COUNTED, "share": nearest, "confidence": 1.0}


def _text(number: int) -> str:
    """`str` refuses an integer of more than some thousands of digits."""
    return str(Decimal(int(number)))


def interval(hits: int, samples: int, confidence: float) -> Share:
    """Clopper and Pearson's, from the binomial distribution itself."""
    from scipy.special import betaincinv

    tail, misses = (1 - confidence) / 2, samples - hits
    low = float(betaincinv(hits, misses + 1, tail)) if hits else 0.0
    return Share(low=low, high=float(betaincinv(hits + 1, misses, 1 - tail)) if misses else 1.0)
