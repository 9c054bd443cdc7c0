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
from bnnverify.app.cli.arguments import Certificate, Json, Memory, Proof, in_bytes
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import ROUNDING_ADVICE, constancy, files_written
from bnnverify.formats.files import read_text
from bnnverify.formats.vnnlib.declarations import read_declarations
from bnnverify.formats.vnnlib.syntax import parse_script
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
    network: Annotated[list[str], typer.Option(metavar="[NAME=]FILE", help="Each network that the property is about.")],
    json: Json = False,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write VNN-COMP's results file.")] = None,
    certificate: Certificate = None,
    proof: Proof = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Does some input satisfy a VNN-LIB property?

    Prints sat and an assignment, unsat, timed-out or unknown. Exit status: 0, or 2 for bad input.
    """
    query = VerifyQuery.parse(options | {"property": read_text(property)})
    first, *others = (load(file, unquantized=True) for file in _files(network, query.property))
    task = Task(first, query, None, proof, in_bytes(memory), others[0] if others else None, certificate)
    assert isinstance(task.question, VerifyQuestion)
    stated, name = task.question.property, _named(network[0])[0]
    if len(network) == 1 and name and (declared := stated.declarations.networks[0].name) not in (None, name):
        raise InputError(f"network: the property declares {declared!r}, not {name!r}")
    with Display(1) as display:
        (result,) = task.results(display.report)
    timed_out = result.reason == "timeout"
    assignment = ""
    if result.witness and (results or not json):
        assignment = "\n" + assignment_text(
            stated, *_values([part.network for part in task.question.parts], result.witness)
        )
    print(result.model_dump_json() if json else ("timed-out" if timed_out else result.verdict) + assignment)
    for note in files_written(result):
        print(note, file=sys.stderr)
    if result.constant_class is not None:
        print(f"Note that {constancy(result.constant_class)}.", file=sys.stderr)
    if result.reason == "rounding":
        print(f"Only a float32 run may satisfy the property. {ROUNDING_ADVICE}", file=sys.stderr)
    if results:
        results.write_text(("timeout" if timed_out else result.verdict) + assignment + "\n", encoding="utf-8")


def _named(word: str) -> tuple[str, str]:
    name, _, file = ("", "", word) if Path(word).exists() else word.rpartition("=")
    return name, file


def _files(words: list[str], text: str) -> list[str]:
    """The file of each network that is not `equal-to` another, in the order of their declarations."""
    named = list(map(_named, words))
    if len(named) == 1:
        return [named[0][1]]
    declared = read_declarations(parse_script(text))
    originals = {network.name: network.equal_to or network.name for network in declared.networks}
    files: dict[str | None, str] = {}
    for name, file in named:
        if name not in originals:
            raise InputError(
                f"network: give NAME=FILE for each of {', '.join(str(one.name) for one in declared.originals)}"
            )
        if Path(files.setdefault(originals[name], file)).resolve() != Path(file).resolve():
            raise InputError(f"network: {name} is given another file than {originals[name]}, which it equals")
    if missing := [network.name for network in declared.originals if network.name not in files]:
        raise InputError(f"network: {missing[0]} has no file")
    if len(files) > 2:
        raise InputError("network: at most two networks may have files of their own")
    return [files[network.name] for network in declared.originals]


def _values(networks: list[Network], witness: Witness) -> tuple[list[str], list[str]]:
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
    ends = np.cumsum([network.inputs for network in networks]).tolist()
    outcomes = [
        evaluate(network, point[end - network.inputs : end]) for network, end in zip(networks, ends, strict=True)
    ]
    outputs = [value for outcome in outcomes for value in outcome.outputs(outcome.evaluation.network.output)]
    return [texts[index] for index in which.tolist()], [_numeral(Decimal(repr(value))) for value in outputs]


def _numeral(value: Decimal) -> str:
    return f"{value:f}" if value != value.to_integral() else f"{value:.1f}"
