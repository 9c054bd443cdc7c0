"""`compare`, on all inputs, one image or a data set."""

from collections import Counter
from contextlib import closing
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
from bnnverify.app.cli.attack import UNDECIDED, VIOLATION
from bnnverify.app.cli.evidence import Evidence
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import in_full, line
from bnnverify.model.queries import CompareQuery
from bnnverify.model.results import Verdict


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
    query, loaded, verdicts = CompareQuery.parse(options), load(first), Counter[Verdict]()
    chosen = None if images is None else selected_images(loaded, images, None, select, query.names)
    task = Task(loaded, query, chosen, proof, in_bytes(memory), second=load(second), certificate=certificate)
    evidence = Evidence(task, None, save_witness)
    with Display(len(task)) as display, closing(task.results(display.report)) as results:
        for index, result in enumerate(results):
            verdicts[result.verdict] += 1
            display.advance(result.model_dump_json() if json else line(result) if len(task) > 1 else in_full(result))
            evidence.write(index, result)
    if len(task) > 1:
        typer.echo(f"{len(task)} images: " + ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items()), err=json)
    raise typer.Exit(VIOLATION if verdicts[Verdict.DIFFERENT] else UNDECIDED if verdicts[Verdict.UNKNOWN] else 0)
