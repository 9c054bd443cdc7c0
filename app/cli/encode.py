"""`encode`: a query as a formula for other solvers."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic_core import to_json

from bnnverify.api.sources import load_subject
from bnnverify.api.task import Task
from bnnverify.app.cli.arguments import Labels, Memory, Select, in_bytes, selected_images
from bnnverify.app.cli.options import with_options
from bnnverify.encoders.decoding import input_map
from bnnverify.encoders.export import Format, circuit_of, export
from bnnverify.encoders.grid import bare, counted_circuit
from bnnverify.encoders.problem import Problem
from bnnverify.formats.files import read_text
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.queries import QUERIES, CountQuery, OcclusionQuery, RobustnessQuery, SatQuery
from bnnverify.solvers.runtime.limits import Limits

_OF_SEARCHES = (
    "engine",
    "timeout",
    "threads",
    "seed",
    "backend",
    "report",
    "largest",
    "minimum",
    "tolerance",
    "confidence",
    "samples",
)


@with_options(SatQuery, OcclusionQuery, RobustnessQuery, CountQuery, without=_OF_SEARCHES)
def encode(
    kind: Annotated[Literal["sat", "occlusion", "robustness", "count", "verify"], typer.Argument(help="The query.")],
    network: Annotated[Path, typer.Argument(metavar="NETWORK", help="A network, or for sat a DIMACS formula.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The map goes to FILE.map.json.")],
    data: Annotated[Path | None, typer.Argument(metavar="[IMAGE|PROPERTY]", help="For all queries but sat.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="Default: opb for FILE.opb, else dimacs.")] = None,
    labels: Labels = None,
    select: Select = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Write a formula that is satisfiable just when the query has a witness, and the map back to inputs.

    That of count has one projected model for each point that violates.
    """
    if kind != "count" and (data is None) != (kind == "sat"):
        raise InputError(f"{kind} takes a network and {'nothing else' if data else 'an image or a property'}")
    if output.resolve() in [path.resolve() for path in (network, data) if path]:
        raise InputError(f"output: {output} is also an input")
    if data and kind == "verify":
        options["property"] = read_text(data)
    query, subject, images = QUERIES[kind].parse(options), load_subject(network), None
    if data and kind != "verify" and isinstance(subject, Network):
        images = selected_images(subject, data, labels, select, options.get("names"))
    problem = Task(subject, query, images).problem()
    form = form or ("opb" if output.suffix.lower() == ".opb" else "dimacs")
    circuit = counted_circuit(problem) if kind == "count" else circuit_of(problem)
    digits = export(circuit, output, form, query.encoding, in_bytes(memory) or Limits.memory, kind == "count")
    if kind == "count":
        problem = Problem(bare(problem.network), problem.region, problem.goal)
    legend = Path(f"{output}.map.json")
    legend.write_bytes(to_json(input_map(problem, digits)))
    print(f"wrote {output} and {legend}")
    if kind != "count" and problem.settled:
        print(f"The bounds settle the query, so the formula is trivially {'un' * (problem.settled < 0)}satisfiable.")
