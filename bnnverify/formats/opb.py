"""Linear decision problems in OPB, the format of the pseudo-Boolean competition."""

import codecs
import re

import numpy as np

from bnnverify.formats.dimacs import check_variables
from bnnverify.model.cnf import Inequality, PseudoBoolean
from bnnverify.model.errors import InputError, LimitError, UnsupportedError

_HEADER = re.compile(rb"\s*\*\s*#variable=\s*(\d{1,18})\s+#constraint=\s*(\d{1,18})")
_COMMENT = re.compile(rb"^[ \t]*\*.*", re.MULTILINE)
_TERM = re.compile(rb"\s*+([+-]?)\s*+(\d++)\s*+(~?)x(\d++)")
_ENDING = re.compile(rb"\s*+(>=|<=|=)\s*+([+-]?)\s*+(\d++)\s*+;")
_SPACE = re.compile(rb"\s*")
_OTHERS = {
    rb"m(in|ax)\s*:": "it has an objective, but only decision problems are solved; remove that line",
    rb"soft\s*:|\[": "it has soft constraints, but only decision problems are solved",
    rb"~?x\d": "a variable has no weight, or is multiplied by another; only linear constraints are read",
}


def parse_opb(data: bytes) -> PseudoBoolean:
    """Constraints with `>=`, `<=` or `=`. Where there is a header, its counts are checked, since they catch damage."""
    text = re.sub(rb"\r\n?", b"\n", data.removeprefix(codecs.BOM_UTF8))
    header, text = _HEADER.match(text), _COMMENT.sub(b"", text)
    inequalities, at, count, largest = [], 0, 0, 0
    while (start := _skipped(text, at)) < len(text):
        weights, literals = [], []
        while term := _TERM.match(text, at):
            at = term.end()
            weights.append(_number(term[1], term[2]))
            literals.append(_number(b"-" * len(term[3]), term[4]))
        if not (ending := _ENDING.match(text, at)):
            raise _unexpected(text, _skipped(text, at))
        if 0 in literals:
            raise InputError(f"line {_line(text, start)}: variables are numbered from x1")
        at, count, bound = ending.end(), count + 1, _number(ending[2], ending[3])
        largest = max(largest, *map(abs, literals), 0)
        for sign in {b">=": (1,), b"<=": (-1,), b"=": (1, -1)}[ending[1]]:
            inequalities.append(Inequality(literals, [sign * weight for weight in weights], sign * bound))
    variables, declared = map(int, header.groups()) if header else (largest, count)
    if declared != count:
        raise InputError(f"the header declares {declared} constraints, but the file has {count}")
    if largest > variables:
        raise InputError(f"the header declares {variables} variables, but the file names x{largest}")
    check_variables(variables, sum(len(inequality.literals) for inequality in inequalities))
    none = np.zeros(0, dtype=np.int64)
    return PseudoBoolean.joining(variables, np.zeros(1, dtype=np.int64), none, inequalities, prefix="x")


def _number(sign: bytes, digits: bytes) -> int:
    if len(digits) > 18:
        raise LimitError(f"the number {digits[:18].decode()}… has more digits than the limit of 18")
    return int(sign + digits)


def _skipped(text: bytes, at: int) -> int:
    match = _SPACE.match(text, at)
    assert match
    return match.end()


def _line(text: bytes, at: int) -> int:
    return text.count(b"\n", 0, at) + 1


def _unexpected(text: bytes, at: int) -> InputError:
    for start, message in _OTHERS.items():
        if re.match(start, text[at : at + 20]):
            return UnsupportedError(f"line {_line(text, at)}: {message}")
    words = text[at : at + 20].split()
    found = repr(words[0].decode(errors="replace")) if words else "the end of the file"
    return InputError(
        f"line {_line(text, at)}: expected a term such as +2 x1, or an end such as >= 1;, but found {found}"
    )
