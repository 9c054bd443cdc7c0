"""How the engines of the table share one problem, its threads and its memory.

On one thread they take turns by counted work, so that one seed always gives the same answer. On several they race.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from threading import Event

from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import LimitError
from bnnverify.model.results import Reason
from bnnverify.solvers.portfolio.engine import Does, Engine, Turn
from bnnverify.solvers.portfolio.shape import Needs, Shape
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Answer, Limits, first_reason
from bnnverify.solvers.runtime.search import Search, bounded, finish, interleaved, race

_ROOM = 4  # The bytes that a problem asks for, in those of its circuit.
_OUTSIDE = 512 << 20  # More for an outside solver, below which CNF takes to worse encodings.
_PARTS = 4  # An engine that takes turns may grow by this part of the memory that no engine needs.

# In nominal seconds:
_WORTHWHILE = 0.01  # A shorter try before an engine runs alone would mostly be set-up.
_ONE_THREAD = 0.03  # Before more threads start.
_NO_CHILD = 1.0  # Before a child process starts.

_Turns = list[tuple[Search, float]]


def decide(problem: Problem, limits: Limits) -> Answer:
    """Try the bounds, and then what the option `engine` names. An undecided answer has that name and a reason."""
    option = "cnf" if limits.proof else limits.options.engine
    if problem.settled and (problem.variables.real or not limits.proof):
        return Answer("bounds", problem.any_point()) if problem.settled > 0 else Answer("bounds", refuted=True)
    shape, engine = Shape(problem), ENGINES.get(option)

    def attempt(limits: Limits) -> Answer:
        return _chosen(engine, shape, limits) if engine else _Portfolio(shape, limits).decide()

    if limits.shares is None:
        return attempt(limits)
    builds = not problem.settled and shape.circuit.bytes <= limits.memory and shape.circuit.in_time(limits)
    wanted = _ROOM * shape.circuit.bytes * builds + _OUTSIDE * bool(engine)
    with limits.shares.take(limits.threads, wanted, limits.expired) as memory:
        if memory == limits.memory:
            return attempt(limits)
        with suppress(LimitError):
            answer = attempt(replace(limits, memory=memory)) if memory else Answer(option, reason="timeout")
            if answer.reason != "memory":
                return answer
    with limits.shares.take(limits.threads, limits.memory, limits.expired) as memory:
        return attempt(limits) if memory else Answer(option, reason="timeout")


def _chosen(engine: Engine, shape: Shape, limits: Limits) -> Answer:
    """The user has asked for this engine, so a problem that is too large for it is refused."""
    assert shape.traits in engine.accepts, f"Task refuses real inputs for {engine.name}"
    needs = Needs() if shape.problem.settled else shape.circuit.plus(engine.needs(shape))
    if needs.bytes > limits.memory:
        raise LimitError(
            f"engine: {engine.name} would take at least {needs.bytes / 2**20:,.0f} MiB, but the memory limit is "
            f"{limits.memory / 2**20:,.0f} MiB; choose another engine, or raise the limit"
        )
    if not needs.in_time(limits):
        return Answer(engine.name, reason="timeout")
    answer = engine.solve(shape.problem, replace(limits, memory=int(limits.memory - shape.circuit.bytes)))
    return answer if answer.decided or answer.reason else answer._replace(reason="timeout")


class _Portfolio:
    def __init__(self, shape: Shape, limits: Limits) -> None:
        self.problem, self.shape, self.stop = shape.problem, shape, Event()
        self.limits = limits.until(self.stop)
        self.free = float(limits.memory)
        self.has_circuit = False
        self.turns: _Turns = []
        self.outside: list[Search] = []
        self.finders: list[tuple[Engine, Needs]] = []
        self.reasons: dict[str, Reason] = {}  # Why each engine that proves has not done so.

    def decide(self) -> Answer:
        try:
            found = next(filter(lambda answer: answer.decided, self._attempts()), None)
            return found or Answer(
                self.limits.options.engine,
                reason=first_reason(self.reasons.values() if self.shape.complete else (), "incomplete"),
            )
        finally:
            for search in (*self.outside, *(search for search, _ in self.turns)):
                search.close()

    def _attempts(self) -> Iterator[Answer]:
        """The answer of each stage in turn. A row may build the circuit, so it is asked only when its time comes."""
        options = self.limits.options
        for engine in ENGINES.values():
            if self.shape.traits not in engine.accepts or (engine.outside and options.engine != "auto"):
                continue
            if engine.circuit and not self.has_circuit:
                if not self._afford(engine, self.shape.circuit):
                    continue
                self.has_circuit = True
            if self.limits.expired():  # Even asking a row may take a while.
                self._afford(engine, Needs())
                continue
            turn = engine.turn(self.shape)
            if turn.alone is None and (not turn.share or (engine.outside and self.limits.threads == 1)):
                continue
            if not self._afford(engine, needs := engine.needs(self.shape)):
                continue
            if turn.alone is None:
                self._join(engine, needs, turn)
                if turn.lead:
                    yield self._run(bounded(interleaved(self.turns), min(turn.lead, options.timeout / 4)))
                continue
            if (seconds := min(turn.alone, options.timeout) / 8) >= _WORTHWHILE:
                yield self._run(bounded(interleaved(self.turns), seconds))
            self.free += needs.bytes
            yield self._run(self._search(engine, replace(self.limits, memory=int(self.free))))
        yield from self._together()

    def _afford(self, engine: Engine, needs: Needs) -> bool:
        """Set the bytes aside, or note why the engine is left out."""
        fits = needs.bytes <= self.free
        if fits and needs.in_time(self.limits):
            self.free -= needs.bytes
            return True
        if Does.PROVES in engine.does:
            self.reasons[engine.search] = "timeout" if fits else "memory"
        return False

    def _join(self, engine: Engine, needs: Needs, turn: Turn, copy: int = 0) -> None:
        """Copies of an engine differ in their seed."""
        limits = replace(self.limits, threads=1, memory=int(needs.bytes + self.free / _PARTS / (1 + copy) ** 2))
        if copy:
            limits = replace(limits, options=limits.options.model_copy(update={"seed": limits.options.seed + copy}))
        elif engine.does == Does.FINDS:
            self.finders.append((engine, needs))
        search = self._search(engine, limits)
        if engine.outside:
            self.outside.append(search)
        else:
            self.turns.insert(0 if turn.first else len(self.turns), (search, turn.share))

    def _search(self, engine: Engine, limits: Limits) -> Search:
        proves = Does.PROVES in engine.does
        if proves:
            self.reasons[engine.search] = "timeout"

        def search() -> Search:
            try:
                answer = yield from engine.start(self.problem, limits)
            except LimitError:
                answer = Answer(engine.name, reason="memory")
            if proves and not limits.expired():
                self.reasons[engine.search] = answer.reason or "incomplete"
            return answer

        return search()

    def _run(self, search: Search) -> Answer:
        return finish(search, self.limits, self.limits.options.engine)

    def _together(self) -> Iterator[Answer]:
        """Run the searches to the end: at first on one thread, then on all, and at last beside child processes.

        Threads to spare get copies of the engines that only find.
        """
        threads = self.limits.threads
        yield self._run(interleaved(self.turns) if threads == 1 else bounded(interleaved(self.turns), _ONE_THREAD))
        if threads == 1 or self.limits.expired():
            return
        for copy in range(1, threads - len(self.turns) + 1 if self.finders else 0):
            engine, needs = self.finders[copy % len(self.finders)]
            if self._afford(engine, needs):
                self._join(engine, needs, Turn(1), copy)
        outside = self.outside[: threads - 1]
        if outside:
            yield from race([bounded(lane, _NO_CHILD) for lane in self._lanes(threads)], self.limits, self.stop)
        yield from race([*self._lanes(threads - len(outside)), *outside], self.limits, self.stop)

    def _lanes(self, count: int) -> list[Search]:
        """The searches dealt out to at most so many threads, the one with the largest share alone if there is room."""
        shares = sorted(self.turns, key=lambda share: -share[1])
        parts = [shares[:1], *(shares[1 + lane :: count - 1] for lane in range(count - 1))] if count > 1 else [shares]
        return [interleaved(part) for part in parts if part]
