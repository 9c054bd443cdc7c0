"""`verify`, as the VNN-LIB standard and VNN-COMP call it."""

import sys
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from bnnverify.api.sources import load
from bnnverify.api.task import Task
from bnnverify.api.verify import VerifyQuestion
from bnnverify.app.cli.arguments import Json, Memory, Proof, in_bytes
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import ROUNDING_ADVICE, constancy
from bnnverify.formats.files import read_text
from bnnverify.formats.vnnlib.witness import assignment_text
from bnnverify.model.errors import InputError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.network import Network
from bnnverify.model.queries import VerifyQuery
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Witness

_EXACTLY = Context(prec=1200, traps=[Inexact])  # Enough digits for any float64.


@with_options(VerifyQuery)
def verify(
    property: Annotated[Path, typer.Argument(metavar="PROPERTY.vnnlib", help="VNN-LIB 1.0 or 2.0; may be gzipped.")],
    network: Annotated[list[str], typer.Option(metavar="[NAME=]FILE", help="The network that the property is about.")],
    json: Json = False,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write VNN-COMP's results file.")] = None,
    proof: Proof = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Does some input satisfy a VNN-LIB property?

    Prints sat and an assignment, unsat, timed-out or unknown. Exit status: 0, or 2 for bad input.
    """
    if len(network) > 1:
        raise InputError("network: only properties of one network can be decided")
    name, _, file = ("", "", network[0]) if Path(network[0]).exists() else network[0].rpartition("=")
    query = VerifyQuery.parse(options | {"property": read_text(property)})
    task = Task(load(file, unquantized=True), query, None, proof, in_bytes(memory))
    assert isinstance(task.question, VerifyQuestion)
    stated = task.question.property
    if name and stated.declarations.network not in (None, name):
        raise InputError(f"network: the property declares {stated.declarations.network!r}, not {name!r}")
    with Display(1) as display:
        (result,) = task.results(display.report)
    timed_out = result.reason == "timeout"
    assignment = ""
    if result.witness and (results or not json):
        assignment = "\n" + assignment_text(stated, *_values(task.network, result.witness))
    print(result.model_dump_json() if json else ("timed-out" if timed_out else result.verdict) + assignment)
    if result.constant_class is not None:
        print(f"Note that {constancy(result.constant_class)}.", file=sys.stderr)
    if result.reason == "rounding":
        print(f"Only a float32 run may satisfy the property. {ROUNDING_ADVICE}", file=sys.stderr)
    if results:
        results.write_text(("timeout" if timed_out else result.verdict) + assignment + "\n", encoding="utf-8")


def _values(network: Network, witness: Witness) -> tuple[list[str], list[str]]:
    """The inputs in full, so that they lie in the box with no tolerance, and the file's outputs there."""
    if witness.input_exact:
        point = Rationals.from_fractions(map(Fraction, witness.input_exact))
    else:
        point = Rationals.from_floats(np.array(witness.input))
    distinct, which = np.unique(point.numerators, return_inverse=True)
    try:
        decimals = [_EXACTLY.divide(value, point.denominator) for value in distinct.tolist()]
    except Inexact:
        print("No decimal holds this witness, so it is rounded; --json gives it exactly.", file=sys.stderr)
        decimals = [Decimal(value) / point.denominator for value in distinct.tolist()]
    texts = [_numeral(value) for value in decimals]
    outputs = evaluate(network, point).outputs(network.output)
    return [texts[index] for index in which.tolist()], [_numeral(Decimal(repr(value))) for value in outputs]


def _numeral(value: Decimal) -> str:
    return f"{value:f}" if value != value.to_integral() else f"{value:.1f}"
