"""`bench`: a suite under several settings."""

import itertools
import tempfile
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from bnnverify.app.bench import report
from bnnverify.app.bench.journal import Journal
from bnnverify.app.bench.records import Record, Setting
from bnnverify.app.bench.runner import run
from bnnverify.app.bench.suite import read_suite
from bnnverify.app.cli.arguments import Json, Memory, Plot, in_bytes
from bnnverify.app.cli.evidence import check_output
from bnnverify.app.cli.options import with_options
from bnnverify.app.cli.progress import Display
from bnnverify.model.errors import InputError
from bnnverify.model.queries import Backend, Encoding, Engine, Options

MISMATCH = 1
_SUITE = "A folder of DIMACS files, a CSV of queries or VNN-COMP's instances.csv. Default: a generated suite."


def _several(choices: Any, what: str) -> Any:
    return typer.Option(metavar="NAME,...", help=f"{what} to compare: {', '.join(get_args(choices))}.")


@with_options(Options)
def bench(
    suite: Annotated[Path | None, typer.Argument(metavar="[DIRECTORY|TABLE.csv]", help=_SUITE)] = None,
    engine: Annotated[list[str] | None, _several(Engine, "Engines")] = None,
    encoding: Annotated[list[str] | None, _several(Encoding, "Encodings")] = None,
    backend: Annotated[list[str] | None, _several(Backend, "PySAT solvers")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=1024, help="Runs at a time, which share the cores.")] = 1,
    answers: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV with columns file and answer.")] = None,
    resume: Annotated[Path | None, typer.Option(metavar="FILE", help="Log runs here; skip those it has.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Runs: .csv or .json.")] = None,
    plot: Plot = None,
    json: Json = False,
    memory: Memory = None,
    **options: Any,
) -> None:
    """Run a suite, and compare engines, encodings and back ends.

    Exit status: 1 if an answer is wrong or a solver fails, 2 bad input, else 0.
    """
    settings = _settings(engine or [], encoding or [], backend or [], options)
    check_output(output, "output", (".csv", ".json"))
    check_output(plot, "plot", (".png", ".svg", ".pdf"))
    if answers and not suite:
        raise InputError("answers: the generated suite has its own")
    if output and output.resolve() in [path.resolve() for path in (suite, answers, resume) if path]:
        raise InputError(f"output: {output} is also an input")
    with tempfile.TemporaryDirectory() as folder:
        if suite:
            instances = read_suite(suite, answers)
        else:
            from bnnverify.app.bench.generated import generated_suite

            instances = generated_suite(Path(folder))
        journal = Journal(resume) if resume else None
        with Display(len(instances) * len(settings)) as display:
            records = run(
                instances,
                settings,
                jobs,
                in_bytes(memory),
                journal,
                lambda record: display.advance(None if json else _line(record)),
            )
    if json:
        typer.echo("\n".join(record.model_dump_json() for record in records))
    typer.echo("\n" + report.as_text(records), err=json)
    if output:
        (report.write_csv if output.suffix.lower() == ".csv" else report.write_json)(records, output)
    if plot:
        report.write_cactus(records, plot)
    raise typer.Exit(MISMATCH if any(record.status in ("wrong", "failed") for record in records) else 0)


def _line(record: Record) -> str:
    return f"{record.status:8} {record.verdict:10} {record.seconds:8.3f} s  {record.instance} [{record.setting}]"


def _settings(engines: list[str], encodings: list[str], backends: list[str], shared: dict[str, Any]) -> list[Setting]:
    """Every combination. An encoding or a back end implies the engine cnf, and does not multiply the others."""
    given = {"engine": engines or ["cnf"] * bool(encodings or backends), "encoding": encodings, "backend": backends}
    axes = [[(name, word.strip()) for word in ",".join(words).split(",")] for name, words in given.items() if words]
    settings = {}
    for choice in map(dict, itertools.product(*axes)):
        Options.parse(shared | choice)
        chosen = {"engine": choice["engine"]} if choice.get("engine") in ("cpsat", "native") else choice
        name = "/".join(chosen.values()) or "default"
        settings[name] = Setting(name, shared | chosen)
    return list(settings.values())
