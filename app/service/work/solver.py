"""What runs in a solver process. Its news reaches the worker with the watchdog's pulses."""

import importlib
import os
import pkgutil
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from bnnverify import solvers
from bnnverify.api.task import Task
from bnnverify.app.service import logs
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import files, inputs
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import ResultRow
from bnnverify.model.results import Progress, Result
from bnnverify.solvers.runtime.watchdog import Watch

_LOADING = 600  # Seconds in which a solver must have loaded a part that a reader could.

_settings: Settings
_database: Database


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


def solve(job: str, start: int, watch: Watch) -> bool:
    """Solve what is left of a part, and say whether that was not stopped.

    The news is each `ResultRow`, a lone image's `Progress`, and pairs of an offset and its result so far.
    """
    watch.due(_LOADING)
    if (part := inputs.unsolved(_database, job, start)) is None:
        return True

    begun: set[int] = set()

    def keep(index: int, result: Result) -> None:
        if part.total > 1 and index not in begun:  # A batch yields nothing until each hard image has had its time.
            begun.add(index)
            watch.due(seconds)
        watch.tell((part.start + index, result))

    def note(progress: Progress) -> None:
        if part.total == 1:
            watch.tell(progress)

    with TemporaryDirectory() if part.certificate else nullcontext(".") as directory:
        task = _task(part, directory)
        seconds = part.query.timeout * task.question.timeouts
        watch.due(seconds)
        for place, result in enumerate(task.results(note, watch.stop, keep), part.start):
            if watch.stop.is_set():  # This result was cut short.
                return False
            watch.due(_LOADING if result.certificates else seconds)
            if result.certificates:
                addresses = [_stored(job, path) for path in result.certificates]
                result = result.model_copy(update={"certificates": addresses})
                watch.due(seconds)
            watch.tell(ResultRow.of(place, result))
    return True


def give_up(job: str, start: int, watch: Watch) -> tuple[int, Result] | None:
    """The offset of the image on which an earlier solver was killed, and `unknown` for it."""
    watch.due(_LOADING)
    part = inputs.unsolved(_database, job, start)
    return part and (part.start, _task(part).undecided(0, 0))


def _stored(job: str, path: str) -> str:
    """Move a file into the store, and give its address."""
    file = Path(path)
    files.save(_database, job, {file.name: file.read_bytes()})
    file.unlink()
    return f"/jobs/{job}/files/{file.name}"


def _task(part: inputs.Part, directory: str = ".") -> Task:
    share = max(1, _settings.threads // _settings.long_slots)
    query = part.query.model_copy(update={"threads": min(part.query.threads or share, _settings.threads)})
    return part._replace(query=query).task(_settings.memory, directory)
