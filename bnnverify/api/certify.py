"""`certify` for one image: its outcome at each radius or window size. `census.py` adds those up."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bnnverify.api.image_question import ImageQuestion, Subject
from bnnverify.api.occlusion import OcclusionQuestion
from bnnverify.api.question import Fields
from bnnverify.api.replay import replay
from bnnverify.api.robustness import RobustnessQuestion
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import CertifyQuery, OcclusionQuery, RobustnessQuery
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Progress, Reason, Verdict
from bnnverify.solvers.runtime.limits import Limits, first_reason


class CertifyQuestion(ImageQuestion[CertifyQuery]):
    """`rows` are the single queries. Uniform windows are `mapped`: all their failing positions are listed."""

    def __init__(self, network: Network, query: CertifyQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        self.rows: list[ImageQuestion[Any]] = []
        self.windows: list[OcclusionQuestion] = []
        for size in query.size or ():
            window = OcclusionQuestion(network, _single(OcclusionQuery, query, size=size, radius=None), self.images)
            if window.by_sweep:
                window.query = window.query.model_copy(update={"report": "positions"})
            self.windows.append(window)
        for radius in query.radius or ():
            self.rows.append(RobustnessQuestion(network, _single(RobustnessQuery, query, radius=radius), self.images))
        self.rows += self.windows
        self.mapped = bool(self.windows) and self.windows[0].by_sweep
        self.timeouts = len(self.rows)

    @property
    def real(self) -> bool:
        return self.rows[0].real

    def points(self, which: slice | Array) -> Rationals:
        return self.rows[0].points(which)

    def statement(self) -> dict[str, Any]:
        unused = ("norm",) if self.windows else ("mode",)
        return {name: value for name, value in super().statement().items() if name not in unused}

    def problem(self) -> Problem:
        raise InputError("certify: one formula covers one radius or window, so ask robustness or occlusion")

    def batch_length(self) -> int:
        return min(row.batch_length() for row in self.rows)

    def attack(self, subject: Subject, limits: Limits) -> Fields:
        return self.attack_each([subject], limits)[0]

    def attack_each(self, subjects: Sequence[Subject], limits: Limits) -> list[Fields]:
        correct = [subject for subject in subjects if subject.predicted == subject.goal.label]
        found: Iterator[tuple[Fields, ...]]
        if self.windows and correct:
            # A uniform window may be robust where a smaller one is not, so no size implies another.
            columns = [row.attack_each(correct, self._limits(at, limits)) for at, row in enumerate(self.rows)]
            found = iter(zip(*columns, strict=True))
        else:
            found = (self._radii(subject, limits) for subject in correct)
        return [self._summed(next(found)) if one.predicted == one.goal.label else self._wrong(one) for one in subjects]

    def _limits(self, row: int, limits: Limits) -> Limits:
        """Each row has the time-out of a single query."""
        limits.report(Progress(done=row, total=len(self.rows)))
        return replace(limits.within(self.query.timeout), options=self.rows[row].query, keep=lambda _: None)

    def _radii(self, subject: Subject, limits: Limits) -> tuple[Fields, ...]:
        """Bisect: a proof holds for all smaller radii, and a witness for all larger ones."""
        found: list[Fields] = [{}] * len(self.rows)
        spans = [(0, len(found))]
        while spans:
            start, end = spans.pop()
            if not (left := [row for row in range(start, end) if not found[row]]):
                continue
            row = left[(len(left) - 1) // 2]
            fields = found[row] = self.rows[row].attack(subject, self._limits(row, limits))
            implied = {Verdict.ROBUST: range(row), Verdict.NON_ROBUST: range(row + 1, len(found))}
            for other in implied.get(fields["verdict"], ()):
                if found[other].get("verdict") != fields["verdict"]:
                    found[other] = fields
            spans += [(row + 1, end), (start, row)]
        return tuple(found)

    def _summed(self, rows: Sequence[Fields]) -> Fields:
        verdicts = [row["verdict"] for row in rows]
        reasons: list[Reason] = [row.get("reason") or "timeout" for row in rows]
        worst = next(one for one in (Verdict.NON_ROBUST, Verdict.UNKNOWN, Verdict.ROBUST) if one in verdicts)
        first = rows[verdicts.index(worst)]
        outcomes = [why if one == Verdict.UNKNOWN else str(one) for one, why in zip(verdicts, reasons, strict=True)]
        return {
            "verdict": worst,
            "engine": first["engine"],
            "reason": first_reason(why for why in reasons if why in outcomes),
            "witness": first.get("witness"),
            "outcomes": outcomes,
            "failing": list(map(self._packed, self.windows, rows)) if self.mapped else None,
        }

    def _wrong(self, subject: Subject) -> Fields:
        witness = replay(self.network, subject.goal, subject.image)
        return {"verdict": Verdict.NON_ROBUST, "engine": "evaluation", "witness": witness}

    def _packed(self, window: OcclusionQuestion, fields: Fields) -> str:
        if not fields["violations"]:
            return ""
        (top, left), flags = window.patch.corners[0], np.zeros(room_of(window), dtype=bool)
        rows, columns = zip(*(violation.position for violation in fields["violations"]), strict=True)
        flags[np.array(rows) - top, np.array(columns) - left] = True
        return base64.b64encode(np.packbits(flags).tobytes()).decode()


def room_of(window: OcclusionQuestion) -> tuple[int, int]:
    """How many rows and columns of positions there are."""
    rows, columns = (window.patch.positions[-1] - window.patch.positions[0] + 1).tolist()
    return rows, columns


def unpacked(text: str, count: int) -> Array:
    """One entry of `Result.failing`, as a flag for each of so many positions."""
    return np.unpackbits(np.frombuffer(base64.b64decode(text), dtype=np.uint8), count=count)


def _single(kind: Any, query: CertifyQuery, **own: Any) -> Any:
    shared = {name: getattr(query, name) for name in kind.model_fields.keys() & type(query).model_fields.keys()}
    return kind.parse({name: value for name, value in (shared | own).items() if value is not None})
