"""`compare`, on all inputs, one image or a data set."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bnnverify.api.sources import load
from bnnverify.api.task import Task
from bnnverify.app.cli.arguments import (
    Certificate,
    Json,
    Memory,
    OptionalImages,
    Proof,
    SaveWitness,
    Select,
    in_bytes,
    selected_images,
)
from bnnverify.app.cli.evidence import Evidence
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.results import exit_status, print_results
from bnnverify.model.queries import CompareQuery


@with_options(CompareQuery, without=("label", "ties"))
def compare(
    first: Annotated[Path, typer.Argument(metavar="FIRST", help="A network: ONNX, Keras or JSON.")],
    second: Annotated[Path, typer.Argument(metavar="SECOND", help="Another, with the same inputs and classes.")],
    images: OptionalImages = None,
    select: Select = None,
    json: Json = False,
    save_witness: SaveWitness = None,
    certificate: Certificate = None,
    proof: Proof = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Do two networks give the same class, on all of the range or within a radius of each image?

    Exit status: 0 equivalent, 1 different, 3 undecided, 2 bad input.
    """
    query, loaded = CompareQuery.parse(options), load(first)
    chosen = None if images is None else selected_images(loaded, images, None, select, query.names)
    task = Task(loaded, query, chosen, proof, in_bytes(memory), second=load(second), certificate=certificate)
    tally = print_results(task, json, Evidence(task, None, save_witness))
    if len(task) > 1:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in tally.verdicts.items())
        typer.echo(f"{len(task)} images: {counts}", err=json)
    raise typer.Exit(exit_status(tally))
