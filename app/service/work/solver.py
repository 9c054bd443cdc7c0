"""What runs in a solver process. A thread solves, and the worker polls for what it has so far."""

import importlib
import os
import pkgutil
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from bnnverify import solvers
from bnnverify.api.task import Task
from bnnverify.app.service import logs
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import inputs, networks
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Answer
from bnnverify.model.results import Progress, Result
from bnnverify.solvers.runtime import clock

TICK = 0.1  # Seconds between two reports.


class Report(NamedTuple):
    """`spent` is the time that the current image has had of its `timeout`. `preparing` does not count."""

    answers: list[Answer]
    finished: bool = True
    progress: str | None = None
    spent: float = 0
    timeout: float = 0
    preparing: bool = False  # It is importing modules or compiling kernels.


class _Run:
    def __init__(self, part: inputs.Part) -> None:
        self.part, self.task = part, _task(part)
        self.stop = threading.Event()
        self.answers: deque[Answer] = deque()
        self.progress: Progress | None = None
        self.since, self.modules = clock.now(), len(sys.modules)
        self.future = _thread.submit(self._solve)

    def imported(self) -> bool:
        """An import restarts the count, since a solver that was killed for one would only have to import again."""
        if news := self.modules != len(sys.modules):
            self.since, self.modules = clock.now(), len(sys.modules)
        return news

    def _solve(self) -> None:
        for place, result in enumerate(self.task.results(self._note, self.stop), self.part.start):
            self.since = clock.now()
            if self.stop.is_set():  # This result was cut short.
                return
            self.answers.append(_answer(place, result))

    def _note(self, progress: Progress) -> None:
        if self.part.total == 1:
            self.progress = progress


_settings: Settings
_database: Database
_run: _Run | None = None
_thread = ThreadPoolExecutor(1)


def prepare(settings: Settings) -> None:
    """Importing an engine takes longer than many queries do, so it is done before the first."""
    global _settings, _database
    _settings, _database = settings, Database(settings)
    logs.configure(settings.log_level)
    if settings.warm:
        for module in pkgutil.walk_packages(solvers.__path__, f"{solvers.__name__}."):
            importlib.import_module(module.name)


def warm(settings: Settings) -> None:
    """Fill the kernel cache, with whatever time the jobs leave."""
    os.nice(19)
    logs.configure(settings.log_level)
    importlib.import_module("bnnverify.api.warm").warm()


def begin(job: str, start: int) -> Report:
    """Start on what is left of a part."""
    global _run
    if (part := inputs.unsolved(_database, job, start)) is None:
        return Report([])
    _run = _Run(part)
    return poll()


def poll() -> Report:
    """The news of the next `TICK` seconds, or sooner at the end. An error is raised after the results before it."""
    assert _run
    start = clock.now()
    ended = bool(wait([_run.future], TICK).done)
    answers = [_run.answers.popleft() for _ in range(len(_run.answers))]
    if ended and not answers:
        _run.future.result()
    progress = _run.progress.model_dump_json() if _run.progress else None
    finished = ended and _run.future.exception() is None
    preparing = _run.imported() or clock.now() - start < TICK  # The clock stands still while kernels compile.
    return Report(answers, finished, progress, clock.now() - _run.since, _run.part.query.timeout, preparing)


def abandon() -> None:
    """Return once the engines have stopped."""
    assert _run
    _run.stop.set()
    wait([_run.future])


def give_up(job: str, start: int, seconds: float) -> Report:
    """`unknown` for the image on which an earlier solver overran its time-out and was killed."""
    part = inputs.unsolved(_database, job, start)
    return Report([_answer(part.start, _task(part).undecided(0, seconds))] if part else [])


def _task(part: inputs.Part) -> Task:
    share = max(1, _settings.threads // _settings.long_slots)
    query = part.query.model_copy(update={"threads": min(part.query.threads or share, _settings.threads)})
    return Task(networks.load(part.subject), query, part.images, memory=_settings.memory)


def _answer(place: int, result: Result) -> Answer:
    return Answer(place, result.verdict.value, result.model_dump_json())
