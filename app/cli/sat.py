"""`sat`, with the exit status of the SAT competition, and its output for a DIMACS file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bnnverify.api.sources import load_subject
from bnnverify.api.task import Task
from bnnverify.app.cli.arguments import Certificate, Json, Memory, Plot, Proof, SaveWitness, in_bytes
from bnnverify.app.cli.evidence import Evidence
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import files_written, in_full
from bnnverify.model.cnf import Cnf, PseudoBoolean
from bnnverify.model.queries import SatQuery
from bnnverify.model.results import Result, Verdict

_ENDINGS = {Verdict.SAT: (10, "SATISFIABLE"), Verdict.UNSAT: (20, "UNSATISFIABLE"), Verdict.UNKNOWN: (0, "UNKNOWN")}
_PER_LINE = 16


@with_options(SatQuery)
def sat(
    file: Annotated[Path, typer.Argument(metavar="NETWORK|FORMULA.cnf", help="A network, or DIMACS or OPB.")],
    json: Json = False,
    plot: Plot = None,
    save_witness: SaveWitness = None,
    certificate: Certificate = None,
    proof: Proof = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Is there an input that gets the target class?

    Exit status: 10 sat, 20 unsat, 0 unknown, 2 bad input.
    """
    query, subject = SatQuery.parse(options), load_subject(file)
    task = Task(subject, query, None, proof, in_bytes(memory), certificate=certificate)
    evidence = Evidence(task, plot, save_witness)
    with Display(1) as display:
        (result,) = task.results(display.report)
    print(
        result.model_dump_json()
        if json
        else _competition(result, subject)
        if isinstance(subject, Cnf)
        else in_full(result)
    )
    evidence.write(0, result)
    raise typer.Exit(_ENDINGS[result.verdict][0])


def _competition(result: Result, formula: Cnf) -> str:
    lines = [f"c {result.engine}, {result.seconds:.3g} s", *(f"c {note}" for note in files_written(result))]
    lines.append(f"s {_ENDINGS[result.verdict][1]}")
    if result.witness:
        prefix = formula.prefix if isinstance(formula, PseudoBoolean) else ""
        literals = [f"{'-' * (literal < 0)}{prefix}{abs(literal)}" for literal in result.witness.assignment or ()]
        literals += [] if prefix else ["0"]
        lines += ["v " + " ".join(literals[at : at + _PER_LINE]) for at in range(0, len(literals), _PER_LINE)]
    return "\n".join(lines)
