"""The table of commands, and what becomes of an error."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from bnnverify.app.cli.words import join_ranges
from bnnverify.model.errors import BnnVerifyError, InputError
from bnnverify.model.version import VERSION

BAD_INPUT = 2
FAILURE = 70  # Not 1, which means a violation.

# Each command is the function of its name in this module.
COMMANDS = {
    "inspect": "inspect",
    "predict": "predict",
    "sat": "sat",
    "occlusion": "attack",
    "robustness": "attack",
    "verify": "verify",
    "supports": "supports",
    "reduce": "reduce",
    "encode": "encode",
    "bench": "bench",
    "serve": "serve",
    "worker": "serve",
    "warm": "warm",
}


def _root(
    context: typer.Context,
    name: Annotated[bool, typer.Option("--name", help="Print the solver's name.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """An exact verifier for binarized neural networks."""
    if name or version:
        print("bnnverify" if name else VERSION)
        raise typer.Exit
    if not context.invoked_subcommand:
        context.fail("Missing command.")


def _application(first_word: str | None) -> typer.Typer:
    """Only the command that is called gets imported and built."""
    application = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    application.callback(invoke_without_command=True)(_root)
    for name in [first_word] if first_word in COMMANDS else [] if first_word in ("--name", "--version") else COMMANDS:
        command = getattr(import_module(f"bnnverify.app.cli.{COMMANDS[name]}"), name)
        # The argument of `supports` looks like an option.
        application.command(name, context_settings={"ignore_unknown_options": name == "supports"})(command)
    return application


def run(words: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        _application(words[0] if words else None)(join_ranges(words), prog_name="bnnverify")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (BnnVerifyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError | OSError) else FAILURE
    except Exception:
        traceback.print_exc()
        return FAILURE
    return 0


def main() -> None:
    """The entry point."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Threads are ours to spend, and idle ones spin.
    sys.exit(run(sys.argv[1:]))
