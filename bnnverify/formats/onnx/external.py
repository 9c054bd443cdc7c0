"""Tensors whose values lie in another file. Only a plain file beside the model is ever read."""

import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path

from bnnverify.formats.files import MAX_FILE
from bnnverify.model.errors import InputError, LimitError, UnsupportedError

Beside = Callable[[str], bytes | None]  # From a bare file name to the content, if there is such a file.


def stored_bytes(entries: dict[str, str], beside: Beside | None) -> bytes:
    """The bytes that a tensor's `external_data` names."""
    if unknown := entries.keys() - {"location", "offset", "length", "checksum"}:
        raise UnsupportedError(f"its external data has the unknown key {min(unknown)!r:.60}")
    name = entries.get("location", "").removeprefix("./")
    if name in ("", ".", "..") or set(name) & set("/\\:\0"):
        raise UnsupportedError(f"its external data, {name!r:.200}, must be a file beside the model")
    content = beside(name) if beside else None
    if content is None:
        raise InputError(f"its values are in the file {name!r:.200} (external data), which must come with the model")
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not all(part.isdecimal() and len(part) < 20 for part in (offset, length)):
        raise InputError("the offset and the length of its external data must be numbers")
    if int(offset) + int(length) > len(content):
        raise InputError(f"its external data, {name!r:.200}, is truncated or belongs to another model")
    return content[int(offset) : int(offset) + int(length) if int(length) else None]


def files_beside(model: Path) -> Beside:
    """Each file is read once. A link could lead anywhere, and a pipe might never end."""
    total = 0

    @cache
    def read(name: str) -> bytes | None:
        nonlocal total
        path = model.parent / name
        try:
            seen = path.lstat()
            if not stat.S_ISREG(seen.st_mode) or seen.st_nlink > 1:
                raise UnsupportedError(f"its external data, {name!r:.200}, must be a plain file and not a link")
            if (total := total + seen.st_size) > MAX_FILE:
                raise LimitError(f"the external data is larger than the limit of {MAX_FILE >> 20} MiB")
            with path.open("rb") as file:
                return file.read(seen.st_size) if os.path.samestat(seen, os.fstat(file.fileno())) else None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"its external data, {name!r:.200}: {error.strerror}") from None

    return read
