"""A checked request, and its results. Every interface makes one of these."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event

from bnnverify.api import blas
from bnnverify.api.question import Fields, Question
from bnnverify.encoders.problem import Problem
from bnnverify.model.cnf import Cnf
from bnnverify.model.constant import constant_class
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.nodes import Steps
from bnnverify.model.queries import OcclusionQuery, Query, RobustnessQuery, SatQuery
from bnnverify.model.results import Progress, Result, Verdict
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import cores, in_order

_INPUT_BYTES, _VALUE_BYTES = 200, 24  # What a query takes before any engine starts.
_OVERHEAD = 256 << 20  # How much of that is allowed beyond `memory`.


class Task:
    """Making one checks all input and solves nothing. `proof` is a directory, and `memory` is in bytes."""

    def __init__(
        self,
        subject: Network | Cnf,
        query: Query,
        images: Images | None = None,
        proof: Path | None = None,
        memory: int | None = None,
    ) -> None:
        filled: dict[str, object] = {"threads": query.threads or cores(), "arithmetic": query.arithmetic or "exact"}
        if proof:
            if query.engine not in ("auto", "cnf") or getattr(query, "report", None) == "intervals":
                raise InputError("proof: only the engine cnf writes proofs, and it cannot report intervals")
            filled["engine"] = "cnf"
        if isinstance(subject, Network):
            _check_size(subject, memory or Limits.memory)
            if subject.scores == 1:  # Its classes may also be written 0 and 1.
                filled |= {name: -1 for name in ("label", "target") if getattr(query, name, None) == 0}
        if images is not None:
            images = images.read_as(getattr(query, "pixels", None))
        self._formula = not isinstance(subject, Network)
        self.question = _question(subject, query.model_copy(update=filled), images)
        self.network = self.question.network
        engine = self.question.query.engine
        if engine in ("cnf", "cpsat") and self.question.real and not isinstance(self.network.front, Steps):
            what = "a proof" if proof else f"engine {engine}"
            raise UnsupportedError(f"levels: {what} needs inputs on a grid, such as 256 levels, or an input quantiser")
        self._limits = Limits(
            self.question.query, 0, proof=proof and proof / query.kind, memory=memory or Limits.memory
        )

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
        keep: Callable[[int, Result], None] | None = None,
    ) -> Generator[Result, None, None]:
        """One result per image, in order. Threads go to separate images first.

        `progress` hears of the progress within one image. Setting `stop` ends all work as a time-out would.
        `keep` gets an image's offset and its result so far, for a caller whose process may be killed.
        """
        query, left = self.question.query, Event()
        total = query.threads or 1
        threads = min(total, len(self))
        shared = replace(self._limits, threads=total // threads, report=progress or self._limits.report).until(left)
        if stop:
            shared = shared.until(stop)
        if shared.proof:
            _make_directory(shared.proof.parent)

        def solve(index: int) -> Result:
            start = clock.now()

            def offer(so_far: Callable[[], Fields]) -> None:
                if keep:
                    keep(index, self.undecided(index, clock.now() - start, **so_far()))

            with blas.one_thread():
                fields = self.question.answer(index, replace(shared, deadline=start + query.timeout, keep=offer))
            return self._result(fields, clock.now() - start)

        with closing(in_order(solve, range(len(self)), threads, left, delay=0.02)) as results:
            yield from results

    def undecided(self, index: int, seconds: float, **so_far: object) -> Result:
        """The result for an image whose solver had to be killed."""
        return self._result(self.question.unanswered(index) | so_far, seconds)

    def _result(self, fields: Fields, seconds: float) -> Result:
        """A search that names no reason for being undecided has run out of time."""
        if fields["verdict"] == Verdict.UNKNOWN:
            fields = fields | {"engine": self.question.query.engine, "reason": fields.get("reason") or "timeout"}
        elif "reason" in fields:
            fields = fields | {"reason": None}
        return Result(**fields, **self._about, seconds=seconds)

    @cached_property
    def _about(self) -> Fields:
        constant = None if self._formula else constant_class(self.network)
        return {"query": self.question.statement(), "network_hash": self.network.digest, "constant_class": constant}


def _check_size(network: Network, memory: int) -> None:
    """A few bytes of a file can describe an enormous convolution, on which even stating a query takes gigabytes."""
    values = sum(node.size for node in network.nodes[1:])
    needed = _INPUT_BYTES * network.inputs + _VALUE_BYTES * values
    if needed > memory + _OVERHEAD:
        raise LimitError(
            f"memory: a query on {network.inputs:,} inputs and {values:,} further values needs about "
            f"{needed / 2**30:.1f} GiB, but the limit is {memory / 2**30:.1f} GiB"
        )


def _make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"proof: cannot make the directory {path}: {error.strerror}") from None


def _question(subject: Network | Cnf, query: Query, images: Images | None) -> Question:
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
    from bnnverify.api.verify import VerifyQuestion

    return VerifyQuestion(subject, query)
