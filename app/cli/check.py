"""`check`: is a certificate valid?"""

import json as jsonlib
from pathlib import Path
from typing import Annotated

import typer

from bnnverify.api import checking
from bnnverify.app.cli.arguments import Json


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE.cert", help="A file that --certificate has written.")],
    json: Json = False,
    timeout: Annotated[float, typer.Option(metavar="NUMBER", help="Seconds for the check.")] = checking.SECONDS,
) -> None:
    """Is this certificate valid? Prints what it proves.

    Exit status: 0 valid, 1 invalid, 2 unreadable or past a limit.
    """
    checked = checking.check(file, timeout)
    print(jsonlib.dumps(checked._asdict()) if json else checked)
    raise typer.Exit(not checked.valid)
