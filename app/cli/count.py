"""`count`, on all inputs, one image or a data set."""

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
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.results import exit_status, print_results
from bnnverify.model.queries import CountQuery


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
    query, loaded = CountQuery.parse(options), load(network)
    chosen = selected_images(loaded, images, labels, select, query.names) if images else None
    raise typer.Exit(exit_status(print_results(Task(loaded, query, chosen, None, in_bytes(memory)), json)))
