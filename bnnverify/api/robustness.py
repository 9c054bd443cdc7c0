"""`robustness`: does the class hold within a radius, or what is the smallest radius at which it does not?"""

from fractions import Fraction

import numpy as np

from bnnverify.api.image_question import ImageQuestion, Subject
from bnnverify.api.question import Fields, proof_names
from bnnverify.api.replay import replay, require
from bnnverify.encoders.problem import Problem
from bnnverify.model.ball import Ball
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import RobustnessQuery
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Region
from bnnverify.model.results import Bracket, Verdict
from bnnverify.model.scale import FLOAT32_ROUNDING
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.radius import Smallest, smallest_radius
from bnnverify.solvers.searches.rounds import engines

_TOLERANCE = Fraction(1, 1_000_000)  # Of the range.
_CHUNK = 1 << 20  # Values checked at once.


class RobustnessQuestion(ImageQuestion[RobustnessQuery]):
    def __init__(self, network: Network, query: RobustnessQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        if query.minimum or query.norm == "l0":
            low, high = self.scale.ends("minimum" if query.minimum else "l0")
            if query.minimum and query.norm == "linf" and self.scale.step is None and not query.tolerance:
                width = (high - low).fraction(np.argmax((high - low).numerators))
                self.query = self.query.model_copy(update={"tolerance": _TOLERANCE * (width or 1)})
        self.off_grid = self.scale.step is not None and not (
            self.images.pixels.dtype == np.uint8 and (int(self.query.levels or 0) - 1) % 255 == 0
        )
        if self.off_grid:
            self._check_grid()
        if self.scale.step is not None and query.norm == "linf" and query.radius is not None:
            self.query = self.query.model_copy(update={"radius": self._whole_steps(query.radius)})

    def _whole_steps(self, radius: Fraction) -> Fraction:
        """The radius, without the float32 rounding that it may have suffered."""
        assert self.scale.step is not None
        steps = set(self.scale.step[self.network.grid[0, 0]].fractions())
        for step in steps:
            if abs(round(radius / step) * step - radius) > radius * Fraction(FLOAT32_ROUNDING):
                below = radius // step * step
                raise InputError(
                    f"radius: {float(radius):g} is not a whole number of steps of {step}; "
                    f"the nearest valid values are {below} and {below + step}"
                )
        return max(round(radius / step) * step for step in steps)

    def _check_grid(self) -> None:
        count = max(1, _CHUNK // self.network.inputs)
        for start in range(0, len(self.images), count):
            values = self.images.points(slice(start, start + count), self.scale).floats
            wrong = np.abs(values - self.scale.nearest(values).floats) > self.scale.slack
            if wrong.any():
                image, at = np.argwhere(wrong)[0].tolist()
                axis = self.scale.axis(at)
                assert axis.low is not None and axis.step is not None
                below = axis.low + (Fraction(values[image, at]) - axis.low) // axis.step * axis.step
                raise InputError(
                    f"{self.images.place(start + image, at)} is {values[image, at]:g}, which is not one of the "
                    f"{self.query.levels} levels; the nearest valid values are {below} and {below + axis.step}"
                )

    def points(self, which: slice) -> Rationals:
        points = super().points(which)
        return self.scale.nearest(points.floats) if self.off_grid else points

    def _ball(self, subject: Subject) -> Ball:
        return Ball(self.network, subject.image, self.scale, self.query.norm)

    def problem(self) -> Problem:
        if self.query.radius is None:
            raise InputError("minimum: one formula covers one radius, so give that")
        subject = self.subject(0)
        return Problem(self.network, self._ball(subject).region(self.query.radius), subject.goal)

    def attack(self, subject: Subject, limits: Limits) -> Fields:
        ball, radius = self._ball(subject), self.query.radius
        if subject.broken:
            witness = replay(self.network, subject.goal, subject.image)
            bracket = Bracket(lower=Fraction(0), upper=Fraction(0)) if self.query.minimum else None
            return {"verdict": Verdict.NON_ROBUST, "engine": "evaluation", "witness": witness, "radius": bracket}
        if radius is None:
            tolerance = self.query.tolerance or _TOLERANCE

            def keep(so_far: Smallest) -> None:
                limits.keep(lambda: self._smallest(subject, ball, so_far))

            return self._smallest(subject, ball, smallest_radius(ball, subject.goal, tolerance, limits, keep))
        region = ball.region(radius)
        found = decide(Problem(self.network, region, subject.goal), limits)
        fields = {"engine": found.engine, "proofs": proof_names(found.files)}
        return fields | self._verdict(subject, region, found, found.refuted)

    def _smallest(self, subject: Subject, ball: Ball, smallest: Smallest) -> Fields:
        bracket, found, proof, robust = smallest
        engine = engines(filter(None, (found, proof)))
        fields = {"engine": engine, "radius": bracket, "proofs": proof_names(proof.files if proof else ())}
        return fields | self._verdict(subject, ball.region(bracket.upper or Fraction(0)), found, robust)

    def _verdict(self, subject: Subject, region: Region, found: Answer | None, robust: bool) -> Fields:
        if found is None or found.point is None:
            return {"verdict": Verdict.ROBUST if robust else Verdict.UNKNOWN}
        require(region.contains(found.point), "lies outside the radius")
        return {"verdict": Verdict.NON_ROBUST, "witness": replay(self.network, subject.goal, found.point)}
