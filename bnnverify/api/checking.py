"""`check`: the checker behind the errors of the rest of the product."""

import os
from pathlib import Path

from bnnverify.checker import file
from bnnverify.checker.whole import Unreadable
from bnnverify.model.errors import InputError

SECONDS = file.SECONDS


def check(certificate: str | os.PathLike[str] | bytes, timeout: float = SECONDS) -> file.Checked:
    """Is this certificate valid, and what does it state? One that is unreadable or past a limit is an `InputError`."""
    name = "certificate" if isinstance(certificate, bytes) else os.fspath(certificate)
    try:
        if not isinstance(certificate, bytes):
            with Path(certificate).open("rb") as stream:
                certificate = stream.read(file.MAX_BYTES + 1)
        return file.check(certificate, timeout)
    except (OSError, Unreadable) as error:
        raise InputError(f"{name}: {error.strerror if isinstance(error, OSError) else error}") from None
