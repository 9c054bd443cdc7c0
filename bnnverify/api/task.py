"""A checked request, and its results. Every interface makes one of these."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any

from bnnverify.api import blas
from bnnverify.api.defaults import whole_levels
from bnnverify.api.footprint import footprint
from bnnverify.api.question import Fields, Question
from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import check_input_steps
from bnnverify.model.cnf import Cnf
from bnnverify.model.constant import constant_class
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.nodes import Steps
from bnnverify.model.queries import (
    CertifyQuery,
    CompareQuery,
    CountQuery,
    LocalOptions,
    OcclusionQuery,
    Query,
    RobustnessQuery,
    SatQuery,
    VerifyQuery,
)
from bnnverify.model.results import Progress, Result, Verdict
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.memory import Shares
from bnnverify.solvers.runtime.threads import cores, in_order, in_time

_AHEAD = 32  # Results per thread that may be ready before an earlier, slower one.
_BATCH_SECONDS = 1.0  # After this, what a batch has left is solved one by one.
_GRACE = 0.15  # Seconds past its time-out at which a query on a large network is left behind.

_Keep = Callable[[int, Result], None]


class Task:
    """Making one checks all input and solves nothing. `proof`, `memory` and `certificate` are `LocalOptions`.

    `second` is the other network of a query about two.
    """

    def __init__(
        self,
        subject: Network | Cnf,
        query: Query,
        images: Images | None = None,
        proof: Any = None,
        memory: Any = None,
        second: Network | None = None,
        certificate: Any = None,
    ) -> None:
        local = LocalOptions.parse(
            {"proof": proof, "certificate": certificate} | ({} if memory is None else {"memory": memory})
        )
        proof, memory = local.proof, int(local.memory)
        filled: dict[str, object] = {"threads": query.threads or cores()}
        networks = [network for network in (subject, second) if isinstance(network, Network)]
        if not (query.arithmetic or isinstance(query, VerifyQuery)):  # A property may name its own.
            filled["arithmetic"] = "float32" if any(each.arithmetic == "float32" for each in networks) else "exact"
        if proof:
            if query.engine not in ("auto", "cnf") or getattr(query, "report", None) == "intervals":
                raise InputError("proof: only the engine cnf writes proofs, and it cannot report intervals")
            filled["engine"] = "cnf"
        if isinstance(subject, Network):
            footprint(subject, query.arithmetic).divide(memory, 1)
            filled |= whole_levels(subject, query)
            if subject.scores == 1:  # Its classes may also be written 0 and 1.
                filled |= {name: -1 for name in ("label", "target") if getattr(query, name, None) == 0}
        if isinstance(second, Network):
            footprint(second, query.arithmetic).divide(memory, 1)
        if images is not None:
            images = images.read_as(getattr(query, "pixels", None))
        self._named = bool(getattr(query, "names", None) or (images is not None and images.columns))
        self._alone = second is None
        self._formula = not isinstance(subject, Network)
        self.question = _question(subject, query.model_copy(update=filled), images, second)
        self.network = self.question.network
        for network in networks if self.question.query.arithmetic == "float32" else ():
            check_input_steps(network)
        engine = self.question.query.engine
        if engine in ("cnf", "cpsat") and self.question.real and not isinstance(self.network.front, Steps):
            what = "a proof" if proof else f"engine {engine}"
            raise UnsupportedError(f"levels: {what} needs inputs on a grid, such as 256 levels, or an input quantiser")
        self._footprint = footprint(self.network, query.arithmetic)
        memory, threads = self._footprint.divide(memory, self.question.query.threads or 1)
        self._limits = Limits(self.question.query, 0, threads, memory, proof=proof and proof / query.kind)
        self._certifier = None
        if local.certificate:
            from bnnverify.api.certifier import Certifier

            self._certifier = Certifier(self.question, local.certificate)

    def __len__(self) -> int:
        return len(self.question)

    def problem(self) -> Problem:
        """The one problem that the task comes down to."""
        if len(self) > 1:
            raise InputError(f"image: one formula covers one image, so select one of the {len(self)}")
        return self.question.problem()

    def results(
        self,
        progress: Callable[[Progress], None] | None = None,
        stop: Event | None = None,
        keep: _Keep | None = None,
    ) -> Generator[Result, None, None]:
        """One result per image, in order. Threads go to separate images first.

        `progress` hears of the progress within one image. Setting `stop` ends all work as a time-out would.
        `keep` gets an image's offset and its result so far, for a caller whose process may be killed.
        """
        left, total = Event(), self._limits.threads
        threads = min(total, len(self))
        shared = replace(self._limits, threads=total // threads, report=progress or self._limits.report).until(left)
        if total > 1:
            shared = replace(shared, shares=Shares(shared.memory, total))
        if stop:
            shared = shared.until(stop)
        if shared.proof:
            _make_directory(shared.proof.parent, "proof")
        if self._certifier:
            _make_directory(self._certifier.directory, "certificate")
        singly = len(self) == 1 or self._footprint.long or self._certifier
        length = 1 if singly else min(self.question.batch_length(), len(self) // threads)
        batches = (range(start, min(start + length, len(self))) for start in range(0, len(self), length))
        solve = partial(self._solve_batch, shared, keep)
        try:
            for batch in in_order(solve, batches, threads, left, delay=0.02, ahead=-(-_AHEAD // length) + 1):
                yield from batch
        finally:
            left.set()

    def _solve_batch(self, shared: Limits, keep: _Keep | None, indices: range) -> list[Result]:
        if len(indices) == 1:
            return [self._solve(shared, keep, indices[0])]
        start = clock.now()
        deadline = start + min(self.question.query.timeout, _BATCH_SECONDS) * self.question.timeouts
        with blas.one_thread():
            answers = self.question.answers(indices, replace(shared, deadline=deadline))
        seconds, late = (clock.now() - start) / len(indices), clock.now() >= deadline
        results = [self._result(fields, seconds) for fields in answers]
        for place, index in enumerate(indices if late else ()):
            if keep:
                keep(index, results[place])
            if _is_partial(answers[place]):
                results[place] = self._solve(shared, keep, index)
        return results

    def _solve(self, shared: Limits, keep: _Keep | None, index: int) -> Result:
        """A query on a large network runs on a thread that may be left behind. What it has offered then stands."""
        start, long = clock.now(), self._footprint.long
        kept: Fields = {"verdict": Verdict.UNKNOWN}

        def offer(so_far: Callable[[], Fields]) -> None:
            if keep or long:
                kept.update(self.question.unanswered(index) | so_far())
            if keep:
                keep(index, self._result(kept, clock.now() - start))

        limits = replace(shared, deadline=start + self.question.query.timeout * self.question.timeouts, keep=offer)
        answer = partial(self._answer, index, limits)
        fields = in_time(answer, limits.expired, _GRACE) if long else answer()
        return self._result(fields or dict(kept), clock.now() - start)

    def _answer(self, index: int, limits: Limits) -> Fields:
        with blas.one_thread():
            if self._footprint.long:  # What every result needs is made first, within the time-out.
                limits.keep(dict)
                _ = self._about
            fields = self.question.answer(index, limits)
            return self._certifier.certified(index, fields, limits) if self._certifier else fields

    def undecided(self, index: int, seconds: float, **so_far: object) -> Result:
        """The result for an image whose solver had to be killed."""
        return self._result(self.question.unanswered(index) | so_far, seconds)

    def _result(self, fields: Fields, seconds: float) -> Result:
        """A search that names no reason for being undecided has run out of time."""
        if fields["verdict"] == Verdict.UNKNOWN:
            fields = fields | {"engine": self.question.query.engine, "reason": fields.get("reason") or "timeout"}
        elif "reason" in fields:
            fields = fields | {"reason": None}
        if self._named:
            from bnnverify.api.naming import with_names

            fields = with_names(self.question, fields)
        return Result(**fields, **self._about, seconds=seconds)

    @cached_property
    def _about(self) -> Fields:
        affordable = not self._footprint.long or 40 * self._footprint.seconds < self.question.query.timeout
        constant = constant_class(self.network) if affordable and not self._formula and self._alone else None
        return {"query": self.question.statement(), "network_hash": self.network.digest, "constant_class": constant}


def _is_partial(fields: Fields) -> bool:
    return fields["verdict"] == Verdict.UNKNOWN or bool(fields.get("undecided") or fields.get("outcomes"))


def _make_directory(path: Path, option: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{option}: cannot make the directory {path}: {error.strerror}") from None


def _question(subject: Network | Cnf, query: Query, images: Images | None, second: Network | None) -> Question:
    """Each kind is imported when asked for, which keeps a small command quick."""
    if isinstance(query, SatQuery):
        from bnnverify.api.sat import SatQuestion

        return SatQuestion(subject, query)
    if isinstance(subject, Cnf):
        raise InputError(f"network: {query.kind} needs a network, not a DIMACS formula")
    if isinstance(query, OcclusionQuery):
        from bnnverify.api.occlusion import OcclusionQuestion

        return OcclusionQuestion(subject, query, images)
    if isinstance(query, RobustnessQuery):
        from bnnverify.api.robustness import RobustnessQuestion

        return RobustnessQuestion(subject, query, images)
    if isinstance(query, CertifyQuery):
        from bnnverify.api.certify import CertifyQuestion

        return CertifyQuestion(subject, query, images)
    if isinstance(query, CountQuery):
        from bnnverify.api.count import CountQuestion

        return CountQuestion(subject, query, images)
    if isinstance(query, CompareQuery):
        from bnnverify.api.compare import CompareQuestion

        if not isinstance(second, Network):
            raise InputError("second: compare needs a second network")
        return CompareQuestion(subject, second, query, images)
    from bnnverify.api.verify import VerifyQuestion

    return VerifyQuestion(subject, query, second)
