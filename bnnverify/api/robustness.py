"""`robustness`: does the class hold within a radius, or what is the smallest radius at which it does not?"""

from fractions import Fraction

from bnnverify.api.ball_question import BallQuestion
from bnnverify.api.image_question import Subject
from bnnverify.api.question import Fields, evidence, one_problem
from bnnverify.api.replay import replay
from bnnverify.encoders.problem import Problem
from bnnverify.model.ball import Ball
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import RobustnessQuery
from bnnverify.model.region import Region
from bnnverify.model.results import Bracket, Verdict
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.firming import firm
from bnnverify.solvers.searches.radius import Smallest, smallest_radius
from bnnverify.solvers.searches.rounding import settle
from bnnverify.solvers.searches.rounds import engines

_TOLERANCE = Fraction(1, 1_000_000)  # Of the range.


class RobustnessQuestion(BallQuestion[RobustnessQuery]):
    def __init__(self, network: Network, query: RobustnessQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        if query.minimum:
            low, high = self.scale.ends("minimum")
            if query.norm != "l0" and (self.scale.step is None or query.unit) and not query.tolerance:
                width = Ball(network, low, self.scale, "linf", self.unit).size_at(high)
                self.query = self.query.model_copy(update={"tolerance": _TOLERANCE * (width or 1)})

    def problem(self) -> Problem:
        if self.query.radius is None:
            raise InputError("minimum: one formula covers one radius, so give that")
        subject = self.subject(0)
        return one_problem(self.network, self.ball(subject.image).region(self.query.radius), subject.goal, self.query)

    def attack(self, subject: Subject, limits: Limits) -> Fields:
        ball, radius = self.ball(subject.image), self.query.radius
        if subject.broken:
            witness = replay(self.network, subject.goal, subject.image)
            if radius and not witness.replays_in_float32 and self.query.arithmetic == "float32":
                point = firm(self.network, region := ball.region(radius), subject.goal, subject.image, limits).point
                return self._verdict(subject, region, Answer("evaluation", point))
            bracket = Bracket(lower=Fraction(0), upper=Fraction(0)) if self.query.minimum else None
            return {"verdict": Verdict.NON_ROBUST, "engine": "evaluation", "witness": witness, "radius": bracket}
        if radius is None:
            tolerance = self.query.tolerance or _TOLERANCE

            def keep(so_far: Smallest) -> None:
                limits.keep(lambda: self._smallest(subject, ball, so_far))

            return self._smallest(subject, ball, smallest_radius(ball, subject.goal, tolerance, limits, keep))
        region = ball.region(radius)
        return self._verdict(subject, region, settle(self.network, region, subject.goal, limits))

    def _smallest(self, subject: Subject, ball: Ball, smallest: Smallest) -> Fields:
        bracket, found, proof, robust, reason, borderline = smallest
        engine, files = engines(filter(None, (found, proof))), proof.files if proof else ()
        answer = Answer(engine, found.point if found else None, robust, files, reason=reason, borderline=borderline)
        return self._verdict(subject, ball.region(bracket.upper or Fraction(0)), answer) | {"radius": bracket}

    def _verdict(self, subject: Subject, region: Region, answer: Answer) -> Fields:
        fields = evidence(self.network, region, subject.goal, answer)
        verdict = Verdict.NON_ROBUST if "witness" in fields else Verdict.ROBUST if answer.refuted else Verdict.UNKNOWN
        return fields | {"verdict": verdict}
