"""`certify`: how much of a data set is certified."""

import sys
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import typer

from bnnverify.api.census import SUFFIXES, Certification
from bnnverify.api.certification import CertifyRun
from bnnverify.api.sources import load
from bnnverify.app.cli.arguments import ImageFiles, Labels, Memory, NetworkFile, Select, in_bytes, selected_images
from bnnverify.app.cli.evidence import check_output
from bnnverify.app.cli.options import Spellings, with_options
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import ROUNDING_ADVICE, columns
from bnnverify.formats.report import attack, headline, percent, sticker_text
from bnnverify.model.certification import CertifiedRow
from bnnverify.model.errors import InputError
from bnnverify.model.option_types import exact_number
from bnnverify.model.queries import CertifyQuery

_LISTS: Spellings = {"radius": ("R,R,...", str), "size": ("HxW,HxW,...", str)}


@with_options(CertifyQuery, spellings=_LISTS)
def certify(
    network: NetworkFile,
    images: ImageFiles,
    labels: Labels = None,
    select: Select = None,
    json: Annotated[bool, typer.Option("--json", help="Print the report as one object, and nothing else.")] = False,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write .html, .csv or .json. May be repeated."),
    ] = None,
    require: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Fail if a row certifies less of all images: 0.9 or 90%.")
    ] = None,
    resume: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep a journal here, and go on from it.")] = None,
    memory: Memory = None,
    **options: Any,
) -> None:
    """How much of a data set is certified, at each radius or window size?

    Exit status: 0, or 1 if a row certifies less than --require; 2 bad input.
    """
    query, least = CertifyQuery.parse(options), _share(require)
    for path in output or ():
        check_output(path, "output", SUFFIXES)
    loaded = load(network)
    chosen = selected_images(loaded, images, labels, select, query.names)
    run = CertifyRun(loaded, query, chosen, in_bytes(memory), resume, (network.name, images.name))
    census = run.census
    try:
        with Display(len(chosen)) as display:
            run.finish(lambda: display.show(len(census.labels), _curve(census.counts(), len(census.labels))))
        report = census.report(stickers=True)
    except KeyboardInterrupt:
        print(_in_words(census.report()), file=sys.stderr)
        raise
    print(report.model_dump_json() if json else _in_words(report))
    for path in output or ():
        report.save(path)
    short = [row for row in report.rows if row.certified < least * report.images]
    for row in short:
        certified = percent(row.certified, report.images)
        print(f"{attack(report)} {row.title} certifies {certified}, less than the required {require}", file=sys.stderr)
    raise typer.Exit(int(bool(short)))


def _share(text: str | None) -> Fraction:
    if text is None:
        return Fraction(0)
    try:
        share = exact_number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = Fraction(-1)
    if not 0 <= share <= 1:
        raise InputError(f"require: {text!r:.40} is not a share from 0 to 1, such as 0.9 or 90%")
    return share


def _curve(rows: Sequence[CertifiedRow], done: int) -> str:
    return "certified " + " ".join(f"{row.title}: {row.certified / max(done, 1):.0%}" for row in rows)


def _in_words(report: Certification) -> str:
    table: list[Sequence[object]] = [
        (attack(report), "certified", "falsified", "unknown", "certified accuracy", "at most")
    ]
    for row in report.rows:
        shares = (
            percent(row.certified, report.done),
            percent(row.certified + row.unknown, report.done, up=row.unknown > 0),
        )
        table.append((row.title, row.certified, row.falsified, row.unknown, *shares))
    lines = [headline(report), columns(table)]
    lines += [f"The {row.title} sticker at {text}." for row in report.rows if (text := sticker_text(row))]
    if rounding := max(row.rounding for row in report.rows):
        lines.append(f"Up to {rounding} in a row are unknown for rounding. {ROUNDING_ADVICE}")
    return "\n".join(lines)
