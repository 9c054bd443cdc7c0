"""DIMACS CNF, as the benchmark suites publish it. The header's counts are checked, since they catch damage.

Two dialects add cardinality constraints, each on a line of its own: MiniSatCS's `l1 … ln >= bound # output`, and
CryptoMiniSat's `b l1 … ln 0 bound output`.
"""

import codecs
import re

import numpy as np

from bnnverify.formats.files import decompress
from bnnverify.model.cnf import Cnf, Inequality, PseudoBoolean
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.rationals import Array, magnitude

MAX_UNUSED = 1 << 20  # Each costs an input, and a place in the answer, but no byte of the file.
_CONTENT = re.compile(rb"(?<![^\r\n])[ \t]*(?=[^c\s])|\Z")  # Matches up to the first word that is no comment.
_HEADER = re.compile(rb"p[ \t]+cnf[ \t]+(\d{1,18})[ \t]+(\d{1,18})(?=[ \t]*(?:[c\r\n]|\Z))", re.IGNORECASE)
_COMMENT = re.compile(rb"c(?<!\Sc)[^\r\n]*")
_NO_NUMBER = re.compile(rb"(?<!\S)(?!(?:[+-]?[1-9]\d{0,17}|0)(?!\S))(?=\S)|\Z")
_TRAILER = re.compile(rb"(?:%\s*0?\s*)?")
_CARDINALITY = re.compile(rb"(?<![^\r\n])(?:[ \t]*+[bx]|[^\r\n<>]*+[<>])[^\r\n]*+")
_MINISATCS = re.compile(rb"([^<>]*)([<>])=\s*(\S+)\s+#\s*(\S+)(?:\s+0)?\s*")
_WORD = re.compile(rb"\S{0,20}")


def parse_dimacs(data: bytes) -> Cnf:
    """Read a formula, which may be compressed. It is read as bytes, so comments may be in any encoding."""
    text = decompress(data).removeprefix(codecs.BOM_UTF8)
    start = _end(_CONTENT, text, 0)
    header = _HEADER.match(text, start)
    if not header:
        raise _unexpected(text, start, "the header `p cnf VARIABLES CLAUSES`")
    variables, declared = map(int, header.groups())
    if max(variables, declared) > MAX_WIDTH:
        raise LimitError(f"the header declares more than the limit of {MAX_WIDTH:,} variables or clauses")
    head = text[: header.end()]
    body, inequalities = _without_cardinalities(head, _COMMENT.sub(b"", text[len(head) :]), variables)
    numbers = _numbers(head, body)
    check_variables(variables, len(numbers) + sum(len(inequality.literals) + 1 for inequality in inequalities))

    ends = np.flatnonzero(numbers == 0)
    if inequalities and len(ends) != declared:  # Some headers count those lines, and some do not.
        if declared != len(ends) + len(inequalities):
            raise InputError(
                f"the header declares {declared} clauses, but the file has {len(ends) + len(inequalities)}"
            )
        declared = len(ends)
    if len(ends) == declared + 1 and not numbers[-2:].any():  # Some generators close the file with a lone 0.
        numbers, ends = numbers[:-1], ends[:-1]
    unfinished = bool(numbers[-1:].any())
    if len(ends) != declared or unfinished:
        rest = ", and then literals without a closing 0" if unfinished else ""
        raise InputError(f"the header declares {declared} clauses, but the file has {len(ends)}{rest}")
    beyond = np.flatnonzero(np.abs(numbers) > variables)
    if len(beyond):
        clause, variable = np.searchsorted(ends, beyond[0]) + 1, abs(numbers[beyond[0]])
        raise InputError(f"the header declares {variables} variables, but clause {clause} names variable {variable}")
    clauses = variables, np.append(0, ends - np.arange(declared)), numbers[numbers != 0]
    return PseudoBoolean.joining(*clauses, inequalities) if inequalities else Cnf(*clauses)


def check_variables(variables: int, mentions: int) -> None:
    """Refuse far more variables than a file's literals can name."""
    if variables > min(mentions + MAX_UNUSED, MAX_WIDTH):
        raise LimitError(f"the header declares {variables:,} variables, of which more than {MAX_UNUSED:,} are not used")


def _without_cardinalities(head: bytes, body: bytes, variables: int) -> tuple[bytes, list[Inequality]]:
    """The body with those lines left empty, and what they say."""
    inequalities = []

    def take(line: re.Match[bytes]) -> bytes:
        try:
            inequalities.append(_cardinality(line[0].strip(), variables))
        except InputError as error:
            raise type(error)(f"line {_line(head + body, len(head) + line.start())}: {error}") from None
        return b""

    if any(mark in body for mark in (b"b", b"x", b"=")):
        body = _CARDINALITY.sub(take, body)
    return body, inequalities


def _cardinality(line: bytes, variables: int) -> Inequality:
    if line.startswith(b"x"):
        raise UnsupportedError("XOR constraints are not read; write them as clauses")
    match = None if line.startswith(b"b") else _MINISATCS.fullmatch(line)
    text = b" ".join([match[1], b"0", match[3], match[4]]) if match else line.removeprefix(b"b")
    numbers = _parsed(text) if _end(_NO_NUMBER, text, 0) == len(text) else np.zeros(0, dtype=np.int64)
    end = int(np.argmax(np.append(numbers, 0) == 0))
    literals, rest = numbers[:end], numbers[end + 1 :].tolist()
    outputs = [literal for literal in rest[1:] if literal]
    if not 1 <= len(rest) <= 3 or len(outputs) > 1 or (match and (len(rest), len(outputs)) != (2, 1)):
        raise InputError("expected `b LITERALS 0 BOUND OUTPUT`, or `LITERALS >= BOUND # OUTPUT`")
    if (largest := max([magnitude(literals), *map(abs, outputs)])) > variables:
        raise InputError(f"the header declares {variables} variables, but this names variable {largest}")
    sign = -1 if match and match[2] == b"<" else 1
    return Inequality(literals, np.full(end, sign), sign * rest[0], *outputs)


def _numbers(head: bytes, body: bytes) -> Array:
    """The numbers up to the end, or to SATLIB's trailer of `%` and `0`."""
    end = _end(_NO_NUMBER, body, 0)
    stop = _end(_TRAILER, body, end)
    if stop < len(body):
        raise _unexpected(head + body, len(head) + stop, "a literal" if stop == end else "nothing after `%`")
    return _parsed(body[:end])


def _parsed(text: bytes) -> Array:
    # NumPy reads blank text as one number, so there always is a last one, which is dropped.
    return np.fromstring(text + b" 0", dtype=np.int64, sep=" ")[:-1]


def _end(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    match = pattern.search(text, start)
    assert match, "each pattern matches at the end, if not before"
    return match.end()


def _line(text: bytes, place: int) -> int:
    return 1 + max(text.count(ending, 0, place) for ending in (b"\n", b"\r"))


def _unexpected(text: bytes, place: int, wanted: str) -> InputError:
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return InputError("the file is UTF-16; save it as UTF-8")
    line = _line(text, place)
    word = text[place : _end(_WORD, text, place)].decode(errors="replace")
    return InputError(f"line {line}: expected {wanted}, but found {repr(word) if word else 'the end of the file'}")
