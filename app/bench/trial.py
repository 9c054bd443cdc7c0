"""One instance under one setting, inside a worker process."""

import pkgutil
from functools import lru_cache
from typing import Any

from bnnverify.api.sources import load, load_subject
from bnnverify.api.task import Task
from bnnverify.app.bench.records import Instance
from bnnverify.app.cli.arguments import selected_images
from bnnverify.formats.files import read_text
from bnnverify.model.errors import InputError
from bnnverify.model.queries import QUERIES, SatQuery
from bnnverify.model.results import Verdict
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.watchdog import Watch

_WARM_UP = b"p cnf 2 2\n1 2 0\n-1 -2 0\n"

_network = lru_cache(maxsize=4)(load)
_images = lru_cache(maxsize=4)(selected_images)


def timed(
    solver: str, instance: Instance, options: dict[str, Any], memory: int, watch: Watch
) -> tuple[Verdict, str, float]:
    """The verdict, the engine and the seconds. Those leave out compiling.

    The network and the image of any query but `sat` are read before the clock starts.
    """
    solve = pkgutil.resolve_name(solver)
    _start_child(options.get("engine", "auto"))
    if instance.kind != "sat":
        network = _network(instance.subject)
        if instance.images:
            _images(network, instance.images, instance.labels, instance.select)
    start = clock.now()
    watch.due(float(options["timeout"]))
    verdict, engine = solve(instance, options, memory)
    return verdict, engine, clock.now() - start


def _start_child(engine: str) -> None:
    """Otherwise the first run, and each after a time-out, would pay for a solver's process."""
    if engine != "native":
        list(Task(load_subject(_WARM_UP), SatQuery(engine="cpsat" if engine == "cpsat" else "cnf")).results())


def solve(instance: Instance, options: dict[str, Any], memory: int) -> tuple[Verdict, str]:
    """The whole trip from the formula or the property to a replayed result."""
    subject = (
        load_subject(instance.subject)
        if instance.kind == "sat"
        else _network(instance.subject, None, instance.kind == "verify")
    )
    images = None
    if instance.images:
        images = _images(subject, instance.images, instance.labels, instance.select)
        if len(images) > 1:
            raise InputError(f"select: a line is one query, so give the number of one of the {len(images)} images")
    if instance.property:
        options = options | {"property": read_text(instance.property)}
    (result,) = Task(subject, QUERIES[instance.kind].parse(options), images, memory=memory).results()
    return result.verdict, result.engine
