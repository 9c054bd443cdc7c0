"""Formulas from files: DIMACS and its dialects, or OPB."""

import re

from bnnverify.formats.files import decompress
from bnnverify.model.cnf import Cnf

SUFFIXES = (".cnf", ".dimacs", ".opb")
_START = 1 << 16
_DIMACS = re.compile(rb"(^|\r|\xef\xbb\xbf)[ \t]*p[ \t]+cnf[ \t]", re.MULTILINE | re.IGNORECASE)
_OPB = re.compile(rb"(\xef\xbb\xbf)?\s*+(\*|m(in|ax)\s*:|[+-]?\s*+\d++\s*+~?x\d)")


def is_formula(data: bytes, name: str = "") -> bool:
    """Whether a file that is not compressed is meant as a formula, by its name or its start."""
    named = any(suffix in name.lower() for suffix in (".cnf", ".opb"))
    return named or bool(_DIMACS.search(data, 0, _START) or _OPB.match(data, 0, _START))


def parse_formula(data: bytes) -> Cnf:
    """A formula, which may be compressed."""
    if _OPB.match(data := decompress(data), 0, _START):
        from bnnverify.formats.opb import parse_opb

        return parse_opb(data)
    from bnnverify.formats.dimacs import parse_dimacs

    return parse_dimacs(data)
