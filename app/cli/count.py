"""`count`, on all inputs, one image or a data set."""

from contextlib import closing
from typing import Any

import typer

from bnnverify.api.sources import load
from bnnverify.api.task import Task
from bnnverify.app.cli.arguments import (
    Json,
    Labels,
    Memory,
    NetworkFile,
    OptionalImages,
    Select,
    in_bytes,
    selected_images,
)
from bnnverify.app.cli.attack import UNDECIDED
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import in_full, line
from bnnverify.model.queries import CountQuery
from bnnverify.model.results import Verdict


@with_options(CountQuery, without=("engine", "encoding", "backend"))
def count(
    network: NetworkFile,
    images: OptionalImages = None,
    labels: Labels = None,
    select: Select = None,
    json: Json = False,
    memory: Memory = None,
    **options: Any,
) -> None:
    """How do the points of a region divide among the classes? Exactly where it can be walked, else from samples.

    Exit status: 0 counted or estimated, 3 neither, 2 bad input.
    """
    query, loaded, undecided = CountQuery.parse(options), load(network), False
    chosen = selected_images(loaded, images, labels, select, query.names) if images else None
    task = Task(loaded, query, chosen, None, in_bytes(memory))
    with Display(len(task)) as display, closing(task.results(display.report)) as results:
        for result in results:
            undecided |= result.verdict == Verdict.UNKNOWN
            words = line(result) if len(task) > 1 else in_full(result, loaded.labels)
            display.advance(result.model_dump_json() if json else words)
    raise typer.Exit(UNDECIDED if undecided else 0)
