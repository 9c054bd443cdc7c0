"""The parser of the command line."""

from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from bnnverify.model.errors import InputError
from bnnverify.model.version import VERSION


class _Command(TyperCommand):
    """Typer would keep the last of a repeated option, and silently drop the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, mentions = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(mentions).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise InputError(f"{option.opts[0]} is given {count} times, but this command takes it once")
        return super().parse_args(ctx, args)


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


def application(commands: Mapping[str, str], first_word: str | None) -> typer.Typer:
    """Only the command that is called gets imported and built."""
    parser = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    parser.callback(invoke_without_command=True)(_root)
    called = [name for name in commands if name == first_word]
    for name in called or ([] if first_word in ("--name", "--version") else commands):
        command = getattr(import_module(f"bnnverify.app.cli.{commands[name]}"), name)
        # The argument of `supports` looks like an option.
        parser.command(name, cls=_Command, context_settings={"ignore_unknown_options": name == "supports"})(command)
    return parser
