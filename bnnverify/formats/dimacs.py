"""DIMACS CNF, as the benchmark suites publish it. The header's counts are checked, since they catch damage."""

import codecs
import re

import numpy as np

from bnnverify.formats.files import decompress
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.rationals import Array

MAX_UNUSED = 1 << 20  # Each costs an input, and a place in the answer, but no byte of the file.
_CONTENT = re.compile(rb"(?<![^\r\n])[ \t]*(?=[^c\s])|\Z")  # Matches up to the first word that is no comment.
_HEADER = re.compile(rb"p[ \t]+cnf[ \t]+(\d{1,18})[ \t]+(\d{1,18})(?=[ \t]*(?:[c\r\n]|\Z))", re.IGNORECASE)
_COMMENT = re.compile(rb"c(?<!\Sc)[^\r\n]*")
_NO_NUMBER = re.compile(rb"(?<!\S)(?!(?:[+-]?[1-9]\d{0,17}|0)(?!\S))(?=\S)|\Z")
_TRAILER = re.compile(rb"(?:%\s*0?\s*)?")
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
    numbers = _numbers(text, header.end())
    if variables > len(numbers) + MAX_UNUSED:
        raise LimitError(f"the header declares {variables:,} variables, of which more than {MAX_UNUSED:,} are not used")

    ends = np.flatnonzero(numbers == 0)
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
    return Cnf(variables, np.append(0, ends - np.arange(declared)), numbers[numbers != 0])


def _numbers(text: bytes, start: int) -> Array:
    """The numbers from `start` up to the end, or to SATLIB's trailer of `%` and `0`."""
    body = _COMMENT.sub(b"", text[start:])
    end = _end(_NO_NUMBER, body, 0)
    stop = _end(_TRAILER, body, end)
    if stop < len(body):
        raise _unexpected(text[:start] + body, start + stop, "a literal" if stop == end else "nothing after `%`")
    # NumPy reads blank text as one number, so there always is a last one, which is dropped.
    return np.fromstring(body[:end] + b" 0", dtype=np.int64, sep=" ")[:-1]


def _end(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    match = pattern.search(text, start)
    assert match, "each pattern matches at the end, if not before"
    return match.end()


def _unexpected(text: bytes, place: int, wanted: str) -> InputError:
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return InputError("the file is UTF-16; save it as UTF-8")
    line = 1 + max(text.count(ending, 0, place) for ending in (b"\n", b"\r"))
    word = text[place : _end(_WORD, text, place)].decode(errors="replace")
    return InputError(f"line {line}: expected {wanted}, but found {repr(word) if word else 'the end of the file'}")
