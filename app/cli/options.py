"""Command-line options derived from the query models, which also do all the checking."""

import inspect
import re
from collections.abc import Callable, Container
from functools import wraps
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from bnnverify.model.errors import InputError
from bnnverify.model.queries import Options

Command = Callable[..., None]
Spellings = dict[str, tuple[str, Callable[[Any], Any]]]


def _parts(text: str) -> list[str]:
    return re.split(r"\s*[,xX×]\s*", text.strip())


def _size(text: str) -> list[str]:
    return _parts(text) * 2 if text.isdigit() else _parts(text)


def _ranges(texts: list[str]) -> Any:
    spans = [text if text == "unbounded" else _parts(text) for text in texts]
    return spans if len(spans) > 1 else spans[0]


# How the options that are not one plain word are written and read.
SPELLINGS: Spellings = {
    "range": ("LOW HIGH", _ranges),
    "color_range": ("LOW HIGH", _ranges),
    "size": ("HxW", _size),
    "position": ("ROW,COL", _parts),
    "levels": ("NUMBER|real", lambda text: text.split(",")),
    "names": ("A,B,...", lambda text: [name.strip() for name in text.split(",")]),
    "unit": ("U,U,...", _parts),
    "color": ("V|R,G,B", _parts),
}


_FEATURES = inspect.Parameter(
    "features",
    inspect.Parameter.KEYWORD_ONLY,
    default=typer.Option(None, metavar="FILE", help="A CSV with a row per input: low, high, and name, levels or unit."),
    annotation=Path | None,
)


def _features(path: Path, given: Container[str], fields: Container[str]) -> dict[str, Any]:
    """The options in the file that the command takes. One file serves all commands, though not all have a unit."""
    from bnnverify.formats.features import read_features

    stated = {name: value for name, value in read_features(path).items() if name in fields}
    if twice := [name for name in stated if name in given]:
        raise InputError(f"{twice[0]}: given both as an option and in {path}")
    return stated


def _parameter(name: str, field: FieldInfo, spelled: Spellings) -> inspect.Parameter:
    flag, text = "--" + name.replace("_", "-"), field.description or ""
    kind: Any = str | None
    if field.annotation is bool:
        kind, option = bool, typer.Option(False, flag, help=text)
    else:
        choices = [
            get_args(part) for part in (field.annotation, *get_args(field.annotation)) if get_origin(part) is Literal
        ]
        metavar = spelled[name][0] if name in spelled else "|".join(choices[0]) if choices else "NUMBER"
        if name.endswith("range"):
            kind, text = list[str] | None, text + " Repeat the option for each channel."
        shown = False if field.default is None else str(field.default)
        option = typer.Option(None, flag, help=text, metavar=metavar, show_default=shown)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def with_options(
    *models: type[Options], without: tuple[str, ...] = (), spellings: Spellings | None = None
) -> Callable[[Command], Command]:
    """Give a command an option for each field of the models. Those that were given reach it as `**options`."""
    spelled = SPELLINGS | (spellings or {})

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        taken = {*without, *(parameter.name for parameter in own)}
        fields = {name: field for model in models for name, field in model.model_fields.items() if name not in taken}

        @wraps(command)
        def call(**arguments: Any) -> None:
            given = {name: value for name in fields if (value := arguments.pop(name)) not in (None, False, [])}
            given = {name: spelled[name][1](value) if name in spelled else value for name, value in given.items()}
            if path := arguments.pop("features", None):
                given |= _features(path, given, fields)
            command(**arguments, **given)

        ordered = sorted(fields, key=lambda name: _rank(models, name))
        parameters = [*own, *(_parameter(name, fields[name], spelled) for name in ordered)]
        if "unit" in fields or ("range" in fields and "size" not in fields):
            parameters.insert(len(own), _FEATURES)
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _rank(models: tuple[type[Options], ...], name: str) -> int:
    """A query's own options come first in the help, and those that all queries share come last."""
    return sum(name in getattr(base, "model_fields", ()) for model in models for base in model.__mro__)
