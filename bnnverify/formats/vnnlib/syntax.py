"""VNN-LIB text as nested lists."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from bnnverify.model.errors import InputError, LimitError

MAX_TEXT = 128 << 20
MAX_DEPTH = 100

_NAME = r"[A-Za-z]\w*+(?:\[[0-9, ]*+\])?"
# Nearly all of a large file is plain declarations and bounds, so each of those is one token.
_TOKEN = re.compile(
    rf"""(?:\s++|;[^\r\n]*+)*+ (?:
        \(assert\ \((?P<operator>[<>]=)\ ({_NAME})\ (?P<bound>-?[0-9][0-9.eE+-]*+)\)\)
      | \(declare-const\ (?P<constant>\w++)\ Real\)
      | (?P<open>\() | (?P<close>\))
      | (?P<word>"(?:[^"\\]|\\.)*+" | [^\s();"\[]++(?:\s*+\[[^\]\[()]*+\])? | \S)
      | \Z)""",
    re.VERBOSE | re.ASCII,
)


class Form(list["Form | str"]):
    """A list in parentheses. `offset` is where it starts in the text."""

    __slots__ = ("offset",)
    offset: int

    @property
    def head(self) -> str:
        """The first word, if it starts with one."""
        return self[0] if self and isinstance(self[0], str) else ""


class Script(NamedTuple):
    """The commands of a file. Their order has no meaning.

    `constants` has (name, offset) of each plain `declare-const`, and `bounds` has (operator, name, number, offset)
    of each plain `(assert (<= name number))` or `>=`. All others are in `forms`.
    """

    text: str
    constants: list[tuple[str, int]]
    bounds: list[tuple[str, str, str, int]]
    forms: list[Form]

    def line(self, offset: int) -> str:
        """Name a place, for messages."""
        return f"line {len((self.text[:offset] + '.').splitlines())}"

    @contextmanager
    def at(self, offset: int) -> Iterator[None]:
        """Put a place's line before any `InputError`. Lines are counted only then."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.line(offset)}: {error}") from None


def parse_script(text: str) -> Script:
    """Split a file into its commands."""
    if len(text) > MAX_TEXT:
        raise LimitError(f"the property is longer than the limit of {MAX_TEXT >> 20} MiB")
    script = Script(text.removeprefix("\ufeff"), [], [], [])
    unclosed: list[Form] = []
    for token in _TOKEN.finditer(script.text):
        kind, end = token.lastgroup, token.end()
        if kind == "bound" and not unclosed:
            script.bounds.append((token[1], token[2], token[3], end))
        elif kind == "constant" and not unclosed:
            script.constants.append((token[kind], end))
        elif kind == "word" and unclosed:
            unclosed[-1].append(token[kind])
        elif kind == "close" and unclosed:
            unclosed.pop()
        elif kind == "open":
            if len(unclosed) == MAX_DEPTH:
                raise LimitError(f"{script.line(end)}: parentheses are nested deeper than the limit of {MAX_DEPTH}")
            form = Form()
            form.offset = end
            (unclosed[-1] if unclosed else script.forms).append(form)
            unclosed.append(form)
        elif unclosed:
            raise InputError(f"{script.line(unclosed[0].offset)}: a parenthesis is never closed")
        elif kind:
            raise InputError(f"{script.line(end)}: {token[kind]!r:.40} stands outside all parentheses")
    return script


def spelled(expression: Form | str, room: int = 80) -> str:
    """The start of an expression, for messages."""
    if isinstance(expression, str):
        text = expression
    else:
        text = "(" + " ".join(spelled(part, room // 2) for part in expression[: room // 2]) + ")"
    return text if len(text) <= max(room, 24) else text[: max(room, 24)] + "…"
