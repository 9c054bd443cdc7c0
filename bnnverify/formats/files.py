"""Bytes from files and archives, within stated limits."""

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bnnverify.formats.foreign import refuse_folder
from bnnverify.model.errors import BnnVerifyError, InputError, LimitError

MAX_FILE = 2 << 30
MAX_UNPACKED = 512 << 20
ZIP = b"PK\x03\x04"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\x00": "lzma"}


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a place before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Blame the file for a decoder's failure. Libraries raise all kinds of exceptions on damaged data."""
    try:
        yield
    except (BnnVerifyError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"the {what} is damaged or truncated") from error


def read_bytes(path: Path | str) -> bytes:
    """A file's content as it is stored."""
    pieces: list[bytes] = []
    try:
        with Path(path).open("rb") as file:
            # A pipe has no size to ask for, so the limit is also kept while reading.
            size = Path(path).stat().st_size
            while size <= MAX_FILE and (piece := file.read(1 << 24)):
                pieces.append(piece)
                size = max(size, file.tell() if file.seekable() else sum(map(len, pieces)))
    except OSError as error:
        if isinstance(error, IsADirectoryError):
            with located(path):
                refuse_folder(Path(path))
        raise InputError(f"{path}: {error.strerror}") from None
    if size > MAX_FILE:
        raise LimitError(f"{path}: the file is larger than the limit of {MAX_FILE >> 20} MiB")
    return b"".join(pieces)


def check_unpacked(size: int, limit: int = MAX_UNPACKED) -> None:
    """Refuse content that would take more than `limit` bytes."""
    if size > limit:
        raise LimitError(f"the content unpacks to more than the limit of {limit / 2**20:g} MiB")


def decompress(data: bytes, limit: int = MAX_UNPACKED) -> bytes:
    """Undo gzip, bzip2 or xz. Other data is returned as it is."""
    module = next((module for magic, module in _COMPRESSIONS.items() if data.startswith(magic)), None)
    if module is None:
        return data
    content = io.BytesIO()
    with decoding("compressed file"), importlib.import_module(module).open(io.BytesIO(data)) as file:
        while piece := file.read(1 << 22):
            check_unpacked(content.tell() + len(piece), limit)
            content.write(piece)
    return content.getvalue()


def as_text(data: bytes) -> str:
    """UTF-8 text, without a byte-order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path | str) -> str:
    """A text file, compressed or not."""
    data = read_bytes(path)
    with located(path):
        return as_text(decompress(data))


class Archive:
    """A zip file in memory. No member is ever written to disk."""

    def __init__(self, data: bytes) -> None:
        import zipfile

        with decoding("zip archive"):
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._plain = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
        self._limit = max(MAX_UNPACKED, len(data))
        self.names = self._zip.namelist()

    def read(self, name: str) -> bytes:
        """One member, of at most the size that the archive declares for it."""
        entry = self._zip.getinfo(name)
        check_unpacked(entry.file_size, self._limit)
        if entry.compress_type not in self._plain:  # zipfile unpacks the other methods without a bound.
            raise InputError(f"{name}: a zip member must be stored or deflated")
        with decoding("zip archive"), self._zip.open(entry) as member:
            return member.read(entry.file_size)
