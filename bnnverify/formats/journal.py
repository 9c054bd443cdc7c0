"""Finished work, one JSON line each, from which an interrupted run goes on."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from bnnverify.model.errors import InputError

T = TypeVar("T")

_OPENING = b'{"key":'


def read_journal(path: Path, parse: Callable[[bytes], T], command: str) -> list[T]:
    """The entries, each of which starts with its key. The file is made if it is missing, and left ready to add to.

    A file that holds anything else is refused and left alone.
    """
    foreign = InputError(f"resume: {path} is not a journal of {command}; name a new file")
    entries, whole = [], 0
    with path.open("a+b") as file:
        file.seek(0)
        for line in file:
            if line.strip() and not _OPENING.startswith(line[: len(_OPENING)]):
                raise foreign
            if not line.endswith(b"\n"):
                break  # What a kill left of the last line.
            try:
                entries += [parse(line)] if line.strip() else []
            except ValidationError:
                raise foreign from None
            whole += len(line)
        file.truncate(whole)
    return entries
